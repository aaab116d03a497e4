"""Read a stream whose answer is a series of numbered blocks, each with a start, deltas and a stop."""

from abc import abstractmethod
from typing import ClassVar

from msgspec import Struct, field

from headway_proxy.protocols.event_streams import Event
from headway_proxy.protocols.llm.base import Edits
from headway_proxy.protocols.llm.completions import CompletionStream
from headway_proxy.protocols.llm.parsing import Object, as_count
from headway_proxy.protocols.llm.repetition import RepetitionWatch


class ToolBlock(Struct):
    """A call or a result."""

    body: Object
    arguments: bytearray = field(default_factory=bytearray)


class BlockStream(CompletionStream):
    """A wrap-up drops the blocks of tools and numbers the rest anew. Methods give what the client gets."""

    _empty_text_block: ClassVar[Object]

    def __init__(self, edits: Edits, limit: int) -> None:
        super().__init__(edits, limit)
        # Reasoning that lacks its signature would be rejected in every later request.
        self._reasoning_watch = RepetitionWatch(is_signed=True)
        self._tool_blocks: dict[int, ToolBlock] = {}
        # The client's view.
        self._open_block: int | None = None
        self._in_text = False
        self._blocks_sent = 0

    def _start_block(self, event: Event, index: object, block: Object, *, is_tool: bool) -> bytes:
        self._in_text = block.get("type") == self._empty_text_block.get("type")
        if is_tool and self._has_room_for(len(event.raw)):
            self._tool_blocks[as_count(index)] = ToolBlock(block)
        if not self._edits.wrap_up:
            self._open_block = as_count(index)
            return event.raw
        self._open_block = None
        return b"" if is_tool else self._send_block(block)

    def _hear_arguments(self, index: object, piece: str) -> None:
        block = self._tool_blocks.get(as_count(index))
        self._add_output(piece, self._arguments_watch, block.arguments if block else None)

    def _pass_delta(self, event: Event, delta: Object, text: str) -> bytes:
        """`text` is what the delta adds to the answer's text."""
        if not self._edits.wrap_up:
            return event.raw
        if self._open_block is None:
            return b""
        return self._delta_event(self._open_block, self._text_delta(self._opening(text)) if text else delta)

    def _pass_stop(self, event: Event) -> bytes:
        stop = self._stop_block()
        return stop if self._edits.wrap_up else event.raw

    def _end_content(self) -> bytes:
        """Stops the open block, and says a wrap-up's first line if no block has."""
        events = self._stop_block()
        if self._edits.wrap_up and not self._opened:
            self._in_text = True
            events += self._send_block(self._empty_text_block) + self._stop_block()
        return events

    def _send_block(self, block: Object) -> bytes:
        self._open_block, self._blocks_sent = self._blocks_sent, self._blocks_sent + 1
        return self._start_event(self._open_block, block)

    def _stop_block(self) -> bytes:
        index, self._open_block = self._open_block, None
        if index is None:
            return b""
        owes_line = self._edits.wrap_up and self._in_text and not self._opened
        line = self._delta_event(index, self._text_delta(self._opening(""))) if owes_line else b""
        return line + self._stop_event(index)

    @abstractmethod
    def _start_event(self, index: int, block: Object) -> bytes: ...

    @abstractmethod
    def _delta_event(self, index: int, delta: Object) -> bytes: ...

    @abstractmethod
    def _stop_event(self, index: int) -> bytes: ...

    @abstractmethod
    def _text_delta(self, text: str) -> Object: ...
