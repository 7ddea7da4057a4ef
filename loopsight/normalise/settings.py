"""Read a request's settings in any provider's spelling."""

from collections.abc import Mapping
from typing import Any

from loopsight.masking import Masker

# Settings go out with content capture off, so only these are taken, under one name each.
_SETTINGS = {
    "frequency_penalty": "frequency_penalty",
    "max_completion_tokens": "max_tokens",
    "max_output_tokens": "max_tokens",
    "max_tokens": "max_tokens",
    "num_ctx": "num_ctx",
    "num_predict": "max_tokens",
    "parallel_tool_calls": "parallel_tool_calls",
    "presence_penalty": "presence_penalty",
    "seed": "seed",
    "temperature": "temperature",
    "top_k": "top_k",
    "top_p": "top_p",
}
_FORMAT_KEYS = {"format", "output_config", "response_format", "response_mime_type", "text"}
_KEYS = {*_SETTINGS, *_FORMAT_KEYS, "reasoning_effort", "stop"}


def to_settings(params: Mapping[str, Any], masker: Masker) -> dict[str, Any]:
    """The settings among the parameters of a request."""
    settings = {}
    for key, value in params.items():
        if key not in _KEYS or value is None:
            continue
        if key in _SETTINGS and isinstance(value, int | float):
            settings[_SETTINGS[key]] = masker.data(value)
        elif key == "reasoning_effort" and isinstance(value, str):
            settings[key] = masker.text(value)
        elif key == "stop" and value and isinstance(value, str | list):
            settings[key] = masker.data([value] if isinstance(value, str) else value)
        elif key in _FORMAT_KEYS and (demand := _json_demand(value)):
            settings["response_format"] = demand
    if isinstance(extra := params.get("extra_body"), dict):
        settings |= to_settings({**extra, "extra_body": None}, masker)
    return settings


def _json_demand(value: object) -> str | None:
    if isinstance(value, dict) and "format" in value:
        value = value["format"]
    if isinstance(value, str):
        return "json_object" if value in ("json", "application/json") else None
    if not isinstance(value, dict):
        return "json_schema" if isinstance(value, type) else None
    if value.get("type") == "json_object":
        return "json_object"
    return "json_schema" if value.get("type") in ("json_schema", "object") else None
