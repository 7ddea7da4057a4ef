"""Skip what an old dependency cannot do."""

import re
from importlib.metadata import version

import pytest


def needs(package, *least):
    installed = tuple(map(int, re.findall(r"\d+", version(package))))
    return pytest.mark.skipif(installed < least, reason=f"needs a newer {package}")
