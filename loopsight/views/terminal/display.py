"""Colour and wrapping. A pipe needs neither, and so is spared most of Rich's import."""

from typing import TextIO

from rich.color import ColorSystem
from rich.console import Console
from rich.style import Style
from rich.text import Text

from loopsight.views.terminal.lines import Part


class Display:
    """What the terminal behind `stream` can do.

    Rich does none of the writing: on a broken pipe it would end the agent's process.
    """

    def __init__(self, stream: TextIO) -> None:
        # In a notebook Rich would make an HTML block of each line; its streams take colour.
        self._console = console = Console(file=stream, force_jupyter=False)
        is_plain = console.no_color or console.legacy_windows or not console.color_system
        self._colours = None if is_plain else ColorSystem.STANDARD

    @property
    def width(self) -> int:
        return self._console.width

    def paint(self, part: Part) -> str:
        return Style.parse(part.style).render(part.text, color_system=self._colours)

    def wrap(self, parts: list[Part], room: int) -> list[list[Part]]:
        text = Text.assemble(*((part.text, part.style) for part in parts))
        rows = text.wrap(self._console, room)
        for row in rows:
            row.rstrip()
        return [
            [Part(each.text, str(each.style or "")) for each in row.render(self._console)]
            for row in rows
        ]
