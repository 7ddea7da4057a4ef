"""Whether the user asked for text that looks like a call."""

from loopsight.diagnosis.wording import pattern

_ASKS = (
    r"(?i)\b(?:write|show|give|generate|draft|create|print|output|produce|implement|refactor|fix"
    r"|convert|translate|explain|describe|document|list|how|what|which|why)\b"
)
_OF_CODE = (
    r"(?i)\b(?:code|python|javascript|typescript|script|snippet|program|function|tests?|json|xml"
    r"|yaml|config\w*|docs|documentation|readme|docstring|payload|schema|api|workflow)\b"
)
_OF_CALLS = (
    r"(?i)\b(?:tool|function)[ _-]?(?:call|use|response|result)"
    r"|\b(?:what|which) (?:tools|functions)"
    r"|\b(?:list|describe|explain|document) (?:\w+ ){0,3}tools?\b"
    r"|\bhow (?:\w+ ){1,4}(?:call|invoke)\b"
    r"|\breact (?:format|prompt|agent|trace|pattern|style)|\b(?:chat|prompt) template"
    r"|\b(?:example|sample|syntax|format) (?:\w+ ){0,4}(?:call|calling|request|invocation)\b"
    r"|\b(?:call|request)s? (?:\w+ ){0,4}looks? like"
)
_FORBIDS = r"(?i)\b(?:don't|do not|without) (?:actually )?(?:call|run|execut|invok)|\bdry.run"
_ORDERS_A_CALL = (
    r"(?i)(?<!\bi )(?<!\bto )\b(?:use|using|call|calling|make|via|with) (?:the|an?|your) "
    r"(?:\S+ ){0,2}?(?:tool|function|api)s?(?: calls?)?\b"
)


def asks_about_calls(question: str) -> bool:
    return bool(pattern(_FORBIDS).search(question, 0, 2000)) or _asks(question, _OF_CALLS)


def asks_for_code(question: str) -> bool:
    return _asks(question, _OF_CODE)


def _asks(question: str, topic: str) -> bool:
    """`What is the time? Use the clock function.` has both words, and asks for neither."""
    sentences = pattern(r"[.?!]\s").split(pattern(_ORDERS_A_CALL).sub("", question[:2000]))
    return any(pattern(_ASKS).search(each) and pattern(topic).search(each) for each in sentences)
