"""Tools by turns: the gate that each tool reached in each turn."""

from collections import defaultdict
from typing import NamedTuple
from urllib.parse import quote

from loopsight.diagnosis import explain_all
from loopsight.records import Finding, Gate, ModelCall, Run, Severity, Status, ToolCall

_LEVELS = {gate: level for level, gate in enumerate([None, *Gate])}


class Cell(NamedTuple):
    gate: Gate | None
    """The furthest gate passed; of several calls, by the one that got least far."""
    calls: int = 0
    fault: bool = False

    @property
    def style(self) -> str:
        return f"l{_LEVELS[self.gate]} fault" if self.fault else f"l{_LEVELS[self.gate]}"

    @property
    def label(self) -> str:
        calls = f", {self.calls} calls" if self.calls > 1 else ""
        return f"{self.gate or 'not seen'}{calls}{', fault' if self.fault else ''}"


class Row(NamedTuple):
    name: str
    anchor: str
    cells: list[Cell]
    calls: list[ToolCall]
    why: Finding


class Grid(NamedTuple):
    turns: list[int | None]
    """`None` heads the calls carried over from the run that this one resumes."""
    rows: list[Row]

    def row_of(self, name: str | None) -> Row | None:
        return next((row for row in self.rows if row.name == name), None)


def grid(run: Run, also: str = "") -> Grid:
    """A row for each tool that the run knows of, and one for `also`."""
    names = [tool.name for tool in run.tools]
    for call in run.model_calls:
        names += [*(call.tools_registered or ()), *call.tools_offered]
    names += [call.name for call in run.tool_calls] + [f.tool for f in run.findings if f.tool]
    requested: defaultdict[tuple[str, int | None], list[ToolCall]] = defaultdict(list)
    for tool_call in run.tool_calls:
        requested[tool_call.name, tool_call.turn].append(tool_call)
    faults = {(f.tool, f.turn) for f in run.findings if f.severity != Severity.INFO}

    columns: dict[int | None, dict[str, Gate]] = {}
    if any(call.turn is None for call in run.tool_calls):
        columns[None] = {}
    for number, call in enumerate(run.model_calls, 1):
        columns[number] = _available(run, call)

    rows = []
    names = list(dict.fromkeys([also, *names] if also else names))
    for name, why in zip(names, explain_all(run, names), strict=True):
        cells = [
            _cell(available.get(name), requested[name, turn], (name, turn) in faults)
            for turn, available in columns.items()
        ]
        calls = [call for turn in columns for call in requested[name, turn]]
        anchor = "asked" if also and name == also else f"why-{quote(name, '', errors='replace')}"
        rows.append(Row(name, anchor, cells, calls, why))
    return Grid(list(columns), rows)


def _available(run: Run, call: ModelCall) -> dict[str, Gate]:
    registered = call.tools_registered
    if registered is None:
        registered = [tool.name for tool in run.tools]
    offered = dict.fromkeys(call.tools_offered, Gate.OFFERED)
    return dict.fromkeys(registered, Gate.REGISTERED) | offered


def _cell(available: Gate | None, calls: list[ToolCall], found: bool) -> Cell:
    if not calls:
        return Cell(available, fault=found)
    failed = any(call.status in (Status.ERROR, Status.BLOCKED) for call in calls)
    return Cell(min(map(_reached, calls), key=_LEVELS.__getitem__), len(calls), found or failed)


def _reached(call: ToolCall) -> Gate:
    if call.status != Status.OK:
        return Gate.REQUESTED
    return Gate.DELIVERED if call.delivered or call.direct else Gate.EXECUTED
