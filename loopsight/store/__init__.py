"""Runs on disk: a SQLite store, and JSONL as the portable form."""

from loopsight.store.database import StoreError, default_path
from loopsight.store.reader import Store
from loopsight.store.summaries import Bucket, Facets, RunSummary, ToolStats

__all__ = ["Bucket", "Facets", "RunSummary", "Store", "StoreError", "ToolStats", "default_path"]
