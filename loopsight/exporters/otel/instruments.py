"""The instruments on one meter provider, and the bounds on their labels."""

from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from opentelemetry.metrics import CallbackOptions, Histogram, MeterProvider, Observation

from loopsight import __version__, health
from loopsight import conventions as names
from loopsight.conventions import Metric
from loopsight.exporters.otel.locking import ForkSafe

Values = tuple[str | None, ...]
"""The values of a metric's labels, in their order."""

_MOST_VALUES = {names.TOOL: 500, names.PROVIDER: 20}
_MOST_OTHER_VALUES = 100
_MOST_SERIES = 1900  # For each metric. The SDK's own limit, which drops every label, is 2,000.
_LONGEST_VALUE = 128
_MOST_DEFERRED = 10_000
_SOURCES = ("Capture", "OTelExporter", "StoreExporter", "StructlogExporter", "spans", "metrics")
_guard = ForkSafe()


class Instruments:
    """Counters are plain sums that the SDK reads as it collects, which costs a run far less."""

    def __init__(self, provider: MeterProvider) -> None:
        meter = provider.get_meter(names.SCOPE, __version__)
        self.open: set[str] = set()
        """The runs that some exporter is measuring."""
        self.seeded: set[tuple[str | None, str | None]] = set()
        """The agents, and their tools, whose counters exist."""
        self._sums: dict[str, dict[Values, float]] = {}
        self._histograms: dict[str, tuple[Histogram, dict[Values, dict[str, str]]]] = {}
        self._seen: dict[str, set[str]] = {}
        self._deferred: deque[tuple[Metric, Values, float]] = deque()
        for metric in (*names.METRICS, *names.LEGACY_METRICS):
            name, unit, description, _, buckets = metric
            if buckets:
                histogram = meter.create_histogram(
                    name, unit, description, explicit_bucket_boundaries_advisory=buckets
                )
                self._histograms[name] = histogram, {}
            else:
                self._sums[name] = {}
                meter.create_observable_counter(
                    name, [partial(self._observe, metric)], unit, description
                )

    def bounded(self, label: str, value: str | None) -> str | None:
        """`value`, or `_OTHER` once `label` has had too many."""
        seen = self._seen.get(label) or self._seen.setdefault(label, set())
        if value is None or value in seen:
            return value
        if len(seen) >= _MOST_VALUES.get(label, _MOST_OTHER_VALUES) or len(value) > _LONGEST_VALUE:
            return names.OTHER
        seen.add(value)
        return value

    def add(self, metric: Metric, values: Values, amount: float = 1) -> None:
        sums = self._sums[metric.name]
        with _guard.lock:
            if values not in sums:
                if len(sums) >= _MOST_SERIES:
                    values = _overflow(metric, values)
                sums.setdefault(values, 0)
            sums[values] += amount

    def record(self, metric: Metric, values: Values, amount: float) -> None:
        histogram, known = self._histograms[metric.name]
        if (labels := known.get(values)) is None:
            if len(known) >= _MOST_SERIES:
                values = _overflow(metric, values)
            labels = known[values] = _labels(metric, values)
        histogram.record(amount, labels)

    def defer(self, metric: Metric, values: Values, amount: float) -> None:
        """Record later. The garbage collector ends an abandoned stream at any point, even
        while this thread holds the lock that a histogram would wait for."""
        if len(self._deferred) < _MOST_DEFERRED:
            self._deferred.append((metric, values, amount))
        else:
            health.count_drop("metrics")

    def catch_up(self) -> None:
        while self._deferred:
            with suppress(IndexError):  # Another thread took the last.
                self.record(*self._deferred.popleft())

    def _observe(self, metric: Metric, options: CallbackOptions) -> Iterable[Observation]:
        self.catch_up()
        sums = self._sums[metric.name].copy()
        if metric is names.DROPPED:
            lost = dict.fromkeys(_SOURCES, 0) | health.drops()
            sums = {(source,): count for source, count in lost.items()}
        return [Observation(amount, _labels(metric, values)) for values, amount in sums.items()]


def _labels(metric: Metric, values: Values) -> dict[str, str]:
    return {key: str(value) for key, value in zip(metric.labels, values, strict=False) if value}


def _overflow(metric: Metric, values: Values) -> Values:
    """Give up the labels that users choose, and keep those that alerts go by."""
    chosen = (names.AGENT, names.WORKFLOW, names.TOOL, names.REQUEST_MODEL, names.RESPONSE_MODEL)
    pairs = zip(metric.labels, values, strict=False)
    return tuple(names.OTHER if key in chosen else value for key, value in pairs)
