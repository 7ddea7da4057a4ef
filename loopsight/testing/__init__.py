"""Helpers for testing agents. They work with pytest, and without it."""

from typing import TYPE_CHECKING

from loopsight import _lazy
from loopsight.testing.assertions import (
    assert_called,
    assert_called_in_order,
    assert_delivered,
    assert_max_model_calls,
    assert_no_findings,
    assert_not_called,
)
from loopsight.testing.recording import Recording

if TYPE_CHECKING:
    from loopsight.testing.scripted import ScriptedChatModel
else:
    __getattr__ = _lazy.exports(__name__, {"ScriptedChatModel": "loopsight.testing.scripted"})

__all__ = [
    "Recording",
    "ScriptedChatModel",
    "assert_called",
    "assert_called_in_order",
    "assert_delivered",
    "assert_max_model_calls",
    "assert_no_findings",
    "assert_not_called",
]
