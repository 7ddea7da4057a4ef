"""The store's file: its tables, and how it is opened.

A connection lasts for one query or one batch of writes. So none crosses a fork or a thread, a
file that is deleted or replaced is noticed, and at rest the store is a single file.
"""

import json
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from itertools import chain
from pathlib import Path
from typing import Any

from loopsight.store.errors import StoreBusy, StoreError

VERSION = 1
APPLICATION_ID = int.from_bytes(b"Loop")
SQLITE_HEADER = b"SQLite format 3\0"

MIGRATIONS: Sequence[str] = (
    # Entry N takes a store from format N to N + 1. Once released, an entry never changes.
    """
    CREATE TABLE meta (revision INTEGER NOT NULL);
    INSERT INTO meta VALUES (abs(random() % 1000000000000));
    CREATE TABLE runs (
        key INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, at REAL NOT NULL, kind TEXT NOT NULL,
        agent TEXT, thread_id TEXT, parent_id TEXT, parent_tool_call INTEGER, resumes TEXT,
        outcome TEXT NOT NULL, started_at REAL, ended_at REAL, model TEXT,
        model_calls INTEGER NOT NULL, tool_calls INTEGER NOT NULL,
        input_tokens INTEGER, output_tokens INTEGER, cost REAL, question INTEGER, offers INTEGER
    );
    CREATE INDEX runs_by_time ON runs (at);
    CREATE INDEX runs_by_thread ON runs (thread_id, at) WHERE thread_id IS NOT NULL;
    CREATE INDEX runs_by_parent ON runs (parent_id, at) WHERE parent_id IS NOT NULL;
    CREATE TABLE records (
        run INTEGER NOT NULL, list INTEGER NOT NULL, position INTEGER NOT NULL,
        body TEXT NOT NULL, UNIQUE (run, list, position)
    );
    CREATE TABLE pieces (
        id INTEGER PRIMARY KEY, digest BLOB NOT NULL UNIQUE, kind INTEGER NOT NULL,
        uses INTEGER NOT NULL, body TEXT NOT NULL
    );
    CREATE TABLE holds (
        run INTEGER NOT NULL, piece INTEGER NOT NULL, PRIMARY KEY (run, piece)
    ) WITHOUT ROWID;
    CREATE INDEX holds_by_piece ON holds (piece);
    CREATE TABLE run_tools (
        run INTEGER NOT NULL, tool TEXT NOT NULL, position INTEGER NOT NULL,
        known INTEGER NOT NULL, requested INTEGER NOT NULL, executed INTEGER NOT NULL,
        delivered INTEGER NOT NULL, timed INTEGER NOT NULL, seconds REAL NOT NULL,
        PRIMARY KEY (run, tool)
    ) WITHOUT ROWID;
    CREATE TABLE run_causes (
        run INTEGER NOT NULL, cause TEXT NOT NULL, tool TEXT NOT NULL, position INTEGER NOT NULL,
        severity TEXT NOT NULL, PRIMARY KEY (run, cause, tool)
    ) WITHOUT ROWID
    """,
)

HEAD = 0
LISTS = {1: "model_calls", 2: "side_calls", 3: "tool_calls", 4: "steps", 5: "findings"}
"""The values of `records.list`: the run's own fields, and each of its lists."""

EACH = "(SELECT value FROM json_each(?))"
"""A list of any length as one parameter, for `IN`."""

_READ_PATIENCE = 5.0


@contextmanager
def reading(path: Path) -> Iterator[sqlite3.Connection]:
    """One consistent view of the store. One that is not there yet reads as empty."""
    with _explained(path):
        if _is_there(path):
            with closing(_open_to_read(path)) as db:
                db.execute("BEGIN")
                if version := _version(db, path):
                    with nullcontext(db) if version == VERSION else _migrated(db, version) as view:
                        yield view
                    return
        with closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
            _migrate(db, 0)
            db.execute("UPDATE meta SET revision = 0")
            yield db


@contextmanager
def _migrated(db: sqlite3.Connection, version: int) -> Iterator[sqlite3.Connection]:
    """A temporary copy in the current format. Only a writer migrates the file itself."""
    with closing(sqlite3.connect("", isolation_level=None)) as copy:
        db.backup(copy)
        _migrate(copy, version)
        yield copy


@contextmanager
def writing(path: Path, patience: float) -> Iterator[sqlite3.Connection]:
    """Open the store for `transaction`s, and make it if need be. A foreign file is left as is."""
    with _explained(path):
        if not _is_there(path):
            _create(path)
        with closing(_connect(path, "mode=rw", patience)) as db:
            version = _version(db, path)
            if not version:
                db.execute("PRAGMA auto_vacuum = FULL")  # Deleting runs shrinks the file.
                db.execute("PRAGMA journal_mode = WAL")
            db.execute("PRAGMA synchronous = NORMAL")
            if version < VERSION:
                with transaction(db):
                    _migrate(db, _version(db, path))  # Another process may have been first.
            yield db


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    with db:
        db.execute("BEGIN IMMEDIATE")
        yield
        db.execute("UPDATE meta SET revision = revision + 1")


def run_on_rows(db: sqlite3.Connection, statement: str, rows: Sequence[Sequence[Any]]) -> list[Any]:
    """Run `statement` with `rows` for the `{}` after its `VALUES`, and return what it selects.

    `executemany` gives up the GIL at each row, and beside a busy agent getting it back takes
    5 ms. Many rows to a statement keep the writer from falling behind.
    """
    if not rows:
        return []
    width = len(rows[0])
    most = min(db.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER), 30_000) // width
    marks, found = f"({','.join('?' * width)})", []
    for start in range(0, len(rows), most):
        some = rows[start : start + most]
        text = statement.format(",".join([marks] * len(some)))
        found += db.execute(text, list(chain.from_iterable(some))).fetchall()
    return found


def column(db: sqlite3.Connection, query: str, *values: object) -> list[Any]:
    """The query's column named `x`, fetched as one row for the reason given at `run_on_rows`."""
    [text] = db.execute(f"SELECT json_group_array(x) FROM ({query})", values).fetchone()
    return list(json.loads(text))


def _is_there(path: Path) -> bool:
    if path.is_dir():
        raise StoreError(f"{path} is a folder. A store is a file, such as {path / 'runs.db'}.")
    return path.exists()


def _create(path: Path) -> None:
    path.parent.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):  # A folder that the user already had stays as it is.
        path.parent.mkdir(mode=0o700)
        (path.parent / ".gitignore").write_text("*\n", encoding="utf-8")
    with suppress(FileExistsError):
        path.touch(mode=0o600, exist_ok=False)


def _connect(path: Path, options: str, patience: float) -> sqlite3.Connection:
    address = path.as_uri()
    if not address.startswith("file:///"):  # SQLite takes a Windows share as part of the path.
        address = address.replace("file://", "file:////", 1)
    return sqlite3.connect(f"{address}?{options}", timeout=patience, isolation_level=None, uri=True)


def _open_to_read(path: Path) -> sqlite3.Connection:
    # A read-only connection leaves SQLite's side files behind, and a writable one folds an
    # existing log into the store as it closes. Choose the one that leaves things as they are.
    if Path(f"{path.resolve()}-wal").exists():
        options = "mode=ro"
    elif os.access(path, os.W_OK) and os.access(path.parent, os.W_OK):
        options = "mode=rw"
    else:
        options = "immutable=1"
    db = _connect(path, options, _READ_PATIENCE)
    db.execute("PRAGMA query_only = ON")
    return db


def _version(db: sqlite3.Connection, path: Path) -> int:
    """The store's format; 0 for an empty file."""
    owner, version, tables = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if owner != APPLICATION_ID and (owner or version or tables):
        raise StoreError(f"{path} is a SQLite database, but not a Loopsight store.")
    if version > VERSION:
        raise StoreError(
            f"{path} is in format {version}, from a newer Loopsight; this one knows up to "
            f"format {VERSION}. Upgrade Loopsight, or use another store."
        )
    return int(version)


def _migrate(db: sqlite3.Connection, version: int) -> None:
    for script in MIGRATIONS[version:]:
        for statement in script.split(";"):  # `executescript` would commit first.
            db.execute(statement)
    db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    db.execute(f"PRAGMA user_version = {VERSION}")


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(f"{path} cannot be used: {error.strerror or error}.") from error
    except sqlite3.DatabaseError as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL):
            raise StoreBusy(f"{path} is locked by another program.") from error
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise StoreError(
                f"{path} is damaged, or is not a Loopsight store ({error}). Move it away, and "
                "the next run starts a new one."
            ) from error
        raise StoreError(f"{path} cannot be used: {error}.") from error
