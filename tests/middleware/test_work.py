"""What the benchmarks won, guarded by counting work rather than timing it."""

import gc
import os
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage

import loopsight
from loopsight import ObservabilityMiddleware
from loopsight.testing import ScriptedChatModel
from tests.support.agents import QUESTION, WEATHER, agent_with, get_weather
from tests.support.otel import Telemetry

PACKAGE = Path(loopsight.__file__).parent


def calls_into_loopsight(action):
    """How many of our functions a second `action` calls, on any thread, the model's aside."""
    ours, model, calls = f"{PACKAGE}{os.sep}", str(PACKAGE / "testing"), []

    def note(frame, event, _):
        file = frame.f_code.co_filename
        if event == "call" and file.startswith(ours) and not file.startswith(model):
            calls.append(frame.f_code.co_name)

    action()
    gc.collect()  # Or it could end another test's abandoned stream meanwhile.
    threading.setprofile(note)
    sys.setprofile(note)
    try:
        action()
    finally:
        sys.setprofile(None)
        threading.setprofile(None)
    return len(calls)


def repeating(*replies):
    return ScriptedChatModel(list(replies), repeat=True)


def test_a_turn_with_spans_and_metrics_stays_within_its_budget():
    agent = agent_with(repeating({**WEATHER, "id": "c"}, "Sunny."), Telemetry().exporter)
    assert 100 < calls_into_loopsight(lambda: agent.invoke(QUESTION)) < 600


def test_earlier_conversation_adds_no_calls():
    agent = agent_with(repeating({**WEATHER, "id": "c"}, "Sunny."), Telemetry().exporter)

    def calls_after(length):
        history = [(HumanMessage, AIMessage)[n % 2](str(n)) for n in range(length)]
        return calls_into_loopsight(lambda: agent.invoke({"messages": history}))

    assert calls_after(1001) == calls_after(3)


def test_another_agent_pays_for_few_calls(memory):
    ObservabilityMiddleware([memory])
    other = create_agent(repeating(WEATHER, "Sunny."), [get_weather])
    assert 0 < calls_into_loopsight(lambda: other.invoke(QUESTION)) < 55


def test_a_chunk_takes_two_calls(memory):
    def calls_for(words):
        agent = agent_with(repeating("word " * words), memory)
        return calls_into_loopsight(lambda: list(agent.stream(QUESTION, stream_mode="messages")))

    assert 100 <= calls_for(200) - calls_for(100) <= 200


@pytest.mark.parametrize("exporters", ["console,store", "otel,structlog"])
def test_most_loads_at_the_first_run_without_blocking_its_event_loop(exporters):
    script = """
        import asyncio, sys
        from blockbuster import blockbuster_ctx
        from langchain.agents import create_agent
        from opentelemetry import metrics, trace
        from opentelemetry.sdk.metrics import MeterProvider
        from opentelemetry.sdk.trace import TracerProvider
        from loopsight import ObservabilityMiddleware, health

        trace.set_tracer_provider(TracerProvider())
        metrics.set_meter_provider(MeterProvider())
        middleware = ObservabilityMiddleware()
        late = ["diagnosis.catalog", "middleware.capture.run", "store.database", "views"]
        assert not [name for name in late if f"loopsight.{name}" in sys.modules]

        from loopsight.testing import ScriptedChatModel
        agent = create_agent(ScriptedChatModel(["Hello."]), middleware=[middleware])

        async def main():
            with blockbuster_ctx():
                await agent.ainvoke({"messages": "Hi"})

        asyncio.run(main())
        assert middleware.flush() and health.drops() == {}
        assert "loopsight.diagnosis.catalog" in sys.modules
    """
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script)],
        env={**os.environ, "LOOPSIGHT_EXPORTERS": exporters},
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize(
    "module", ["diagnosis.catalog", "views.terminal.steps", "views.terminal.screen"]
)
def test_a_fork_waits_for_what_the_first_run_is_loading(module):
    script = """
        import os, signal, sys, threading, time
        from langchain.agents import create_agent
        from loopsight import ObservabilityMiddleware
        from loopsight.exporters import ConsoleExporter
        from loopsight.testing import ScriptedChatModel

        model, loading = ScriptedChatModel(["Hello."], repeat=True), threading.Event()
        create_agent(model).invoke({"messages": "Hi"})  # LangChain has late imports too.
        agent = create_agent(model, middleware=[ObservabilityMiddleware([ConsoleExporter()])])

        def dawdle(frame, event, _):
            is_module = frame.f_globals.get("__name__") == f"loopsight.{sys.argv[1]}"
            if is_module and not loading.is_set():
                loading.set()
                time.sleep(0.2)

        threading.setprofile(dawdle)
        threading.Thread(target=agent.invoke, args=[{"messages": "Hi"}]).start()
        assert loading.wait(60)
        if not os.fork():
            signal.alarm(20)
            __import__(f"loopsight.{sys.argv[1]}")  # This hangs on a module that is half loaded.
            os._exit(0)
        sys.exit(os.wait()[1] != 0)
    """
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script), module],
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stderr
