"""Where the store is."""

import os
from pathlib import Path


def default_path() -> Path:
    """`$LOOPSIGHT_STORE`, else `.loopsight/runs.db` in the current folder."""
    return absolute(os.environ.get("LOOPSIGHT_STORE") or Path(".loopsight", "runs.db"))


def absolute(path: str | os.PathLike[str]) -> Path:
    """Fix `path` against a later change of folder, without a look at the disk."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a string or a Path, not {type(path).__name__}")
    if not os.fspath(path) or "\0" in os.fspath(path):
        raise ValueError(f"path must name a file, not {path!r}")
    return Path(os.path.normpath(Path(path).expanduser().absolute()))
