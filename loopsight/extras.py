"""What to say when an optional package is missing."""

PACKAGES = {
    "otlp": ("opentelemetry-exporter-otlp-proto-http",),
    "png": ("resvg-py",),
    "prometheus": ("opentelemetry-exporter-prometheus",),
    "view": ("jinja2", "starlette", "uvicorn"),
}


def missing(extra: str, feature: str) -> str:
    """It names the packages, which install wherever Loopsight itself came from."""
    return f"{feature} needs Loopsight's `{extra}` extra: pip install {' '.join(PACKAGES[extra])}"
