import asyncio
from contextlib import suppress

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ModelCallLimitMiddleware,
    ModelRetryMiddleware,
    ToolCallLimitMiddleware,
    before_model,
)
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver

from loopsight import CallCounterMiddleware
from loopsight.testing import ScriptedChatModel
from tests.support.agents import QUESTION, WEATHER, call, explode, get_weather


@tool(return_direct=True)
def farewell() -> str:
    """Say goodbye."""
    return "Bye."


def thread(name="t"):
    return {"configurable": {"thread_id": name}}


def counts(state):
    assert state["message_count"] == len(state["messages"])
    return state["message_count"], state["model_call_count"], state["tool_call_count"]


def counted(script, *middleware, checkpointer=None):
    model, tools = ScriptedChatModel(script, repeat=True), [get_weather, farewell, explode]
    return create_agent(model, tools, middleware=middleware, checkpointer=checkpointer)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("counter_first", [True, False])
@pytest.mark.parametrize(
    ("script", "others", "expected"),
    [
        ([[WEATHER, WEATHER], "Sunny."], [], (5, 2, 2)),
        ([call("farewell")], [], (3, 1, 1)),
        ([WEATHER], [ModelCallLimitMiddleware(run_limit=2)], (6, 2, 2)),
        ([WEATHER], [ModelCallLimitMiddleware(run_limit=0)], (2, 0, 0)),
        ([WEATHER], [ToolCallLimitMiddleware(run_limit=1, exit_behavior="end")], (6, 2, 2)),
        ([WEATHER], [HumanInTheLoopMiddleware({"get_weather": True})], (2, 1, 1)),
        ([OSError(), "Sunny."], [ModelRetryMiddleware(initial_delay=0)], (2, 1, 0)),
        ([WEATHER, ValueError()], [], (3, 1, 1)),
        ([call("explode", reason="boom")], [], (2, 1, 1)),
    ],
)
def test_is_right_however_the_run_ends(script, others, expected, counter_first, is_async):
    listed = [CallCounterMiddleware(), *others][:: 1 if counter_first else -1]
    agent = counted(script, *listed, checkpointer=InMemorySaver())
    with suppress(ValueError, RuntimeError):
        asyncio.run(agent.ainvoke(QUESTION, thread())) if is_async else agent.invoke(
            QUESTION, thread()
        )
    assert counts(agent.get_state(thread()).values) == expected


def test_counts_are_per_thread_and_survive_a_checkpointer(tmp_path):
    def ask(name):
        with SqliteSaver.from_conn_string(str(tmp_path / "threads.db")) as saver:
            agent = counted([WEATHER, "Sunny."], CallCounterMiddleware(), checkpointer=saver)
            return counts(agent.invoke(QUESTION, thread(name)))

    assert [ask("a"), ask("b"), ask("a")] == [(4, 2, 1), (4, 2, 1), (8, 4, 2)]


def test_other_middleware_can_read_the_counts():
    seen, counter = [], CallCounterMiddleware()

    @before_model(state_schema=counter.state_schema)
    def look(state, runtime):
        seen.append(counts(state))

    counted([WEATHER, "Sunny."], counter, look).invoke(QUESTION)
    assert seen == [(1, 0, 0), (3, 1, 1)]
