"""Say where the record falls short of the request that was really sent."""

import json
import re
from collections.abc import Iterator

from loopsight.masking import CUT, MASK
from loopsight.records import ModelCall

_MARKS = {
    "Secrets were masked": re.compile(re.escape(MASK)),
    "Long text was cut": re.compile(re.escape(CUT)),
    "Placeholders stand for images, audio or files": re.compile(
        r"\[[\w.+/-]{1,100}, [\d,]{1,30} bytes\]"
        r"|\[(?:image|audio|video|file|document|media)(?:\]|: )"
    ),
}
_MOST_PLACES = 3


def gaps(call: ModelCall) -> list[str]:
    """One sentence for each way in which replaying `call` is inexact."""
    parts = list(_parts(call))
    found = [
        f"{what} in {_listed(places)}."
        for what, mark in _MARKS.items()
        if (places := [place for place, text in parts if mark.search(text)])
    ]
    if len(call.messages) < call.message_count:
        found.append(f"The record holds {len(call.messages)} of {call.message_count} messages.")
    if any(message.reasoning for message in call.messages):
        found.append("The model's earlier reasoning is not sent again.")
    if call.provider == "ollama" and "num_ctx" not in call.settings:
        found.append(
            "ChatOllama does not report options such as num_ctx, so the record lacks any you set."
        )
    if builtin := [tool.name for tool in call.tools if tool.builtin]:
        found.append(f"Tools that the provider would run are left out: {_listed(builtin)}.")
    return found


def _parts(call: ModelCall) -> Iterator[tuple[str, str]]:
    yield "the system prompt", call.system_prompt or ""
    for number, message in enumerate(call.messages, 1):
        requests = message.calls + message.invalid_calls
        yield f"message {number}", message.text + (_as_text(requests) if requests else "")
    for tool in call.tools:
        if not tool.builtin:
            yield f"the definition of {tool.name}", tool.description + _as_text(tool.parameters)


def _as_text(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _listed(places: list[str]) -> str:
    more = len(places) - _MOST_PLACES
    return ", ".join(places[:_MOST_PLACES]) + (f" and {more} more" if more > 0 else "")
