"""Where runs go. Each exporter loads its own libraries only when it is used."""

from typing import TYPE_CHECKING

from loopsight import _lazy
from loopsight.exporters.base import Exporter

if TYPE_CHECKING:
    from loopsight.exporters.console import ConsoleExporter
    from loopsight.exporters.jsonl import JsonlExporter
    from loopsight.exporters.logs import StructlogExporter
    from loopsight.exporters.memory import MemoryExporter
    from loopsight.exporters.otel import OTelExporter
    from loopsight.exporters.otel.setup import setup_otel
    from loopsight.exporters.store import StoreExporter
else:
    __getattr__ = _lazy.exports(
        __name__,
        {
            "ConsoleExporter": "loopsight.exporters.console",
            "JsonlExporter": "loopsight.exporters.jsonl",
            "MemoryExporter": "loopsight.exporters.memory",
            "OTelExporter": "loopsight.exporters.otel",
            "StoreExporter": "loopsight.exporters.store",
            "StructlogExporter": "loopsight.exporters.logs",
            "setup_otel": "loopsight.exporters.otel.setup",
        },
    )

__all__ = [
    "ConsoleExporter",
    "Exporter",
    "JsonlExporter",
    "MemoryExporter",
    "OTelExporter",
    "StoreExporter",
    "StructlogExporter",
    "setup_otel",
]
