"""Send a recorded request again, with one thing changed at a time."""

from typing import TYPE_CHECKING

from loopsight import _lazy
from loopsight.replays.report import Replay, Result
from loopsight.replays.variants import ReplayError

if TYPE_CHECKING:
    from loopsight.replays.experiment import replay
else:
    __getattr__ = _lazy.exports(__name__, {"replay": "loopsight.replays.experiment"})

__all__ = ["Replay", "ReplayError", "Result", "replay"]
