"""Load now what would otherwise load within the first run."""

from importlib import import_module

from loopsight import pricing
from loopsight.process import importing

_LATE = (
    "middleware.capture.run",
    "exporters.naming",
    "store.writer",
    "views.terminal.live",
    "views.terminal.screen",
)


def preload() -> None:
    """Load capture, the rules, the default exporters' code and the known prices.

    Without this they load within a process's first run. Call it as a server starts, and before
    it forks, so that no request waits for them.
    """
    with importing:
        for name in _LATE:
            import_module(f"loopsight.{name}")
    pricing.preload()
