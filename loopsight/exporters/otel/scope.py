"""Make a call's span the current one for as long as the call lasts.

A context cannot be detached here: LangChain runs an async end callback in a copy of the context
that the start ran in. So what is attached is a stand-in that steps aside by itself.
"""

from typing import Any

from opentelemetry import context, trace
from opentelemetry.trace import Span, SpanContext

from loopsight.records import ModelCall, ToolCall

_TOOL_SPAN = context.create_key("loopsight-tool-span")


class _StandIn(Span):
    """Our span while its call is going on, and otherwise the span that was current before."""

    def __init__(self, span: Span, call: ModelCall | ToolCall, before: Span) -> None:
        self._span, self._call, self._before = span, call, before

    def _now(self) -> Span:
        # A tool that is retried has no end again, so this must not be remembered.
        return self._span if self._call.ended_at is None else self._before

    def get_span_context(self) -> SpanContext:
        return self._now().get_span_context()

    def is_recording(self) -> bool:
        return self._now().is_recording()

    def set_attribute(self, key: str, value: Any) -> None:
        self._now().set_attribute(key, value)

    def set_attributes(self, attributes: Any) -> None:
        self._now().set_attributes(attributes)

    def update_name(self, name: str) -> None:
        self._now().update_name(name)

    def add_event(self, *args: Any, **kwargs: Any) -> None:
        self._now().add_event(*args, **kwargs)

    def add_link(self, *args: Any, **kwargs: Any) -> None:
        self._now().add_link(*args, **kwargs)

    def set_status(self, *args: Any, **kwargs: Any) -> None:
        self._now().set_status(*args, **kwargs)

    def record_exception(self, *args: Any, **kwargs: Any) -> None:
        self._now().record_exception(*args, **kwargs)

    def end(self, end_time: int | None = None) -> None:
        self._now().end(end_time)

    def __getattr__(self, name: str) -> Any:
        """The SDK's span has more, such as `name` and `attributes`."""
        if name in ("_span", "_call", "_before"):  # A copy that is yet to be filled.
            raise AttributeError(name)
        return getattr(self._now(), name)


def enter(span: Span, call: ModelCall | ToolCall) -> None:
    """Make `span` current in this context until `call` ends."""
    current = context.get_current()
    before = trace.get_current_span(current)
    while type(before) is _StandIn and before._call.ended_at is not None:
        before = before._before
    if isinstance(call, ToolCall):
        current = context.set_value(_TOOL_SPAN, span, current)
    context.attach(trace.set_span_in_context(_StandIn(span, call, before), current))


def within(tool_span: Span) -> context.Context:
    """The parent for what a tool starts: the user's own span in that tool, or else the tool's."""
    current = context.get_current()
    parent = trace.get_current_span(current)
    if type(parent) is _StandIn or context.get_value(_TOOL_SPAN, current) is not tool_span:
        parent = tool_span
    return trace.set_span_in_context(parent, current)
