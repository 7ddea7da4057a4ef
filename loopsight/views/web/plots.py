"""The geometry of bar plots over time, in percent of the plot, so that they fit any width."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from loopsight.views.web.rendering import moment


class Bar(NamedTuple):
    left: float
    width: float
    height: float
    label: str


class Plot(NamedTuple):
    title: str
    tone: str
    bars: list[Bar]
    scale: str
    """The value at the top."""
    start: str
    end: str


def plot(
    title: str,
    tone: str,
    points: Sequence[tuple[float, float | None]],
    step: float,
    wording: Callable[[float], str],
) -> Plot:
    """Plot `points`, each the start of `step` seconds and their value, oldest first."""
    slots = max(len(points), 12)  # Or a lone bar would be as wide as the plot.
    end = points[-1][0] + step
    start = end - slots * step
    top = _round_up(max(value or 0 for _, value in points))
    width = 100 / slots
    form = "%b %d, %H:%M:%S" if step < 60 else "%b %d, %H:%M"
    bars = [
        Bar(
            left=round(slot * width, 2),
            width=round(width * 0.8, 2),
            height=round(max(value / top * 100, 1), 2),
            label=f"{moment(time, form)}: {wording(value)}",
        )
        for slot, (time, value) in enumerate(points, slots - len(points))
        if value
    ]
    return Plot(title, tone, bars, wording(top), moment(start, form), moment(end, form))


def _round_up(value: float) -> float:
    if value <= 0:
        return 1
    power = 10.0 ** math.floor(math.log10(value))
    return next(n * power for n in (1, 2, 3, 4, 5, 6, 8, 10) if n * power >= value)
