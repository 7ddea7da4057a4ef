"""Place a graph in rows, top to bottom.

Nodes take the even rows. An edge takes a cell of its own in each row that it passes, and its
label sits in the middle one, so no edge crosses a node or a label, and the two directions
between a pair of nodes stay apart.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import combinations, pairwise
from statistics import fmean
from typing import NamedTuple

from loopsight.records.graph import END
from loopsight.views.diagrams.canvas import LINE, Point, measure
from loopsight.views.diagrams.flow import Flow, Link, Node, Shape
from loopsight.views.diagrams.route import RESUME

_GAP = 28
_LOOP = 26
"""How far an edge from a node to itself stands off."""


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


class Track(NamedTuple):
    link: Link
    points: list[Point]
    """From source to target. Unless it is a loop, the edge passes each one vertically."""
    label: Cell


class Layout(NamedTuple):
    width: float
    height: float
    cells: dict[str, Cell]
    tracks: list[Track]


def arrange(flow: Flow) -> Layout:
    ranks = _rank(flow)
    cells = {node.name: Cell(2 * ranks[node.name], *_size(node)) for node in flow.nodes}
    rows: list[list[Cell]] = [[] for _ in range(2 * max(ranks.values()) + 1)]
    for cell in cells.values():
        rows[cell.row].append(cell)
    chains: dict[Link, list[Cell]] = {}
    for link in flow.links:
        top, bottom = sorted((cells[link.source], cells[link.target]), key=lambda c: c.row)
        if top is bottom:
            top.beside = _LOOP + _label_size(link)[0]
            continue
        chain = chains[link] = [top, *map(Cell, range(top.row + 1, bottom.row)), bottom]
        label = chain[len(chain) // 2]
        label.width, label.height = _label_size(link)
        for cell in chain[1:-1]:
            rows[cell.row].append(cell)
        for upper, lower in pairwise(chain):
            upper.below.append(lower)
            lower.above.append(upper)
    _order(rows)
    width = _spread(rows)
    bands = _stack(rows)
    round_cells = {cells[node.name] for node in flow.nodes if node.shape is Shape.ELLIPSE}
    tracks = []
    for link in flow.links:
        if link.source == link.target:
            tracks.append(_loop(link, cells[link.source]))
            continue
        chain = chains[link]
        points = _points(chain, bands, round_cells)
        is_back = chain[0] is not cells[link.source]
        tracks.append(Track(link, points[::-1] if is_back else points, chain[len(chain) // 2]))
    return Layout(width, bands[-1][1], cells, tracks)


def _size(node: Node) -> tuple[float, float]:
    if node.shape is Shape.ELLIPSE:
        return 96, 40
    return max(120, measure(node.lines) + 32), len(node.lines) * LINE + 24


def _label_size(link: Link) -> tuple[float, float]:
    return measure(link.lines) + 10, len(link.lines) * LINE + 4


def _rank(flow: Flow) -> dict[str, int]:
    """Each node's depth, where the edges that close a cycle point upwards."""
    onward: defaultdict[str, list[str]] = defaultdict(list)
    for link in flow.links:
        onward[link.source].append(link.target)
    seen, finished = set(), []
    for root in (node.name for node in flow.nodes):
        stack = [] if root in seen else [(root, iter(onward[root]))]
        seen.add(root)
        while stack:
            target = next((name for name in stack[-1][1] if name not in seen), None)
            if target is None:
                finished.append(stack.pop()[0])
            else:
                seen.add(target)
                stack.append((target, iter(onward[target])))
    place = {name: index for index, name in enumerate(reversed(finished))}
    ranks = dict.fromkeys(place, 0)
    for name in place:
        for target in onward[name]:
            if place[target] > place[name]:
                ranks[target] = max(ranks[target], ranks[name] + 1)
    if onward[RESUME]:
        ranks[RESUME] = min(ranks[target] for target in onward[RESUME]) - 1
    if END in ranks and not ranks[END]:  # No edge is known to lead there.
        ranks[END] = max(1, *ranks.values())
    return ranks


def _order(rows: list[list[Cell]]) -> None:
    """Sort each row by where its neighbours stand, and keep the order that crosses least."""

    def crossings() -> int:
        count = 0
        for row in rows:
            ends = [(cell.x, lower.x) for cell in row for lower in cell.below]
            count += sum((a - c) * (b - d) < 0 for (a, b), (c, d) in combinations(ends, 2))
        return count

    def number(row: list[Cell]) -> None:
        for index, cell in enumerate(row):
            cell.x = index

    for row in rows:
        number(row)
    fewest, best = crossings(), [list(row) for row in rows]
    for sweep in range(12):
        if not fewest:
            break
        for row in reversed(rows) if sweep % 2 else rows:
            wants = {c: [n.x for n in (c.below if sweep % 2 else c.above)] or [c.x] for c in row}
            if sweep % 4 > 1:  # Ties would otherwise never be tried the other way round.
                row.reverse()
            row.sort(key=lambda cell: fmean(wants[cell]))
            number(row)
        if (count := crossings()) < fewest:
            fewest, best = count, [list(row) for row in rows]
    rows[:] = best


def _spread(rows: list[list[Cell]]) -> float:
    """Move each cell towards its neighbours, as far as its row allows. Return the width."""
    for cell in (cell for row in rows for cell in row):
        cell.x = 0
    for sweep in range(60):
        for row in reversed(rows) if sweep % 2 else rows:
            _settle(row)
    left = min(cell.x - cell.width / 2 for row in rows for cell in row)
    for cell in (cell for row in rows for cell in row):
        cell.x = round(cell.x - left)
    return max(cell.x + cell.width / 2 + cell.beside for row in rows for cell in row)


def _settle(row: list[Cell]) -> None:
    """Least squares under a minimum spacing: cells that would collide move as one group."""
    offsets = [0.0]
    for left, right in pairwise(row):
        offsets.append(offsets[-1] + (left.width + right.width) / 2 + left.beside + _GAP)
    groups: list[tuple[float, int]] = []
    for cell, offset in zip(row, offsets, strict=False):
        total, size = fmean([n.x for n in cell.above + cell.below] or [0]) - offset, 1
        while groups and groups[-1][0] / groups[-1][1] > total / size:
            last_total, last_size = groups.pop()
            total, size = total + last_total, size + last_size
        groups.append((total, size))
    starts = [total / size for total, size in groups for _ in range(size)]
    for cell, offset, start in zip(row, offsets, starts, strict=False):
        cell.x = start + offset


def _stack(rows: list[list[Cell]]) -> list[tuple[float, float]]:
    """The top and bottom of each row. Edges that travel far sideways get more room to bend."""
    bands, y = [], 0.0
    for row in rows:
        height = max((cell.height for cell in row), default=0)
        for cell in row:
            cell.y = y + height / 2
        bands.append((y, y + height))
        shift = max((abs(cell.x - lower.x) for cell in row for lower in cell.below), default=0)
        y += height + round(min(20 + shift / 5, 70))
    return bands


def _points(
    chain: list[Cell], bands: list[tuple[float, float]], round_cells: set[Cell]
) -> list[Point]:
    top, bottom = chain[0], chain[-1]
    start = _port(top, top.below, chain[1], 1, top in round_cells)
    end = _port(bottom, bottom.above, chain[-2], -1, bottom in round_cells)
    middle = [(c.x, y) for c in chain[1:-1] for y in (bands[c.row][0], c.y, bands[c.row][1])]
    return [start, (start[0], bands[top.row][1]), *middle, (end[0], bands[bottom.row][0]), end]


def _port(cell: Cell, neighbours: list[Cell], towards: Cell, side: int, is_round: bool) -> Point:
    """Where an edge meets a node's lower (`side` 1) or upper side. Each has its own place."""
    place = sorted(neighbours, key=lambda each: each.x).index(towards)
    across = ((2 * place + 1) / len(neighbours) - 1) * (0.7 if is_round else 0.9)
    down = (1 - across**2) ** 0.5 if is_round else 1
    return cell.x + across * cell.width / 2, cell.y + side * down * cell.height / 2


def _loop(link: Link, cell: Cell) -> Track:
    width, height = _label_size(link)
    edge = cell.x + cell.width / 2
    label = Cell(cell.row, width, height, x=edge + _LOOP + width / 2, y=cell.y)
    out = edge + _LOOP
    points = [(edge, cell.y - 12), (out, cell.y - 12), (out, cell.y + 12), (edge, cell.y + 12)]
    return Track(link, points, label)
