"""The OpenAI Responses API."""

import re
from collections.abc import Iterable
from itertools import takewhile

import msgspec
from msgspec import Raw, Struct, field
from msgspec.structs import replace

from headway_proxy.protocols.base import StreamReader
from headway_proxy.protocols.event_streams import Event, event_bytes
from headway_proxy.protocols.llm.apis.openai import (
    ROLES,
    SIDE_CALLS,
    content_text,
    read_usage,
    requires_call,
    requires_json,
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
    UnreadableError,
    Usage,
    merged,
)
from headway_proxy.protocols.llm.completions import (
    CompletionStream,
    is_event_stream,
    opened,
    whole_completion,
)
from headway_proxy.protocols.llm.dialect import Dialect, looks_like_a_prompt
from headway_proxy.protocols.llm.parsing import (
    NULL,
    Object,
    as_count,
    as_object,
    as_objects,
    as_text,
    attachment,
    counts,
    decoded,
    encoded,
    members,
    parsed_arguments,
    pruned,
    scanned,
    starts_with,
    without,
    written,
)
from headway_proxy.protocols.llm.prompts import SILENCE, Prompt
from headway_proxy.protocols.messages import Reply, Request
from headway_proxy.protocols.refusals import problem_reply

LAST_EVENTS = {f"response.{status}": status for status in ("completed", "incomplete", "failed", "cancelled")}

_TEXT_DELTAS = frozenset({"response.output_text.delta", "response.refusal.delta"})
_ITEM_ADDED = "response.output_item.added"
_ITEM_DONE = "response.output_item.done"
_MESSAGE_ID = "msg_headway"
_STORED = r"/responses/resp_[^/]+"
# Tools that the provider runs, whose one item is both call and result: the field that holds the result.
_HOSTED = {
    "web_search_call": "results",
    "file_search_call": "results",
    "code_interpreter_call": "outputs",
    "image_generation_call": "result",
    "mcp_call": "output",
}
_CLIENT_OUTPUTS = frozenset(
    f"{tool}_call_output"
    for tool in ("function", "custom_tool", "computer", "shell", "local_shell", "apply_patch")
)
_OTHER_CALLS = ("program", "mcp_approval_request")
_ARGUMENT_FIELDS = {
    "function_call": "arguments",
    "mcp_call": "arguments",
    "custom_tool_call": "input",
    "code_interpreter_call": "code",
}
# The client writes these, so they are no reply.
_SETTINGS = ("additional_tools", "compaction_trigger", "configuration_update")
# What a wrap-up keeps of the items before its message, since later requests go on from them.
_LEADING = ("reasoning", "compaction", "reasoning_deadline", "current_time_reminder", "mcp_list_tools")
_MOST_LEADING_ITEMS = 64
_BOOKKEEPING = frozenset(
    {"type", "id", "call_id", "status", "caller", "created_by", "execution", "fingerprint", "container_id"}
    | {
        "environment",
        "pending_safety_checks",
        "sources",
        "error",
        "results",
        "outputs",
        "result",
        "svg_usage",
    }
)


class OpenAIResponses(Dialect):
    name = "openai-responses"
    route = re.compile(r"/responses/*$")
    side_calls = (
        *SIDE_CALLS,
        ("GET", r"/codex/models"),
        ("GET", rf"{_STORED}(?:/input_items)?"),
        ("GET", r"/conversations/conv_[0-9a-f]{32,}(?:/items(?:/[^/]+)?)?"),
        ("POST", r"/responses/(?:compact|input_tokens)"),
        ("POST", rf"{_STORED}/cancel"),
        ("DELETE", _STORED),
    )
    has_socket = True

    def is_meant_by(self, request: Request) -> bool:
        return looks_like_a_prompt(request, "input")

    def declined_socket(self, handshake: Request) -> Reply | None:
        """Codex falls back to HTTP on this status, where it can be given notes. The SDKs would raise."""
        if not any(
            "codex" in handshake.headers.get(name, "").lower() for name in ("Originator", "User-Agent")
        ):
            return None
        detail = "Headway cannot add notes to a conversation over WebSocket. Send it as plain HTTP requests."
        return problem_reply(426, "websocket-declined", detail, proxy_error="http_request_denied")

    def read_prompt(self, path: str, body: bytes) -> Prompt:
        return ResponsesPrompt(body)

    def read_stream(self, content_type: str, edits: Edits, limit: int) -> StreamReader[Completion] | None:
        return ResponsesStream(edits, limit) if is_event_stream(content_type) else None

    def _is_answer(self, answer: Object) -> bool:
        """Not while it is being made in the background."""
        return isinstance(answer.get("output"), list) and answer.get("status") not in (
            "queued",
            "in_progress",
        )

    def _error(self, answer: Object) -> object:
        return _reported_error(answer)

    def _completion(self, answer: Object) -> Completion:
        output = as_objects(answer.get("output"))
        return whole_completion(
            _read_output(output),
            _stated_ending(answer, output),
            model=answer.get("model"),
            usage=responses_usage(answer),
            error=_reported_error(answer),
            completion_id=as_text(answer.get("id")),
        )

    def _wrapped_up(self, answer: Object) -> Object:
        output = as_objects(answer["output"])
        leading = takewhile(lambda item: item.get("type") != "message", output)
        kept = [item for item in leading if item.get("type") in _LEADING]
        first = next((item for item in output if item.get("type") == "message"), {})
        head = {"id": first.get("id") or _MESSAGE_ID} | _last_phase(output)
        message = _message_item(head, opened(_read_output(output).text), "completed")
        return _completed(answer, [*kept, message])


class _Request(Struct):
    model: str | None = None
    input: list[Raw] | None = None
    previous_response_id: str | None = None
    conversation: object = None
    prompt: Raw = NULL
    tools: list[Raw] | None = None
    tool_choice: object = None
    text: Raw = NULL
    background: object = None
    stream: object = None


# `str` cannot share a field with `list[Raw]`, because a string may hold what msgspec refuses to decode.
class _TextRequest(_Request):
    input: Raw = NULL  # type: ignore[assignment]


_decode_request = msgspec.json.Decoder(_Request).decode
_decode_text_request = msgspec.json.Decoder(_TextRequest).decode


class ResponsesPrompt(Prompt):
    history_field = "input"
    can_be_continued = True

    def __init__(self, body: bytes) -> None:
        request, history = _read_request(body)
        self._request = request
        super().__init__(body, history)
        conversation = as_text(request.conversation) or as_text(as_object(request.conversation).get("id"))
        self.conversation = None if request.previous_response_id else conversation or None
        self.continues = request.previous_response_id or self.conversation
        template = as_text(as_object(decoded(request.prompt)).get("id"))
        self._is_stored = is_stored = template.startswith("pmpt_")
        last = members(history[-1]) if history else {}
        has_items = not last.keys().isdisjoint(("role", "type", "id"))
        if not (is_stored or request.previous_response_id or (request.model and (has_items or conversation))):
            raise UnreadableError("the body names no model, or holds no input")
        self.model = request.model or ""
        self.is_compaction = decoded(last.get("type", NULL)) == "compaction_trigger"

    @property
    def needs_structure(self) -> bool:  # type: ignore[override]
        request = self._request
        texts = [decoded(request.text), *(decoded(item.get("text", NULL)) for item in self._settings())]
        text = next(filter(None, reversed(texts)), None)
        # An answer that is fetched later passes unread, so it could not say that the task was stopped.
        is_fetched_later = bool(request.background and not request.stream)
        return (
            is_fetched_later
            or requires_call(request.tool_choice)
            or requires_json(as_object(text).get("format"))
        )

    @property
    def has_tools(self) -> bool:  # type: ignore[override]
        """They may also be given in an input item, of this request or an earlier one, or a stored prompt."""
        request = self._request
        is_implied = self._is_stored or (self.continues and request.tool_choice)
        return bool(request.tools or is_implied) or any("tools" in item for item in self._settings())

    def takes_note(self, index: int) -> bool:
        """Not while the provider has a program or an approved call to finish before the model's turn."""
        has_met_calls = False
        for item in map(self._item, range(index, -1, -1)):
            role = read_item(item).role
            if role is Role.USER and has_met_calls:
                break
            has_met_calls |= role is Role.MODEL
            if item.get("type") == "program_output":
                break
            if item.get("approve") or as_object(item.get("caller")).get("type") == "program":
                return False
        return True

    def _settings(self) -> list[Object]:
        return [item for item in map(members, self._history) if decoded(item.get("type", NULL)) in _SETTINGS]

    def _read(self, item: Object) -> Message:
        return read_item(item)

    def _noted(self, index: int, note: str) -> list[object]:
        return with_user_note(self._history[index], note, "input_text")

    def _switch_tools_off(self, request: Object) -> None:
        request["tool_choice"] = "none"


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
            self._hear(text, self._reasoning_watch)
        elif "audio" not in kind:
            item = self._items.get(as_count(index))
            self._hear(text, self._arguments_watch, item.arguments if item else None)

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
        self._stated = _stated_ending(response, self._output or self._done_items())
        if error := _reported_error(response):
            self._fail(error)

    def _done_items(self) -> list[Object]:
        return [item.body for item in self._items.values() if item.done]

    def _message(self) -> Message:
        if self._output:
            return _read_output(self._output)
        message = _read_output(self._done_items())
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


def responses_usage(response: Object) -> Usage | None:
    usage = read_usage(response.get("usage"), "input_tokens", "output_tokens", response.get("service_tier"))
    # Hosted tools have a fee for each call, which the usage leaves out. Opening a page is no search.
    calls = [
        item.get("type")
        for item in as_objects(response.get("output"))
        if as_object(item.get("action")).get("type") in (None, "search")
    ]
    fees = counts(
        web_searches=calls.count("web_search_call"), storage_searches=calls.count("file_search_call")
    )
    return replace(usage, details={**usage.details, **fees}) if usage and fees else usage


def _read_request(body: bytes) -> tuple[_Request, list[Raw]]:
    try:
        request = scanned(_decode_request, body)
    except UnreadableError:
        text_request = scanned(_decode_text_request, body)
        if not starts_with(text_request.input, b'"'):
            raise
        return text_request, [Raw(b'{"role":"user","content":%b}' % bytes(text_request.input))]
    return request, request.input or []


def read_item(item: Object) -> Message:
    kind = as_text(item.get("type")) or "message"
    if kind == "message":
        role = ROLES.get(as_text(item.get("role")))
        separator = "" if role is Role.MODEL else "\n"
        return Message(role, content_text(item.get("content"), separator)) if role else SILENCE
    if kind in _SETTINGS:
        return Message(Role.SYSTEM)
    if kind in _HOSTED:
        call = _read_call(kind, item)
        return Message(Role.MODEL, calls=(call,), results=_hosted_results(kind, item, call))
    if kind.endswith("_call") or kind in _OTHER_CALLS:
        return Message(Role.MODEL, calls=(_read_call(kind, item),))
    if kind.endswith("_output"):
        from_client = kind in _CLIENT_OUTPUTS or item.get("execution") == "client"
        return Message(Role.USER if from_client else Role.MODEL, results=(_read_result(kind, item),))
    if kind == "mcp_approval_response":
        reason = as_text(item.get("reason")) or "The call was not approved."
        denial = ToolResult(as_text(item.get("approval_request_id")), reason, is_error=True)
        return Message(Role.USER, results=() if item.get("approve") else (denial,))
    return SILENCE


def _read_output(output: Iterable[Object]) -> Message:
    return merged(Role.MODEL, [read_item({"role": "assistant"} | item) for item in output], "")


def _call_id(item: Object) -> str:
    return as_text(item.get("call_id") or item.get("id"))


def _read_call(kind: str, item: Object) -> ToolCall:
    scope = as_text(item.get("namespace") or item.get("server_label"))
    name = as_text(item.get("name")) or kind.removesuffix("_call")
    if "arguments" in item or "input" in item:
        arguments = parsed_arguments(item.get("arguments", item.get("input")))
    else:
        rest = as_object(pruned(item, _BOOKKEEPING, depth=1))
        inner = rest.get("action") or rest.get("operation")
        arguments = pruned(inner, frozenset({"sources"})) if inner else pruned(rest)
    return ToolCall(_call_id(item), f"{scope}.{name}" if scope else name, arguments)


def _hosted_results(kind: str, item: Object, call: ToolCall) -> tuple[ToolResult, ...]:
    status, error = item.get("status"), item.get("error")
    if error or status == "failed":
        return (ToolResult(call.id, written(pruned(error)) or "failed", call.name, True),)
    if status not in (None, "completed"):
        return ()
    result = item.get(_HOSTED[kind])
    if result is None:
        result = as_object(item.get("action")).get("sources")
    if kind == "mcp_call":
        text = written(result)
    elif result is None:
        # The provider shows this result to the model alone. All that is known is what was asked.
        text = attachment(call.arguments)
    elif kind == "image_generation_call":
        text = attachment(result)
    elif kind == "code_interpreter_call":
        text = "\n".join(as_text(part.get("logs")) or attachment(part) for part in as_objects(result))
    else:
        text = written(pruned(result))
    return (ToolResult(call.id, text, call.name),)


def _read_result(kind: str, item: Object) -> ToolResult:
    output = item.get("output", item.get("result", item.get("tools")))
    text = _shell_text(output) if kind == "shell_call_output" else content_text(output)
    failed = item.get("status") == "failed"
    return ToolResult(_call_id(item), text, as_text(item.get("name")), failed or None)


def _shell_text(output: object) -> str:
    lines = []
    for command in as_objects(output):
        lines += [as_text(command.get("stdout")), as_text(command.get("stderr"))]
        outcome = as_object(command.get("outcome"))
        if outcome.get("type") == "timeout":
            lines.append("Command timed out")
        elif outcome.get("exit_code"):
            lines.append(f"Exit code: {written(outcome['exit_code'])}")
    return "\n".join(filter(None, lines)) or as_text(output)


def _reported_error(response: Object) -> object:
    status = response.get("status")
    return response.get("error") or ({"status": status} if status in ("failed", "cancelled") else None)


def _stated_ending(response: Object, output: list[Object]) -> Ending:
    reason = as_object(response.get("incomplete_details")).get("reason")
    parts = (part for item in output for part in as_objects(item.get("content")))
    if reason == "content_filter" or any(part.get("type") == "refusal" for part in parts):
        return Ending.REFUSED
    return (
        Ending.CUT_OFF if response.get("status") == "incomplete" and reason != "steered" else Ending.FINISHED
    )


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
        response | ending | ({"output_text": _read_output(output).text} if "output_text" in response else {})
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
