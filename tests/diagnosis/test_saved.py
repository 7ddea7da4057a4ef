import json
from pathlib import Path

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from loopsight import diagnose
from tests.diagnosis.running import (
    causes,
    gates,
)
from tests.support.agents import (
    WEATHER,
    add,
    get_weather,
)

TAU_BENCH = Path(__file__).parents[3] / "shared" / "transcripts" / "gpt-4o-airline.json"
ASKED = [HumanMessage("Weather in Oslo?"), AIMessage("", tool_calls=[{"id": "c", **WEATHER}])]
RESULT = ToolMessage("Sunny", tool_call_id="c")


@pytest.mark.parametrize(
    ("messages", "tools", "expected"),
    [
        ([*ASKED, RESULT, AIMessage("Sunny.")], [get_weather], ("called", "+++++")),
        ([*ASKED, RESULT, AIMessage("Sunny.")], None, ("called", "??+++")),
        ([*ASKED, RESULT], None, ("called", "??++?")),
        (ASKED, None, ("awaiting-approval", "??+??")),
        ([ASKED[0], AIMessage("Mild.")], None, ("answered-directly", "??x..")),
        ([ASKED[0], AIMessage("Mild.")], [add], ("not-registered", "x....")),
    ],
)
def test_what_a_file_cannot_show_is_unknown_and_its_end_proves_nothing(messages, tools, expected):
    run = diagnose(messages, tools)
    assert (causes(run), gates(run)) == ([], expected)


def test_a_call_that_was_never_answered():
    run = diagnose([*ASKED, HumanMessage("Well?"), AIMessage("Sorry.")])
    assert (causes(run), gates(run)) == (["warning broken-history"], ("broken-history", "??+x."))


def test_an_application_that_reads_calls_from_text_is_healthy():
    written = AIMessage("Action: get_weather\nAction Input: Oslo")
    assert causes(diagnose([ASKED[0], written, "Observation: Sunny", AIMessage("Sunny.")])) == []


def test_the_same_question_three_times_is_no_loop():
    assert causes(diagnose([*ASKED, RESULT, AIMessage("Sunny.")] * 3)) == ["info repeated-call"]


def test_real_calls_show_the_tools_of_a_file_that_lists_none():
    written = AIMessage("<get_weather><city>Bergen</city></get_weather>")
    run = diagnose([*ASKED, RESULT, AIMessage("Sunny."), "And Bergen?", written])
    assert causes(run) == ["warning call-in-text"]


@pytest.mark.skipif(not TAU_BENCH.exists(), reason="tau-bench's conversations are not here")
def test_tau_bench_has_only_the_faults_that_can_be_counted_directly():
    conversations = [entry["traj"] for entry in json.loads(TAU_BENCH.read_text(encoding="utf-8"))]
    runs = [diagnose(messages) for messages in conversations]
    calls = [each for run in runs for each in run.tool_calls]
    failing = [
        number
        for number, messages in enumerate(conversations)
        if any(m["role"] == "tool" and m["content"].startswith("Error") for m in messages)
    ]
    found = {}
    for number, run in enumerate(runs):
        for cause in causes(run):
            found.setdefault(cause, []).append(number)
    assert (sum(len(run.model_calls) for run in runs), len(calls)) == (2454, 1164)
    assert (sum(each.status == "error" for each in calls), len(failing)) == (73, 36)
    assert found == {"warning tool-failed": failing, "error repeated-call": [13, 58, 109, 111]}
