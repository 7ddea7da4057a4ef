"""A live model: SmolLM2-360M-Instruct in Ollama."""

import json

import openai
import pytest
from click.testing import CliRunner
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI

from loopsight.cli import main
from loopsight.exporters import StoreExporter
from tests.support.agents import add, agent_with

pytestmark = pytest.mark.e2e

QUESTION = {"messages": [{"role": "user", "content": "Multiply 6 and 7."}]}
FEW_TURNS = {"recursion_limit": 8}


@tool
def multiply(a: int, b: int) -> int:
    """Multiply two whole numbers."""
    return a * b


@pytest.fixture
def wire():
    """The bodies of the server's HTTP replies, as the model's client received them."""
    return []


@pytest.fixture
def live(ollama, wire):
    def open_model(name, **settings):
        hooks = {"response": [lambda response: wire.append(response.read().decode())]}
        return ChatOpenAI(
            model=name,
            base_url=f"{ollama}/v1",
            api_key="unused",
            temperature=0,
            extra_body={"max_tokens": 60},
            http_client=openai.DefaultHttpxClient(event_hooks=hooks, timeout=600),
            **settings,
        )

    return open_model


def reported_tokens(body):
    events = [line[6:] for line in body.splitlines() if line.startswith("data: {")]
    usage = json.loads(events[-1] if events else body)["usage"]
    return usage["prompt_tokens"], usage["completion_tokens"]


@pytest.mark.parametrize("streaming", [False, True], ids=["whole", "streamed"])
def test_an_agent_is_recorded_with_the_tokens_that_the_server_reported(
    live, wire, memory, streaming
):
    model = live("smol-tools", streaming=streaming, stream_usage=True)
    agent_with(model, memory, tools=[multiply, add]).invoke(QUESTION, FEW_TURNS)

    (run,) = memory.runs
    reported = [reported_tokens(body) for body in wire]
    assert [call.usage[:2] for call in run.model_calls] == reported
    assert run.usage.total_tokens == sum(map(sum, reported)) > 0
    assert [call.decision for call in run.model_calls] == ["tool_calls", "final"]
    assert [(c.name, c.arguments, c.result, c.delivered) for c in run.tool_calls] == [
        ("multiply", {"a": 6, "b": 7}, "42", True)
    ]
    assert (run.outcome, run.findings, run.why("multiply").cause) == ("completed", [], "called")


def test_a_model_that_does_not_support_tools_is_diagnosed(live, memory):
    with pytest.raises(openai.BadRequestError):
        agent_with(live("smol-stock"), memory, tools=[multiply]).invoke(QUESTION)

    finding = memory.runs[0].why("multiply")
    assert (finding.cause, finding.gate, finding.severity) == ("model-error", "offered", "error")
    assert "does not support tools" in finding.evidence
    assert "template" in finding.fix


def test_replay_measures_the_live_models_choice(live, ollama):
    store = StoreExporter()
    agent_with(live("smol-tools"), store, tools=[multiply, add]).invoke(QUESTION, FEW_TURNS)
    assert store.flush(60)

    def replay(tool):
        where = ["--model", "smol-tools", "--base-url", f"{ollama}/v1"]
        options = ["--turn", "1", "-n", "2", "--yes", "--json"]
        result = CliRunner().invoke(main, ["replay", tool, *where, *options])
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)["results"]

    used, unused = replay("multiply"), replay("add")
    assert (used["unchanged"]["called"], used["only-tool"]["called"]) == (2, 2)
    assert unused["unchanged"]["instead"] == {"called multiply": 2}
    assert (unused["only-tool"]["replies"], unused["only-tool"]["failed"]) == (2, 0)
