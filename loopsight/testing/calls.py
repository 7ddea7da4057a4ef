"""What the assertions ask of tool calls."""

from collections.abc import Mapping
from typing import Any

from loopsight.masking import CUT, MASK
from loopsight.records import Outcome, Reason, Run, Status, ToolCall

Arguments = Mapping[str, Any]


def in_order(runs: list[Run]) -> list[ToolCall]:
    """The calls of `runs` as they were requested: parallel ones start in no fixed order."""

    def requested_at(run: Run, call: ToolCall) -> float:
        return (run.model_calls[call.turn - 1] if call.turn else run).started_at or 0.0

    timed = [(requested_at(run, call), call) for run in runs for call in run.tool_calls]
    return [call for _, call in sorted(timed, key=lambda pair: pair[0])]


def ran(call: ToolCall) -> bool:
    """Whether the tool itself was entered, even if it then failed."""
    return call.status is Status.OK or call.reason in (Reason.RAISED, Reason.RETURNED_ERROR)


def held_back(run: Run, call: ToolCall) -> bool:
    """Whether a guard or a reviewer kept the call from running."""
    is_waiting = call.status is Status.PENDING and run.outcome is Outcome.INTERRUPTED
    return is_waiting or call.status is Status.BLOCKED


def arguments_of(call: ToolCall) -> dict[str, Any]:
    return call.arguments if call.edited_arguments is None else call.edited_arguments


def matches(call: ToolCall, tool: str, arguments: Arguments | None) -> bool:
    """Whether `call` is to `tool`, with at least `arguments`."""
    __tracebackhide__ = True
    if call.name != tool:
        return False
    actual, expected = arguments_of(call), arguments or {}
    differing = [
        key for key, value in expected.items() if key not in actual or value != actual[key]
    ]
    # To call this a mismatch would let "not called with this password" always pass.
    if differing and all(_is_hidden(actual.get(key)) for key in differing):
        raise AssertionError(
            f"The argument {differing[0]!r} of {tool} is masked or cut in the record, so it "
            "cannot be compared. Leave it out."
        )
    return not differing


def _is_hidden(value: object) -> bool:
    text = repr(value)
    return MASK in text or CUT in text


def known_tools(runs: list[Run]) -> set[str]:
    """The tools that the agent is seen to have. A name that the model invented is not one."""
    names = {tool.name for run in runs for tool in run.tools}
    names.update(name for run in runs for call in run.model_calls for name in call.tools_offered)
    calls = (call for run in runs for call in run.tool_calls)
    return names | {call.name for call in calls if call.reason is not Reason.UNKNOWN_TOOL}
