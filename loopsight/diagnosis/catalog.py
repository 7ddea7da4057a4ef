"""All the rules. A new module under `rules/<gate>/` is found without being listed."""

from collections.abc import Iterator, Mapping
from importlib import import_module
from pkgutil import iter_modules
from types import MappingProxyType

from loopsight.diagnosis.rule import Rule
from loopsight.records import Gate


def _discover() -> Iterator[Rule]:
    for group in (*Gate, "loop"):
        package = import_module(f"loopsight.diagnosis.rules.{group}")
        for module in iter_modules(package.__path__):
            yield import_module(f"{package.__name__}.{module.name}").RULE


CAUSES: Mapping[str, Rule] = MappingProxyType({rule.id: rule for rule in _discover()})
"""The rules by id, in the order of the gates."""
