"""OpenAI Chat Completions, as OpenAI, Azure and compatible servers speak it."""

import re
from typing import Literal

import msgspec
from msgspec import Raw, Struct

from headway_proxy.protocols.base import StreamReader
from headway_proxy.protocols.event_streams import Event, event_bytes
from headway_proxy.protocols.llm.apis.openai import (
    MISTRAL_FAMILY,
    ROLES,
    SIDE_CALLS,
    content_text,
    read_usage,
    requires_call,
    requires_json,
    with_more_content,
    with_user_note,
)
from headway_proxy.protocols.llm.base import (
    Completion,
    Edits,
    Ending,
    Message,
    Role,
    ToolCall,
    ToolResult,
    Usage,
)
from headway_proxy.protocols.llm.completions import (
    CompletionStream,
    is_event_stream,
    opened,
    whole_completion,
)
from headway_proxy.protocols.llm.dialect import Dialect
from headway_proxy.protocols.llm.parsing import (
    NULL,
    Object,
    as_count,
    as_object,
    as_objects,
    as_text,
    decoded,
    encoded,
    members,
    parsed_arguments,
    scanned,
    without,
    written,
)
from headway_proxy.protocols.llm.prompts import SILENCE, Prompt, require_roles

_DEPLOYMENT = re.compile(r"/deployments/([^/]+)/chat/completions")
_CALL_FIELDS = ("tool_calls", "function_call")
_ENDINGS = {
    "length": Ending.CUT_OFF,
    "model_length": Ending.CUT_OFF,
    "content_filter": Ending.REFUSED,
    "error": Ending.FAILED,
}
_DONE = b"[DONE]"
_MOST_CHOICES = 128  # The API's own bound on `n`.
_USER, _MODEL = Role.USER, Role.MODEL  # Bound once, since looking up a member of an enum is slow.


class OpenAIChat(Dialect):
    name = "openai-chat"
    route = re.compile(r"/chat/completions/*$")
    side_calls = (*SIDE_CALLS, ("GET", r"/chat/completions(?:/[^/]+(?:/messages)?)?"))
    embeddings_route = r"/embeddings"
    usage_members = ("usage", "service_tier")

    def usage_in(self, answer: Object) -> Usage | None:
        return chat_usage(answer)

    def read_prompt(self, path: str, body: bytes) -> Prompt:
        return ChatPrompt(path, body)

    def read_stream(self, content_type: str, edits: Edits, limit: int) -> StreamReader[Completion] | None:
        return ChatStream(edits, limit) if is_event_stream(content_type) else None

    def _is_answer(self, answer: Object) -> bool:
        return isinstance(answer.get("choices"), list)

    def _error(self, answer: Object) -> object:
        return _reported_error(answer)

    def _completion(self, answer: Object) -> Completion:
        choice = next(iter(as_objects(answer.get("choices"))), {})
        reply = as_object(choice.get("message"))
        stated = _stated_ending(choice.get("finish_reason"), refused=bool(reply.get("refusal")))
        return whole_completion(
            _read_reply(reply),
            stated,
            model=answer.get("model"),
            usage=chat_usage(answer),
            error=_reported_error(answer) or (stated is Ending.FAILED and _choice_error(choice)),
        )

    def _wrapped_up(self, answer: Object) -> Object:
        answer["choices"] = as_objects(answer["choices"]) or [{"index": 0}]
        for choice in answer["choices"]:
            reply = without(as_object(choice.get("message")), *_CALL_FIELDS)
            text = opened(content_text(reply.get("content"), ""))
            choice.update(message=reply | {"role": "assistant", "content": text}, finish_reason="stop")
        return answer


class _Request(Struct):
    messages: list[Raw]
    model: str | None = None
    stream: object = None
    stream_options: object = None
    tools: list[Raw] | None = None
    functions: list[Raw] | None = None
    tool_choice: object = None
    function_call: object = None
    response_format: Raw = NULL
    audio: object = None
    structured_outputs: Raw = NULL  # vLLM's.


_decode_request = msgspec.json.Decoder(_Request).decode


class ChatPrompt(Prompt):
    history_field = "messages"

    def __init__(self, path: str, body: bytes) -> None:
        self._request = request = scanned(_decode_request, body)
        require_roles(request.messages)
        super().__init__(body, request.messages)
        self.model = request.model or (named[1] if (named := _DEPLOYMENT.search(path)) else "")
        self.has_tools = bool(request.tools or request.functions)
        self.needs_structure = (
            (request.response_format is not NULL and requires_json(decoded(request.response_format)))
            or requires_call(request.tool_choice)
            or requires_call(request.function_call)
            or bool(
                request.audio
                or (request.structured_outputs is not NULL and decoded(request.structured_outputs))
            )
        )
        self.hides_usage = request.stream is True and not as_object(request.stream_options).get(
            "include_usage"
        )

    def message(self, index: int) -> Message:
        return _read_plain(self._history[index]) or super().message(index)

    def _read(self, item: Object) -> Message:
        return _read_message(item)

    def _noted(self, index: int, note: str) -> list[object]:
        if MISTRAL_FAMILY.search(self.model):
            return [with_more_content(members(self._history[index]), note, "text")]
        return with_user_note(self._history[index], note, "text")

    def _ask_for_usage(self, request: Object) -> None:
        request["stream_options"] = members(request.get("stream_options")) | {"include_usage": True}

    def _switch_tools_off(self, request: Object) -> None:
        if self._request.tools:
            request["tool_choice"] = "none"
        if self._request.functions:
            request["function_call"] = "none"


class _OpenCall(Struct):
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


class ChatStream(CompletionStream):
    """Of several choices, the first is read and all are edited."""

    _token_decoder = msgspec.json.Decoder(_Token)

    def __init__(self, edits: Edits, limit: int) -> None:
        super().__init__(edits, limit)
        self.rewrites = edits.wrap_up or edits.ask_usage
        self._last_chunk: Object = {}
        self._calls: list[_OpenCall] = []
        self._calls_by_index: dict[int, _OpenCall] = {}
        self._refused = False
        self._finished: dict[int, bool] = {}  # By choice.
        self._opened_choices: set[int] = set()

    def _hear_token(self, token: _Token) -> bool:
        if not (self._model and 0 in self._finished):
            return False
        self._read_delta(token.choices[0].delta)
        return True

    def _take(self, event: Event, data: bytes) -> bytes:
        if not data.startswith(_DONE):
            return super()._take(event, data)
        self.answered = True
        self._stated = self._stated or _stated_ending(None, refused=self._refused)
        return self._finishing_chunks() + event.raw if self._edits.wrap_up else event.raw

    def _read(self, event: Event, payload: Object) -> bytes:
        if error := _reported_error(payload):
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
            self._stated = _stated_ending(reason, refused=self._refused)
            if self._stated is Ending.FAILED:
                self._fail(_choice_error(choice))

    def _read_delta(self, delta: Object) -> None:
        if content := delta.get("content"):
            text = content if isinstance(content, str) else content_text(content, "")
            self._add_output(text, self._text_watch, self._text)
            if len(delta) == 1:
                return
        if reasoning := delta.get("reasoning_content") or delta.get("reasoning"):
            self._add_output(as_text(reasoning), self._reasoning_watch)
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
            call = _OpenCall(call_id, "", bytearray())
            if self._has_room_for(len(call_id)):
                self._calls.append(call)
                self._calls_by_index[index] = call
        call.id = call.id or call_id
        if name and name != call.name and self._has_room_for(len(name)):
            call.name += name
        self._add_output(
            written(tool.get("arguments", tool.get("input"))), self._arguments_watch, call.arguments
        )

    def _wrap_up(self, index: int, choice: Object) -> None:
        choice["delta"] = delta = without(as_object(choice.get("delta")), *_CALL_FIELDS)
        text = content_text(delta.get("content"), "")
        if index not in self._opened_choices and (text or choice.get("finish_reason")):
            self._opened_choices.add(index)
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


def chat_usage(answer: Object) -> Usage | None:
    usage = answer.get("usage") or as_object(answer.get("x_groq")).get("usage")
    return read_usage(usage, "prompt_tokens", "completion_tokens", answer.get("service_tier"))


def _read_message(item: Object) -> Message:
    role = as_text(item.get("role"))
    if role in ("tool", "function"):
        text = content_text(item.get("content"))
        result = ToolResult(as_text(item.get("tool_call_id")), text, as_text(item.get("name")))
        return Message(Role.USER, results=(result,))
    if role == "assistant":
        return _read_reply(item)
    return Message(ROLES[role], content_text(item.get("content"))) if role in ROLES else SILENCE


def _read_reply(item: Object) -> Message:
    calls = [_read_call(call) for call in as_objects(item.get("tool_calls"))]
    if not calls and as_object(item.get("function_call")):
        calls.append(_read_call({"function": item["function_call"]}))
    text = content_text(item.get("content"), "") + as_text(item.get("refusal"))
    return Message(Role.MODEL, text or as_text(as_object(item.get("audio")).get("transcript")), tuple(calls))


def _read_call(call: Object) -> ToolCall:
    tool = as_object(call.get("function") or call.get("custom"))
    arguments = parsed_arguments(tool.get("arguments", tool.get("input")))
    return ToolCall(as_text(call.get("id")), as_text(tool.get("name")), arguments)


class _Function(Struct, gc=False):
    name: str
    arguments: str


class _Call(Struct, gc=False):
    id: str
    function: _Function


class _Plain(Struct, gc=False):
    role: str
    content: str | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str = ""
    name: str = ""
    function_call: None = None
    refusal: None = None
    audio: None = None


_decode_plain = msgspec.json.Decoder(_Plain).decode


def _read_plain(raw: Raw) -> Message | None:
    """A fast path for the shapes that nearly all messages have. None for any other."""
    try:
        item = _decode_plain(raw)
    except (ValueError, RecursionError):
        return None
    role, text = item.role, item.content or ""
    if role == "tool":
        return Message(_USER, results=(ToolResult(item.tool_call_id, text, item.name),))
    if role == "assistant":
        calls = [
            ToolCall(call.id, call.function.name, parsed_arguments(call.function.arguments))
            for call in item.tool_calls or ()
        ]
        return Message(_MODEL, text, tuple(calls))
    return Message(ROLES[role], text) if role in ROLES else None


def _stated_ending(finish_reason: object, *, refused: bool) -> Ending:
    return Ending.REFUSED if refused else _ENDINGS.get(as_text(finish_reason), Ending.FINISHED)


def _reported_error(answer: Object) -> object:
    return answer.get("error") or (answer if answer.get("object") == "error" else None)


def _choice_error(choice: Object) -> object:
    return choice.get("error") or {"finish_reason": choice.get("finish_reason")}
