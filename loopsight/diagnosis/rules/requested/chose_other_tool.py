"""Nothing broke: the model preferred other tools."""

from collections.abc import Iterable

from loopsight.diagnosis.case import Case
from loopsight.diagnosis.guesses import doubt, guesses
from loopsight.diagnosis.rule import Rule
from loopsight.diagnosis.wording import listed, signature
from loopsight.records import Finding, Gate, Severity, ToolKind

RULE = Rule(
    id="chose-other-tool",
    gate=Gate.REQUESTED,
    explanation="Nothing broke for this tool: the model had it, and asked for others.",
    example="The model called web_search, where get_weather was expected.",
    fix="Say in each description when to use that tool and not the other. `loopsight replay` "
    "measures which change matters.",
    severity="Only answers `why`.",
    severities=(),
)


def describe(case: Case, name: str, findings: Iterable[Finding]) -> Finding | None:
    calls = [c for c in case.run.tool_calls if c.kind is not ToolKind.STRUCTURED_OUTPUT]
    attempted = [f.tool for f in findings if f.gate is Gate.REQUESTED and f.tool]
    others = [call.name for call in calls] or attempted
    if not others:
        return None
    return RULE.found(
        Severity.INFO,
        f"The model asked for {listed(others)}, and never for {name}.{doubt(case)}",
        at=case.turn_of(calls[0]) if calls else None,
        tool=name,
        evidence=", ".join(map(signature, calls[:5])),
        proven=case.sees_offers,
        hints=guesses(case, name),
    )
