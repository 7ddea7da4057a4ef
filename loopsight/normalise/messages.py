"""Turn LangChain's messages into records."""

from collections.abc import Mapping
from typing import Any

from loopsight.masking import Masker
from loopsight.normalise.content import flatten
from loopsight.records import Message, ToolRequest

ROLES = {
    "ai": "assistant",
    "AIMessageChunk": "assistant",
    "assistant": "assistant",
    "developer": "system",
    "function": "tool",
    "FunctionMessageChunk": "tool",
    "human": "user",
    "HumanMessageChunk": "user",
    "system": "system",
    "SystemMessageChunk": "system",
    "tool": "tool",
    "ToolMessageChunk": "tool",
    "user": "user",
}
"""Our role for LangChain's message types and providers' roles."""


def role_of(message: Any) -> str:
    return ROLES.get(message.type) or ROLES.get(getattr(message, "role", ""), "user")


def to_message(message: Any, content: object, masker: Masker) -> Message:
    """Convert a LangChain message. `content` is its content when it was sent."""
    role = role_of(message)
    if type(content) is str:
        text, reasoning, refusal = masker.text(content), "", ""
    else:
        text, reasoning, refusal = flatten(content, masker)
    if role == "tool":
        return Message(
            role,
            text,
            call_id=masker.label(getattr(message, "tool_call_id", None)),
            name=masker.label(message.name),
            is_error=getattr(message, "status", None) == "error",
        )
    if role != "assistant":
        return Message(role, text)
    if extra := message.additional_kwargs:
        thought = extra.get("reasoning_content") or extra.get("reasoning")
        if thought and isinstance(thought, str):
            reasoning = reasoning or masker.text(thought)
        refusal = refusal or masker.label(extra.get("refusal")) or ""
    calls = getattr(message, "tool_calls", None)
    invalid = getattr(message, "invalid_tool_calls", None)
    if not (calls or invalid or reasoning or refusal):
        return Message(role, text)
    return Message(
        role,
        text,
        calls=tuple([to_request(call, masker) for call in calls]) if calls else (),
        invalid_calls=tuple([to_request(call, masker) for call in invalid]) if invalid else (),
        reasoning=reasoning,
        refusal=refusal,
    )


def to_request(call: Mapping[str, Any], masker: Masker) -> ToolRequest:
    """Convert one of an `AIMessage`'s `tool_calls` or `invalid_tool_calls`."""
    name, call_id = masker.label(call.get("name")) or "", masker.label(call.get("id") or None)
    arguments = call.get("args")
    if isinstance(arguments, dict):
        return ToolRequest(name, call_id, masker.data(arguments))
    return ToolRequest(name, call_id, {}, masker.label(arguments), masker.label(call.get("error")))
