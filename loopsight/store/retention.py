"""Delete runs, and give their space back."""

import json
import math
import sqlite3
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from loopsight.store import pieces
from loopsight.store.codec import encodable
from loopsight.store.database import EACH, column, transaction, writing

_REFILL = 0.9
"""A full store is cut to this share of its cap, so that not every write has to delete."""
_MOST_AT_ONCE = 1000
"""Other processes get the lock between deletions of this many runs."""
_MOST_ROUNDS = 25
"""A store far over its cap shrinks across several writes, so that none of them takes long."""


class Pruned(NamedTuple):
    deleted: int
    left: int
    bytes_before: int
    bytes_after: int


def prune(
    path: Path,
    *,
    before: float | None = None,
    keep: int | None = None,
    thread: str | None = None,
    max_bytes: int | None = None,
) -> Pruned:
    """Delete the runs that started `before`, are not among the newest `keep` and are on `thread`,
    going by those of the three that are given. Then delete the oldest down to `max_bytes`.
    """
    with writing(path, patience=30.0) as db:
        bytes_before, deleted = _size(db), 0
        if (before, keep, thread) != (None, None, None):
            keys = _choose(db, before, keep, thread)
            for start in range(0, len(keys), _MOST_AT_ONCE):
                # A key that another process has freed meanwhile may belong to a new run now.
                with transaction(db):
                    some = json.dumps(keys[start : start + _MOST_AT_ONCE])
                    query = f"SELECT key AS x FROM runs WHERE id IN {EACH}"
                    deleted += _delete(db, column(db, query, some))
        while max_bytes is not None and (count := _delete_oldest(db, max_bytes, spare=0)):
            deleted += count
        return Pruned(deleted, _count(db), bytes_before, _size(db))


def keep_under(db: sqlite3.Connection, max_bytes: int) -> None:
    """Hold a store to its cap. The newest run stays, however large it is."""
    if _size(db) > max_bytes:
        # The runs are written by now. If the lock is taken, the next write carries on here.
        with suppress(sqlite3.OperationalError):
            for _ in range(_MOST_ROUNDS):
                if not _delete_oldest(db, int(max_bytes * _REFILL), spare=1):
                    break


def clear(db: sqlite3.Connection, keys: list[int]) -> list[int]:
    """Delete what belongs to the runs `keys`, and return the pieces that they held."""
    if not keys:
        return []
    chosen = json.dumps(keys)
    held = column(db, f"SELECT DISTINCT piece AS x FROM holds WHERE run IN {EACH}", chosen)
    for table in ("records", "holds", "run_tools", "run_causes"):
        db.execute(f"DELETE FROM {table} WHERE run IN {EACH}", [chosen])
    return held


def _choose(
    db: sqlite3.Connection, before: float | None, keep: int | None, thread: str | None
) -> list[str]:
    scope = "(:thread IS NULL OR thread_id = :thread)"
    conditions = [scope, "(:before IS NULL OR at < :before)"]
    if keep:
        keep = min(keep, 2**62)
        # Sub-agents' runs start after their parent's, so they stay with it.
        conditions.append(
            f"(at, key) < (SELECT at, key FROM runs WHERE parent_id IS NULL AND {scope} "
            "ORDER BY at DESC, key DESC LIMIT 1 OFFSET :keep - 1)"
        )
    values = {"thread": thread and encodable(thread), "before": before, "keep": keep}
    rows = db.execute(f"SELECT id FROM runs WHERE {' AND '.join(conditions)} ORDER BY at", values)
    return [run_id for [run_id] in rows]


def _delete_oldest(db: sqlite3.Connection, target: int, spare: int) -> int:
    if _size(db) <= target:
        return 0
    with transaction(db):
        size, count = _size(db), _count(db)
        # Runs differ in size, so take a quarter of what their mean suggests, and look again.
        wanted = min(math.ceil(count * (size - target) / size / 4), count - spare, _MOST_AT_ONCE)
        query = "SELECT key AS x FROM runs ORDER BY at, key LIMIT ?"
        return _delete(db, column(db, query, max(wanted, 0)))


def _delete(db: sqlite3.Connection, keys: list[int]) -> int:
    db.execute("PRAGMA secure_delete = ON")  # No deleted text stays behind in the file.
    pieces.release(db, clear(db, keys))
    db.execute(f"DELETE FROM runs WHERE key IN {EACH}", [json.dumps(keys)])
    return len(keys)


def _size(db: sqlite3.Connection) -> int:
    query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    return int(db.execute(query).fetchone()[0])


def _count(db: sqlite3.Connection) -> int:
    return int(db.execute("SELECT count(*) FROM runs").fetchone()[0])
