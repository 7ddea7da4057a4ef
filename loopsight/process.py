"""What must happen when the process forks."""

import os
from collections.abc import Callable


def after_fork(action: Callable[[], object]) -> None:
    """Call `action` in each forked child, on systems that fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)
