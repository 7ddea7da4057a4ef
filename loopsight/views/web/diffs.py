"""Word-by-word differences between two texts."""

import json
import re
from difflib import SequenceMatcher
from typing import Literal, NamedTuple

from loopsight.records import Message, ToolDefinition

# Chinese and Japanese have no spaces, so each of their characters is a word.
_WORD = re.compile(r"[^\W\u2e80-\uffff]+|\s+|.", re.DOTALL)
_MOST_WORDS = 600  # Matching is quadratic. A longer change shows as one block out and one in.
_CONTEXT = 160


class Piece(NamedTuple):
    kind: Literal["same", "removed", "added", "skipped"]
    text: str


def diff(old: str, new: str) -> list[Piece]:
    """The pieces that turn `old` into `new`, with long unchanged stretches skipped."""
    before, after = _WORD.findall(old), _WORD.findall(new)
    head = _shared(before, after)
    tail = _shared(before[head:][::-1], after[head:][::-1])
    gone, come = before[head : len(before) - tail], after[head : len(after) - tail]
    pieces = [
        Piece("same", "".join(before[:head])),
        *_changes(gone, come),
        Piece("same", "".join(before[len(before) - tail :])),
    ]
    return [part for piece in pieces if piece.text for part in _shortened(piece)]


def _shared(a: list[str], b: list[str]) -> int:
    unequal = (i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y)
    return next(unequal, min(len(a), len(b)))


def _changes(gone: list[str], come: list[str]) -> list[Piece]:
    blocks = [(len(gone), len(come), 0)]
    if max(len(gone), len(come)) <= _MOST_WORDS:
        matches = SequenceMatcher(None, gone, come, autojunk=False).get_matching_blocks()
        kept = sum(len("".join(gone[a : a + size]).strip()) for a, _, size in matches)
        if 5 * kept >= len("".join(gone + come)):  # Less in common is chance, not an edit.
            blocks = list(matches)
    pieces, i, j = [], 0, 0
    for a, b, size in blocks:
        same = "".join(gone[a : a + size])
        if same.isspace():  # A shared space would chop one rewritten phrase into confetti.
            continue
        pieces += [Piece("removed", "".join(gone[i:a])), Piece("added", "".join(come[j:b]))]
        pieces.append(Piece("same", same))
        i, j = a + size, b + size
    return pieces


def _shortened(piece: Piece) -> list[Piece]:
    if piece.kind != "same" or len(piece.text) <= 3 * _CONTEXT:
        return [piece]
    return [
        Piece("same", piece.text[:_CONTEXT]),
        Piece("skipped", f"{len(piece.text) - 2 * _CONTEXT:,} unchanged characters"),
        Piece("same", piece.text[-_CONTEXT:]),
    ]


def as_json(value: object, indent: int | None = None) -> str:
    return json.dumps(value, indent=indent, ensure_ascii=False, default=str)


def message_text(message: Message) -> str:
    """What a message says, calls included. Call ids are left out: they differ in every run."""
    calls = [
        f"{call.name}({call.raw or as_json(dict(sorted(call.arguments.items())))})"
        for call in message.calls + message.invalid_calls
    ]
    return "\n".join(filter(None, [message.text, *calls]))


def definition_text(tool: ToolDefinition) -> str:
    return f"{tool.description}\n{as_json(tool.parameters, 2)}"
