"""Each way of observing an agent. Every one exports to the benchmark's own sink on loopback."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple


@dataclass
class Setup:
    middleware: Sequence = ()
    config: dict = field(default_factory=dict)
    flushes: Sequence[Callable] = ()


def _spans(sink):
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider, export

    provider = TracerProvider()
    provider.add_span_processor(export.BatchSpanProcessor(OTLPSpanExporter(f"{sink}/v1/traces")))
    trace.set_tracer_provider(provider)
    return provider.force_flush


def _metrics(sink):
    from opentelemetry import metrics
    from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
    from opentelemetry.sdk.metrics import MeterProvider, export

    reader = export.PeriodicExportingMetricReader(OTLPMetricExporter(f"{sink}/v1/metrics"))
    provider = MeterProvider([reader])
    metrics.set_meter_provider(provider)
    return provider.force_flush


def _providers(sink, metrics, content):
    if content:
        os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "SPAN_ONLY"
    return [_spans(sink), _metrics(sink)] if metrics else [_spans(sink)]


def bare(sink):
    return Setup()


def span_floor(sink):
    from benchmarks.overhead.floors import constant_spans

    return Setup([constant_spans()], flushes=[_spans(sink)])


def empty_handler(sink):
    from benchmarks.overhead.floors import EmptyHandler, hear_everything

    hear_everything(EmptyHandler())
    return Setup()


def loopsight(sink, metrics=False, content=False):
    from loopsight import ObservabilityMiddleware
    from loopsight.exporters import OTelExporter

    flushes = _providers(sink, metrics, content)
    return Setup([ObservabilityMiddleware([OTelExporter()])], flushes=flushes)


def loopsight_store(sink):
    from loopsight import ObservabilityMiddleware
    from loopsight.exporters import StoreExporter

    middleware = ObservabilityMiddleware([StoreExporter("runs.db")])
    return Setup([middleware], flushes=[partial(middleware.flush, 60)])


def loopsight_bystander(sink):
    from loopsight import ObservabilityMiddleware
    from loopsight.exporters import MemoryExporter

    ObservabilityMiddleware([MemoryExporter()])
    return Setup()


def official(sink, metrics=False, content=False):
    flushes = _providers(sink, metrics, content)
    from opentelemetry.instrumentation.genai.langchain import LangChainInstrumentor

    LangChainInstrumentor().instrument()
    return Setup(flushes=flushes)


def openinference(sink):
    from openinference.instrumentation.langchain import LangChainInstrumentor

    flush = _spans(sink)
    LangChainInstrumentor().instrument()
    return Setup(flushes=[flush])


def traceloop(sink):
    from opentelemetry.instrumentation.langchain import LangchainInstrumentor

    flush = _spans(sink)
    LangchainInstrumentor().instrument()
    return Setup(flushes=[flush])


def langfuse(sink):
    os.environ |= {"LANGFUSE_BASE_URL": sink, "LANGFUSE_HOST": sink}
    os.environ |= {"LANGFUSE_PUBLIC_KEY": "pk-none", "LANGFUSE_SECRET_KEY": "sk-none"}
    import langfuse.langchain

    client = langfuse.Langfuse(base_url=sink)
    return Setup(
        config={"callbacks": [langfuse.langchain.CallbackHandler()]}, flushes=[client.flush]
    )


def langsmith(sink):
    os.environ |= {"LANGSMITH_ENDPOINT": sink, "LANGSMITH_API_KEY": "none"}
    import langsmith

    client = langsmith.Client(api_url=sink)
    langsmith.configure(client=client, enabled=True)
    return Setup(flushes=[client.flush])


def mlflow(sink):
    os.environ |= {
        "MLFLOW_TRACKING_URI": sink,
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{sink}/v1/traces",
        "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf",
        # With these two, it asks nothing of the internet.
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_MODEL_CATALOG_URI": "",
    }
    import mlflow.langchain
    from mlflow.tracing.provider import provider

    mlflow.langchain.autolog()
    return Setup(flushes=[lambda: provider.get().force_flush()])


class Contestant(NamedTuple):
    set_up: Callable[[str], Setup]
    packages: tuple[str, ...] = ()
    """What its venv needs. With none, it runs in the project's."""
    exports: bool = True
    has_content: bool = False


_OFFICIAL = (
    "opentelemetry-instrumentation-genai-langchain==1.3b0",
    "opentelemetry-util-genai==1.3b0",
)
CONTESTANTS = {
    "bare": Contestant(bare, exports=False),
    "bare again": Contestant(bare, exports=False),
    "empty handler": Contestant(empty_handler, exports=False),
    "Loopsight on another agent": Contestant(loopsight_bystander, exports=False),
    "span floor": Contestant(span_floor),
    "Loopsight spans": Contestant(loopsight),
    "official spans": Contestant(official, _OFFICIAL),
    "Loopsight spans and metrics": Contestant(partial(loopsight, metrics=True)),
    "official spans and metrics": Contestant(partial(official, metrics=True), _OFFICIAL),
    "Loopsight store": Contestant(loopsight_store, exports=False),
    "Loopsight spans with content": Contestant(partial(loopsight, content=True), has_content=True),
    "official spans with content": Contestant(
        partial(official, content=True), _OFFICIAL, has_content=True
    ),
    "LangSmith": Contestant(langsmith, ("langsmith==0.18.*",), has_content=True),
    "Langfuse": Contestant(langfuse, ("langfuse==5.3.*",), has_content=True),
    "OpenInference": Contestant(
        openinference, ("openinference-instrumentation-langchain==0.1.90",), has_content=True
    ),
    "Traceloop": Contestant(
        traceloop, ("opentelemetry-instrumentation-langchain==0.62.*",), has_content=True
    ),
    "MLflow": Contestant(mlflow, ("mlflow-tracing==3.18.*",), has_content=True),
}
