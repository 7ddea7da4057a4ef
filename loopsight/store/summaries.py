"""What the store tells of runs without loading them."""

from dataclasses import dataclass
from typing import NamedTuple

from loopsight.records import Gate, Outcome, RunKind, Severity


@dataclass(frozen=True, slots=True, kw_only=True)
class RunSummary:
    """A run as a line in a list."""

    id: str
    kind: RunKind
    agent: str | None
    thread_id: str | None
    parent_id: str | None
    parent_tool_call: int | None
    resumes: str | None
    outcome: Outcome
    started_at: float | None
    ended_at: float | None
    model: str | None
    """The model of its last turn."""
    model_calls: int
    """How many turns it took."""
    tool_calls: int
    input_tokens: int | None
    output_tokens: int | None
    cost: float | None
    question: str
    """The start of the last user message of its first turn; empty without content."""
    tools: tuple[str, ...]
    """The tools that it called, each once, in order."""
    causes: tuple[str, ...]
    """The causes of its findings, each once, the most severe first."""
    severity: Severity | None
    """That of its most severe finding."""

    @property
    def duration(self) -> float | None:
        if self.started_at is None or self.ended_at is None:
            return None
        return self.ended_at - self.started_at

    @property
    def total_tokens(self) -> int | None:
        if self.input_tokens is None or self.output_tokens is None:
            return None
        return self.input_tokens + self.output_tokens


class Facets(NamedTuple):
    """The values that there are to filter by, sorted."""

    agents: list[str]
    tools: list[str]
    causes: list[str]


class ToolStats(NamedTuple):
    """One tool across runs."""

    name: str
    runs: int
    """The runs in which it was registered or offered."""
    gates: dict[Gate, int]
    """Turns for `registered` and `offered`, and calls for the other three."""
    causes: list[tuple[str, int]]
    """Each cause with the number of runs that had it, the most frequent first."""
    latency: float | None
    """The mean seconds of its calls that ran."""
    severities: dict[str, Severity]
    """The worst that each of its causes had."""


class Bucket(NamedTuple):
    """The runs that started in one stretch of time."""

    start: float
    end: float
    runs: int = 0
    errors: int = 0
    model_calls: int = 0
    tool_calls: int = 0
    """With a `tool` filter, the requests for that tool."""
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    latency: float | None = None
    """The mean seconds of a run; with a `tool` filter, of that tool's calls."""
