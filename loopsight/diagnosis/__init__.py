"""Records in, findings out: offline, deterministic, and with one small rule for each cause."""

from typing import TYPE_CHECKING

from loopsight import _lazy

if TYPE_CHECKING:
    from loopsight.diagnosis.catalog import CAUSES
    from loopsight.diagnosis.findings import examine
    from loopsight.diagnosis.gates import gates_reached
    from loopsight.diagnosis.rule import Rule
    from loopsight.diagnosis.rules.registered.bad_definition import check_definitions
    from loopsight.diagnosis.watch import Watch
    from loopsight.diagnosis.why import explain, explain_all
else:
    __getattr__ = _lazy.exports(
        __name__,
        {
            "CAUSES": "loopsight.diagnosis.catalog",
            "Rule": "loopsight.diagnosis.rule",
            "Watch": "loopsight.diagnosis.watch",
            "check_definitions": "loopsight.diagnosis.rules.registered.bad_definition",
            "examine": "loopsight.diagnosis.findings",
            "explain": "loopsight.diagnosis.why",
            "explain_all": "loopsight.diagnosis.why",
            "gates_reached": "loopsight.diagnosis.gates",
        },
    )

__all__ = [
    "CAUSES",
    "Rule",
    "Watch",
    "check_definitions",
    "examine",
    "explain",
    "explain_all",
    "gates_reached",
]
