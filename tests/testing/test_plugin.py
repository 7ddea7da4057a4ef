import subprocess
import sys

import pytest

pytest_plugins = ["pytester"]

HEAVY = ("langchain", "langgraph", "opentelemetry", "rich", "loopsight.records")
SUITE = '''
from langchain.agents import create_agent
from loopsight.testing import ScriptedChatModel, assert_called, assert_no_findings

def get_weather(city: str) -> str:
    """Get the current weather in a city."""
    return "Sunny"

def ask(agent_runs, *replies):
    agent = create_agent(ScriptedChatModel(replies), [get_weather])
    agent_runs.observe(agent).invoke({"messages": ["Weather in Oslo?"]})

def test_healthy(agent_runs):
    ask(agent_runs, {"name": "get_weather", "args": {"city": "Oslo"}}, "Sunny.")
    assert_called(agent_runs, "get_weather", {"city": "Oslo"})
    assert agent_runs.last.outcome == "completed"

def test_leak(agent_runs):
    ask(agent_runs, '{"name": "get_weather", "arguments": {"city": "Oslo"}}')
    assert_called(agent_runs, "get_weather")

def test_no_run(agent_runs):
    assert_no_findings(agent_runs)
'''


def test_the_installed_plugin_gives_each_test_its_own_recording(pytester, monkeypatch):
    monkeypatch.delenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", raising=False)
    pytester.makepyfile(SUITE)
    result = pytester.runpytest_subprocess("-p", "no:cacheprovider")
    result.assert_outcomes(passed=1, failed=2)
    result.stdout.fnmatch_lines(
        [
            '>*assert_called(agent_runs, "get_weather")',
            "E*get_weather was not called.",
            "E*call-in-text: *",
            "E*fix *",
            "E*No run was recorded.*",
        ]
    )
    result.stdout.no_fnmatch_line("*assertions.py*")
    assert not list(pytester.path.rglob("*.db"))


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [("loopsight.pytest_plugin", HEAVY), ("loopsight.testing", ("pytest", "langchain"))],
)
def test_an_import_brings_nothing_needless(module, unwanted):
    code = f"import sys, {module}; print([n for n in sys.modules if n.startswith({unwanted})])"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True)
    assert done.stdout.strip() == b"[]"
