"""What the commands share: their options, their errors, and how they find a run.

A command need not catch `StoreError`, `ReadError`, `OSError` or a broken pipe: `main` turns the
first three into a message and exit 2, and ends quietly on the last.
"""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any

import click

from loopsight.records import Run
from loopsight.views.text import printable

run_argument = click.argument("source", metavar="[RUN]", required=False)
thread_option = click.option("--thread", metavar="ID", help="Take the latest run of this thread.")
store_option = click.option(
    "--store",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="The store. [default: $LOOPSIGHT_STORE, else .loopsight/runs.db]",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

RUN_HELP = "RUN is the start of a run's id, or a file. It defaults to the latest run."


class InputError(click.ClickException):
    """Bad usage or unreadable input. The message names the cause and the next step."""

    exit_code = 2

    def show(self, file: IO[Any] | None = None) -> None:
        note("Error: " + printable(self.message, multiline=True).replace("\n", "\n  "), raw=True)


@contextmanager
def reported_errors() -> Iterator[None]:
    """Turn what is wrong with the user's input into an `InputError`."""
    try:
        yield
    except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
        raise  # Click ends quietly on a broken pipe.
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        raise InputError(f"{place}{error.strerror or error}") from error
    except Exception as error:
        from loopsight.readers import ReadError
        from loopsight.store import StoreError

        if isinstance(error, ReadError | StoreError):
            raise InputError(str(error)) from error
        raise


def require_extra(extra: str, feature: str, *modules: str) -> None:
    """Exit 2, naming the extra to install, unless all of the top-level `modules` are there.

    For example `require_extra("view", "The viewer", "starlette", "uvicorn")`.
    """
    if missing := [name for name in modules if find_spec(name) is None]:
        raise InputError(
            f"{feature} needs {' and '.join(missing)}. "
            f'Install the extra: pip install "loopsight[{extra}]"'
        )


def open_runs(source: str | None, thread: str | None, store: Path | None) -> list[Run]:
    """All the runs that RUN names. The reader's warnings go to stderr."""
    from loopsight import readers

    reading = readers.open_runs(source, thread=thread, store=store)
    for warning in reading.warnings:
        note(f"Warning: {warning}")
    return reading.runs


def open_run(source: str | None, thread: str | None, store: Path | None) -> Run:
    """The one run that RUN names. Of a file's several, it says on stderr which it took."""
    return open_runs(source, thread, store)[-1]


def note(line: str, *, raw: bool = False) -> None:
    """Write one line to stderr."""
    click.echo(line if raw else printable(line), err=True)


def echo(text: str) -> None:
    """Write a line of printable text to stdout, whatever its encoding."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    click.echo(text.encode(encoding, "backslashreplace").decode(encoding))


def echo_json(value: object) -> None:
    """Write one JSON document to stdout. It is ASCII, so that no console can damage it."""
    click.echo(json.dumps(value, indent=2, default=str))
