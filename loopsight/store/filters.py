"""Turn filters on runs into SQL. Users' text only ever goes in as parameters."""

from typing import Any, TypedDict

from loopsight.store.codec import dumps, encodable
from loopsight.store.pieces import MESSAGE


class Filters(TypedDict, total=False):
    """Each narrows the runs; `None` or "" does not."""

    agent: str | None
    thread: str | None
    outcome: str | None
    tool: str | None
    """Runs that called it, or have a finding about it."""
    cause: str | None
    search: str | None
    """Text in the question, a reply, arguments or a result; or in a name or an id."""
    since: float | None
    """Seconds since the epoch."""
    parent: str | bool | None
    """A run's id for its sub-agents' runs, `False` for top-level runs, `True` for the rest."""


_LIKE = r"LIKE :search ESCAPE '\'"
_IN_JSON = rf"pieces.kind = {MESSAGE} AND body LIKE :search_json ESCAPE '\'"
_NAMED = f"runs.id {_LIKE} OR agent {_LIKE} OR thread_id {_LIKE} OR model {_LIKE}"
# The JSON is searched as it is stored, which is quick, and then without JSON's own words.
_FOUND = f"""
    {_NAMED}
    OR EXISTS (SELECT 1 FROM run_tools WHERE run = runs.key AND tool {_LIKE})
    OR EXISTS (SELECT 1 FROM run_causes WHERE run = runs.key AND cause {_LIKE})
    OR EXISTS (
        SELECT 1 FROM holds CROSS JOIN pieces ON piece = pieces.id CROSS JOIN json_tree(body)
        WHERE run = runs.key AND {_IN_JSON} AND fullkey != '$.role' AND atom {_LIKE}
    )
"""
CANDIDATES = f"""
    runs.key IN (
        SELECT key FROM runs WHERE {_NAMED}
        UNION ALL SELECT run FROM run_tools WHERE tool {_LIKE}
        UNION ALL SELECT run FROM run_causes WHERE cause {_LIKE}
        UNION ALL SELECT run FROM pieces CROSS JOIN holds ON piece = pieces.id WHERE {_IN_JSON}
    )
"""
"""Narrows a search with one pass over each table, which beats a look at every run."""

_CONDITIONS = {
    "agent": "agent = :agent",
    "thread": "thread_id = :thread",
    "outcome": "outcome = :outcome",
    "since": "at >= :since",
    "parent": "parent_id = :parent",
    # The `+` keeps SQLite on the index by time, so that it stops when the page is full.
    "cause": "+runs.key IN (SELECT run FROM run_causes WHERE cause = :cause)",
    "tool": """+runs.key IN (
        SELECT run FROM run_tools WHERE tool = :tool
        UNION ALL SELECT run FROM run_causes WHERE tool = :tool
    )""",
    "search": _FOUND,
}
_LONGEST_SEARCH = 2000  # SQLite refuses patterns of 50,000 bytes.


def where(filters: Filters) -> tuple[str, dict[str, Any]]:
    """A condition on the table `runs`, and its named parameters."""
    conditions, values = [], {}
    for name, value in filters.items():
        if name not in _CONDITIONS:
            raise TypeError(f"{name!r} is no filter. There are {', '.join(_CONDITIONS)}.")
        if name == "parent" and isinstance(value, bool):
            conditions.append("parent_id IS NOT NULL" if value else "parent_id IS NULL")
        elif value is not None and value != "":
            conditions.append(f"({_CONDITIONS[name]})")
            values[name] = value if name == "since" else encodable(str(value))
    if search := values.get("search"):
        # A NUL would end the pattern early, and then match more than was asked for.
        search = str(search)[:_LONGEST_SEARCH].replace("\0", "\ufffd")
        values |= {"search": _pattern(search), "search_json": _pattern(dumps(search)[1:-1])}
    return " AND ".join(conditions) or "1", values


def _pattern(text: str) -> str:
    return "%" + text.replace("\\", r"\\").replace("%", r"\%").replace("_", r"\_") + "%"
