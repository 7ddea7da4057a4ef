"""All the rules.

They are listed rather than discovered, since they load within the first run, where reading a
folder would block an event loop.
"""

from collections.abc import Mapping
from importlib import import_module
from types import MappingProxyType

from loopsight.diagnosis.rule import Rule

_MODULES = {
    "registered": ("bad_definition", "not_registered"),
    "offered": (
        "dropped_by_server",
        "hidden_by_middleware",
        "model_error",
        "not_bound",
        "structured_output_conflict",
        "tool_choice_excludes",
    ),
    "requested": (
        "answered_directly",
        "call_in_text",
        "chose_other_tool",
        "empty_reply",
        "malformed_call",
        "refused",
        "truncated_output",
        "unknown_tool",
    ),
    "executed": (
        "awaiting_approval",
        "blocked_by_middleware",
        "invalid_arguments",
        "not_routed",
        "rejected_by_human",
        "tool_failed",
        "truncated_arguments",
    ),
    "delivered": (
        "broken_history",
        "called",
        "empty_result",
        "history_overwritten",
        "result_altered",
        "result_not_returned",
    ),
    "loop": (
        "fabricated_result",
        "forced_every_turn",
        "repeated_call",
        "run_stopped",
        "step_limit",
    ),
}
_RULES: list[Rule] = [
    import_module(f"loopsight.diagnosis.rules.{group}.{name}").RULE
    for group, names in _MODULES.items()
    for name in names
]

CAUSES: Mapping[str, Rule] = MappingProxyType({rule.id: rule for rule in _RULES})
"""The rules by id, in the order of the gates."""
