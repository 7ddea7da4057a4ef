"""What a request held that the one before it did not.

A run's page shows only this, so its size follows the run's messages and not turns times messages.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from loopsight.records import Message, ModelCall, ToolCall, ToolDefinition
from loopsight.records.history import compare
from loopsight.views.web.diffs import Piece, definition_text, diff, message_text


class MessageChange(NamedTuple):
    kind: Literal["added", "edited", "dropped"]
    number: int
    """Its place from 1: in this request, or if it was dropped, in the one before."""
    message: Message
    pieces: Sequence[Piece] = ()
    seen: bool = False
    """The page shows it in full further up, so a line of it will do."""


class ToolChange(NamedTuple):
    kind: Literal["added", "edited", "dropped"]
    name: str
    definition: ToolDefinition | None = None
    pieces: Sequence[Piece] = ()


@dataclass(slots=True)
class Sent:
    first: bool
    system_edit: list[Piece] = field(default_factory=list)
    messages: list[MessageChange] = field(default_factory=list)
    tools: list[ToolChange] = field(default_factory=list)
    settings_changed: bool = False

    @property
    def counts(self) -> Counter[str]:
        return Counter(change.kind for change in self.messages)


def what_is_new(call: ModelCall, last: ModelCall | None, answers: Sequence[ToolCall] = ()) -> Sent:
    """Compare `call` with `last`, whose tool calls were `answers`."""
    sent = Sent(first=last is None)
    last = last or ModelCall()
    if not sent.first and call.system_prompt != last.system_prompt:
        sent.system_edit = diff(last.system_prompt or "", call.system_prompt or "")
    sent.messages = _messages(call, last, answers)
    sent.tools = tool_changes(last, call)
    sent.settings_changed = settings_of(call) != settings_of(last)
    return sent


def settings_of(call: ModelCall) -> dict[str, object]:
    named = {"provider": call.provider, "model": call.model, "tool_choice": call.tool_choice}
    return {key: value for key, value in (named | call.settings).items() if value is not None}


def tool_changes(old: ModelCall, new: ModelCall) -> list[ToolChange]:
    if old.tools_offered == new.tools_offered and old.tools == new.tools:
        return []
    before, after = _definitions(old), _definitions(new)
    changes = [ToolChange("dropped", name) for name in before if name not in after]
    for name, tool in after.items():
        if name not in before:
            changes.append(ToolChange("added", name, tool))
        elif tool and (was := before[name]) and definition_text(was) != definition_text(tool):
            pieces = diff(definition_text(was), definition_text(tool))
            changes.append(ToolChange("edited", name, tool, pieces))
    return changes


def _definitions(call: ModelCall) -> dict[str, ToolDefinition | None]:
    return dict.fromkeys(call.tools_offered) | {tool.name: tool for tool in call.tools}


def _messages(call: ModelCall, last: ModelCall, answers: Sequence[ToolCall]) -> list[MessageChange]:
    old, new = last.messages, call.messages
    changes = compare(old, new)
    shown = {("tool", answer.result) for answer in answers}
    if last.reply:
        shown.add((last.reply.role, message_text(last.reply)))
    found = [MessageChange("dropped", i + 1, old[i], seen=True) for i in changes.dropped]
    for i, j in changes.edited:
        pieces = diff(message_text(old[i]), message_text(new[j]))
        found.append(MessageChange("edited", j + 1, new[j], pieces))
    for j in changes.added:
        message = new[j]
        seen = bool(shown) and (message.role, message_text(message)) in shown
        found.append(MessageChange("added", j + 1, message, seen=seen))
    return sorted(found, key=lambda change: (change.kind != "dropped", change.number))
