"""Remember interrupted runs, so that a resume is recorded from its start and linked to them."""

from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from loopsight.middleware.capture.events import Start
from loopsight.middleware.capture.recorder import Recorder
from loopsight.records import RunKind, ToolDefinition

_MOST_KEYS = 20_000


class Pause(NamedTuple):
    run_id: str
    kind: RunKind
    recorders: tuple[Recorder, ...]
    tools: tuple[ToolDefinition, ...]
    keys: tuple[object, ...]


_pauses: OrderedDict[object, Pause] = OrderedDict()


def keys(start: Start, any_task: str, interrupted_tasks: Sequence[str] = ()) -> tuple[object, ...]:
    """What a resume is known by.

    An interrupted task runs again under the same id, which is exact. After a static interrupt
    or an edit of the state, only the thread and the graph's place and name are left.
    """
    thread = start.metadata.get("thread_id")
    if thread is None:
        return ()
    return (str(thread), any_task.rpartition("|")[0], start.name), *interrupted_tasks


def remember(pause: Pause) -> None:
    for key in pause.keys:
        _pauses[key] = pause
    with suppress(KeyError):  # Another thread may be trimming too.
        while len(_pauses) > _MOST_KEYS:
            _pauses.popitem(last=False)


def recall(start: Start, first_task: str) -> Pause | None:
    """The run that this one resumes. A fresh input on a thread ends the wait for a resume."""
    if not _pauses or not (place := keys(start, first_task)):
        return None
    on_thread = _pauses.pop(place[0], None)
    pause = _pauses.get(first_task) or (on_thread if start.resumed else None)
    for key in pause.keys if pause else ():
        _pauses.pop(key, None)
    return pause
