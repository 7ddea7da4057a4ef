"""The model wrote its call as text."""

from loopsight.diagnosis.case import Case
from loopsight.diagnosis.rule import Rule
from loopsight.diagnosis.text import families
from loopsight.diagnosis.text.replies import call_in
from loopsight.diagnosis.wording import nearest
from loopsight.records import Finding, Gate, ModelCall, Severity

RULE = Rule(
    id="call-in-text",
    gate=Gate.REQUESTED,
    explanation="The model wrote a call in its text or its reasoning, and the server did not turn "
    "it into a tool call, so LangChain saw a final answer. Calls are recognised by shape, in "
    "JSON, XML, YAML, Python, ReAct or between control tokens, even when cut off. Prose about a "
    "tool, examples, recaps and code that the user asked for do not count.",
    example='<tool_call>{"name": "get_weather", "arguments": {"city": "Oslo"}}</tool_call>',
    fix="Turn on the server's tool parser for this model's syntax, and take any instructions "
    "about a call format out of the prompt.",
    severity="An error; a warning where the tools are unknown and no marker confirms it; info if "
    "the agent went on to make the call.",
    severities=(Severity.ERROR, Severity.WARNING, Severity.INFO),
    explains=("empty-reply",),
)


@RULE.on_turn
def check(case: Case, turn: ModelCall) -> Finding | None:
    leak = call_in(case, turn)
    if leak is None:
        return None
    tool = leak.name if leak.name in case.known or not case.known else None
    if tool is None and leak.name:
        tool = next(iter(nearest(leak.name, case.known)), None)
    family, fix = families.identify(leak.text)
    # A name that no tool has is only something that the model said, which is content.
    what = f"a call to {tool}" if tool else "a tool call"
    where = "inside its reasoning" if leak.in_reasoning else "as text"
    summary = f"The model wrote {what} {where}{f' ({family})' if family else ''}"
    if leak.in_reasoning:
        fix = (
            "Use a reasoning parser and a tool parser that match the model, so that a call ends "
            "the reasoning; or turn thinking off."
        )
    proven = leak.marked or bool(case.known)
    severity = Severity.ERROR if proven else Severity.WARNING
    repaired = any(call.name == tool for call in case.calls_by_turn.get(turn.turn, ()))
    if repaired or (case.went_on(turn) and case.succeeds_after(tool, turn.turn)):
        severity, summary = Severity.INFO, f"{summary}. The agent went on to make the call."
    else:
        summary += ", so it was never run."
    if not proven:
        summary += " The file does not list the tools, so this may be data in the shape of a call."
    return RULE.found(
        severity, summary, at=turn, tool=tool, evidence=leak.text, fix=fix, proven=proven
    )
