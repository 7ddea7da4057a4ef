import io
import sys
from itertools import count, cycle

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.globals import set_llm_cache
from langchain_core.tools import tool

import loopsight
from loopsight.replays import ReplayError
from loopsight.testing import ScriptedChatModel
from tests.replays.support import (
    FAILURE,
    answer,
    calling,
    calls_without_system_prompt,
    chat,
    recorded,
)
from tests.support.agents import QUESTION, add, get_weather, record
from tests.support.servers import provider


class Terminal(io.StringIO):
    def isatty(self):
        return True


def counts(report):
    return {
        name: (result.called, result.replies, result.failed)
        for name, result in report.results.items()
        if not result.skipped
    }


def lone_run():
    """A run to which no variant applies."""
    return record(["No idea."], tools=[get_weather])


def test_names_the_change_that_matters():
    with provider([calls_without_system_prompt]) as server:
        run = recorded(server)
        report = loopsight.replay(run, "get_weather", chat(server), n=6, yes=True)
    assert len(server.requests) == 24
    assert report.matters == ["no-system-prompt"]
    assert str(report).splitlines() == [
        f"get_weather: run {run.id[:8]}, turn 1, on small",
        "",
        "  variant             called      95% interval  p       otherwise",
        "  unchanged           0 of 6      0% to 39%             answered (6)",
        "  only this tool      0 of 6      0% to 39%     1.000   answered (6)",
        "  no system prompt    6 of 6      61% to 100%   0.006",
        "  no earlier history  0 of 6      0% to 39%     1.000   answered (6)",
        "  your description    skipped: none was given",
        "",
        "With no system prompt, get_weather is called more often: 6 of 6, against 0 of 6.",
    ]


def test_a_difference_that_one_comparison_would_accept_is_not_enough_among_three():
    with provider([calls_without_system_prompt]) as server:
        report = loopsight.replay(recorded(server), "get_weather", chat(server), n=4, yes=True)
    assert report.results["no-system-prompt"].p_value == pytest.approx(3 * 2 / 70)
    assert report.matters == []
    assert report.verdict == (
        "No change clearly matters, but so few replies could not show one. Raise n."
    )


def test_says_when_a_miss_can_be_chance():
    model = ScriptedChatModel([{"name": "get_weather"}] * 2 + ["No."] * 2, repeat=True)
    report = loopsight.replay(record(["No idea."]), "get_weather", model, yes=True)
    assert report.verdict == (
        "No change clearly matters for get_weather; a small effect would need a larger n. "
        "The unchanged request calls it in 5 of 10 replies, so a miss can be plain chance."
    )


def test_a_change_can_make_it_worse():
    model = ScriptedChatModel([{"name": "get_weather"}, "No."], repeat=True)
    report = loopsight.replay(lone_run(), "get_weather", model, description="Stuff.", yes=True)
    assert report.verdict.startswith(
        "With your description, get_weather is called less often: 0 of 10, against 10 of 10."
    )


def test_tallies_what_the_model_did_instead():
    replies = [
        calling("add", {"a": 1, "b": 2}),
        calling("get_weather", '{"city": oops'),
        answer("Let me", "length"),
        answer(None, refusal="No."),
        answer(""),
        answer(),
    ]
    with provider(replies) as server:
        report = loopsight.replay(lone_run(), "get_weather", chat(server), n=6, yes=True)
    assert report.results["unchanged"].instead == {
        "called add": 1,
        "made a malformed call": 1,
        "was cut off": 1,
        "refused": 1,
        "said nothing": 1,
        "answered": 1,
    }


def test_a_failed_call_is_not_a_miss():
    replies = cycle([calling("get_weather"), FAILURE])
    with provider([lambda request: next(replies)]) as server:
        report = loopsight.replay(lone_run(), "get_weather", chat(server), n=8, yes=True)
    assert counts(report) == {"unchanged": (4, 4, 4)}
    assert report.results["unchanged"].rate == 1
    assert "4 calls failed" in str(report)
    assert "overloaded" in str(report)


def test_stops_early_when_nothing_answers_and_masks_the_error():
    key = "sk-a1B2c3D4e5F6g7H8i9J0k1L2"
    denied = {"status": 401, "response": {"error": {"message": f"Bad key {key}"}}}
    with provider([answer()]) as server:
        run = recorded(server)
    with provider([denied]) as server:
        report = loopsight.replay(run, "get_weather", chat(server), yes=True)
    assert len(server.requests) == 4
    assert report.verdict == "No verdict: the unchanged request got no reply."
    assert "Bad key [masked]" in report.results["unchanged"].error


def test_gives_up_only_the_variant_that_keeps_failing():
    with provider([lambda request: answer() if len(request["tools"]) > 1 else FAILURE]) as server:
        report = loopsight.replay(record(["No."]), "get_weather", chat(server), n=5, yes=True)
    assert counts(report) == {"unchanged": (0, 5, 0), "only-tool": (0, 0, 3)}
    assert report.results["only-tool"].p_value is None


def test_ctrl_c_keeps_what_was_measured():
    model = ScriptedChatModel(["No.", {"name": "get_weather"}, "No.", KeyboardInterrupt()])
    report = loopsight.replay(record(["No."]), "get_weather", model, yes=True)
    assert report.interrupted
    assert counts(report) == {"unchanged": (0, 2, 0), "only-tool": (1, 1, 0)}


@pytest.mark.parametrize("where", ["global", "model"])
def test_no_local_cache_answers(where, request):
    cache = InMemoryCache()
    if where == "global":
        set_llm_cache(cache)
        request.addfinalizer(lambda: set_llm_cache(None))
    with provider([answer()]) as server:
        model = chat(server, cache=cache if where == "model" else None)
        loopsight.replay(record(["No."], QUESTION), "add", model, n=3, yes=True)
    assert len(server.requests) == 6
    assert model.cache is not False


def test_never_runs_a_tool():
    runs = count()

    @tool
    def launch() -> int:
        """Launch it."""
        return next(runs)

    with provider([calling("launch", "{}")]) as server:
        run = record(["No."], tools=[launch, add])
        report = loopsight.replay(run, "launch", chat(server), n=2, yes=True)
    assert counts(report)["unchanged"] == (2, 2, 0)
    assert next(runs) == 0


@pytest.mark.parametrize(
    ("stdin", "sent"),
    [
        (Terminal("y\n"), 4),
        (Terminal(" YES \n"), 4),
        (Terminal("\n"), 0),
        (Terminal("no\n"), 0),
        (Terminal(""), 0),
        (io.StringIO("y\n"), 0),
    ],
)
def test_states_the_cost_and_sends_only_after_a_yes_on_a_terminal(stdin, sent, monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", stdin)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    with provider([answer()]) as server:
        run = recorded(server, QUESTION, system_prompt=None)
        if sent:
            loopsight.replay(run, "get_weather", chat(server), n=2)
        else:
            with pytest.raises(ReplayError, match="Nothing was sent"):
                loopsight.replay(run, "get_weather", chat(server), n=2)
    assert len(server.requests) == sent
    said = capsys.readouterr()
    assert said.out == ""
    assert said.err.splitlines()[:2] == [
        "Replaying turn 1 takes 4 model calls to small: 2 variants, 2 times each. No tool is run.",
        "Going by the recorded call, that is about 400 tokens.",
    ]
    assert ("4 of 4 calls made" in said.err) == bool(sent)


def test_what_a_model_invents_cannot_drive_the_terminal():
    model = ScriptedChatModel([{"name": "evil\x1b[2J\nforged"}])
    report = loopsight.replay(lone_run(), "get_weather", model, n=1, yes=True)
    assert r"called evil\x1b[2J forged (1)" in str(report)


@pytest.mark.parametrize(
    ("wrong", "error"),
    [
        ({"run": "7f3a"}, TypeError),
        ({"tool": get_weather}, TypeError),
        ({"model": ScriptedChatModel([]).bind_tools([add])}, TypeError),
        ({"n": 0}, ValueError),
        ({"n": 2.5}, ValueError),
        ({"turn": "1"}, TypeError),
        ({"description": 3}, TypeError),
    ],
)
def test_a_wrong_argument_is_named(wrong, error):
    right = {"run": lone_run(), "tool": "get_weather", "model": ScriptedChatModel([])}
    with pytest.raises(error, match=f"^{next(iter(wrong))} must be"):
        loopsight.replay(**right | wrong, yes=True)
