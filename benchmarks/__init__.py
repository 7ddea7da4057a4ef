"""Measurements of what Loopsight costs. docs/performance.md has the figures."""
