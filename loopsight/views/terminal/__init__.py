"""Runs as terminal output. Only `screen` imports Rich."""
