"""Count how far each tool got."""

from loopsight.records import Gate, Run, Status

_REGISTERED, _OFFERED, _REQUESTED, _EXECUTED, _DELIVERED = Gate
_NONE = dict.fromkeys(Gate, 0)


def gates_reached(run: Run) -> dict[str, dict[Gate, int]]:
    """For each tool that was registered or offered: how often it passed each gate.

    The first two gates count turns, and the others calls. A name that the model made up is left
    out, so the keys are safe as metric labels.
    """
    counts = {tool.name: _NONE.copy() for tool in run.tools}
    for turn in run.model_calls:
        # What was offered was registered, even where a middleware added it out of sight.
        for name in {*(turn.tools_registered or ()), *turn.tools_offered}:
            if name not in counts:
                counts[name] = _NONE.copy()
            counts[name][_REGISTERED] += 1
        for name in set(turn.tools_offered):
            counts[name][_OFFERED] += 1
    for call in run.tool_calls:
        if gates := counts.get(call.name):
            gates[_REQUESTED] += call.turn is not None
            if call.status is Status.OK:
                gates[_EXECUTED] += 1
                gates[_DELIVERED] += bool(call.delivered or call.direct)
    return counts
