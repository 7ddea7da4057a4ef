"""The middleware classes, and `observe`. Importing this imports LangChain."""

from loopsight.middleware.call_counter import CallCounterMiddleware
from loopsight.middleware.capture.claims import current_run_id
from loopsight.middleware.capture.fanout import flush
from loopsight.middleware.observability import ObservabilityMiddleware
from loopsight.middleware.observed import observe
from loopsight.middleware.request_logger import RequestLoggerMiddleware

__all__ = [
    "CallCounterMiddleware",
    "ObservabilityMiddleware",
    "RequestLoggerMiddleware",
    "current_run_id",
    "flush",
    "observe",
]
