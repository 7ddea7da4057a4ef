"""The rows by which a run is listed, filtered and counted."""

from collections import Counter
from typing import Any

from loopsight import diagnosis
from loopsight.records import Gate, Run, Severity
from loopsight.store.codec import encodable
from loopsight.store.drafts import References
from loopsight.store.pieces import Piece, message_piece, value_piece

_SEVERITIES = list(Severity)
_LARGEST = 2**40  # Sums of tokens must fit SQLite's integers, whatever a server reports.


class Entry:
    """A run's rows in `runs`, `run_tools` and `run_causes`, without its key."""

    def __init__(self, run: Run, references: References, now: float) -> None:
        gates = diagnosis.gates_reached(run)
        usage = run.usage
        turns = run.model_calls
        self.run = (
            _text(run.id),
            now if run.started_at is None else run.started_at,
            str(run.kind),
            _text(run.agent),
            _text(run.thread_id),
            _text(run.parent_id),
            run.parent_tool_call,
            _text(run.resumes),
            str(run.outcome),
            run.started_at,
            run.ended_at,
            _text(turns[-1].model) if turns else None,
            len(turns),
            len(run.tool_calls),
            usage and min(usage.input_tokens, _LARGEST),
            usage and min(usage.output_tokens, _LARGEST),
            run.cost,
        )
        # Most tools are never called, and runs of one length share these counts as one piece.
        offers = {
            encodable(name): (counts.get(Gate.REGISTERED, 0), counts.get(Gate.OFFERED, 0))
            for name, counts in sorted(gates.items())
        }
        pieces = _question(run), value_piece(offers) if offers else None
        self.pieces = [piece and references.hold(piece) for piece in pieces]
        self.tools = _tools(run, gates)
        self.causes = _causes(run)


def _text(text: str | None) -> str | None:
    return text and encodable(text)


def _question(run: Run) -> Piece | None:
    sent = run.model_calls[0].messages if run.model_calls else ()
    for position in reversed(range(len(sent))):
        if sent[position].role == "user":
            return message_piece(sent[position])
    return None


def _tools(run: Run, gates: dict[str, dict[Gate, int]]) -> list[tuple[Any, ...]]:
    timed: Counter[str] = Counter()
    seconds: dict[str, float] = {}
    for call in run.tool_calls:
        duration = call.duration if call.attempts else None
        timed[call.name] += duration is not None
        seconds[call.name] = seconds.get(call.name, 0.0) + (duration or 0.0)
    return [
        (
            encodable(name),
            position,
            name in gates,
            *(
                gates.get(name, {}).get(g, 0)
                for g in (Gate.REQUESTED, Gate.EXECUTED, Gate.DELIVERED)
            ),
            timed[name],
            seconds[name],
        )
        for position, name in enumerate(seconds)
    ]


def _causes(run: Run) -> list[tuple[Any, ...]]:
    rows: dict[tuple[str, str], tuple[Any, ...]] = {}
    for finding in sorted(run.findings, key=lambda each: _SEVERITIES.index(each.severity)):
        key = encodable(finding.cause), encodable(finding.tool or "")
        rows.setdefault(key, (*key, len(rows), str(finding.severity)))
    return list(rows.values())
