"""Draw the sequence diagram."""

from loopsight.views.diagrams.canvas import LINE, MARGIN, PALETTE, PAPER, Canvas, measure, point
from loopsight.views.diagrams.labels import Tone
from loopsight.views.diagrams.sequence import Arrow, Block, Item, Lane, Note, Sequence

_HEAD_WIDTH, _HEAD_HEIGHT = 76, 30
_HEAD_TONES = {Lane.MODEL: Tone.MODEL, Lane.TOOLS: Tone.TOOL}
_HEADS_EVERY = 1400
"""A long picture names its lanes again, about once a screen."""
_REACH = 38
"""How far a block reaches beyond its outer lanes."""
_INSET = 12


def draw(sequence: Sequence) -> Canvas:
    items = sequence.items()
    return _Painter(sequence.title, _place_lanes(items)).paint(items)


def _place_lanes(items: list[Item]) -> list[float]:
    """Set the lanes as close together as their labels allow."""
    needs: list[tuple[int, int, float]] = []

    def visit(item: Item, last: Lane) -> None:
        if isinstance(item, Arrow):
            first, last = sorted((item.source, item.target))
            needs.append((first, last, measure(item.lines) + 2 * _INSET + 8))
        elif isinstance(item, Note):
            needs.append((Lane.AGENT, last, measure(item.lines) + 4 * _INSET - 2 * _REACH))
        else:
            needs.append((Lane.AGENT, item.last_lane, measure(item.title) + 2 * _INSET))
            for inner in item.items:
                visit(inner, item.last_lane)

    for item in items:
        visit(item, Lane.TOOLS)
    lanes = [MARGIN + _HEAD_WIDTH / 2]
    for lane in list(Lane)[1:]:
        wanted = [lanes[first] + width for first, last, width in needs if last == lane]
        lanes.append(round(max([lanes[-1] + 130, *wanted])) + 0.5)
    return lanes


class _Painter:
    def __init__(self, title: str, lanes: list[float]) -> None:
        self.lanes = lanes
        self.canvas = Canvas(title, lanes[-1] + _REACH + MARGIN)
        self.y: float = 44

    def paint(self, items: list[Item]) -> Canvas:
        self._heads()
        named_at = self.y
        for item in items:
            if self.y - named_at > _HEADS_EVERY and isinstance(item, Block):
                self._space(12)
                self._heads()
                named_at = self.y
            self._space(10)
            if isinstance(item, Block):
                self._block(item)
            else:
                self._lifelines(_height(item))
                self._item(item, Lane.TOOLS, PAPER)
        self._space(12)
        self.canvas.height = self.y + MARGIN - 4
        return self.canvas

    def _heads(self) -> None:
        for lane, x in zip(Lane, self.lanes, strict=True):
            tone = _HEAD_TONES.get(lane, Tone.PLAIN)
            stroke = PALETTE[_HEAD_TONES.get(lane, Tone.QUIET)].stroke
            left = x - _HEAD_WIDTH / 2
            fill = PALETTE[tone].fill
            self.canvas.box(left, self.y, _HEAD_WIDTH, _HEAD_HEIGHT, fill, stroke=stroke, rx=6)
            self.canvas.text(x, self.y + 7, lane.name.title(), tone, bold=True)
        self.y += _HEAD_HEIGHT

    def _space(self, height: float) -> None:
        self._lifelines(height)
        self.y += height

    def _lifelines(self, height: float) -> None:
        path = "".join(f"M{point((x, self.y))}v{height}" for x in self.lanes)
        self.canvas.add("path", d=path, stroke="#c4ccd4")

    def _span(self, last: Lane) -> tuple[float, float]:
        left = self.lanes[Lane.AGENT] - _REACH
        return left, self.lanes[last] + _REACH - left

    def _block(self, block: Block) -> None:
        height = 28 + sum(_height(item) + 4 for item in block.items) + 4
        left, width = self._span(block.last_lane)
        fill = PALETTE[block.tone].fill
        self.canvas.box(left, self.y, width, height, fill, rx=6)
        self._lifelines(height)
        x = self.lanes[Lane.AGENT] + _INSET
        self.canvas.box(x - 2, self.y + 6, measure(block.title) + 4, LINE + 2, fill)
        self.canvas.text(x, self.y + 7, block.title, block.tone, bold=True, anchor="start")
        self.y += 28
        for item in block.items:
            self._item(item, block.last_lane, fill)
            self.y += 4
        self.y += 4

    def _item(self, item: Arrow | Note, last: Lane, ground: str) -> None:
        if isinstance(item, Arrow):
            self._arrow(item, ground)
        else:
            self._note(item, last)
        self.y += _height(item)

    def _arrow(self, arrow: Arrow, ground: str) -> None:
        start, end = self.lanes[arrow.source], self.lanes[arrow.target]
        left, height = min(start, end) + _INSET, len(arrow.lines) * LINE
        if abs(arrow.source - arrow.target) > 1:  # Keep the lane between out of the words.
            self.canvas.box(left - 2, self.y, measure(arrow.lines) + 6, height + 2, ground)
        self.canvas.lines(left, self.y, arrow.lines, anchor="start")
        y, way = self.y + height + 5.5, 1 if end > start else -1
        path = f"M{point((start, y))}L{point((end - 6 * way, y))}"
        colour = PALETTE[arrow.tone].stroke
        self.canvas.arrow(path, (end, y), (way, 0), colour, dashed=arrow.is_reply)

    def _note(self, note: Note, last: Lane) -> None:
        left, width = self._span(last)
        colours = PALETTE[note.tone]
        self.canvas.box(
            left + _INSET,
            self.y + 2.5,
            width - 2 * _INSET,
            _height(note) - 4,
            colours.fill,
            stroke=colours.stroke,
            rx=4,
        )
        self.canvas.lines(left + 2 * _INSET, self.y + 8, note.lines, bold=1, anchor="start")


def _height(item: Arrow | Note) -> float:
    return len(item.lines) * LINE + (10 if isinstance(item, Arrow) else 17)
