"""Put a stored run together again."""

import json
import sqlite3
from collections.abc import Callable
from functools import cache
from typing import Any

from loopsight.records import Graph, Message, ModelCall, Run, ToolCall, ToolDefinition
from loopsight.records.history import History
from loopsight.store.codec import Shared, decode
from loopsight.store.database import EACH, HEAD, LISTS, column
from loopsight.store.pieces import LIST


def load_run(db: sqlite3.Connection, key: int) -> Run:
    data: dict[str, Any] = {}
    query = "SELECT list, body FROM records WHERE run = ? ORDER BY list, position"
    for number, body in db.execute(query, [key]):
        if number == HEAD:
            data |= json.loads(body)
        elif number in LISTS:
            data.setdefault(LISTS[number], []).append(json.loads(body))
    return decode(Run, data, _Pieces(db, key).references())


class _Pieces:
    """Every piece that a run refers to."""

    def __init__(self, db: sqlite3.Connection, key: int) -> None:
        self._values: dict[int, Any] = {}
        self._lists: dict[int, list[int]] = {}
        self._message: Callable[[int], Message] = cache(self._decode_message)
        self._source: list[Message] = []
        self._sources: dict[int, list[Message]] = {}
        wanted = set(column(db, "SELECT piece AS x FROM holds WHERE run = ?", key))
        query = f"SELECT id, kind, body FROM pieces WHERE id IN {EACH}"
        while wanted:
            rows = db.execute(query, [json.dumps(list(wanted))]).fetchall()
            if len(rows) < len(wanted):
                raise ValueError("some of its messages or tools are missing")
            for piece, kind, body in rows:
                (self._lists if kind == LIST else self._values)[piece] = json.loads(body)
            items = {item for piece, _, _ in rows for item in self._lists.get(piece, ())}
            wanted = {item for item in items if item not in self._values} - self._lists.keys()

    def references(self) -> Shared:
        value = self._values.__getitem__

        @cache
        def tools(piece: int) -> tuple[ToolDefinition, ...]:
            return tuple(decode(ToolDefinition, value(item)) for item in self._lists[piece])

        return {
            Run: {"tools": tools, "graph": lambda piece: decode(Graph, value(piece))},
            ModelCall: {
                "system_prompt": value,
                "messages": lambda reference: self._history(*reference),
                "tools": tools,
                "tools_offered": lambda piece: list(value(piece)),
                "tools_registered": lambda piece: list(value(piece)),
                "reply": self._message,
            },
            ToolCall: {"result": lambda piece: self._message(piece).text},
        }

    def _decode_message(self, piece: int) -> Message:
        return decode(Message, self._values[piece])

    def _history(self, root: int, length: int) -> History:
        """Calls that extend one another share a source, as they did when they were captured."""
        if root not in self._sources:
            messages = self._flatten(root, [])
            if messages[: len(self._source)] == self._source[: len(messages)]:
                self._source += messages[len(self._source) :]
            else:
                self._source = messages
            self._sources[root] = self._source
        return History(self._sources[root], length)

    def _flatten(self, piece: int, messages: list[Message]) -> list[Message]:
        for item in self._lists[piece]:
            if item in self._lists:
                self._flatten(item, messages)
            else:
                messages.append(self._message(item))
        return messages
