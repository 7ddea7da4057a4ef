"""The middleware classes, and `observe`. Using any of them imports LangChain."""

from typing import TYPE_CHECKING

from loopsight import _lazy

if TYPE_CHECKING:
    from loopsight.middleware.call_counter import CallCounterMiddleware
    from loopsight.middleware.capture.claims import current_run_id
    from loopsight.middleware.capture.fanout import flush
    from loopsight.middleware.observability import ObservabilityMiddleware
    from loopsight.middleware.observed import observe
    from loopsight.middleware.request_logger import RequestLoggerMiddleware
else:
    __getattr__ = _lazy.exports(
        __name__,
        {
            "CallCounterMiddleware": "loopsight.middleware.call_counter",
            "ObservabilityMiddleware": "loopsight.middleware.observability",
            "RequestLoggerMiddleware": "loopsight.middleware.request_logger",
            "current_run_id": "loopsight.middleware.capture.claims",
            "flush": "loopsight.middleware.capture.fanout",
            "observe": "loopsight.middleware.observed",
        },
    )

__all__ = [
    "CallCounterMiddleware",
    "ObservabilityMiddleware",
    "RequestLoggerMiddleware",
    "current_run_id",
    "flush",
    "observe",
]
