"""Read the finish reason and the usage from a reply's metadata."""

from collections.abc import Mapping
from typing import Any

from loopsight.records import Usage

_FINISH_KEYS = (
    "finish_reason",
    "stop_reason",
    "stopReason",
    "done_reason",
    "normalized_finish_reason",
    "status",
)


def finish_reason(metadata: Mapping[str, Any]) -> str | None:
    """Why the model stopped, in the provider's words, from `response_metadata`."""
    feedback = metadata.get("prompt_feedback")
    blocked = feedback.get("block_reason") if isinstance(feedback, dict) else None
    if blocked and blocked != "BLOCKED_REASON_UNSPECIFIED":
        return "PROMPT_BLOCKED"  # Google refused the prompt itself, and gives no finish reason.
    incomplete = metadata.get("incomplete_details")
    if isinstance(incomplete, dict) and incomplete.get("reason"):
        return str(incomplete["reason"])  # OpenAI's Responses API, which only says "incomplete".
    for key in _FINISH_KEYS:
        if reason := metadata.get(key):
            return _once(str(getattr(reason, "name", reason)))
    return None


def _once(reason: str) -> str:
    """Undo "lengthlength": chunks' metadata is joined, and some servers repeat the reason."""
    return reason[: (reason + reason).find(reason, 1)]


def to_usage(usage: Mapping[str, Any] | None) -> Usage | None:
    """Convert LangChain's `usage_metadata`."""
    if not usage:
        return None
    read = stored = reasoned = 0
    if sent := usage.get("input_token_details"):
        read = _detail(sent, "cache_read")
        stored = _detail(sent, "cache_creation") or _detail(sent, "_input_tokens")
    if written := usage.get("output_token_details"):
        reasoned = _detail(written, "reasoning")
    counts = Usage(
        usage.get("input_tokens") or 0, usage.get("output_tokens") or 0, read, stored, reasoned
    )
    # Some clients fill in zeros where the server reported nothing.
    return counts if any(counts) else None


def _detail(details: Mapping[str, Any], ending: str) -> int:
    """OpenAI's client prefixes a detail with the service tier, and Anthropic's with its life."""
    return sum(n or 0 for key, n in details.items() if key.endswith(ending))
