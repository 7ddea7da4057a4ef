"""The model wrote a tool's response itself."""

from loopsight.diagnosis.case import Case
from loopsight.diagnosis.rule import Rule
from loopsight.diagnosis.text.replies import result_in
from loopsight.records import Finding, ModelCall, Severity

RULE = Rule(
    id="fabricated-result",
    gate=None,
    explanation="The model wrote a tool's response itself, so its answer rests on data that no "
    "tool returned. Repeating a real result does not count.",
    example="<tool_response>\nParis\n</tool_response>",
    fix="Distrust the answer. Use the model's own chat template, and add the marker that opens "
    "a tool's response as a stop sequence.",
    severity="An error.",
    severities=(Severity.ERROR,),
)


@RULE.on_turn
def check(case: Case, turn: ModelCall) -> Finding | None:
    written = result_in(case, turn)
    if written is None:
        return None
    summary = "The model wrote a tool's response itself; no tool returned it."
    return RULE.found(Severity.ERROR, summary, at=turn, evidence=written)
