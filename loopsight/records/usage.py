"""Token counts."""

from collections.abc import Iterable
from typing import NamedTuple


class Usage(NamedTuple):
    """Tokens as the provider reported them.

    Input includes the cached tokens, and output includes the reasoning tokens.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens


def total(usages: Iterable[Usage]) -> Usage:
    """Add up `usages`."""
    return Usage(*map(sum, zip(*usages, strict=True)))
