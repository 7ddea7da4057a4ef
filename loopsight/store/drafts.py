"""Work out which of a run's records need writing, and what they refer to."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from loopsight.records import Message, ModelCall, Run, ToolCall, ToolDefinition
from loopsight.records.history import History
from loopsight.store.codec import Shared, encode, result_message
from loopsight.store.database import HEAD, LISTS
from loopsight.store.pieces import Piece, Tree, list_piece, message_piece, value_piece

_RECENT_TOOL_LISTS = 4


class Draft:
    """What has been written of one run, so that a step costs the same however long the run is."""

    def __init__(self) -> None:
        self.lengths: dict[int, int] = {}
        """How many records of each list are written."""
        self._unsettled: dict[int, list[int]] = {}
        self._trees: dict[int, tuple[Sequence[Message], Tree]] = {}

    def changes(self, run: Run, *, whole: bool) -> "Changes":
        """The records that are new or may have changed since the last call, or all of them.

        The agent's thread goes on changing `run`, so its lists are copied first. Whatever a
        live write catches half-done, the whole write at the run's end puts right.
        """
        lists = {number: list(getattr(run, name)) for number, name in LISTS.items()}
        changes = Changes(References(self._trees))
        empty: dict[str, Any] = {name: [] for name in LISTS.values()}
        changes.add(HEAD, 0, replace(run, attributes=dict(run.attributes), **empty))
        # A record can change until the turn after it begins, which settles a result's delivery.
        turns = run.model_calls[-2:]
        horizon = (turns[0].started_at if turns else None) or 0.0
        for number, records in lists.items():
            count, written = len(records), self.lengths.get(number, 0)
            if count < written:
                changes.shortened.append((number, count))
            if whole or count < written:
                positions = list(range(count))
            else:
                positions = [*self._unsettled.get(number, ()), *range(written, count)]
            self.lengths[number] = count
            self._unsettled[number] = [p for p in positions if not _settled(records[p], horizon)]
            for position in reversed(positions):  # Longest history first: one tree serves all.
                changes.add(number, position, records[position])
        return changes


def _settled(record: object, horizon: float) -> bool:
    ended_at = getattr(record, "ended_at", -1.0)  # A finding has no times, and never changes.
    return ended_at is not None and ended_at < horizon


class Changes:
    """Records to write, with pieces in place of their larger values."""

    def __init__(self, references: "References") -> None:
        self.records: list[tuple[int, int, dict[str, Any]]] = []
        self.shortened: list[tuple[int, int]] = []
        """The lists that have lost records, with their new lengths."""
        self.references = references
        self._shared = references.functions()

    def add(self, number: int, position: int, record: object) -> None:
        self.records.append((number, position, encode(record, self._shared)))


class References:
    """Makes the pieces that one write of a run refers to, each once."""

    def __init__(self, trees: dict[int, tuple[Sequence[Message], Tree]]) -> None:
        self.pieces: dict[bytes, Piece] = {}
        self._trees = trees
        self._values: dict[object, Piece] = {}
        self._tools: list[tuple[tuple[ToolDefinition, ...], Piece]] = []
        self._roots: dict[tuple[int, int], Piece] = {}

    def functions(self) -> Shared:
        return {
            Run: {
                "tools": lambda run: self._definitions(run.tools),
                "graph": lambda run: self.hold(value_piece(encode(run.graph))),
            },
            ModelCall: {
                "system_prompt": lambda call: self._value(call.system_prompt),
                "messages": lambda call: self._history(call.messages),
                "tools": lambda call: self._definitions(call.tools),
                "tools_offered": lambda call: self._value(tuple(call.tools_offered)),
                "tools_registered": lambda call: self._value(tuple(call.tools_registered)),
                "reply": lambda call: self.hold(message_piece(call.reply)),
            },
            ToolCall: {"result": lambda call: self.hold(message_piece(result_message(call)))},
        }

    def hold(self, piece: Piece) -> Piece:
        return self.pieces.setdefault(piece.digest, piece)

    def _value(self, value: object) -> Piece:
        if value not in self._values:
            self._values[value] = self.hold(value_piece(value))
        return self._values[value]

    def _definitions(self, tools: tuple[ToolDefinition, ...]) -> Piece:
        for known, piece in self._tools[-_RECENT_TOOL_LISTS:]:
            if known is tools:
                return piece
        piece = self.hold(list_piece([value_piece(encode(tool)) for tool in tools]))
        self._tools.append((tools, piece))
        return piece

    def _history(self, sent: Sequence[Message]) -> tuple[Piece, int]:
        """A tree that starts with `sent`, and how much of it was sent."""
        source = sent.source if isinstance(sent, History) else sent
        if id(source) not in self._trees:
            self._trees[id(source)] = source, Tree()  # Holding `source` keeps its id taken.
        tree = self._trees[id(source)][1]
        if tree.length < len(sent):
            tree.extend(list(map(message_piece, sent[tree.length :])))
        state = id(source), tree.length
        if state not in self._roots:
            self._roots[state] = self.hold(tree.root())
        return self._roots[state], len(sent)
