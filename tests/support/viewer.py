"""Real runs in the test's store, and the viewer's own process, for the viewer's tests."""

import subprocess
import sys
from contextlib import contextmanager

from loopsight.exporters import MemoryExporter, StoreExporter
from tests.support.agents import agent_with, call, get_weather

LEAKED = '<tool_call>{"name": "get_weather", "arguments": {"city": "Oslo"}}</tool_call>'
MARKUP = "\"'></pre></title></script><img src=x onerror=alert(1)><script>alert(2)</script>{{7*7}}"


def stored(replies, question="What is the weather in Oslo?", thread=None, **options):
    """Run an agent into the store, and return its run. `question` is text or messages."""
    memory, store = MemoryExporter(), StoreExporter()
    messages = [("user", question)] if isinstance(question, str) else question
    config = {"configurable": {"thread_id": thread}} if thread else {}
    agent_with(replies, memory, store, **options).invoke({"messages": messages}, config)
    assert store.flush(30)
    return memory.runs[-1]


def stored_with_markup():
    """A run with markup wherever a user or a model can put text."""
    tool = get_weather.model_copy(update={"name": MARKUP, "description": MARKUP})
    replies = [[call(MARKUP, city=MARKUP), call(f"x{MARKUP}", **{MARKUP: MARKUP})], MARKUP]
    return stored(replies, MARKUP, MARKUP, tools=[tool], name=MARKUP, system_prompt=MARKUP)


@contextmanager
def viewing(*arguments, **options):
    """Start `loopsight view`, and give the address that it prints."""
    command = [sys.executable, "-m", "loopsight", "view", "--port", "0", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8", **options) as process:
        try:
            url = process.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:")
            yield url
        finally:
            process.terminate()
