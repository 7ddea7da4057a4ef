import asyncio

import pytest
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

from loopsight import RequestLoggerMiddleware
from loopsight.testing import ScriptedChatModel
from tests.support.agents import QUESTION, WEATHER, add, get_weather, record
from tests.support.servers import exchanges, provider


def agent(logger):
    model = ScriptedChatModel([WEATHER, "Sunny."])
    return create_agent(model, [get_weather, add], middleware=[logger])


@pytest.mark.parametrize("is_async", [False, True])
def test_prints_what_each_hook_sees(capsys, is_async):
    logged = agent(RequestLoggerMiddleware())
    asyncio.run(logged.ainvoke(QUESTION)) if is_async else logged.invoke(QUESTION)
    assert capsys.readouterr().out.splitlines() == [
        "Processing 1 messages",
        "Model: scripted",
        "Tools available: 2",
        "Model requested 1 tool call(s)",
        "Processing 3 messages",
        "Model: scripted",
        "Tools available: 2",
        "Model provided final response",
    ]


def test_names_a_real_model_without_its_key(capsys):
    with provider(exchanges("ollama-healthy")[-1:]) as server:
        model = ChatOpenAI(model="smol", base_url=server.url, api_key="sk-secret")
        create_agent(model, middleware=[RequestLoggerMiddleware()]).invoke(QUESTION)
    assert capsys.readouterr().out.splitlines()[1] == "Model: smol"


def test_feeds_exporters_the_same_records(capsys, memory):
    agent(RequestLoggerMiddleware([memory])).invoke(QUESTION)
    [logged], observed = memory.runs, record([WEATHER, "Sunny."])
    assert repr([logged.model_calls, logged.tool_calls, logged.findings]) == repr(
        [observed.model_calls, observed.tool_calls, []]
    )
    assert len(logged.steps) == len(observed.steps) + 2 * 2
    assert capsys.readouterr().out == ""


async def test_a_subclass_overrides_one_hook_for_both_sync_and_async():
    lines = []

    class Terse(RequestLoggerMiddleware):
        log = staticmethod(lines.append)

        def before_model(self, state, runtime):
            self.log("Turn")

    await agent(Terse()).ainvoke(QUESTION)
    assert lines[:2] == ["Turn", "Model: scripted"]
