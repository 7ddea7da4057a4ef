"""See what a LangChain agent does in its loop, and why a tool was not called."""

from typing import TYPE_CHECKING

from loopsight import _lazy

if TYPE_CHECKING:
    from loopsight.middleware import (
        CallCounterMiddleware,
        ObservabilityMiddleware,
        RequestLoggerMiddleware,
        current_run_id,
        flush,
        observe,
    )
    from loopsight.offline import check_tools, diagnose, load, load_all
    from loopsight.preloading import preload
    from loopsight.pricing import Price
    from loopsight.readers import ReadError
    from loopsight.records import Finding, ModelCall, Run, ToolCall
    from loopsight.replays import replay
    from loopsight.views.diagrams import diagram
else:
    __getattr__ = _lazy.exports(
        __name__,
        {
            "CallCounterMiddleware": "loopsight.middleware",
            "Finding": "loopsight.records",
            "ModelCall": "loopsight.records",
            "ObservabilityMiddleware": "loopsight.middleware",
            "Price": "loopsight.pricing",
            "ReadError": "loopsight.readers",
            "RequestLoggerMiddleware": "loopsight.middleware",
            "Run": "loopsight.records",
            "ToolCall": "loopsight.records",
            "check_tools": "loopsight.offline",
            "current_run_id": "loopsight.middleware",
            "diagnose": "loopsight.offline",
            "diagram": "loopsight.views.diagrams",
            "flush": "loopsight.middleware",
            "load": "loopsight.offline",
            "load_all": "loopsight.offline",
            "observe": "loopsight.middleware",
            "preload": "loopsight.preloading",
            "replay": "loopsight.replays",
        },
    )

__version__ = "0.1.0"
__all__ = [
    "CallCounterMiddleware",
    "Finding",
    "ModelCall",
    "ObservabilityMiddleware",
    "Price",
    "ReadError",
    "RequestLoggerMiddleware",
    "Run",
    "ToolCall",
    "check_tools",
    "current_run_id",
    "diagnose",
    "diagram",
    "flush",
    "load",
    "load_all",
    "observe",
    "preload",
    "replay",
]
