"""Work on tool definitions once, however many runs send them."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from loopsight.records import ToolDefinition

T = TypeVar("T")
_MOST = 64


def per_tools(
    work: Callable[[Sequence[ToolDefinition], str | None], T],
) -> Callable[[Sequence[ToolDefinition], str | None], T]:
    """Cache by provider and by the identity of the tuple, which capture reuses across runs."""
    known: dict[tuple[int, str | None], tuple[Sequence[ToolDefinition], T]] = {}

    def cached(tools: Sequence[ToolDefinition], provider: str | None) -> T:
        entry = known.get((id(tools), provider))
        if entry is None:
            if len(known) >= _MOST:
                known.clear()
            # Holding `tools` keeps its id from being reused.
            entry = known[id(tools), provider] = tools, work(tools, provider)
        return entry[1]

    return cached
