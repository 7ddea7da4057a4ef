"""Private stores that end with a `with` block."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from loopsight.records import Run
from loopsight.store.database import reading
from loopsight.store.writer import Writer


@contextmanager
def holding(runs: Sequence[Run]) -> Iterator[Path]:
    """A store of `runs`, so that a file's runs can be listed and filtered like any others."""
    with TemporaryDirectory(prefix="loopsight-") as folder:
        path = Path(folder, "runs.db")
        Writer(path).write([(run, True) for run in runs])
        yield path


@contextmanager
def copy_of(store: Path) -> Iterator[Path]:
    """A copy to try changes on."""
    with TemporaryDirectory(prefix="loopsight-") as folder:
        path = Path(folder, "runs.db")
        with reading(store) as db, closing(sqlite3.connect(path)) as copy:
            db.backup(copy)
        yield path
