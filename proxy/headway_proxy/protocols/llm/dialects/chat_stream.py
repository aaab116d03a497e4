"""A streamed answer of OpenAI Chat Completions."""

from typing import Literal

import msgspec
from msgspec import Struct

from headway_proxy.protocols.event_streams import Event, event_bytes
from headway_proxy.protocols.llm.base import Edits, Ending, Message, Role, ToolCall
from headway_proxy.protocols.llm.dialects.answers import opened
from headway_proxy.protocols.llm.dialects.chat_messages import (
    CALL_FIELDS,
    chat_usage,
    choice_error,
    reported_error,
    stated_ending,
)
from headway_proxy.protocols.llm.dialects.openai_parts import content_text
from headway_proxy.protocols.llm.dialects.streams import CompletionStream
from headway_proxy.protocols.llm.dialects.values import (
    Object,
    as_count,
    as_object,
    as_objects,
    as_text,
    encoded,
    parsed_arguments,
    without,
    written,
)

_DONE = b"[DONE]"
_MOST_CHOICES = 128  # The API's own bound on `n`.


class _Call(Struct):
    id: str
    name: str
    arguments: bytearray


class _OpenChoice(Struct, gc=False):
    delta: Object
    index: Literal[0] = 0
    finish_reason: None = None


class _Token(Struct, gc=False):
    """A chunk that only adds to the first choice. Any other fails to decode."""

    choices: tuple[_OpenChoice]
    object: Literal["chat.completion.chunk", ""] = ""
    error: None = None
    usage: None = None
    x_groq: None = None


_decode_token = msgspec.json.Decoder(_Token).decode


class ChatStream(CompletionStream):
    """Of several choices, the first is read and all are edited."""

    def __init__(self, edits: Edits, limit: int) -> None:
        super().__init__(edits, limit)
        self.rewrites = edits.wrap_up or edits.ask_usage
        self._last_chunk: Object = {}
        self._calls: list[_Call] = []
        self._calls_by_index: dict[int, _Call] = {}
        self._refused = False
        self._finished: dict[int, bool] = {}  # By choice.
        self._opened: set[int] = set()

    def _read_token(self, data: bytes) -> bool:
        if not (self._model and 0 in self._finished):
            return False
        self._read_delta(_decode_token(data).choices[0].delta)
        return True

    def _take(self, event: Event, data: bytes) -> bytes:
        if not data.startswith(_DONE):
            return super()._take(event, data)
        self.answered = True
        self._stated = self._stated or stated_ending(None, refused=self._refused)
        return self._finishing_chunks() + event.raw if self._edits.wrap_up else event.raw

    def _read(self, event: Event, payload: Object) -> bytes:
        if error := reported_error(payload):
            self._fail(error)
            return event.raw
        if payload.get("usage") or "x_groq" in payload:
            self._usage = chat_usage(payload) or self._usage
        choices = as_objects(payload.get("choices"))
        if not choices:
            return b"" if self._edits.ask_usage and payload.get("usage") else event.raw
        self._last_chunk = payload
        self._model = self._model or as_text(payload.get("model"))
        for choice in choices:
            index = min(as_count(choice["index"]), _MOST_CHOICES) if choice.get("index") else 0
            self._finished[index] = self._finished.get(index) or bool(choice.get("finish_reason"))
            if index == 0:
                self._read_choice(choice)
            if self._edits.wrap_up:
                self._wrap_up(index, choice)
        return event.with_data(encoded(payload)) if self._edits.wrap_up and not self._error else event.raw

    def _read_choice(self, choice: Object) -> None:
        self._read_delta(as_object(choice.get("delta")))
        if reason := choice.get("finish_reason"):
            self._stated = stated_ending(reason, refused=self._refused)
            if self._stated is Ending.FAILED:
                self._fail(choice_error(choice))

    def _read_delta(self, delta: Object) -> None:
        if content := delta.get("content"):
            text = content if isinstance(content, str) else content_text(content, "")
            self._hear(text, self._text_watch, self._text)
            if len(delta) == 1:
                return
        if reasoning := delta.get("reasoning_content") or delta.get("reasoning"):
            self._hear(as_text(reasoning), self._reasoning_watch)
        if refusal := delta.get("refusal"):
            self._refused = True
            self._hear_text(as_text(refusal))
        if audio := delta.get("audio"):
            self._hear_text(as_text(as_object(audio).get("transcript")))
        if fragments := delta.get("tool_calls"):
            for fragment in as_objects(fragments):
                self._read_call(fragment)
        elif function := delta.get("function_call"):
            self._read_call({"function": function})

    def _read_call(self, fragment: Object) -> None:
        tool = as_object(fragment.get("function") or fragment.get("custom"))
        index, call_id = as_count(fragment.get("index")), as_text(fragment.get("id"))
        name = as_text(tool.get("name"))
        call = self._calls_by_index.get(index)
        # Some servers give every call the same index, or none.
        if call is None or (name and call_id and call.id and call_id != call.id):
            call = _Call(call_id, "", bytearray())
            if self._has_room_for(len(call_id)):
                self._calls.append(call)
                self._calls_by_index[index] = call
        call.id = call.id or call_id
        if name and name != call.name and self._has_room_for(len(name)):
            call.name += name
        self._hear(written(tool.get("arguments", tool.get("input"))), self._arguments_watch, call.arguments)

    def _wrap_up(self, index: int, choice: Object) -> None:
        choice["delta"] = delta = without(as_object(choice.get("delta")), *CALL_FIELDS)
        text = content_text(delta.get("content"), "")
        if index not in self._opened and (text or choice.get("finish_reason")):
            self._opened.add(index)
            delta["content"] = opened(text)
        if choice.get("finish_reason"):
            choice["finish_reason"] = "stop"

    def _message(self) -> Message:
        calls = (
            ToolCall(call.id, call.name, parsed_arguments(call.arguments.decode())) for call in self._calls
        )
        return Message(Role.MODEL, self._text.decode(), tuple(calls))

    def _closing(self) -> bytes:
        return self._finishing_chunks() + event_bytes(_DONE)

    def _finishing_chunks(self) -> bytes:
        head = {"id": "chatcmpl-headway", "object": "chat.completion.chunk", "created": 0, "model": ""}
        head = {name: self._last_chunk.get(name, default) for name, default in head.items()}
        chunks = b""
        for index, finished in (self._finished or {0: False}).items():
            if not finished:
                delta = {} if self._finished else {"role": "assistant"}
                choice = {"index": index, "delta": delta, "finish_reason": "length"}
                if self._edits.wrap_up:
                    self._wrap_up(index, choice)
                chunks += event_bytes(encoded(head | {"choices": [choice]}))
        return chunks
