"""What must happen when the process forks."""

import os
from collections.abc import Callable
from threading import RLock


def after_fork(action: Callable[[], object]) -> None:
    """Call `action` in each forked child, on systems that fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


def import_lock() -> "RLock":
    """A lock to hold around a late import, which a fork waits for.

    A child would otherwise inherit half a module, and nobody to finish it.
    """
    lock = RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return lock


importing = import_lock()
"""Hold it for any import within a run."""
