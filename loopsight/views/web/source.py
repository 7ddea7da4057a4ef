"""Where the viewer's runs come from."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from loopsight.records import Run
from loopsight.store import Store
from loopsight.store.temporary import holding
from loopsight.views.web.story import Story, tell


@dataclass(frozen=True, slots=True)
class Source:
    store: Store
    name: str
    """The path of the store or of the file, for people to read."""
    live: bool = True
    timed: bool = True
    """False where no run has times, so that there is nothing to plot."""
    warnings: Sequence[str] = ()

    def story(self, run: Run) -> Story:
        """`run` with its sub-agents."""
        seen = {run.id}  # A file may claim that a run is its own ancestor.

        def children_of(parent: Run) -> list[Run]:
            ids = [child.id for child in self.store.children(parent.id) if child.id not in seen]
            seen.update(ids)
            return [self.store.load(run_id) for run_id in ids]

        return tell(run, children_of)


def from_store(path: Path | None = None) -> Source:
    store = Store(path)
    near = store.path.is_relative_to(Path.cwd())
    return Source(store, str(store.path.relative_to(Path.cwd()) if near else store.path))


@contextmanager
def from_runs(runs: Sequence[Run], name: str, warnings: Sequence[str] = ()) -> Iterator[Source]:
    """A file's runs, in a private store that ends with the block, so that every view works."""
    with holding(runs) as path:
        timed = any(run.started_at is not None for run in runs)
        yield Source(Store(path), name, live=False, timed=timed, warnings=warnings)
