"""SVG shapes and text.

Only presentation attributes are used, and no ids, so that any number of pictures can stand in
one page under a strict Content-Security-Policy.
"""

import math
import re
from html import escape
from itertools import cycle
from typing import NamedTuple

from loopsight.views.diagrams.labels import Lines, Tone, columns

FONTS = (
    "ui-monospace, SFMono-Regular, Menlo, Consolas, 'DejaVu Sans Mono', 'Liberation Mono', "
    "'Noto Sans Mono', monospace"
)
# Left to itself, the PNG renderer sets the whole line in the first font that it finds these in.
_CHINESE = re.compile("([\u2e80-\u9fff\uac00-\ud7af\uf900-\ufaff\uff00-\uffef]+)")
_CHINESE_FONTS = "'PingFang SC', 'Microsoft YaHei', 'Noto Sans CJK SC', " + FONTS
FONT_SIZE = 12
LINE = 16
MARGIN = 20
PAPER = "#ffffff"
RULE = "#d0d7de"

Point = tuple[float, float]


class Colours(NamedTuple):
    ink: str
    stroke: str
    fill: str


PALETTE = {
    Tone.PLAIN: Colours("#1f2328", "#424a53", "#f6f8fa"),
    Tone.QUIET: Colours("#636c76", "#afb8c1", "#f6f8fa"),
    Tone.MODEL: Colours("#0550ae", "#6ea8ec", "#edf5ff"),
    Tone.TOOL: Colours("#116329", "#62b87a", "#edf9f0"),
    Tone.WARNING: Colours("#7d4e00", "#d4a72c", "#fff8dc"),
    Tone.ERROR: Colours("#b3202b", "#e5534b", "#fff0ee"),
}


def measure(value: str | Lines) -> float:
    """The width in pixels. Fixed-width fonts are 0.55 to 0.61 em wide."""
    lines = [value] if isinstance(value, str) else [line.text for line in value]
    return max(map(columns, lines), default=0) * FONT_SIZE * 0.61


class Canvas:
    """A titled card. Shapes are painted in the order given."""

    def __init__(self, title: str, width: float, height: float = 0) -> None:
        self.title = title
        self.width = math.ceil(max(width, measure(title) + 2 * MARGIN))
        self.height = height
        self.parts: list[str] = []
        self.characters: set[str] = set()
        self.text(MARGIN, 14, title, bold=True, anchor="start")

    def add(self, tag: str, content: str = "", /, **attributes: str | float | None) -> None:
        pairs = "".join(
            f' {name.replace("_", "-")}="{value if isinstance(value, str) else number(value)}"'
            for name, value in attributes.items()
            if value is not None
        )
        self.parts.append(f"<{tag}{pairs}>{content}</{tag}>" if content else f"<{tag}{pairs}/>")

    def box(
        self, x: float, y: float, width: float, height: float, fill: str, **more: str | float | None
    ) -> None:
        self.add("rect", x=x, y=y, width=width, height=height, fill=fill, **more)

    def text(
        self,
        x: float,
        top: float,
        value: str,
        tone: Tone = Tone.PLAIN,
        *,
        bold: bool = False,
        anchor: str = "middle",
    ) -> None:
        self.characters.update(value)
        y, markup = top + FONT_SIZE, escape(value, quote=False)
        if len(pieces := _CHINESE.split(markup)) > 1:
            # A `y` has each piece shaped on its own, which only works from the left.
            x, anchor = x - measure(value) / 2 if anchor == "middle" else x, "start"
            fonts = cycle(["", f' font-family="{_CHINESE_FONTS}"'])
            markup = "".join(
                f'<tspan y="{number(y)}"{font}>{piece}</tspan>'
                for piece, font in zip(pieces, fonts, strict=False)
                if piece
            )
        self.add(
            "text",
            markup,
            x=x,
            y=y,
            fill=PALETTE[tone].ink,
            text_anchor=anchor,
            font_weight="bold" if bold else None,
        )

    def lines(
        self, x: float, top: float, lines: Lines, *, bold: int = 0, anchor: str = "middle"
    ) -> None:
        """Set `lines`, of which the first `bold` are bold."""
        for row, line in enumerate(lines):
            self.text(x, top + row * LINE, line.text, line.tone, bold=row < bold, anchor=anchor)

    def arrow(
        self, path: str, tip: Point, heading: Point, colour: str, *, dashed: bool = False
    ) -> None:
        """Stroke `path`, and put a head at `tip` that points along the unit vector `heading`."""
        dashes = "5 4" if dashed else None
        self.add(
            "path", d=path, fill="none", stroke=colour, stroke_width=1.3, stroke_dasharray=dashes
        )
        (x, y), (dx, dy) = tip, heading
        corners = [tip, *((x - 9 * dx + side * dy, y - 9 * dy + side * dx) for side in (-4, 4))]
        self.add("polygon", points=" ".join(map(point, corners)), fill=colour)

    def svg(self) -> str:
        width, height = self.width, math.ceil(self.height)
        head = (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" role="img" aria-label="{escape(self.title)}" '
            f'font-family="{FONTS}" font-size="{FONT_SIZE}">\n'
            f'<rect x="0.5" y="0.5" width="{width - 1}" height="{height - 1}" rx="8" '
            f'fill="{PAPER}" stroke="{RULE}"/>'
        )
        return "\n".join([head, *self.parts, "</svg>\n"])


def number(value: float) -> str:
    return f"{value:.1f}".removesuffix(".0")


def point(place: Point) -> str:
    return f"{number(place[0])},{number(place[1])}"
