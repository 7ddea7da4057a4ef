"""Tell several exporters, so that one's fault reaches neither the others nor the agent."""

from collections.abc import Callable, Hashable, Iterable
from time import monotonic
from typing import Any

from loopsight import health
from loopsight.exporters import Exporter

HOOKS = tuple(name for name in vars(Exporter) if name.startswith("on_"))


class Fanout:
    """A set of exporters, one for each destination."""

    def __init__(self, exporters: Iterable[Any]) -> None:
        self.exporters: dict[Hashable, Any] = {}
        # OpenTelemetry chooses its own span ids, and the other exporters must see those.
        for exporter in sorted(exporters, key=lambda e: not getattr(e, "assigns_ids", False)):
            self.exporters.setdefault(getattr(exporter, "destination", id(exporter)), exporter)
        self._hooks = {name: self._listeners(name) for name in HOOKS}

    def _listeners(self, hook: str) -> list[tuple[str, Callable[..., object]]]:
        return [
            (type(exporter).__name__, method)
            for exporter in self.exporters.values()
            if (method := getattr(exporter, hook, None))
            and getattr(method, "__func__", None) is not getattr(Exporter, hook)
        ]

    def send(self, hook: str, *records: object) -> None:
        for name, method in self._hooks[hook]:
            try:
                method(*records)
            except Exception as error:
                health.fault(name, error)

    def beyond(self, other: "Fanout") -> list[Any]:
        """Our exporters whose destinations `other` does not reach."""
        return [exporter for key, exporter in self.exporters.items() if key not in other.exporters]

    def flush(self, timeout: float) -> bool:
        deadline = monotonic() + timeout
        done = True
        for exporter in self.exporters.values():
            try:
                if flush := getattr(exporter, "flush", None):
                    done = flush(max(0.0, deadline - monotonic())) is not False and done
            except Exception as error:
                health.fault(type(exporter).__name__, error)
                done = False
        return done
