"""The pytest plugin. Every suite in the environment loads it, so it imports on first use."""

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from loopsight.testing import Recording


@pytest.fixture
def agent_runs() -> "Recording":
    """Records this test's agents, for the assertions in `loopsight.testing`.

    Run `agent_runs.observe(agent)` in the agent's place, or pass it to a middleware as an exporter.
    """
    from loopsight.testing import Recording

    return Recording()
