import pytest


@pytest.fixture(autouse=True)
def ordinary_terminal(monkeypatch):
    """Keep the developer's terminal settings out of the output."""
    for name in ("COLUMNS", "FORCE_COLOR", "NO_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")
