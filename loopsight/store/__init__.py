"""Runs on disk: a SQLite store, and JSONL as the portable form."""

from typing import TYPE_CHECKING

from loopsight import _lazy

if TYPE_CHECKING:
    from loopsight.store.errors import StoreError
    from loopsight.store.location import default_path
    from loopsight.store.reader import Store
    from loopsight.store.summaries import Bucket, Facets, RunSummary, ToolStats
else:
    __getattr__ = _lazy.exports(
        __name__,
        {
            "Bucket": "loopsight.store.summaries",
            "Facets": "loopsight.store.summaries",
            "RunSummary": "loopsight.store.summaries",
            "Store": "loopsight.store.reader",
            "StoreError": "loopsight.store.errors",
            "ToolStats": "loopsight.store.summaries",
            "default_path": "loopsight.store.location",
        },
    )

__all__ = ["Bucket", "Facets", "RunSummary", "Store", "StoreError", "ToolStats", "default_path"]
