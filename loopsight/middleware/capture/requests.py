"""Fill in a `ModelCall` from what LangChain says of a request and its reply."""

import json
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.outputs import LLMResult

from loopsight.masking import Masker
from loopsight.middleware.capture.catalog import Catalog
from loopsight.middleware.capture.events import Flight
from loopsight.normalise.messages import to_message
from loopsight.normalise.replies import finish_reason, to_usage
from loopsight.normalise.tools import to_choice
from loopsight.records import ModelCall
from loopsight.records.calls import decide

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
    "reasoning_effort": "reasoning_effort",
    "seed": "seed",
    "temperature": "temperature",
    "top_k": "top_k",
    "top_p": "top_p",
}
_FORMAT_KEYS = frozenset({"response_format", "format", "response_mime_type", "output_config"})


def sent_tools(params: Mapping[str, Any]) -> list[Any]:
    tools = params.get("tools") or (params.get("toolConfig") or {}).get("tools")
    return tools or params.get("functions") or []


def describe_request(call: ModelCall, flight: Flight, catalog: Catalog, masker: Masker) -> None:
    params, metadata = flight.params, flight.metadata
    call.provider = masker.label(metadata.get("ls_provider"))
    call.model = masker.label(
        metadata.get("ls_model_name") or params.get("model") or params.get("model_name")
    )
    if tools := sent_tools(params):
        call.tools = catalog.sent(tools)
        call.tools_offered = [tool.name for tool in call.tools]
    choice = params.get("tool_choice") or params.get("tool_config")
    if choice := choice or (params.get("toolConfig") or {}).get("toolChoice"):
        call.tool_choice = masker.label(to_choice(choice))

    settings = call.settings
    for key in params:
        if key in _SETTINGS and isinstance(value := params[key], int | float | str):
            settings[_SETTINGS[key]] = masker.data(value)
        elif key in _FORMAT_KEYS and (demand := _json_demand(params[key])):
            settings["response_format"] = demand
    for key, name in (("ls_temperature", "temperature"), ("ls_max_tokens", "max_tokens")):
        if isinstance(value := metadata.get(key), int | float):
            settings.setdefault(name, value)
    if isinstance(extra := params.get("extra_body"), dict) and type(extra.get("max_tokens")) is int:
        settings["max_tokens"] = extra["max_tokens"]
    if stop := params.get("stop") or metadata.get("ls_stop"):
        settings["stop"] = masker.data([stop] if isinstance(stop, str) else stop)


def _json_demand(value: object) -> str | None:
    if isinstance(value, str):
        return "json_object" if value in ("json", "application/json") else None
    if not isinstance(value, Mapping):
        return "json_schema" if isinstance(value, type) else None
    if "format" in value:
        return _json_demand(value["format"])
    if value.get("type") == "json_object":
        return "json_object"
    return "json_schema" if value.get("type") in ("json_schema", "object") else None


def describe_reply(
    call: ModelCall, flight: Flight, result: LLMResult, masker: Masker
) -> AIMessage | None:
    """Fill in the reply, and return the message that it came from."""
    generation = result.generations[0][0] if result.generations and result.generations[0] else None
    message = getattr(generation, "message", None)
    if generation is None or not isinstance(message, AIMessage):
        return None
    metadata = message.response_metadata
    call.reply = to_message(message, message.content, masker)
    reason = finish_reason(metadata) or finish_reason(generation.generation_info or {})
    call.finish_reason = masker.label(reason)
    call.decision = decide(call.reply, reason)
    call.response_id = masker.label(metadata.get("id"))
    call.response_model = masker.label(metadata.get("model_name") or metadata.get("model"))
    usage: Mapping[str, Any] | None = message.usage_metadata
    # This is how LangChain marks a reply from its local cache.
    call.cached = usage is not None and usage.get("total_cost") == 0
    call.usage = None if call.cached else to_usage(usage)
    if flight.argument_chunks and (cut := _cut_arguments(flight.argument_chunks)):
        calls = (
            request._replace(raw=masker.label(cut.get(original["id"])))
            for request, original in zip(call.reply.calls, message.tool_calls, strict=True)
        )
        call.reply = call.reply._replace(calls=tuple(calls))
    return message


def _cut_arguments(chunks: list[Any]) -> dict[str | None, str]:
    """The streamed arguments that are not whole JSON, by call id. LangChain completes those."""
    streams: dict[object, tuple[str | None, list[str]]] = {}
    calls = []
    for chunk in chunks:
        index, call_id = chunk.get("index"), chunk.get("id")
        if index is None or index not in streams or (call_id and call_id != streams[index][0]):
            streams[index] = call_id, []
            calls.append(streams[index])
        streams[index][1].append(chunk.get("args") or "")
    cut = {}
    for call_id, parts in calls:
        try:
            json.loads("".join(parts).strip() or "{}", strict=False)
        except (ValueError, RecursionError):
            cut[call_id] = "".join(parts)
    return cut
