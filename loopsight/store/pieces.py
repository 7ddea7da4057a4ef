"""Values that are kept once, however many runs send them.

A piece is a message, another JSON value, or a list of pieces, and is known by a digest of its
content. A history is a tree of short lists, which end where their last item's digest says so.
Two histories therefore share every stretch that they have in common, whether messages were
added, edited or dropped from the front, and a call adds only a few short lists.
"""

import json
import sqlite3
from collections import Counter
from collections.abc import Iterable, Sequence
from hashlib import blake2b
from typing import Any

from loopsight.records import Message
from loopsight.store.codec import dumps, encode
from loopsight.store.database import EACH, column, run_on_rows

LIST, MESSAGE, VALUE = range(3)
"""The values of `pieces.kind`."""

_ENDS_LIST = 256 // 8  # One digest in eight starts with a smaller byte.
_LONGEST_LIST = 32
_ONLY_TEXT = Message("")[2:]
_BLANK = blake2b(digest_size=16)
_HOLDS_GIL = 2047
"""Longer input makes hashlib give up the GIL, which is slow to get back from a busy agent."""


class Piece:
    __slots__ = ("content", "digest", "kind")

    def __init__(self, kind: int, content: Any, identity: bytes) -> None:
        self.kind = kind
        self.content = content
        digest = _BLANK.copy()
        if len(identity) <= _HOLDS_GIL:
            digest.update(identity)
        else:
            for start in range(0, len(identity), _HOLDS_GIL):
                digest.update(identity[start : start + _HOLDS_GIL])
        self.digest = digest.digest()


def message_piece(message: Message) -> Piece:
    """Most messages are stored already, so this does not spend time on their JSON."""
    rest = message[2:]
    identity = f"M{message.role}\0{'' if rest == _ONLY_TEXT else rest}\0{message.text}"
    return Piece(MESSAGE, message, identity.encode("utf-8", "surrogatepass"))


def value_piece(value: object) -> Piece:
    body = dumps(value)
    return Piece(VALUE, body, b"V" + body.encode())


def list_piece(items: Sequence[Piece]) -> Piece:
    return Piece(LIST, items, b"L" + b"".join([item.digest for item in items]))


class Tree:
    """A sequence of pieces that grows at its end."""

    def __init__(self) -> None:
        self.length = 0
        self._open: list[list[Piece]] = []
        """The list at each height that has not ended yet, from the leaves up."""

    def extend(self, pieces: list[Piece]) -> None:
        self.length += len(pieces)
        height = 0
        while pieces:
            if height == len(self._open):
                self._open.append([])
            items, ended = self._open[height], []
            for piece in pieces:
                items.append(piece)
                if len(items) > 1 if piece.digest[0] < _ENDS_LIST else len(items) >= _LONGEST_LIST:
                    ended.append(list_piece(items))
                    items = []
            self._open[height], pieces = items, ended
            height += 1

    def root(self) -> Piece:
        return list_piece([piece for items in reversed(self._open) for piece in items])


def save(db: sqlite3.Connection, pieces: Iterable[Piece]) -> dict[bytes, int]:
    """Add those of `pieces` and their items that are missing, and return ids by digest.

    Ids hold only within the transaction: after it, another process may prune their pieces.
    """
    ids: dict[bytes, int] = {}
    new: list[Piece] = []
    [last] = db.execute("SELECT coalesce(max(id), 0) FROM pieces").fetchone()
    while wanted := {piece.digest: piece for piece in pieces if piece.digest not in ids}:
        ids |= _find(db, list(wanted))
        missing = [piece for digest, piece in wanted.items() if digest not in ids]
        for piece in missing:
            ids[piece.digest] = last = last + 1
        new += missing
        pieces = [item for piece in missing if piece.kind == LIST for item in piece.content]
    uses = Counter(item.digest for piece in new if piece.kind == LIST for item in piece.content)
    rows = [(ids[p.digest], p.digest, p.kind, uses.pop(p.digest, 0), _body(p, ids)) for p in new]
    run_on_rows(db, "INSERT INTO pieces VALUES {}", rows)
    _count_uses(db, {ids[digest]: count for digest, count in uses.items()})
    return ids


def _find(db: sqlite3.Connection, digests: list[bytes]) -> dict[bytes, int]:
    rows = run_on_rows(
        db,
        "SELECT json_group_object(hex(digest), id) "
        "FROM (VALUES {}) CROSS JOIN pieces ON digest = column1",
        [(digest,) for digest in digests],
    )
    return {bytes.fromhex(key): value for [row] in rows for key, value in json.loads(row).items()}


def _body(piece: Piece, ids: dict[bytes, int]) -> str:
    if piece.kind == LIST:
        return f"[{','.join([str(ids[item.digest]) for item in piece.content])}]"
    return dumps(encode(piece.content)) if piece.kind == MESSAGE else str(piece.content)


def _count_uses(db: sqlite3.Connection, changes: dict[int, int]) -> None:
    """`uses` says how often a piece stands in lists. Runs' own references are in `holds`."""
    run_on_rows(
        db,
        "INSERT INTO pieces SELECT column1, '', 0, column2, '' FROM (VALUES {}) "
        "WHERE column1 IN (SELECT id FROM pieces) "
        "ON CONFLICT (id) DO UPDATE SET uses = uses + excluded.uses",
        list(changes.items()),
    )


def release(db: sqlite3.Connection, ids: list[int]) -> None:
    """Delete those of `ids` that nothing refers to any more, and so on for their items."""
    while ids:
        unused = (
            f"FROM pieces WHERE id IN {EACH} AND uses = 0 "
            "AND NOT EXISTS (SELECT 1 FROM holds WHERE piece = pieces.id)"
        )
        chosen = json.dumps(ids)
        lists = f"SELECT body {unused} AND kind = {LIST}"
        items = Counter(column(db, f"SELECT value AS x FROM ({lists}), json_each(body)", chosen))
        db.execute(f"DELETE {unused}", [chosen])
        _count_uses(db, {item: -count for item, count in items.items()})
        ids = list(items)
