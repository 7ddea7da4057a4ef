"""Read the loop's rhythm from a run: its tool rounds, and where the user spoke."""

from bisect import bisect_right
from collections import defaultdict

from loopsight.records import Decision, Run, Status, ToolCall, ToolKind


def rounds(run: Run) -> dict[int, list[ToolCall]]:
    """The tool calls that followed each turn. Under 0 are those that a resume found waiting."""
    starts = [call.started_at for call in run.model_calls if call.started_at is not None]
    found: defaultdict[int, list[ToolCall]] = defaultdict(list)
    for call in run.tool_calls:
        if call.turn is not None:
            found[min(call.turn, len(run.model_calls))].append(call)
        else:
            found[bisect_right(starts, call.started_at or 0)].append(call)
    return dict(found)


def reached_tool(call: ToolCall) -> bool:
    """Whether the agent handed the call to its tools."""
    if call.kind is not ToolKind.FUNCTION or call.status is Status.BLOCKED:
        return False
    return call.status is not Status.PENDING or call.attempts > 0


def user_spoke(run: Run, turn: int) -> bool:
    """Whether a user's message came just before this turn of a saved conversation."""
    now = run.model_calls[turn - 1].role_counts.get("user", 0)
    if turn == 1:
        return now > 0
    last = run.model_calls[turn - 2]
    before = last.role_counts.get("user", 0)
    # A trimmed history can gain a question and keep its count.
    return now > before or (last.decision is Decision.FINAL and now > 0)
