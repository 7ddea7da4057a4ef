"""The messages sent to a model, and how they differ from one call to the next."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, overload

from loopsight.records.message import Message


class History(Sequence[Message]):
    """The first `length` messages of `source`, which only ever grows at its end.

    The calls of a run share one source for as long as each extends the one before, so a run
    takes space for its messages once. Two histories with the same `source` agree up to the
    shorter length, which lets a reader skip what it has seen.
    """

    __slots__ = ("length", "source")

    def __init__(self, source: Sequence[Message], length: int) -> None:
        self.source = source
        self.length = length

    def __len__(self) -> int:
        return self.length

    @overload
    def __getitem__(self, index: int) -> Message: ...
    @overload
    def __getitem__(self, index: slice) -> list[Message]: ...
    def __getitem__(self, index: int | slice) -> Message | list[Message]:
        chosen = range(self.length)[index]
        if isinstance(chosen, int):
            return self.source[chosen]
        if chosen.step == 1:
            return list(self.source[chosen.start : chosen.stop])
        return [self.source[i] for i in chosen]

    def __iter__(self) -> Iterator[Message]:
        return iter(self.source[: self.length])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __reduce__(self) -> tuple[type, tuple[list[Message]]]:
        """Copy and pickle as a plain list: `source` may hold the unmasked originals."""
        return list, (list(self),)

    def __repr__(self) -> str:
        return f"<{self.length} messages>"


class Changes(NamedTuple):
    """How one call's messages differ from the last call's, by position."""

    added: Sequence[int]
    """Positions in the new list."""
    edited: Sequence[tuple[int, int]]
    """Pairs of positions: in the old list, and in the new."""
    dropped: Sequence[int]
    """Positions in the old list."""


def compare(old: Sequence[Message], new: Sequence[Message]) -> Changes:
    """Find the messages added, edited and dropped between `old` and `new`, in linear time."""
    if isinstance(old, History) and isinstance(new, History) and old.source is new.source:
        return Changes(range(old.length, new.length), (), range(new.length, old.length))
    before, after = list(old), list(new)
    unmatched: defaultdict[object, deque[int]] = defaultdict(deque)
    for index, message in enumerate(before):
        unmatched[_likeness(message)].append(index)
    kept: dict[int, int] = {}
    for index, message in enumerate(after):
        if twins := unmatched.get(_likeness(message)):
            kept[index] = twins.popleft()
    gone = set(range(len(before))) - set(kept.values())
    added, edited, cursor = [], [], 0
    for index, message in enumerate(after):
        if index in kept:
            cursor = kept[index] + 1
        elif cursor in gone and _same_slot(before[cursor], message):
            gone.remove(cursor)
            edited.append((cursor, index))
            cursor += 1
        else:
            added.append(index)
    return Changes(added, edited, sorted(gone))


def _likeness(message: Message) -> object:
    return message.role, message.text, message.call_id, message.calls and repr(message.calls)


def _same_slot(old: Message, new: Message) -> bool:
    return (old.role, old.call_id, [call.id for call in old.calls]) == (
        new.role,
        new.call_id,
        [call.id for call in new.calls],
    )


class Pairing:
    """Follows a conversation, and collects the calls and results that lack their other half.

    Models reuse call ids, so a result only answers the assistant message right before it.
    """

    __slots__ = ("_unanswered", "orphans", "waiting")

    def __init__(self) -> None:
        self.waiting: list[tuple[str | None, str]] = []
        """The id and name of each of the last reply's calls that has no result yet."""
        self._unanswered: tuple[str, ...] = ()
        self.orphans: tuple[str, ...] = ()
        """The tool's name, or "", for each result without a call."""

    def said(self, calls: Iterable[tuple[str | None, str]]) -> None:
        """Take an assistant message, with the id and name of each of its calls."""
        if self.waiting:
            self._unanswered = self.unanswered
        self.waiting = list(calls)

    def answered(self, call_id: str | None, name: str | None) -> None:
        """Take a tool message."""
        for index, (open_id, _) in enumerate(self.waiting):
            if open_id == call_id or not open_id or not call_id:
                del self.waiting[index]
                return
        self.orphans += (name or "",)

    @property
    def unanswered(self) -> tuple[str, ...]:
        """The tool's name for each call without a result."""
        if not self.waiting:
            return self._unanswered
        return (*self._unanswered, *(name for _, name in self.waiting))
