"""The lock on what exporters share."""

from threading import RLock

from loopsight.process import after_fork


class ForkSafe:
    """Its `lock` is new in a forked child, where the thread that held the old one is gone."""

    def __init__(self) -> None:
        self._renew()
        after_fork(self._renew)

    def _renew(self) -> None:
        self.lock = RLock()
