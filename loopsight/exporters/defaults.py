"""The exporters of a middleware that is given none."""

import os

from loopsight import exporters
from loopsight.exporters.base import Exporter

_BY_NAME = {
    "console": "ConsoleExporter",
    "otel": "OTelExporter",
    "store": "StoreExporter",
    "structlog": "StructlogExporter",
}


def default_exporters() -> list[Exporter]:
    """Those named in `$LOOPSIGHT_EXPORTERS`, or else the console and the local store."""
    setting = os.environ.get("LOOPSIGHT_EXPORTERS", "").strip().lower()
    names = setting.replace(",", " ").split() or ["console", "store"]
    if names == ["none"]:
        return []
    if unknown := [name for name in names if name not in _BY_NAME]:
        raise ValueError(
            f"LOOPSIGHT_EXPORTERS names {unknown[0]!r}. It takes any of {', '.join(_BY_NAME)}, "
            "separated by commas, or none alone."
        )
    chosen: list[Exporter] = [getattr(exporters, _BY_NAME[name])() for name in names]
    for exporter in chosen:
        if announce := getattr(exporter, "_announce", None):
            announce()  # The user did not ask for a file, so say where it is.
    return chosen
