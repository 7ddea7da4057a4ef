"""The tool raised, or returned an error."""

from loopsight.diagnosis.case import Case
from loopsight.diagnosis.rule import Rule
from loopsight.diagnosis.wording import outcome, pattern
from loopsight.records import Finding, Gate, Outcome, Reason, Severity, Status, ToolCall

RULE = Rule(
    id="tool-failed",
    gate=Gate.EXECUTED,
    explanation="The tool raised, or returned an error. A short result that begins with `Error:` "
    "counts too, as a guess, unless the tool's job is to read such text.",
    example='get_weather(city="Oslo") -> ConnectionError: no route to host',
    fix="Fix the tool, or have its error tell the model what to do differently. For a passing "
    "fault, add ToolRetryMiddleware.",
    severity="An error if it raised; a warning if it returned the error; info if the same call "
    "succeeded later. A retry by middleware that succeeded is no finding.",
)

_READS_TEXT = r"(?i)(?:^|[_.-])(?:logs?|read|grep|cat|tail|errors?|translate|echo)(?:$|[_.-])"
_NO_ERROR = r"(?i)error: *(?:none|null|false|no error|[-+±]?[\d.]+ ?%?$)"
_LOOK_AHEAD = 20


@RULE.on_call
def check(case: Case, call: ToolCall) -> Finding | None:
    if call.status is Status.OK:
        if not (call.result and call.result.startswith(("Error:", "ERROR:", "error:"))):
            return None
        if case.is_saved or len(call.result) > 500:  # A file's reader has judged its results.
            return None
        if pattern(_READS_TEXT).search(call.name) or pattern(_NO_ERROR).match(call.result):
            return None
        summary = f"{call.name} returned what reads as an error, without marking it as one."
    elif call.status is not Status.ERROR or call.reason in (
        Reason.INVALID_ARGUMENTS,
        Reason.UNKNOWN_TOOL,
    ):
        return None
    elif call.error:
        tries = f" at the last of {call.attempts} attempts" if call.attempts > 1 else ""
        summary = f"{call.name} raised {call.error.type}{tries}."
    else:
        summary = f"{call.name} returned an error."
    run, fix = case.run, None
    severity = Severity.ERROR if call.error else Severity.WARNING
    if call.error and call.result is None and run.outcome is Outcome.ERROR:
        summary += " That ended the run."
        fix = (
            "Fix the tool. To let the model see the error and go on, catch it in a "
            "wrap_tool_call hook, or add ToolRetryMiddleware."
        )
    elif any(_redeems(c, call) for c in run.tool_calls[call.index + 1 : call.index + _LOOK_AHEAD]):
        severity, summary = Severity.INFO, f"{summary} The same call succeeded later."
    elif case.succeeds_after(call.name, call.turn):
        severity = Severity.WARNING
    proven = call.status is Status.ERROR
    return RULE.found(severity, summary, at=call, evidence=outcome(call), fix=fix, proven=proven)


def _redeems(later: ToolCall, call: ToolCall) -> bool:
    same = (later.name, later.arguments) == (call.name, call.arguments)
    return same and later.status is Status.OK and later.result != call.result
