"""A graph's shape, and a run's way through it."""

from dataclasses import dataclass
from typing import NamedTuple

START = "__start__"
END = "__end__"


class Edge(NamedTuple):
    source: str
    target: str
    conditional: bool = False


class Graph(NamedTuple):
    """The graph as it was compiled. Only `observe()` can see it."""

    nodes: tuple[str, ...]
    edges: tuple[Edge, ...]
    tool_nodes: tuple[str, ...] = ()
    """The nodes that are a `ToolNode`."""
    appends_messages: bool | None = None
    """Whether the state's `messages` has a reducer; `None` if it has no such key."""


@dataclass(slots=True)
class Step:
    """One visit to a node."""

    node: str
    number: int
    """LangGraph's step number. Nodes that ran side by side share it."""
    started_at: float | None = None
    ended_at: float | None = None
