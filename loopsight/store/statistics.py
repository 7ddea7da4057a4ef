"""Figures across runs, from the tables that are filled as runs are written."""

import json
import sqlite3
from collections import Counter, defaultdict

from loopsight.records import Gate, Severity
from loopsight.store.filters import Filters, where
from loopsight.store.summaries import Bucket, ToolStats

_WIDTHS = (1, 5, 15, 60, 300, 900, 1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600, 86400)


def tool_stats(db: sqlite3.Connection, filters: Filters) -> list[ToolStats]:
    condition, values = where(filters)
    chosen = f"run IN (SELECT key FROM runs WHERE {condition})" if condition != "1" else "1"
    runs: Counter[str] = Counter()
    gates: defaultdict[str, dict[Gate, int]] = defaultdict(lambda: dict.fromkeys(Gate, 0))
    for offers, count in db.execute(
        "SELECT (SELECT body FROM pieces WHERE id = offers), count(*) FROM runs "
        f"WHERE offers IS NOT NULL AND {condition} GROUP BY offers",
        values,
    ):
        for name, (registered, offered) in json.loads(offers).items():
            runs[name] += count
            gates[name][Gate.REGISTERED] += registered * count
            gates[name][Gate.OFFERED] += offered * count
    latency = {}
    for name, seconds, *counts in db.execute(
        "SELECT tool, sum(seconds) / sum(timed), sum(requested), sum(executed), sum(delivered) "
        f"FROM run_tools WHERE known AND {chosen} GROUP BY tool",
        values,
    ):
        latency[name] = seconds
        gates[name].update(zip(list(Gate)[2:], counts, strict=True))
    causes: defaultdict[str, list[tuple[str, int]]] = defaultdict(list)
    worst: defaultdict[str, dict[str, Severity]] = defaultdict(dict)
    for name, cause, count, severities in db.execute(
        "SELECT tool, cause, count(*), group_concat(DISTINCT severity) FROM run_causes "
        f"WHERE {chosen} GROUP BY tool, cause ORDER BY count(*) DESC, cause",
        values,
    ):
        causes[name].append((cause, count))
        worst[name][cause] = min(map(Severity, severities.split(",")), key=list(Severity).index)
    return [
        ToolStats(name, runs[name], gates[name], causes[name], latency.get(name), worst[name])
        for name in sorted(runs)
    ]


def activity(db: sqlite3.Connection, buckets: int, filters: Filters) -> list[Bucket]:
    condition, values = where(filters)
    ends = f"SELECT at FROM runs WHERE {condition} ORDER BY at"
    first, last = db.execute(f"SELECT ({ends} LIMIT 1), ({ends} DESC LIMIT 1)", values).fetchone()
    if first is None:
        return []
    width = _width(first, last, buckets)
    start = first // width * width
    source, calls, latency = "runs", "sum(tool_calls)", "avg(ended_at - started_at)"
    if "tool" in values:
        source += " LEFT JOIN run_tools AS own ON own.run = runs.key AND own.tool = :tool"
        calls, latency = "coalesce(sum(requested), 0)", "sum(seconds) / sum(timed)"
    rows = db.execute(
        "SELECT CAST((at - :start) / :width AS INTEGER) AS place, count(*), "
        f"sum(outcome = 'error'), sum(model_calls), {calls}, coalesce(sum(input_tokens), 0), "
        f"coalesce(sum(output_tokens), 0), sum(cost), {latency} "
        f"FROM {source} WHERE {condition} GROUP BY place",
        {**values, "start": start, "width": width},
    )
    found = {place: figures for place, *figures in rows}
    return [
        Bucket(start + place * width, start + (place + 1) * width, *found.get(place, ()))
        for place in range(max(found) + 1)
    ]


def _width(first: float, last: float, buckets: int) -> int:
    """The shortest round length of time that needs no more than `buckets`."""
    for width in (*_WIDTHS, *(_WIDTHS[-1] * 2**power for power in range(1, 24))):
        if last // width - first // width < buckets:
            break
    return width
