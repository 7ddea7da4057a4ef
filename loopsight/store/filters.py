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
    not_called: str | None
    """Runs without a call to this tool."""
    cause: str | None
    search: str | None
    """Text in the question, a reply, arguments or a result; or in a name or an id."""
    since: float | None
    """Seconds since the epoch."""
    parent: str | bool | None
    """A run's id for its sub-agents' runs, `False` for top-level runs, `True` for the rest."""


def _has(column: str, text: str = "search") -> str:
    return rf"({column} LIKE :{text}_hint AND {column} LIKE :{text} ESCAPE '\')"


_IN_JSON = f"pieces.kind = {MESSAGE} AND {_has('body', 'search_json')}"
_NAMED = " OR ".join(map(_has, ("runs.id", "agent", "thread_id", "model")))
# The JSON is searched as it is stored, which is quick, and then without JSON's own words.
_FOUND = f"""
    {_NAMED}
    OR EXISTS (SELECT 1 FROM run_tools WHERE run = runs.key AND {_has("tool")})
    OR EXISTS (SELECT 1 FROM run_causes WHERE run = runs.key AND {_has("cause")})
    OR EXISTS (
        SELECT 1 FROM holds CROSS JOIN pieces ON piece = pieces.id CROSS JOIN json_tree(body)
        WHERE run = runs.key AND {_IN_JSON} AND fullkey != '$.role' AND {_has("atom")}
    )
"""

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
    "not_called": """NOT EXISTS (
        SELECT 1 FROM run_tools WHERE run = runs.key AND tool = :not_called
    )""",
    "search": _FOUND,
}
_LONGEST_SEARCH = 2000  # SQLite refuses patterns of 50,000 bytes.
_COMMON_FIRST = '_%" etaoinsrlcdhum:,p0123456789.fgywbvk'
_SHORTEST_HINT = 4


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
        for name, text in (("search", search), ("search_json", dumps(search)[1:-1])):
            values |= {name: _pattern(text), f"{name}_hint": _hint(text)}
        values["search_text"] = search
    return " AND ".join(conditions) or "1", values


def candidates(text: str, columns: list[str]) -> str:
    """Narrows a search with one pass over messages and `columns`. That beats a look at each run."""
    sources = {"tool": "run FROM run_tools", "cause": "run FROM run_causes"}
    in_json = f"pieces.kind = {MESSAGE} AND {_has(_body_for(text), 'search_json')}"
    queries = [
        f"SELECT run FROM pieces CROSS JOIN holds ON piece = pieces.id WHERE {in_json}",
        *(f"SELECT {sources.get(name, 'key FROM runs')} WHERE {_has(name)}" for name in columns),
    ]
    return f"runs.key IN ({' UNION ALL '.join(queries)})"


def _body_for(text: str) -> str:
    """A message's JSON without its own words that hold `text`, which would match every run."""
    body, wanted = "body", text.lower()
    if any(wanted in word for word in ("role", "user", "assistant", "tool")):
        body = "substr(body, instr(body, ','))"  # The role comes first.
    for key in ("text", "calls", "call_id", "name", "arguments"):
        if wanted in key:
            body = f"""replace({body}, '"{key}":', '')"""
    return body


def _hint(text: str) -> str:
    """A pattern that matches whatever holds `text`, and is quicker to rule out.

    LIKE stops at each place where a pattern's first character stands, and ESCAPE costs it more
    on every row. So this starts at a rare character, and leaves `_` a wildcard.
    """

    def rarity(place: int) -> int:
        found = _COMMON_FIRST.find(text[place].lower())
        return len(_COMMON_FIRST) if found < 0 else found

    start = max(range(max(len(text) - _SHORTEST_HINT, 0) + 1), key=rarity)
    return f"%{text[start:].replace('%', '_')}%"


def _pattern(text: str) -> str:
    return "%" + text.replace("\\", r"\\").replace("%", r"\%").replace("_", r"\_") + "%"
