"""Follow the messages sent to the model, doing Python-level work only for the new ones."""

from collections.abc import Sequence
from itertools import compress, repeat
from operator import attrgetter, eq, is_
from typing import Any, overload

from langchain_core.messages import BaseMessage

from loopsight.masking import Masker
from loopsight.middleware.capture.catalog import snapshot
from loopsight.normalise.content import flatten
from loopsight.normalise.messages import ROLES, role_of, to_message
from loopsight.records import Message, ModelCall
from loopsight.records.history import History, Pairing

_content, _type, _tool_calls = attrgetter("content"), attrgetter("type"), attrgetter("tool_calls")
_FEW = 16


class Transcript(Sequence[Message]):
    """A list of messages that only grows. Each is converted when somebody first reads it."""

    def __init__(self, masker: Masker) -> None:
        self.masker = masker
        self.originals: list[Any] = []
        self.contents: list[Any] = []
        """Each message's content when it was sent; middleware may change it in place later."""
        self._records: list[Message | None] = []
        self._roles: dict[str, int] = {}
        self._chars = 0
        self._pairing = Pairing()

    def __len__(self) -> int:
        return len(self._records)

    @overload
    def __getitem__(self, index: int) -> Message: ...
    @overload
    def __getitem__(self, index: slice) -> list[Message]: ...
    def __getitem__(self, index: int | slice) -> Message | list[Message]:
        if isinstance(index, int):
            return self._records[index] or self._convert(index)
        return [self._records[i] or self._convert(i) for i in range(len(self))[index]]

    def _convert(self, index: int) -> Message:
        record = to_message(self.originals[index], self.contents[index], self.masker)
        self._records[index] = record
        return record

    def follow(self, sent: list[BaseMessage], call: ModelCall) -> "tuple[Transcript, int]":
        """Describe `sent` in `call`.

        Returns the transcript that now holds it, which is this one if `sent` only adds to it,
        and the position of the first message that is new to that transcript.
        """
        lead = 0
        while lead < len(sent) and role_of(sent[lead]) == "system":
            lead += 1
        if lead:
            parts = [flatten(message.content, self.masker).text for message in sent[:lead]]
            call.system_prompt = "\n\n".join(parts)
            sent = sent[lead:]
        holder = self if self._leads(sent) else Transcript(self.masker)
        known = len(holder.originals)
        holder._extend(sent[known:] if known else sent)
        if holder is not self:
            holder._borrow(self)
        call.messages = History(holder, len(sent))
        call.message_count = len(sent)
        call.role_counts = holder._roles.copy()
        call.prompt_chars = holder._chars + len(call.system_prompt or "")
        call.unanswered_calls = holder._pairing.unanswered
        call.orphan_results = holder._pairing.orphans
        return holder, known

    def _leads(self, sent: list[BaseMessage]) -> bool:
        """Whether `sent` begins with our messages. Both scans run in C, and mostly on identity."""
        if not self.originals:
            return True
        if len(sent) < len(self.originals):
            return False
        try:
            return all(map(eq, map(_content, sent), self.contents)) and (
                all(map(is_, sent, self.originals)) or sent[: len(self)] == self.originals
            )
        except Exception:  # An artifact such as an array may refuse to be compared.
            return False

    def _borrow(self, earlier: "Transcript") -> None:
        places = {id(message): index for index, message in enumerate(earlier.originals)}
        for index, message in enumerate(self.originals):
            place = places.get(id(message))
            if place is not None and earlier.contents[place] == self.contents[index]:
                self._records[index] = earlier._records[place]

    def _extend(self, messages: list[Any]) -> None:
        contents = list(map(_content, messages))
        if len(messages) <= _FEW or not self._take_plain(messages, contents):
            contents = [each if type(each) is str else snapshot(each) for each in contents]
            self._take_each(messages, contents)
        self.originals += messages
        self.contents += contents
        self._records += [None] * len(messages)

    def _take_each(self, messages: list[Any], contents: list[Any]) -> None:
        roles, label = self._roles, self.masker.label
        for message, content in zip(messages, contents, strict=True):
            role = ROLES.get(message.type) or role_of(message)
            roles[role] = roles.get(role, 0) + 1
            self._chars += len(content) if type(content) is str else _text_length(content)
            if role == "assistant":
                calls = getattr(message, "tool_calls", ())
                if invalid := getattr(message, "invalid_tool_calls", None):
                    calls = [*calls, *invalid]
                self._pairing.said([(c.get("id"), label(c.get("name")) or "") for c in calls])
            elif message.type == "tool":
                self._pairing.answered(message.tool_call_id, label(message.name))

    def _take_plain(self, messages: list[Any], contents: list[Any]) -> bool:
        """Count a long stretch of text without tool traffic, with no Python-level loop."""
        types = list(map(_type, messages))
        replies = list(compress(messages, map(eq, types, repeat("ai"))))
        questions = types.count("human")
        if questions + len(replies) < len(messages) or any(map(_tool_calls, replies)):
            return False
        try:
            self._chars += sum(map(str.__len__, contents))
        except TypeError:  # Some content is a list of blocks.
            return False
        for role, count in ("user", questions), ("assistant", len(replies)):
            if count:
                self._roles[role] = self._roles.get(role, 0) + count
        if replies:
            self._pairing.said()
        return True


def _text_length(content: object) -> int:
    blocks = content if isinstance(content, list) else ()
    texts = (block.get("text") if isinstance(block, dict) else block for block in blocks)
    return sum(len(text) for text in texts if isinstance(text, str))
