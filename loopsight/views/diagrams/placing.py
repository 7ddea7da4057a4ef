"""Order the cells in each row of a layered graph, and set them left to right."""

from collections import defaultdict
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from itertools import combinations, pairwise
from random import Random
from statistics import fmean

_GAP = 26
_EFFORT = 3000
"""Fresh starts times cells: a small graph can afford many tries at untangling."""


@dataclass(eq=False, slots=True)
class Cell:
    """A node, a label, or room for an edge. `x` and `y` are its centre."""

    row: int
    width: float = 0
    height: float = 0
    beside: float = 0
    """Room on its right, for an edge to itself."""
    x: float = 0
    y: float = 0
    above: list["Cell"] = field(default_factory=list)
    below: list["Cell"] = field(default_factory=list)


def order(rows: list[list[Cell]]) -> None:
    """Sort each row by where its neighbours stand, and keep the order that crosses least."""
    shuffler = Random(0)  # The same run always gives the same picture.
    _number(rows)
    fewest, best = _crossings(rows), [list(row) for row in rows]
    for _ in range(1 + min(40, _EFFORT // sum(map(len, rows)))):
        for downwards in (True, False) * 2 if fewest else ():
            for row in rows if downwards else reversed(rows):
                wants = {c: [n.x for n in (c.above if downwards else c.below)] for c in row}
                row.sort(key=lambda cell: fmean(wants[cell] or [cell.x]))
                _number([row])
            if (count := _crossings(rows)) < fewest:
                fewest, best = count, [list(row) for row in rows]
        for row in rows:
            shuffler.shuffle(row)
        _number(rows)
    rows[:] = best
    _number(rows)


def _number(rows: list[list[Cell]]) -> None:
    for row in rows:
        for index, cell in enumerate(row):
            cell.x = index


def _crossings(rows: list[list[Cell]]) -> int:
    count = 0
    for row in rows:
        ends = [(cell.x, lower.x) for cell in row for lower in cell.below]
        count += sum((a - c) * (b - d) < 0 for (a, b), (c, d) in combinations(ends, 2))
    return count


def spread(rows: list[list[Cell]], in_line: list[tuple[Cell, Cell]]) -> float:
    """Set `x` in ordered rows, with the pairs `in_line` straight if they can be. Give the width."""
    cells = [cell for row in rows for cell in row]
    column = _columns(cells, in_line)
    lefts: dict[Cell, dict[Cell, float]] = {head: {} for head in column.values()}
    for left, right in (pair for row in rows for pair in pairwise(row)):
        room = (left.width + right.width) / 2 + left.beside + _GAP
        needs = lefts[column[right]]
        needs[column[left]] = max(room, needs.get(column[left], 0))
    heads = list(TopologicalSorter(lefts).static_order())
    pulls: dict[Cell, list[Cell]] = {head: [] for head in heads}
    for cell in cells:
        pulls[column[cell]] += [
            column[n] for n in cell.above + cell.below if column[n] is not column[cell]
        ]
    x = dict.fromkeys(heads, 0.0)
    # Edges pull columns together, ever more gently, and their widths push them apart.
    for sweep in range(120):
        strength = 0.5 * (1 - sweep / 100)
        for head in heads if strength > 0 else ():
            x[head] += strength * (fmean([x[n] for n in pulls[head]] or [x[head]]) - x[head])
        for head in heads:
            for left, room in lefts[head].items():
                if (overlap := x[left] + room - x[head]) > 0:
                    x[left] -= overlap / 2
                    x[head] += overlap / 2
    for head in heads:
        x[head] = max([x[head], *(x[left] + room for left, room in lefts[head].items())])
    edge = min(x[column[cell]] - cell.width / 2 for cell in cells)
    for cell in cells:
        cell.x = round(x[column[cell]] - edge)
    return max(cell.x + cell.width / 2 + cell.beside for cell in cells)


def _columns(cells: list[Cell], in_line: list[tuple[Cell, Cell]]) -> dict[Cell, Cell]:
    """The top cell of each cell's column. Two columns cannot cross, so the first wish wins."""
    granted: defaultdict[int, list[tuple[Cell, Cell]]] = defaultdict(list)
    for upper, lower in in_line:
        if all((upper.x - a.x) * (lower.x - b.x) > 0 for a, b in granted[upper.row]):
            granted[upper.row].append((upper, lower))
    over = {lower: upper for pairs in granted.values() for upper, lower in pairs}
    column: dict[Cell, Cell] = {}
    for cell in cells:
        column[cell] = column[over[cell]] if cell in over else cell
    return column
