"""Tell from a saved result what became of its call."""

import json
import re

from loopsight.records import Message, Reason, Status, ToolCall, ToolKind

# LangChain marks these cases only by the wording of the result.
_WORDINGS = [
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
_STRUCTURED = "Returning structured response:"
_BAD_STRUCTURE = ("Error: Failed to parse structured output", "Error: Model incorrectly returned")

# "Error rate: 2%" and "Errors: 0" are results, so a word after "error" must make it a failure.
_PLAIN_ERROR = re.compile(
    r"""
    (?i:(?:tool[ ]|fatal[ ]|internal[ ]|unexpected[ ])?(?:error|exception)
        (?:[ ]\(?\d{3}\)?)? [ ]? (?:[:：!]|-[ ])
        (?![ ]*(?:none|null|nil|false|no[ ]errors?|n/a|[-+±]?[\d.]+[ ]?%?)[ ]*(?:[.,;\n]|$)))
    | (?i:error[ ](?:executing|calling|invoking|running|fetching|retrieving|while|occurred)\b)
    | (?i:an[ ](?:unexpected[ ])?error[ ](?:has[ ])?occurred\b)
    | (?i:\[error\]|<(?:tool_use_)?error>|error\.?$)
    | Traceback[ ]\(most[ ]recent[ ]call[ ]last\)
    | (?:[a-z_][\w]*\.)*[A-Z]\w*(?:Error|Exception)(?::[ ]|\()
    | 错误[:：]
    """,
    re.VERBOSE,
)
_LOG_LINE = re.compile(r"^\[?(?:DEBUG|INFO|WARN|WARNING|ERROR)\b", re.MULTILINE)
# An object with other keys is a record that has an error in it, such as a job's.
_ERROR_KEYS = {
    *("code", "detail", "details", "error", "error_code", "error_message", "error_type", "hint"),
    *("iserror", "is_error", "message", "ok", "reason", "status", "status_code", "success", "type"),
}
_BAD_ARGUMENTS = re.compile(
    r"\d+ validation errors? for |InputValidationError|(?i:invalid (?:tool )?arguments?\b)"
    r"|missing \d+ required (?:positional|keyword-only) argument|unexpected keyword argument"
)
_NO_SUCH_TOOL = re.compile(
    r"\b(?:unknown|no such|unrecognized) (?:tool|function)\b"
    r"|\b(?:tool|function) \S+ (?:is |was )?(?:not found|does not exist)",
    re.IGNORECASE,
)
_HEAD = 500


def settle(call: ToolCall, result: Message, *, is_offered: bool) -> None:
    """Give `call` its `result`. `is_offered` is false only where the file shows as much."""
    call.result, call.result_chars = result.text, len(result.text)
    head = result.text[:_HEAD].strip()
    call.status, call.reason = _status(head, result, call.name, is_offered)
    if head.startswith(_STRUCTURED):
        call.kind, call.direct = ToolKind.STRUCTURED_OUTPUT, True
    elif head.startswith(_BAD_STRUCTURE):
        call.kind, call.reason = ToolKind.STRUCTURED_OUTPUT, Reason.INVALID_ARGUMENTS
    elif call.status is not Status.BLOCKED and call.reason is not Reason.UNKNOWN_TOOL:
        call.attempts = 1


def _status(head: str, result: Message, name: str, offered: bool) -> tuple[Status, Reason | None]:
    for wording, status, reason in _WORDINGS:
        if wording.match(head):
            return status, reason
    if not (result.is_error or _reads_as_error(head) or _is_error_object(result.text)):
        return Status.OK, None
    if not offered or (name in head and _NO_SUCH_TOOL.search(head)):
        return Status.ERROR, Reason.UNKNOWN_TOOL
    if _BAD_ARGUMENTS.search(head) and not head.startswith("Traceback"):
        return Status.ERROR, Reason.INVALID_ARGUMENTS
    return Status.ERROR, Reason.RETURNED_ERROR


def _reads_as_error(head: str) -> bool:
    return bool(_PLAIN_ERROR.match(head)) and len(_LOG_LINE.findall(head)) < 2


def _is_error_object(text: str) -> bool:
    if not text.lstrip().startswith("{") or "error" not in text[:_HEAD].lower():
        return False
    try:
        fields = {key.lower(): value for key, value in json.loads(text).items()}
    except (ValueError, RecursionError):
        return False
    if not fields.keys() <= _ERROR_KEYS:
        return fields.get("iserror") is True  # The Model Context Protocol's own mark.
    error = fields.get("error") or fields.get("iserror") or fields.get("is_error")
    is_set = error is True or (isinstance(error, str | dict) and str(error).lower() != "none")
    return is_set or fields.get("status") == "error"
