"""Check that each tool result reaches the model as the tool wrote it."""

from dataclasses import dataclass
from typing import Any

from langchain_core.messages import RemoveMessage, ToolMessage

from loopsight.middleware.capture.transcript import Transcript
from loopsight.middleware.capture.updates import Update
from loopsight.records import ToolCall


@dataclass(slots=True)
class _Parcel:
    call: ToolCall
    call_id: str | None
    content: Any
    message: ToolMessage | None
    touched_by: str | None = None


class Delivery:
    """The results that the model has yet to be sent."""

    def __init__(self) -> None:
        self.waiting: list[_Parcel] = []

    def expect(
        self, call: ToolCall, call_id: str | None, content: Any, message: ToolMessage | None
    ) -> None:
        """`content` is the tool's own, and `message` what went into the state."""
        parcel = _Parcel(call, call_id, content, message)
        if message is not None and message.content != content:
            parcel.touched_by = "wrap_tool_call"
        self.waiting.append(parcel)

    def node_wrote(self, node: str, update: Update) -> None:
        """Note a node that rewrites or removes a waiting result."""
        results = {m.tool_call_id: m for m in update.messages if isinstance(m, ToolMessage)}
        removes = any(isinstance(message, RemoveMessage) for message in update.messages)
        for parcel in self.waiting:
            if parcel.message is None or parcel.touched_by:
                continue
            now = results.get(parcel.message.tool_call_id, None if removes else parcel.message)
            if now is None or now.content != parcel.content:
                parcel.touched_by = node

    def check(self, transcript: Transcript, fresh: int) -> None:
        """Look for the waiting results among the messages from position `fresh` on."""
        waiting, self.waiting = self.waiting, []
        wanted = len(waiting)
        places: dict[str | None, list[int]] = {parcel.call_id: [] for parcel in waiting}
        for index in range(len(transcript) - 1, fresh - 1, -1):
            message = transcript.originals[index]
            if message.type == "tool" and (seen := places.get(message.tool_call_id)) is not None:
                seen.append(index)
                wanted -= 1
                if not wanted:
                    break
        for parcel in reversed(waiting):
            call, found = parcel.call, places[parcel.call_id]
            if found:
                index = found.pop(0)
                if transcript.contents[index] == parcel.content:
                    call.delivered = True
                    continue
                seen_as = transcript[index].text
                call.delivered = (call.result or "") in seen_as
                if not call.delivered:
                    call.alteration, call.seen_as = "edited", seen_as
            else:  # A hand-built graph may pass a result on as ordinary text.
                texts = (m.text for m in transcript[fresh:] if m.role != "tool")
                call.delivered = parcel.message is None and any(
                    call.result and call.result in text for text in texts
                )
                call.alteration = None if call.delivered else "dropped"
            if call.alteration:
                call.altered_by = parcel.touched_by
