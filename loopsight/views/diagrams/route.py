"""Work out which edges a run took, and how often.

A run records the nodes that it visited, not the edges. Nodes that ran side by side share a step,
so an edge counts once for each step: three parallel tool calls are one trip to `tools`.
"""

from collections import Counter, defaultdict
from itertools import groupby, pairwise
from typing import NamedTuple

from loopsight.records import Decision, Edge, Outcome, Run, RunKind
from loopsight.records.graph import END, START
from loopsight.views.diagrams.rounds import reached_tool, rounds, user_spoke

RESUME = "__resume__"
MODEL, TOOLS = "model", "tools"


class Route(NamedTuple):
    edges: list[Edge]
    """The edges that the graph is known to have, taken or not."""
    taken: Counter[tuple[str, str]]
    visits: Counter[str]
    last: list[str]
    """The nodes of the last step."""


def trace(run: Run) -> Route:
    trips = _trips(run)
    nodes = list(dict.fromkeys(node for trip in trips for step in trip for node in step))
    if run.graph and run.graph.edges:
        edges = list(run.graph.edges)
    else:
        edges = [] if run.graph or run.kind is RunKind.WORKFLOW else _standard_loop(nodes)
    taken: Counter[tuple[str, str]] = Counter()
    for trip in trips:
        taken += _follow(trip, edges)
    visits = Counter(step.node for step in run.steps)
    visits = visits or Counter(node for trip in trips for step in trip for node in step)
    return Route(edges, taken, visits, trips[-1][-1] if trips else [])


def _trips(run: Run) -> list[list[list[str]]]:
    """The nodes of each step, for each time that the run entered the graph."""
    is_saved = run.kind is RunKind.CONVERSATION
    # Middleware that enforces a limit by a jump, and not by an exception, does reach the end.
    jumped = run.outcome is Outcome.LIMIT and run.ended_by and not run.error
    trips = [[[RESUME if run.resumed else START]]]
    if run.steps:
        for _, steps in groupby(sorted(run.steps, key=lambda s: s.number), lambda s: s.number):
            trips[0].append(list(dict.fromkeys(step.node for step in steps)))
    else:
        calls = rounds(run)
        for turn, call in enumerate([None, *run.model_calls]):
            if call:
                if is_saved and turn > 1 and (trips[-1][-1] == [END] or user_spoke(run, turn)):
                    trips.append([[START]])
                trips[-1].append([MODEL])
            if any(map(reached_tool, calls.get(turn, ()))):
                trips[-1].append([TOOLS])
            elif is_saved and call and call.decision is Decision.FINAL:
                trips[-1].append([END])
    if not is_saved and (run.outcome is Outcome.COMPLETED or jumped):
        trips[0].append([END])
    return trips


def _standard_loop(seen: list[str]) -> list[Edge]:
    """The edges of `create_agent`, through the middleware nodes that were seen."""

    def hooks(name: str) -> list[str]:
        return [node for node in seen if node.endswith(f".{name}")]

    loop = [*hooks("before_model"), MODEL, *hooks("after_model")]
    way_out = [*hooks("after_agent"), END]
    return [
        *(Edge(*pair) for pair in pairwise([START, *hooks("before_agent"), *loop])),
        Edge(loop[-1], TOOLS, True),
        Edge(TOOLS, loop[0], True),
        Edge(loop[-1], way_out[0], True),
        *(Edge(*pair) for pair in pairwise(way_out)),
    ]


def _follow(trip: list[list[str]], edges: list[Edge]) -> Counter[tuple[str, str]]:
    fixed: defaultdict[str, list[str]] = defaultdict(list)
    chosen: defaultdict[str, list[str]] = defaultdict(list)
    for edge in edges:
        (chosen if edge.conditional else fixed)[edge.source].append(edge.target)
    taken: Counter[tuple[str, str]] = Counter()
    # A join, a deferred node and END can come several steps after the node that leads to them.
    owed: defaultdict[str, Counter[str]] = defaultdict(Counter)
    undecided: Counter[str] = Counter()
    for before, after in pairwise(trip):
        for source in before:
            for target in fixed[source]:
                owed[target][source] += 1
        found = Counter(
            {
                (source, target): count if target == END else 1
                for target in after
                for source, count in owed.pop(target, Counter()).items()
            }
        )
        explained = {target for _, target in found}
        for source in before:
            options = [target for target in after if target in chosen[source]]
            # Where another node's fixed edge accounts for a visit, this one is the lesser guess.
            picks = [target for target in options if target not in explained]
            if not picks and (END not in chosen[source] or options == [END]):
                picks = options
            found.update((source, target) for target in picks)
            if chosen[source] and not picks:
                undecided[source] += 1
        for target in after:
            strays = not any(target == reached for _, reached in found)
            earlier = [s for s in undecided if target in chosen[s] and s not in before]
            for source in earlier if strays or target == END else ():
                count = undecided.pop(source)
                found[source, target] += count if target == END else 1
            if strays and not earlier:  # A jump or a `Command` that the graph does not declare.
                sources = [s for s in before if not any(s == left for left, _ in found)]
                for source in sources or before:
                    found[source, target] += 1
                    undecided -= Counter([source])
        taken += found
    return taken
