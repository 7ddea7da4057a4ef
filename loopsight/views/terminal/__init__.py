"""Runs as terminal output. Rich loads only with `screen` and `listing`."""
