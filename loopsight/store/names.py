"""The names in a store, kept between its writes because each list of runs needs them."""

import sqlite3


class Names:
    """The distinct agents, models, tools and causes as of one revision."""

    def __init__(self, db: sqlite3.Connection, revision: int) -> None:
        self.revision = revision
        runs = db.execute("SELECT DISTINCT agent, model FROM runs").fetchall()
        called = db.execute("SELECT DISTINCT tool FROM run_tools").fetchall()
        found = db.execute("SELECT DISTINCT tool, cause FROM run_causes").fetchall()
        self.agents, self.models, self.tools, self.causes = (
            sorted({row[place] for row in rows if row[place]})
            for rows, place in ((runs, 0), (runs, 1), (called + found, 0), (found, 1))
        )
        self._texts: dict[str, bytes] = {}

    def columns_with(self, db: sqlite3.Connection, text: str) -> list[str]:
        """The columns that may hold `text`. Bytes ignore case as LIKE does: for ASCII alone."""
        if not self._texts:
            ids, threads = db.execute(
                "SELECT CAST(group_concat(id) AS BLOB), CAST(group_concat(thread_id) AS BLOB) "
                "FROM runs"
            ).fetchone()
            few = self.agents, self.models, self.tools, self.causes
            texts = (ids or b"", threads or b"", *(",".join(names).encode() for names in few))
            columns = "id", "thread_id", "agent", "model", "tool", "cause"
            self._texts = dict(zip(columns, map(bytes.lower, texts), strict=True))
        wanted = text.encode().lower()
        return [column for column, values in self._texts.items() if wanted in values]


def read_names(db: sqlite3.Connection, earlier: Names | None) -> Names:
    """`earlier`, unless the store has been written since."""
    [revision] = db.execute("SELECT revision FROM meta").fetchone()
    return earlier if earlier and earlier.revision == revision else Names(db, revision)
