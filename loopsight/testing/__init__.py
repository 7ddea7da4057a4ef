"""Helpers for testing agents."""

from loopsight.testing.scripted import ScriptedChatModel

__all__ = ["ScriptedChatModel"]
