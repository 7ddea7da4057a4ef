"""Plain wording that all views share. It imports nothing heavy."""

import json
import re
import shlex
from collections.abc import Mapping
from typing import Any

from loopsight.records import Usage

ID_LENGTH = 8

# Controls, line separators, the marks that reorder or hide text, and lone surrogates. Joiners
# stay, since emoji and several scripts need them.
_UNSAFE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f"
    "\ud800-\udfff\ufeff\ufff9-\ufffb\ufffe\uffff\U000e0000-\U000e007f]"
)


def printable(text: str, *, multiline: bool = False) -> str:
    r"""Spell out whatever could drive a terminal or forge a line, as `\n` or `\x1b`.

    With `multiline`, line breaks stay and tabs become spaces.
    """
    if multiline:
        return "\n".join(map(printable, text.replace("\r\n", "\n").expandtabs(4).split("\n")))
    return text if text.isprintable() else _UNSAFE.sub(lambda m: ascii(m[0])[1:-1], text)


def clip(text: str, limit: int = 80) -> str:
    """The start of `text` as one printable line of at most `limit` characters."""
    head = text[: limit * 8]  # Work follows the limit, not the text.
    line = printable(" ".join(head.split()))
    if len(line) <= limit and len(head) == len(text):
        return line
    return line[: limit - 1].rstrip() + "…"


def short_id(run_id: str) -> str:
    """As much of a run's id as people are shown. Commands take it as a prefix."""
    return printable(run_id[:ID_LENGTH] if re.fullmatch("[0-9a-f]+", run_id) else run_id)


def quoted(word: str) -> str:
    """`word` as an argument in a command that people may paste."""
    word = printable(word)
    return word if re.fullmatch(r"\w[\w.:/#-]*|/[\w./#-]*", word) else shlex.quote(word)


def plural(count: int, noun: str) -> str:
    """`1 message`, `2,000 messages`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float | None) -> str:
    """`<1 ms`, `40 ms`, `1.2 s`, `3 min 5 s`; empty if unknown."""
    if seconds is None:
        return ""
    if seconds < 0.0005:
        return "<1 ms"
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def tokens(usage: Usage | None) -> str:
    """`1,200 in (800 cached), 45 out`; empty if unknown."""
    if usage is None:
        return ""
    cached = f" ({usage.cache_read_tokens:,} cached)" if usage.cache_read_tokens else ""
    thought = f" ({usage.reasoning_tokens:,} reasoning)" if usage.reasoning_tokens else ""
    return f"{usage.input_tokens:,} in{cached}, {usage.output_tokens:,} out{thought}"


def cost(dollars: float | None) -> str:
    """`$1.25`, `$0.0042`, `<$0.0001`; empty if unknown."""
    if dollars is None:
        return ""
    if 0 < dollars < 0.00005:
        return "<$0.0001"
    return f"${dollars:.4f}" if 0 < dollars < 1 else f"${dollars:,.2f}"


def signature(name: str, arguments: Mapping[str, Any], limit: int | None = 80) -> str:
    """`get_weather(city="Oslo")`, printable, with the arguments cut to `limit` characters."""
    parts: list[str] = []
    size = 0
    for key, value in arguments.items():
        if limit is not None and size > limit:
            break
        shown = value[: limit + 1] if limit is not None and isinstance(value, str) else value
        parts.append(f"{key}={json.dumps(shown, ensure_ascii=False, default=str)}")
        size += len(parts[-1])
    inside = printable(", ".join(parts))
    if limit is not None and len(inside) > limit:
        inside = inside[: limit - 1] + "…"
    return f"{printable(name)}({inside})"
