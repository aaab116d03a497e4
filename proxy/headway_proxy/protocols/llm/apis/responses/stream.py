"""Read a streamed answer, and write the events of one that is wrapped up or cut off."""

from collections.abc import Iterable
from itertools import takewhile

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from headway_proxy.protocols.event_streams import Event, event_bytes
from headway_proxy.protocols.llm.apis.responses.items import (
    read_output,
    reported_error,
    responses_usage,
    stated_ending,
)
from headway_proxy.protocols.llm.base import Edits, Message, Usage
from headway_proxy.protocols.llm.completions import CompletionStream, opened
from headway_proxy.protocols.llm.parsing import (
    Object,
    as_count,
    as_object,
    as_objects,
    as_text,
    encoded,
    without,
)

LAST_EVENTS = {f"response.{status}": status for status in ("completed", "incomplete", "failed", "cancelled")}

_TEXT_DELTAS = frozenset({"response.output_text.delta", "response.refusal.delta"})
_ITEM_ADDED = "response.output_item.added"
_ITEM_DONE = "response.output_item.done"
_MESSAGE_ID = "msg_headway"
_ARGUMENT_FIELDS = {
    "function_call": "arguments",
    "mcp_call": "arguments",
    "custom_tool_call": "input",
    "code_interpreter_call": "code",
}
# What a wrap-up keeps of the items before its message, since later requests go on from them.
_LEADING = ("reasoning", "compaction", "reasoning_deadline", "current_time_reminder", "mcp_list_tools")
_MOST_LEADING_ITEMS = 64


class _Item(Struct):
    body: Object
    text_start: int
    done: bool = False
    arguments: bytearray = field(default_factory=bytearray)


class _Token(Struct, gc=False):
    type: str
    delta: str
    output_index: object = None
    sequence_number: object = None


class ResponsesStream(CompletionStream):
    _token_decoder = msgspec.json.Decoder(_Token)

    def __init__(self, edits: Edits, limit: int) -> None:
        super().__init__(edits, limit)
        self._response: Object = {}
        self._items: dict[int, _Item] = {}
        self._output: list[Object] = []
        self._sequence_number: object = None
        self._wrap_up = _WrapUpEvents() if edits.wrap_up else None

    def _hear_token(self, token: _Token) -> bool:
        if not token.type.endswith(".delta"):
            return False
        self._sequence_number = token.sequence_number
        self._hear_delta(token.type, token.delta, token.output_index)
        return True

    def _read(self, event: Event, payload: Object) -> bytes:
        kind = as_text(payload.get("type"))
        self._sequence_number = payload.get("sequence_number")
        if kind.endswith(".delta"):
            self._hear_delta(kind, as_text(payload.get("delta")), payload.get("output_index"))
        elif kind in (_ITEM_ADDED, _ITEM_DONE):
            self._keep_item(payload, len(event.raw), done=kind == _ITEM_DONE)
        elif kind == "error" or (payload.get("error") and "output_index" not in payload):
            self._fail(payload.get("error") or without(payload, "sequence_number"))
        elif "response" in payload:
            self._read_response(as_object(payload["response"]), LAST_EVENTS.get(kind))
        if self._wrap_up is None or self._error:
            return event.raw
        return self._closing() if self.answered else self._wrap_up.passed(payload)

    def _hear_delta(self, kind: str, text: str, index: object) -> None:
        if kind in _TEXT_DELTAS:
            self._hear_text(text)
        elif "reasoning" in kind:
            self._add_output(text, self._reasoning_watch)
        elif "audio" not in kind:
            item = self._items.get(as_count(index))
            self._add_output(text, self._arguments_watch, item.arguments if item else None)

    def _keep_item(self, payload: Object, size: int, *, done: bool) -> None:
        if self._has_room_for(size):
            item = _Item(as_object(payload.get("item")), len(self._text), done)
            self._items[as_count(payload.get("output_index"))] = item

    def _read_response(self, response: Object, status: str | None) -> None:
        self._response = response or self._response
        self._id = as_text(response.get("id")) or self._id
        self._model = as_text(response.get("model")) or self._model
        if status is None:
            return
        self.answered = True
        response = {"status": status} | response
        self._usage = responses_usage(response)
        # Some servers leave the output out of the last event.
        self._output = as_objects(response.get("output"))
        self._stated = stated_ending(response, self._output or self._done_items())
        if error := reported_error(response):
            self._fail(error)

    def _done_items(self) -> list[Object]:
        return [item.body for item in self._items.values() if item.done]

    def _message(self) -> Message:
        if self._output:
            return read_output(self._output)
        message = read_output(self._done_items())
        return replace(message, text=max(message.text, self._text.decode(), key=len))

    def _closing(self) -> bytes:
        response = self._response
        if self._stated is None and self._degenerate:
            response = response | {"usage": _written_usage(self._usage_so_far())}
        if self._wrap_up is not None:
            return self._wrap_up.ending(response, self._message().text or self._text.decode())
        events: list[Object] = []
        output = []
        for index, item in self._items.items():
            if not item.done:
                if item.body.get("type") == "reasoning":
                    continue  # The provider has neither stored nor sealed it, and would not take it back.
                events += self._cut_off(index, item)
            output.append(item.body if item.done else events[-1]["item"])
        ending = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        events.append({"type": "response.incomplete", "response": response | ending | {"output": output}})
        return _numbered(events, as_count(self._sequence_number) + 1)

    def _cut_off(self, index: int, item: _Item) -> list[Object]:
        kind = as_text(item.body.get("type"))
        if kind == "message":
            return _message_done(index, item.body, self._text[item.text_start :].decode(), "incomplete")
        body = item.body | {"status": "incomplete"}
        if kind in _ARGUMENT_FIELDS:
            body[_ARGUMENT_FIELDS[kind]] = item.arguments.decode()
        return [{"type": _ITEM_DONE, "output_index": index, "item": body}]


class _WrapUpEvents:
    """Leaves the leading reasoning and one message with all the text, since clients show only the last."""

    def __init__(self) -> None:
        self._leading: list[Object] = []
        self._places: dict[int, int] = {}
        self._unfinished: set[int] = set()
        self._message_id: object = None
        self._phase: Object = {}
        self._opened = False
        self._sent = 0

    def passed(self, event: Object) -> bytes:
        """What the client gets for an event that is not the last."""
        if as_text(event.get("type")) in _TEXT_DELTAS:
            text = as_text(event.get("delta"))
            return self._written(self._saying(text)) if text else b""
        if "output_index" not in event:
            return self._written([event])
        index, item = as_count(event["output_index"]), as_object(event.get("item"))
        self._phase |= _last_phase([item])
        if event.get("type") == _ITEM_ADDED and self._message_id is None:
            if item.get("type") == "message":
                self._message_id = item.get("id")
            elif item.get("type") in _LEADING and len(self._leading) < _MOST_LEADING_ITEMS:
                self._places[index] = len(self._leading)
                self._unfinished.add(len(self._leading))
                self._leading.append(item)
        if index not in self._places:
            return b""
        if event.get("type") == _ITEM_DONE:
            self._leading[self._places[index]] = item
            self._unfinished.discard(self._places[index])
        return self._written([event | {"output_index": self._places[index]}])

    def ending(self, response: Object, text: str) -> bytes:
        events: list[Object] = [
            {"type": _ITEM_DONE, "output_index": index, "item": self._leading[index]}
            for index in sorted(self._unfinished)
        ]
        if not self._opened:
            events += self._saying(text)
        events += _message_done(len(self._leading), self._head(), opened(text), "completed")
        output = [*self._leading, events[-1]["item"]]
        return self._written(
            [*events, {"type": "response.completed", "response": _completed(response, output)}]
        )

    def _saying(self, text: str) -> list[Object]:
        self._message_id = self._message_id or _MESSAGE_ID
        index = len(self._leading)
        place = _place(index, self._message_id)
        delta = {"type": "response.output_text.delta", **place, "delta": text, "logprobs": []}
        if self._opened:
            return [delta]
        self._opened = True
        return [
            {
                "type": _ITEM_ADDED,
                "output_index": index,
                "item": _message_item(self._head(), None, "in_progress"),
            },
            {"type": "response.content_part.added", **place, "part": _text_part("")},
            delta | {"delta": opened(text)},
        ]

    def _head(self) -> Object:
        return {"id": self._message_id} | self._phase

    def _written(self, events: list[Object]) -> bytes:
        first, self._sent = self._sent, self._sent + len(events)
        return _numbered(events, first)


def wrapped_up(answer: Object) -> Object:
    """A whole answer, as the events of its wrap-up would leave it."""
    output = as_objects(answer["output"])
    leading = takewhile(lambda item: item.get("type") != "message", output)
    kept = [item for item in leading if item.get("type") in _LEADING]
    first = next((item for item in output if item.get("type") == "message"), {})
    head = {"id": first.get("id") or _MESSAGE_ID} | _last_phase(output)
    message = _message_item(head, opened(read_output(output).text), "completed")
    return _completed(answer, [*kept, message])


def _written_usage(usage: Usage) -> Object:
    return {
        "input_tokens": usage.input_tokens,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": usage.input_tokens + usage.output_tokens,
    }


def _text_part(text: str) -> Object:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


def _message_item(head: Object, text: str | None, status: str) -> Object:
    """`head` has its id, and any other member that the provider gave it."""
    content = [] if text is None else [_text_part(text)]
    return head | {"type": "message", "role": "assistant", "status": status, "content": content}


def _last_phase(output: Iterable[Object]) -> Object:
    """Where messages have phases, a wrap-up's one message is the final answer, commentary and all."""
    return {"phase": "final_answer"} if any(item.get("phase") for item in output) else {}


def _completed(response: Object, output: list[Object]) -> Object:
    ending = {"status": "completed", "incomplete_details": None, "output": output}
    # Some servers repeat the text at the top.
    return (
        response | ending | ({"output_text": read_output(output).text} if "output_text" in response else {})
    )


def _message_done(index: int, head: Object, text: str, status: str) -> list[Object]:
    place = _place(index, head.get("id"))
    return [
        {"type": "response.output_text.done", **place, "text": text, "logprobs": []},
        {"type": "response.content_part.done", **place, "part": _text_part(text)},
        {"type": _ITEM_DONE, "output_index": index, "item": _message_item(head, text, status)},
    ]


def _place(index: int, item_id: object) -> Object:
    return {"item_id": item_id, "output_index": index, "content_index": 0}


def _numbered(events: list[Object], first: int) -> bytes:
    return b"".join(
        event_bytes(encoded(event | {"sequence_number": number}), _name(event))
        for number, event in enumerate(events, first)
    )


def _name(event: Object) -> str:
    name = as_text(event.get("type"))
    return name if name.isprintable() else ""
