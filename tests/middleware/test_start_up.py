"""What loads late does so safely. Each test needs a process of its own."""

import os
import subprocess
import sys
import textwrap

import pytest


def python(script, *arguments, **env):
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script), *arguments],
        env={**os.environ, **env},
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stderr
    return done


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
    python(script, LOOPSIGHT_EXPORTERS=exporters)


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
    python(script, module)


def test_after_preload_a_run_imports_nothing_of_ours():
    script = """
        import sys
        from langchain.agents import create_agent
        import loopsight
        from loopsight.testing import ScriptedChatModel

        middleware = loopsight.ObservabilityMiddleware()
        agent = create_agent(ScriptedChatModel(["Hello."]), middleware=[middleware])
        loopsight.preload()
        before = set(sys.modules)
        agent.invoke({"messages": "Hi"})
        assert middleware.flush() and "genai_prices" in before
        print([name for name in set(sys.modules) - before if name.startswith("loopsight")])
    """
    assert python(script).stdout == "[]\n"
