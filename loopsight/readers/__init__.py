"""Read runs from files and from the store, and conversations that were saved without us."""

from loopsight.readers.errors import ReadError
from loopsight.readers.files import Reading, read_file
from loopsight.readers.sources import open_runs

__all__ = ["ReadError", "Reading", "open_runs", "read_file"]
