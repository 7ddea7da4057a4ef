"""Nothing broke: the model answered without a tool."""

from loopsight.diagnosis.case import Case
from loopsight.diagnosis.guesses import doubt, guesses
from loopsight.diagnosis.rule import Rule
from loopsight.records import Finding, Gate, Severity

RULE = Rule(
    id="answered-directly",
    gate=Gate.REQUESTED,
    explanation="Nothing broke: the model had the tool, and answered without calling any.",
    example='"It is usually mild in Oslo at this time of year."',
    fix="Say in the description and the system prompt when the tool must be used, or force it "
    "with tool_choice on the first turn. `loopsight replay` measures which change matters.",
    severity="Only answers `why`.",
    severities=(),
)


def describe(case: Case, name: str) -> Finding:
    turn = next(turn for turn in reversed(case.run.model_calls) if turn.reply)
    return RULE.found(
        Severity.INFO,
        f"The model answered without calling {name} or any other tool.{doubt(case)}",
        at=turn,
        tool=name,
        evidence=turn.reply.text if turn.reply else "",
        proven=case.sees_offers,
        hints=guesses(case, name),
    )
