"""Exports that load on first use, so that a command never pays for LangChain's import."""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

from loopsight.process import importing


def exports(package: str, homes: dict[str, str]) -> Callable[[str], Any]:
    """Make the `__getattr__` of `package`, from the module that each name lives in."""

    def load(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        value = getattr(import_module(homes[name]), name)
        setattr(sys.modules[package], name, value)
        return value

    return load


class Module:
    """Stands for the module `name`, and imports it when something in it is first asked for."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        with importing:
            value = getattr(import_module(self._name), attribute)
        setattr(self, attribute, value)
        return value
