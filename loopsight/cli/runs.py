"""`loopsight runs`: list and filter the stored runs."""

import re
import time
from dataclasses import asdict
from datetime import datetime
from pathlib import Path

import click

from loopsight.cli import common
from loopsight.records import Outcome
from loopsight.store import Store
from loopsight.store.filters import Filters
from loopsight.views.terminal.listing import listing

_EXAMPLES = """\b
Examples:
  loopsight runs --outcome error --since 2h
  loopsight runs --tool get_weather --cause call-in-text
  loopsight runs --search Oslo -n 100 --json
"""


def _moment(ctx: click.Context, param: click.Parameter, value: str | None) -> float | None:
    if value is None:
        return None
    if span := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", value):
        return time.time() - float(span[1]) * common.SECONDS[span[2]]
    try:
        return datetime.fromisoformat(value).timestamp()
    except (ValueError, OverflowError, OSError):
        raise click.BadParameter(
            f"{value!r} is no time. Give one such as 30m, 2h, 7d or 2026-01-31T09:00."
        ) from None


@click.command("runs", epilog=_EXAMPLES)
@click.option("--agent", metavar="NAME", help="Only runs of this agent.")
@click.option("--thread", metavar="ID", help="Only runs of this thread.")
@click.option(
    "--outcome",
    type=click.Choice([outcome.value for outcome in Outcome]),
    help="Only runs that ended so.",
)
@click.option(
    "--tool", metavar="NAME", help="Only runs that called it, or have a finding about it."
)
@click.option("--cause", metavar="ID", help="Only runs with this finding, such as call-in-text.")
@click.option("--search", metavar="TEXT", help="Only runs with this in a message, a name or an id.")
@click.option("--since", metavar="WHEN", callback=_moment, help="30m, 2h, 7d, or an ISO date.")
@click.option("--sub-agents", is_flag=True, help="List the runs of sub-agents too.")
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(min=1),
    default=20,
    show_default=True,
    metavar="N",
    help="List at most this many.",
)
@common.store_option
@common.json_option
def command(
    agent: str | None,
    thread: str | None,
    outcome: str | None,
    tool: str | None,
    cause: str | None,
    search: str | None,
    since: float | None,
    sub_agents: bool,
    limit: int,
    store: Path | None,
    as_json: bool,
) -> None:
    """List recorded runs, newest first.

    Sub-agents' runs are listed where they match --agent, --outcome, --tool, --cause or --search.
    """
    common.require_store(store)
    filters = Filters(agent=agent, outcome=outcome, tool=tool, cause=cause, search=search)
    if not sub_agents and not any(filters.values()):
        filters["parent"] = False
    filters |= Filters(thread=thread, since=since)
    opened = Store(store)
    found = opened.runs(limit=limit + 1, **filters)
    shown = found[:limit]
    if as_json:
        common.echo_json([asdict(run) | {"duration": run.duration} for run in shown])
    elif not shown:
        what = "run that matches. Try fewer filters" if any(filters.values()) else "runs yet"
        common.note(f"{opened.path} has no {what}.")
    else:
        common.echo_lines(lambda width: listing(shown, width))
        if len(found) > limit:
            common.note(f"These are the newest {limit}. For more, add -n {limit * 5}.")
