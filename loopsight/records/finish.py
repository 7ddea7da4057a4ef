"""What providers' finish reasons mean. Compare in lower case."""

CUT_OFF = frozenset(
    {"length", "max_output_tokens", "max_tokens", "model_context_window_exceeded", "model_length"}
)
REFUSED = frozenset(
    {
        "blocklist",
        "content_filter",
        "content_filtered",
        "guardrail_intervened",
        "image_safety",
        "prohibited_content",
        "prompt_blocked",
        "recitation",
        "refusal",
        "safety",
        "spii",
    }
)
MALFORMED = frozenset(
    {
        "malformed_function_call",
        "malformed_model_output",
        "malformed_tool_use",
        "schema_enforcement_failed",
        "too_many_tool_calls",
        "unexpected_tool_call",
    }
)
