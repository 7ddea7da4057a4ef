"""What LangChain and tool servers write in a tool's or a model's place. Only words mark these."""

import re

from loopsight.records import Reason, Status

_RESULTS = [
    (re.compile(pattern, re.DOTALL), status, reason)
    for pattern, status, reason in [
        (r"(Error: .{0,300}|\S+) is not a valid tool, try one", Status.ERROR, Reason.UNKNOWN_TOOL),
        (r"Error invoking tool '[^\n]* with kwargs ", Status.ERROR, Reason.INVALID_ARGUMENTS),
        (r"Tool input validation error", Status.ERROR, Reason.INVALID_ARGUMENTS),
        (r"Error executing tool '[^\n]* with kwargs ", Status.ERROR, Reason.RAISED),
        (r"Tool '[^\n]*' failed after \d+ attempts? with ", Status.ERROR, Reason.RAISED),
        (r"User rejected the tool call", Status.BLOCKED, Reason.REJECTED),
        (r"Tool call limit exceeded\. Do not", Status.BLOCKED, Reason.LIMIT),
        (r"Execution stopped before this tool call could run", Status.BLOCKED, Reason.LIMIT),
        (
            r"Tool call \S+ with id \S+ (did not complete|was cancelled)",
            Status.BLOCKED,
            Reason.ANSWERED,
        ),
    ]
]
_LIMITS = {
    "model_calls": re.compile(r"Model call limits exceeded: "),
    "tool_calls": re.compile(r"(Tool|'[^\n]{1,200}' tool) call limit reached: "),
    "recursion": re.compile(r"Sorry, need more steps to process this request\.$"),
}
_BAD_ARGUMENTS = re.compile(
    r"\d+ validation errors? for |InputValidationError|(?i:invalid (?:tool )?arguments?\b)"
    r"|missing \d+ required (?:positional|keyword-only) argument|unexpected keyword argument"
)
_HEAD = 500


def fate_in(result: str) -> tuple[Status, Reason] | None:
    """What became of a call, if LangChain wrote its result."""
    head = result[:_HEAD]
    return next(((status, why) for words, status, why in _RESULTS if words.match(head)), None)


def limit_in(reply: str) -> str | None:
    """The limit that ended a run, if LangChain wrote its last reply."""
    return next((limit for limit, words in _LIMITS.items() if words.match(reply)), None)


def blames_arguments(error: str) -> bool:
    """Whether a tool's error says that its arguments were refused, as an MCP server's does."""
    return bool(_BAD_ARGUMENTS.search(error[:_HEAD])) and not error.startswith("Traceback")
