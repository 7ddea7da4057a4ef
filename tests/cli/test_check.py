from tests.cli.terminal import (
    LEAK,
    THREAD,
    Recording,
    conversations,
    delegate,
    loopsight,
    needing_approval,
    stored,
)
from tests.support.agents import WEATHER, call, get_weather


def test_a_healthy_run_passes():
    run = stored([WEATHER, "Sunny."])
    assert loopsight("check") == (0, f"No findings in run {run.id[:8]}.\n", "")
    assert loopsight("check", "--json") == (0, "[]\n", "")


def test_an_error_exits_1():
    run = stored([LEAK])
    [finding] = run.findings
    assert loopsight("check") == (
        1,
        f"error call-in-text: {finding.summary}  (model call 1)\n"
        f"  evidence  {LEAK}\n"
        f"  fix       {finding.fix}\n"
        "\n"
        f"1 error in run {run.id[:8]}.\n",
        "",
    )


def test_a_lesser_finding_is_listed_and_passes():
    needing_approval([WEATHER]).invoke(config=THREAD)
    result = loopsight("check", "--json")
    assert (result.code, [found["cause"] for found in result.json]) == (0, ["awaiting-approval"])


def test_an_error_in_a_sub_agent_at_any_depth_counts():
    inner = delegate([LEAK], [get_weather])
    outer = delegate([call("research", topic="b"), "Found."], [inner])
    agent = Recording([call("research", topic="a"), "Done."], tools=[outer])
    top = agent.invoke()
    deepest, middle, _ = agent.memory.runs
    result = loopsight("check")
    assert (result.code, result.lines[0], result.lines[-1]) == (
        1,
        f"Run {deepest.id[:8]}  researcher, sub-agent of {middle.id[:8]}",
        f"1 error in run {top.id[:8]} and 2 sub-agents.",
    )


def test_every_conversation_of_a_file_is_checked(tmp_path):
    path = conversations(tmp_path / "chats.jsonl", LEAK, "Sunny.", LEAK, "Rainy.")
    result = loopsight("check", path, "--json")
    assert (result.code, [found["run_id"] for found in result.json]) == (1, ["1", "3"])
    assert loopsight("check", path).lines[-1] == "2 errors in 2 of 4 conversations."
    assert loopsight("check", f"{path}#2") == (0, "No findings in conversation 2.\n", "")


def test_a_warning_about_the_file_stays_out_of_the_json(tmp_path):
    path = conversations(tmp_path / "chats.jsonl", "Sunny.", "Rainy.", "Cloudy.")
    path.write_bytes(path.read_bytes()[:-150])
    result = loopsight("check", path, "--json")
    assert (result.code, result.json, result.err[:9]) == (0, [], "Warning: ")
