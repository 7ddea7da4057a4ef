"""Follow one tool through the five gates."""

from collections.abc import Iterable
from dataclasses import replace

from loopsight.diagnosis.case import Case
from loopsight.diagnosis.findings import CALL_CHECKS, WEIGHT, Roots, examine
from loopsight.diagnosis.rules.delivered import called
from loopsight.diagnosis.rules.executed import awaiting_approval
from loopsight.diagnosis.rules.loop import run_stopped
from loopsight.diagnosis.rules.offered import hidden_by_middleware, not_bound, tool_choice_excludes
from loopsight.diagnosis.rules.registered import not_registered
from loopsight.diagnosis.rules.requested import answered_directly, chose_other_tool
from loopsight.diagnosis.wording import listed
from loopsight.records import (
    Finding,
    Gate,
    GateState,
    Outcome,
    Reason,
    Run,
    RunKind,
    Severity,
    Status,
    ToolCall,
    ToolKind,
)

_ORDER: dict[Gate | None, int] = {gate: place for place, gate in enumerate([*Gate, None])}
_HISTORY = ("history-overwritten", "broken-history")
_SPOKEN_FOR = ("hidden-by-middleware", "not-bound", "tool-choice-excludes")

Verdict = tuple[Finding, Gate | None]
"""A cause, and the gate at which the tool stopped."""


def explain(run: Run, tool_name: str) -> Finding:
    """The root cause at the first gate that the tool failed, or `called`."""
    return explain_all(run, [tool_name])[0]


def explain_all(run: Run, tool_names: Iterable[str]) -> list[Finding]:
    """`explain` for each tool, examining the run only once."""
    inquiry = _Inquiry(run)
    return [inquiry.about(name) for name in tool_names]


class _Inquiry:
    """Asks about one tool at a time: `name`, whose calls are `calls`."""

    def __init__(self, run: Run) -> None:
        self.run, self.case = run, Case(run)
        self.findings = [*run.findings, *examine(run)]
        self.faults = [f for f in self.findings if f.severity is not Severity.INFO]
        self.roots = Roots(self.findings)
        self.by_call: dict[int | None, list[Finding]] = {}
        for finding in self.findings:
            self.by_call.setdefault(finding.tool_call, []).append(finding)

    def about(self, name: str) -> Finding:
        if not isinstance(name, str):
            raise TypeError(f"why() takes a tool's name as a string, not {type(name).__name__}")
        self.name = name
        self.calls = [call for call in self.run.tool_calls if call.name == name]
        finding, stop = self.verdict()
        finding = replace(finding, tool=name, gates=self.gates(finding, stop))
        return finding if self.run.has_content else replace(finding, evidence="")

    def verdict(self) -> Verdict:
        if finding := self._unregistered():
            return finding, Gate.REGISTERED
        if not self.calls:
            return self._unrequested()
        # The call that got furthest speaks for the tool; of equals, the last.
        verdicts = [self._follow(call) for call in reversed(self.calls)]
        finding, stop = max(verdicts, key=lambda verdict: _ORDER[verdict[1]])
        if stop is None:
            own = [f for f in self.faults if f.tool == self.name or f.gate is None]
            return _pointing_at(own, finding), None
        return finding, stop

    def gates(self, finding: Finding, stop: Gate | None) -> dict[Gate, GateState]:
        case, states = self.case, dict.fromkeys(Gate, GateState.NOT_REACHED)
        for gate in Gate:
            if gate is stop:
                states[gate] = GateState.FAILED
                break
            states[gate] = GateState.PASSED
        unknown = []
        if self.name not in case.known and (case.is_saved or not self.calls):
            unknown += [Gate.REGISTERED]
        if not case.sees_offers and (case.is_saved or not self.calls):
            unknown += [Gate.OFFERED]
        if stop is None and all(call.delivered is None for call in self.calls):
            unknown += [Gate.DELIVERED]
        for gate in unknown:
            if states[gate] is GateState.PASSED:
                states[gate] = GateState.UNKNOWN
        is_open = case.is_saved or self.run.outcome is Outcome.UNFINISHED
        if stop and is_open and finding.cause in ("awaiting-approval", "run-stopped"):
            states |= {gate: GateState.UNKNOWN for gate in Gate if _ORDER[gate] >= _ORDER[stop]}
        return states

    def _unregistered(self) -> Finding | None:
        case, run = self.case, self.run
        if self.name in case.registered:
            return None
        if self.calls:
            never_ran = all(
                call.reason is Reason.UNKNOWN_TOOL
                or any(f.cause == "unknown-tool" for f in self._findings_at(call))
                for call in self.calls
            )
            return not_registered.describe(case, self.name) if never_ran else None
        if self.name in case.offered or not (run.offers_known or run.tools):
            return None
        if not (run.tools_complete or case.known) and (
            run.kind is RunKind.WORKFLOW or not run.model_calls
        ):
            return None  # Nothing at all was seen of the tools.
        return not_registered.describe(case, self.name)

    def _unrequested(self) -> Verdict:
        case, run, name = self.case, self.run, self.name
        if not run.model_calls:
            return self._ending(), Gate.OFFERED
        if case.sees_offers and name not in case.offered:
            rule = not_bound if run.kind is RunKind.WORKFLOW else hidden_by_middleware
            return self._as_told(rule.describe(case, name)), Gate.OFFERED
        if excluded := tool_choice_excludes.describe(case, name):
            return excluded, Gate.OFFERED
        if obstacles := [finding for finding in self.findings if self._obstructs(finding)]:
            first = min(
                obstacles, key=lambda f: (-WEIGHT[f.severity], _ORDER[f.gate], f.tool != name)
            )
            if first.cause == "bad-definition" and first.severity is Severity.INFO:
                first = replace(first, proven=False)
            early = _ORDER[first.gate] < _ORDER[Gate.REQUESTED]
            return first, first.gate if early else Gate.REQUESTED
        if not any(turn.reply for turn in run.model_calls):
            return self._ending(), Gate.REQUESTED
        choice = chose_other_tool.describe(case, name, self.findings)
        choice = choice or answered_directly.describe(case, name)
        return _pointing_at(self.faults, choice), Gate.REQUESTED

    def _obstructs(self, finding: Finding) -> bool:
        """Whether `finding` kept the model from requesting the tool."""
        if finding.cause in _SPOKEN_FOR:
            return False
        if finding.tool == self.name and finding.cause not in _HISTORY:
            return True
        last = self.run.model_calls[-1]
        if finding.cause in (*_HISTORY, "bad-definition"):  # These can fail a whole request.
            return last.error is not None and finding.severity is Severity.ERROR
        if finding.cause == "dropped-by-server":
            return True
        if finding.tool is not None or finding.turn != last.turn:
            return False
        if finding.gate is Gate.OFFERED:
            return True
        is_reply = finding.gate is Gate.REQUESTED or finding.cause == "fabricated-result"
        return is_reply and finding.severity is not Severity.INFO

    def _findings_at(self, call: ToolCall) -> list[Finding]:
        """Merging leaves most calls without a finding of their own, so check this one again."""
        told = [f for f in self.by_call.get(call.index, ()) if f.gate]
        fresh = (check(self.case, call) for check in CALL_CHECKS)
        return [*told, *(self._as_told(f) for f in fresh if f and f.gate)]

    def _as_told(self, finding: Finding) -> Finding:
        """Prefer the run's own finding, where that was made with more evidence."""
        if self.run.has_content and finding.tool_call is not None:
            return finding
        key = finding.cause, finding.tool
        return next((f for f in self.findings if (f.cause, f.tool) == key), finding)

    def _follow(self, call: ToolCall) -> Verdict:
        case = self.case
        ran = call.status is Status.OK
        if found := self._findings_at(call):
            first = min(found, key=lambda finding: _ORDER[finding.gate])
            root = self.roots.of(first) or first
            return root, root.gate or first.gate
        if call.kind is ToolKind.FUNCTION and (broken := self._broken_history(call)):
            return broken, Gate.DELIVERED if ran else Gate.EXECUTED
        if not ran:
            if case.is_saved:
                return awaiting_approval.describe_saved(call), Gate.EXECUTED
            return self._ending(), Gate.EXECUTED
        if call.delivered is False and not call.direct and not case.is_saved:
            return self._ending(), Gate.DELIVERED
        return called.describe(call, self.calls), None

    def _broken_history(self, call: ToolCall) -> Finding | None:
        after = self.case.turn_after(call)
        if after is None:
            return None
        if call.status is Status.PENDING or after.orphan_results or not call.delivered:
            return next((f for f in self.faults if f.cause in _HISTORY), None)
        return next((f for f in self.faults if f.cause == "history-overwritten"), None)

    def _ending(self) -> Finding:
        """What ended the run before the tool got further."""
        for finding in self.findings:
            if finding.cause == "step-limit":
                return self.roots.of(finding) or finding
        return _pointing_at(self.faults, run_stopped.describe(self.case))


def _pointing_at(faults: list[Finding], finding: Finding) -> Finding:
    others = [fault.cause for fault in faults if fault.cause != finding.cause]
    if not others:
        return finding
    also = f"The run also has {listed(others)}; see `loopsight check`."
    return replace(finding, summary=f"{finding.summary} {also}")
