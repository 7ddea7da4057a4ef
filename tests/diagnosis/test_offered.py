import pytest
from langchain.agents.middleware import LLMToolSelectorMiddleware, ModelFallbackMiddleware
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.tools import tool
from langgraph.prebuilt import tools_condition

from loopsight.testing import ScriptedChatModel
from tests.diagnosis.running import (
    Report,
    agent_run,
    causes,
    gates,
    graph_run,
    overriding,
    spending,
    wired,
)
from tests.support.agents import WEATHER, add, call
from tests.support.versions import needs


def test_a_filtered_tool_is_hidden_and_no_alarm():
    run = agent_run(["No idea."], middleware=[overriding(tools=[add])])
    assert (causes(run), gates(run)) == (
        ["info hidden-by-middleware"],
        ("hidden-by-middleware", "+x..."),
    )
    assert gates(run, "add") == ("answered-directly", "++x..")


def test_a_tool_hidden_for_one_turn_only_is_not_hidden():
    later = overriding(tools=lambda r: r.tools if len(r.messages) > 1 else [add])
    run = agent_run([call("add", a=1, b=2), "3"], middleware=[later])
    assert (causes(run), gates(run)) == ([], ("chose-other-tool", "++x.."))
    assert run.why("get_weather").hints == ("It was offered at only 1 of 2 turns.",)


@needs("langchain", 1, 7)  # It marks the selector's own model call.
def test_the_tool_selector_is_named():
    selector = ScriptedChatModel([call("ToolSelectionResponse", tools=["add"])])
    run = agent_run(["No idea."], middleware=[LLMToolSelectorMiddleware(model=selector)])
    assert causes(run) == ["info hidden-by-middleware"]
    assert "LLMToolSelectorMiddleware" in run.why("get_weather").summary


def test_a_model_that_was_never_bound():
    graph = wired(ScriptedChatModel(["No idea."]))
    run = graph_run(graph.add_conditional_edges("assistant", tools_condition).compile())
    assert (causes(run), gates(run)) == (["error not-bound"], ("not-bound", "+x..."))


def test_a_node_that_does_not_lead_to_the_tools_needs_none():
    run = graph_run(wired(ScriptedChatModel(["Hello."])).compile())
    assert causes(run) == []
    assert (run.why("get_weather").cause, run.why("get_weather").proven) == ("not-bound", False)


def test_too_few_input_tokens_for_the_schemas():
    run = agent_run([spending(22, 6, "Probably mild.")])
    assert (causes(run), gates(run)) == (
        ["warning dropped-by-server"],
        ("dropped-by-server", "+x..."),
    )


@pytest.mark.parametrize(
    "replies",
    [
        [spending(75, 6, "Probably mild.")],
        [spending(10, 5, "Probably mild.")],
        [spending(22, 1, "A long answer that no tokeniser could fit into one token.")],
        [spending(22, 9, "I have get_weather, but which Oslo?")],
        [spending(22, 6, calls=[WEATHER]), spending(22, 6, "Sunny.")],
    ],
    ids=["terse template", "made-up input", "made-up output", "names a tool", "calls a tool"],
)
def test_low_counts_that_prove_nothing(replies):
    assert causes(agent_run(replies)) == []


@tool
def read(page: int) -> str:
    """Read a page of the manual."""
    return f"Page {page} says much. " * 800


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ([(300, 9), (2048, 9), (2048, 9)], ["warning dropped-by-server"]),
        ([(300, 9), (3000, 12), (2990, 7)], ["warning dropped-by-server"]),
        ([(300, 9), (4400, 9), (8500, 9)], []),
        ([(1000, 20)] * 3, []),
    ],
)
def test_input_tokens_that_stay_flat_while_the_history_grows(counts, expected):
    replies = [spending(*counts[n], calls=[call("read", page=n)]) for n in range(2)]
    assert causes(agent_run([*replies, spending(*counts[2], "Done.")], tools=[read])) == expected


def test_tool_choice_none():
    run = agent_run(["No idea."], middleware=[overriding(tool_choice="none")])
    assert (causes(run), gates(run)) == (
        ["info tool-choice-excludes"],
        ("tool-choice-excludes", "+x..."),
    )


def test_tool_choice_that_names_another_tool_excludes_only_while_it_lasts():
    replies = [call("add", a=1, b=2), "3"]
    always = agent_run(replies, middleware=[overriding(tool_choice="add")])
    once = overriding(tool_choice=lambda r: "add" if len(r.messages) == 1 else None)
    assert gates(always) == ("tool-choice-excludes", "+x...")
    assert gates(agent_run(replies, middleware=[once])) == ("chose-other-tool", "++x..")


def test_json_at_once_under_a_response_format():
    run = agent_run(['{"sky": "unknown"}'], response_format=ProviderStrategy(Report))
    assert (causes(run), gates(run)) == (
        ["warning structured-output-conflict"],
        ("structured-output-conflict", "+x..."),
    )
    assert not run.findings[0].proven


@pytest.mark.parametrize(
    ("strategy", "answer"),
    [(ProviderStrategy, '{"sky": "sunny"}'), (ToolStrategy, call("Report", sky="sunny"))],
)
def test_structured_output_after_a_call_is_healthy(strategy, answer):
    run = agent_run([WEATHER, answer], response_format=strategy(Report))
    assert (causes(run), gates(run)) == ([], ("called", "+++++"))


def test_a_model_that_raises():
    run = agent_run([TimeoutError("Request timed out.")])
    assert (causes(run), gates(run)) == (["error model-error"], ("model-error", "+x..."))
    assert run.findings[0].evidence == "TimeoutError: Request timed out."


def test_a_fallback_that_succeeds_is_healthy():
    fallback = ModelFallbackMiddleware(ScriptedChatModel(["Hello."]))
    assert causes(agent_run([TimeoutError()], middleware=[fallback])) == []
