"""Write runs to the store, whole or as they grow."""

import json
import sqlite3
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from loopsight.records import Run
from loopsight.store import pieces, retention
from loopsight.store.codec import dumps, encodable
from loopsight.store.database import EACH, run_on_rows, transaction, writing
from loopsight.store.drafts import Changes, Draft
from loopsight.store.index import Entry

_MOST_DRAFTS = 4096
_TABLES = ("runs", "records", "holds", "run_tools", "run_causes")


class Writer:
    """Writes to the store at `path`, from one thread at a time.

    `patience` is how many seconds it waits for another process's lock before `StoreBusy`.
    """

    def __init__(self, path: Path, max_bytes: int | None = None, patience: float = 10.0) -> None:
        self.path = path
        self._max_bytes = max_bytes
        self._patience = patience
        self._drafts: dict[str, Draft] = {}

    def write(self, batch: Sequence[tuple[Run, bool]]) -> None:
        """Write each run in one transaction. Its flag says that it has ended."""
        batch = list({run.id: (run, ended) for run, ended in batch}.values())
        with writing(self.path, self._patience) as db:
            with transaction(db):
                drafts = self._write(db, batch)
            self._drafts |= drafts
            while len(self._drafts) > _MOST_DRAFTS:  # Without its draft, a run is written whole.
                del self._drafts[next(iter(self._drafts))]
            if self._max_bytes is not None:
                retention.keep_under(db, self._max_bytes)

    def _write(self, db: sqlite3.Connection, batch: Sequence[tuple[Run, bool]]) -> dict[str, Draft]:
        keys = _keys(db, [run.id for run, _ in batch])
        [last] = db.execute("SELECT coalesce(max(key), 0) FROM runs").fetchone()
        now = time.time()
        live, replaced, work = {}, [], []
        for (run, ended), key in zip(batch, keys, strict=True):
            draft = self._drafts.pop(run.id, None)  # It is put back only if the write succeeds.
            if key is None:  # It is new, or it was pruned, or the file was deleted.
                draft = None
                key = last = last + 1
            elif ended or draft is None:
                replaced.append(key)
            draft = draft or Draft()
            changes = draft.changes(run, whole=ended)
            work.append((key, changes, Entry(run, changes.references, now)))
            if not ended:
                live[run.id] = draft
        stale = retention.clear(db, replaced)
        _insert(db, work)
        pieces.release(db, stale)
        return live


def _keys(db: sqlite3.Connection, ids: list[str]) -> list[int | None]:
    query = f"SELECT json_group_object(id, key) FROM runs WHERE id IN {EACH}"
    ids = list(map(encodable, ids))
    found = json.loads(db.execute(query, [dumps(ids)]).fetchone()[0])
    return list(map(found.get, ids))


def _insert(db: sqlite3.Connection, work: list[tuple[int, Changes, Entry]]) -> None:
    ids = pieces.save(db, [p for _, changes, _ in work for p in changes.references.pieces.values()])

    def refer(value: object) -> object:
        return ids[value.digest] if isinstance(value, pieces.Piece) else str(value)

    rows: defaultdict[str, list[tuple[Any, ...]]] = defaultdict(list)
    for key, changes, entry in work:
        for number, length in changes.shortened:
            query = "DELETE FROM records WHERE run = ? AND list = ? AND position >= ?"
            db.execute(query, (key, number, length))
        rows["runs"].append((key, *entry.run, *(p and ids[p.digest] for p in entry.pieces)))
        rows["records"] += [(key, *place, dumps(data, refer)) for *place, data in changes.records]
        rows["holds"] += [(key, ids[digest]) for digest in changes.references.pieces]
        rows["run_tools"] += [(key, *row) for row in entry.tools]
        rows["run_causes"] += [(key, *row) for row in entry.causes]
    for table in _TABLES:
        run_on_rows(db, f"INSERT OR REPLACE INTO {table} VALUES {{}}", rows[table])
