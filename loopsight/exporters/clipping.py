"""Keep content that leaves the process within a size."""

import math
from typing import Any

MOST_CHARACTERS = 16_000
_LEAST_KEPT = 80
_DEEPEST = 16  # Protobuf refuses a message that nests 100 deep, and takes three levels for one.


class Budget:
    """The room in one attribute or field. What does not fit is cut, and says so."""

    def __init__(self) -> None:
        self._left = MOST_CHARACTERS

    @property
    def is_spent(self) -> bool:
        return self._left <= 0

    def spend(self, characters: int) -> None:
        self._left -= characters

    def text(self, text: str) -> str:
        room = max(self._left, _LEAST_KEPT)
        self._left -= len(text)
        return text if len(text) <= room else f"{text[:room]} [… {len(text) - room} characters cut]"

    def data(self, value: Any, depth: int = _DEEPEST) -> Any:
        """Copy JSON-like `value`, as both JSON and OTLP can carry it."""
        self._left -= 8
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict | list | tuple):
            return self._members(value, depth - 1) if depth else "[… nested too deep]"
        if value is None or (isinstance(value, int) and -(2**63) <= value < 2**63):
            return value
        if isinstance(value, float) and math.isfinite(value):
            return value
        return self.text(str(value))

    def _members(self, value: Any, depth: int) -> Any:
        is_dict = isinstance(value, dict)
        kept: list[tuple[str, Any]] = []
        for key, member in value.items() if is_dict else enumerate(value):
            if self.is_spent:
                kept.append(("…", f"[… {len(value) - len(kept)} more cut]"))
                break
            name = self.text(str(key) or '""') if is_dict else ""  # The SDK drops an empty key.
            kept.append((name, self.data(member, depth)))
        return dict(kept) if is_dict else [member for _, member in kept]
