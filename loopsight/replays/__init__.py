"""Send a recorded request again, with one thing changed at a time."""

from loopsight.replays.experiment import replay
from loopsight.replays.report import Replay, Result
from loopsight.replays.variants import ReplayError

__all__ = ["Replay", "ReplayError", "Result", "replay"]
