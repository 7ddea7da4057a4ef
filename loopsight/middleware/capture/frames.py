"""The tree of LangChain's runs that are going on in this process."""

import atexit
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic, time
from typing import Any
from uuid import UUID

from loopsight.middleware.capture.events import Flight, Start, ToolRun, Visit
from loopsight.middleware.capture.graph_run import GraphRun
from loopsight.middleware.capture.recorder import Recorder
from loopsight.middleware.capture.shape import Shape
from loopsight.process import after_fork
from loopsight.records import Outcome

MOST_FRAMES = 30_000
"""Beyond this the oldest is taken to be lost. A run at work holds two to four."""

_EXIT_SECONDS = 2.0


@dataclass(slots=True, eq=False)
class Frame:
    """A chain or a tool, and the graph, node and tool call that it runs within."""

    graph: GraphRun | None = None
    visit: Visit | None = None
    tool: ToolRun | None = None
    is_node: bool = False
    is_tool: bool = False
    asked_model: bool = False
    start: Start | None = None
    own_graph: GraphRun | None = None
    observers: tuple[tuple[Recorder, Shape], ...] = ()
    shadows: "Frame | None" = None
    """For a tool: what was innermost in its task before it."""
    _winner: dict[None, GraphRun] = field(default_factory=dict)

    def child(self) -> "Frame":
        return Frame(self.graph, self.visit, self.tool)

    def as_graph(self, first: Visit | None) -> GraphRun:
        """Nothing marks a graph's start, so a chain is known for one by its first node."""
        if self.own_graph is None:
            assert self.start is not None
            graph = GraphRun(self.start, self.graph, self.tool, first)
            with graph.lock:  # First nodes may start side by side, on several threads.
                self.own_graph = self._winner.setdefault(None, graph)
                if self.own_graph is graph:
                    FRAMES.close_at_exit()
                    graph.begin(self.observers, first)
        return self.own_graph


class Frames:
    """Frames and model requests by LangChain's run id, as an int, which hashes faster."""

    def __init__(self) -> None:
        self.clear()
        self._closes_at_exit = False

    def clear(self) -> None:
        self.flights: dict[int, tuple[GraphRun, Flight]] = {}
        self._frames: dict[int, Frame] = {}
        self._tasks: dict[str, Frame] = {}

    def __len__(self) -> int:
        return len(self._frames) + len(self._tasks) + len(self.flights)

    def get(self, run_id: UUID) -> Frame | None:
        return self._frames.get(run_id.int)

    def find(self, run_id: UUID | None, metadata: Mapping[str, Any]) -> Frame | None:
        """The frame of `run_id`, or else the innermost in its task.

        Retrievers and LangSmith's own runs come between a node and its children unheard.
        """
        if run_id is None:
            return None
        return self._frames.get(run_id.int) or self._tasks.get(
            metadata.get("langgraph_checkpoint_ns", "")
        )

    def add(self, run_id: UUID, frame: Frame) -> None:
        self._frames[run_id.int] = frame
        if frame.graph and frame.visit:
            frame.graph.members.add(run_id.int)
            if frame.is_node or frame.is_tool:
                frame.shadows = self._tasks.get(frame.visit.task) if frame.is_tool else None
                self._tasks[frame.visit.task] = frame
        if len(self._frames) > MOST_FRAMES:
            with suppress(RuntimeError):  # Another thread changed it; the next start will do.
                if oldest := self._pop(next(iter(self._frames))):
                    self.end_graph(oldest, None, Outcome.UNFINISHED)

    def pop(self, run_id: UUID) -> Frame | None:
        return self._pop(run_id.int)

    def _pop(self, key: int) -> Frame | None:
        frame = self._frames.pop(key, None)
        if frame and frame.graph and frame.visit:
            frame.graph.members.discard(key)
            task = frame.visit.task
            if frame.is_node:
                self._tasks.pop(task, None)
            elif frame.shadows and self._tasks.get(task) is frame:
                self._tasks[task] = frame.shadows
        return frame

    def add_flight(self, run_id: UUID, graph: GraphRun, flight: Flight) -> None:
        self.flights[run_id.int] = graph, flight
        graph.members.add(run_id.int)

    def pop_flight(self, run_id: UUID) -> tuple[GraphRun, Flight] | None:
        if found := self.flights.pop(run_id.int, None):
            found[0].members.discard(run_id.int)
        return found

    def end_graph(
        self, frame: Frame, error: BaseException | None, forced: Outcome | None = None
    ) -> None:
        """End the graph of `frame`, if it is one, and forget what never reported its end."""
        # An observed graph can end before its first node. A chain in a node that outlives its
        # run also looks observed, and is no graph.
        if frame.observers and frame.start and "langgraph_node" not in frame.start.metadata:
            frame.as_graph(None)
        graph = frame.own_graph
        if graph is None:
            return
        for key in list(graph.members):
            self.flights.pop(key, None)
            # A sub-agent on another thread may outlive its parent, and will end by itself.
            if (member := self._frames.get(key)) and member.own_graph is None:
                self._pop(key)
        graph.end(error, time(), forced)
        graph.disown()

    def close_at_exit(self) -> None:
        """Ask late, so as to run before the exit handlers of providers that are set up by now."""
        if not self._closes_at_exit:
            self._closes_at_exit = True
            atexit.register(self._close_all)

    def _close_all(self) -> None:
        fanouts = {}
        for key in reversed(list(self._frames)):
            frame = self._frames.get(key)
            if frame and frame.own_graph and frame.own_graph.capture:
                fanout = frame.own_graph.capture.book.fanout
                fanouts[id(fanout)] = fanout
                self.end_graph(frame, None, Outcome.CANCELLED)
        deadline = monotonic() + _EXIT_SECONDS
        for fanout in fanouts.values():
            fanout.flush(max(0.0, deadline - monotonic()))


FRAMES = Frames()
after_fork(FRAMES.clear)  # The parent's runs are the parent's to end.
