"""A run arranged for reading: turns that hold their tool calls, side calls and sub-agents."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from loopsight.records import Finding, ModelCall, Run, Severity, ToolCall
from loopsight.records.calls import Timed
from loopsight.views.web.sent import Sent, what_is_new

_ALL_OPEN_UP_TO = 8


@dataclass(slots=True)
class SideCall:
    call: ModelCall
    sent: Sent


@dataclass(slots=True)
class Execution:
    """A tool call, and what happened inside it."""

    call: ToolCall
    has_siblings: bool = False
    """Its turn called the same tool again, so only its arguments tell it apart."""
    side_calls: list[SideCall] = field(default_factory=list)
    children: "list[Story]" = field(default_factory=list)


@dataclass(slots=True)
class Turn:
    number: int
    call: ModelCall
    sent: Sent
    executions: list[Execution]
    side_calls: list[SideCall] = field(default_factory=list)
    """Those that middleware made ahead of this turn."""
    findings: list[Finding] = field(default_factory=list)
    open: bool = False


@dataclass(slots=True)
class Story:
    run: Run
    key: str
    """Starts the id of each of its elements: empty for the page's own run."""
    carried_over: list[Execution]
    """Calls that were requested in the run that this one resumes."""
    turns: list[Turn]
    side_calls: list[SideCall] = field(default_factory=list)
    """Those after the last turn."""
    children: "list[Story]" = field(default_factory=list)
    """Sub-agents that no tool started."""

    @property
    def executions(self) -> list[Execution]:
        return self.carried_over + [each for turn in self.turns for each in turn.executions]

    def family(self) -> "Iterator[Story]":
        """This story and those of all its sub-agents."""
        yield self
        for child in [c for each in self.executions for c in each.children] + self.children:
            yield from child.family()

    def findings(self) -> "list[tuple[Story, Finding]]":
        """Its own and its sub-agents', the gravest first."""
        found = [(story, finding) for story in self.family() for finding in story.run.findings]
        return sorted(found, key=lambda pair: list(Severity).index(pair[1].severity))

    def timeline(self) -> "Timeline":
        runs = [story.run for story in self.family()]
        records: list[Timed] = [r for run in runs for r in (run, *run.requests, *run.tool_calls)]
        times = [t for r in records for t in (r.started_at, r.ended_at) if t is not None]
        return Timeline(min(times, default=0.0), max(times, default=0.0))


@dataclass(frozen=True, slots=True)
class Timeline:
    start: float
    end: float

    @property
    def length(self) -> float:
        return self.end - self.start

    def bar(self, record: Timed) -> tuple[float, float] | None:
        """Where a record starts and how long it lasts, in percent; never too thin to see."""
        if record.started_at is None or not self.length:
            return None
        width = max(((record.ended_at or self.end) - record.started_at) / self.length * 100, 1.5)
        left = min((record.started_at - self.start) / self.length * 100, 100 - width)
        return round(left, 2), round(width, 2)


def tell(run: Run, children_of: Callable[[Run], Sequence[Run]], key: str = "") -> Story:
    uses = Counter((call.turn, call.name) for call in run.tool_calls)
    executions = {c.index: Execution(c, uses[c.turn, c.name] > 1) for c in run.tool_calls}
    by_turn: defaultdict[int | None, list[Execution]] = defaultdict(list)
    for execution in executions.values():
        by_turn[execution.call.turn].append(execution)

    story = Story(run, key, by_turn[None], [])
    last = None
    for number, call in enumerate(run.model_calls, 1):
        answers = [each.call for each in by_turn[number - 1 or None]]
        story.turns.append(Turn(number, call, what_is_new(call, last, answers), by_turn[number]))
        last = call
    _place_side_calls(story, executions)
    _place_findings(story)
    for child in children_of(run):
        caller = child.parent_tool_call
        home = story if caller is None else executions.get(caller, story)
        home.children.append(tell(child, children_of, f"{child.id}-"))
    return story


def _place_side_calls(story: Story, executions: dict[int, Execution]) -> None:
    last_of_kind: dict[str | None, ModelCall] = {}
    for call in story.run.side_calls:
        side = SideCall(call, what_is_new(call, last_of_kind.get(call.purpose)))
        last_of_kind[call.purpose] = call
        home: Execution | Turn | Story
        if call.inside_tool is not None and call.inside_tool in executions:
            home = executions[call.inside_tool]
        else:
            home = next((turn for turn in story.turns if turn.call.index > call.index), story)
        home.side_calls.append(side)


def _place_findings(story: Story) -> None:
    """A short, healthy run is all open. Otherwise the turns that matter are."""
    faulty = any(f.turn and f.severity == Severity.ERROR for f in story.run.findings)
    all_open = len(story.turns) <= _ALL_OPEN_UP_TO and not faulty
    for turn in story.turns:
        turn.findings = [f for f in story.run.findings if f.turn == turn.number]
        turn.open = all_open or turn is story.turns[-1] or bool(turn.findings)
