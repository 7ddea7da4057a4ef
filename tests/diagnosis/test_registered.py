import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool

from loopsight import check_tools
from loopsight.testing import ScriptedChatModel
from tests.diagnosis.running import agent_run, causes, gates, graph_run
from tests.support.agents import WEATHER, add, call, get_weather


def test_an_unknown_name_gets_the_nearest_and_a_middleware_admits_what_it_cannot_see():
    run = agent_run(["Hello."])
    finding = run.why("get_wether")
    assert (causes(run), gates(run, "get_wether")) == ([], ("not-registered", "x...."))
    assert finding.fix.startswith("Did you mean get_weather?")
    assert not finding.proven
    assert "listed before" in finding.summary


def test_observe_proves_that_a_tool_is_not_registered():
    run = graph_run(create_agent(ScriptedChatModel(["Hello."]), [add]))
    assert (run.why("get_weather").cause, run.why("get_weather").proven) == ("not-registered", True)


def test_why_takes_a_name():
    with pytest.raises(TypeError, match=r"as a string"):
        agent_run(["Hello."]).why(get_weather)


@tool
def deploy(config: str) -> str:
    """Deploy the service with a configuration."""
    return config


def test_a_reserved_argument_is_the_root_of_the_tools_type_error():
    run = agent_run([call("deploy", config="a"), "Done."], tools=[deploy])
    assert (causes(run), gates(run, "deploy")) == (
        ["error bad-definition"],
        ("bad-definition", "x...."),
    )


def test_a_flaw_that_did_no_harm_is_only_a_note():
    assert causes(agent_run([WEATHER, "Sunny."], tools=[get_weather, deploy])) == [
        "info bad-definition"
    ]


def spec(name, description=None):
    description = f"Look up the {name}." if description is None else description
    return {"name": name, "description": description, "parameters": {"type": "object"}}


@pytest.mark.parametrize(
    ("tools", "provider_name", "expected"),
    [
        ([get_weather, add], "openai", []),
        ([spec("a"), spec("a")], None, [("error", "a")]),
        ([spec("fs.read")], "openai", [("error", "fs.read")]),
        ([spec("fs.read")], "google_genai", []),
        ([spec("fs.read")], "ollama", []),
        ([spec("fs.read")], None, [("warning", "fs.read")]),
        ([spec("x" * 65)], "bedrock_converse", [("error", "x" * 65)]),
        ([spec("x" * 65)], "anthropic", []),
        ([spec(f"t{n}") for n in range(129)], "openai", [("error", None)]),
        ([spec(f"t{n}") for n in range(128)], "openai", []),
        ([deploy], None, [("error", "deploy")]),
        ([spec("a", "")], None, [("warning", "a")]),
        ([spec("a", "Search the web."), spec("b", "search the Web")], None, [("warning", "b")]),
        ([spec("a", "Add two numbers."), spec("b", "Multiply two numbers.")], None, []),
    ],
)
def test_definitions_are_checked_by_the_providers_rules(tools, provider_name, expected):
    assert [(f.severity, f.tool) for f in check_tools(tools, provider_name)] == expected


def test_an_unknown_provider_is_refused():
    with pytest.raises(ValueError, match=r"'opnai'.*anthropic"):
        check_tools([add], "opnai")
