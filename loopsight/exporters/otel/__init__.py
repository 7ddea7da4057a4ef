"""Spans and metrics through OpenTelemetry."""

from loopsight.exporters.otel.exporter import OTelExporter

__all__ = ["OTelExporter"]
