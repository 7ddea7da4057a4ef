"""A hand-built graph never told its model of the tools."""

from loopsight.diagnosis.case import Case
from loopsight.diagnosis.rule import Rule
from loopsight.diagnosis.wording import listed
from loopsight.records import Finding, Gate, ModelCall, RunKind, Severity

RULE = Rule(
    id="not-bound",
    gate=Gate.OFFERED,
    explanation="A hand-built graph has the tool in its `ToolNode`, but the model was not sent "
    "it. `bind_tools` returns a new model, and leaves the one it is called on as it was.",
    example="model.bind_tools(tools)  # the result is thrown away\nmodel.invoke(messages)",
    fix="Call the model that bind_tools returns: model = model.bind_tools(tools).",
    severity="An error where a node that leads to the tools sent none; otherwise it only "
    "answers `why`, as a graph may keep tools for a model that did not run.",
    severities=(Severity.ERROR,),
)


@RULE.on_run
def check(case: Case) -> Finding | None:
    run = case.run
    if run.kind is not RunKind.WORKFLOW or run.tool_calls or not run.tools or case.offered:
        return None
    return describe(case, *case.registered) if case.sees_offers and _feeder(case) else None


def _feeder(case: Case) -> ModelCall | None:
    """A turn at a node from which the graph can go to its tools."""
    graph = case.run.graph
    if graph is None:
        return None
    feeders = {edge.source for edge in graph.edges if edge.target in graph.tool_nodes}
    return next((turn for turn in case.run.model_calls if turn.node in feeders), None)


def describe(case: Case, *names: str) -> Finding:
    turn = _feeder(case)
    sent = "other tools" if case.offered else "no tools"
    summary = f"The graph has {listed(names)}, but its model was sent {sent}."
    if not case.registered:
        summary = (
            "The model was sent no tools. The graph has no ToolNode, so the record cannot tell "
            f"whether it has {listed(names)} at all."
        )
    elif turn is None:
        summary += " It may be meant for a model at a node that did not run."
    return RULE.found(
        Severity.ERROR if turn and not case.offered else Severity.INFO,
        summary,
        at=turn,
        tool=names[0] if len(names) == 1 else None,
        evidence=f"tools sent: {listed(case.offered, 20) or 'none'}",
        proven=turn is not None,
    )
