"""The Anthropic Messages API, also as Vertex AI serves it."""

import re
from typing import Literal

import msgspec
from msgspec import Raw, Struct, field
from msgspec.structs import replace

from headway_proxy.protocols.base import StreamReader
from headway_proxy.protocols.event_streams import Event, event_bytes
from headway_proxy.protocols.llm.apis.openai import reported_cost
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
)
from headway_proxy.protocols.llm.completions import (
    CompletionStream,
    is_event_stream,
    opened,
    whole_completion,
)
from headway_proxy.protocols.llm.dialect import API_ROOT, Dialect, looks_like_a_prompt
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
    items,
    members,
    parsed_arguments,
    pruned,
    scanned,
    starts_with,
    without,
    written,
)
from headway_proxy.protocols.llm.prompts import SILENCE, Prompt, require_roles
from headway_proxy.protocols.llm.repetition import RepetitionWatch
from headway_proxy.protocols.messages import Request

_VERTEX = re.compile(r"/publishers/anthropic/models/(?!count-tokens:)([^/:]+):(?:streamRaw|raw)Predict$")
_ROLES = {"user": Role.USER, "assistant": Role.MODEL, "system": Role.SYSTEM}
_ENDINGS = {
    "max_tokens": Ending.CUT_OFF,
    "model_context_window_exceeded": Ending.CUT_OFF,
    "refusal": Ending.REFUSED,
}
_PLAIN_STOP = {"stop_reason": "end_turn", "stop_sequence": None}
_COUNTS = frozenset(
    {"input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"}
    | {"cache_creation", "server_tool_use", "speed", "iterations", "cost", "cost_details", "is_byok"}
)
# These differ between two results that say the same.
_VOLATILE = frozenset({"cache_control", "encrypted_content", "encrypted_stdout", "retrieved_at", "page_age"})


class AnthropicMessages(Dialect):
    name = "anthropic-messages"
    route = re.compile(rf"/messages/*$|{_VERTEX.pattern}")
    side_calls = (
        ("GET", rf"{API_ROOT}/models(?:/claude[^/]*)?"),
        ("POST", r"/messages/count_tokens"),
        ("POST", r"/publishers/[^/]+/models/count-tokens:rawPredict"),
    )

    def is_meant_by(self, request: Request) -> bool:
        is_plain = "anthropic-version" in request.headers or _VERTEX.search(request.path) is not None
        return is_plain or looks_like_a_prompt(request, "messages")

    def read_prompt(self, path: str, body: bytes) -> Prompt:
        return AnthropicPrompt(path, body)

    def read_stream(self, content_type: str, edits: Edits, limit: int) -> StreamReader[Completion] | None:
        return AnthropicStream(edits, limit) if is_event_stream(content_type) else None

    def _is_answer(self, answer: Object) -> bool:
        return isinstance(answer.get("content"), list)

    def _completion(self, answer: Object) -> Completion:
        return whole_completion(
            read_blocks(Role.MODEL, answer.get("content")),
            _stated_ending(answer.get("stop_reason")),
            model=answer.get("model"),
            usage=anthropic_usage(as_object(answer.get("usage"))),
            error=answer.get("error"),
        )

    def _wrapped_up(self, answer: Object) -> Object:
        blocks = [block for block in _blocks_of(answer["content"]) if not _is_tool_block(block)]
        first = next((block for block in blocks if block.get("type") == "text"), None)
        if first is None:
            blocks.append(first := {"type": "text"})
        first["text"] = opened(as_text(first.get("text")))
        return answer | _PLAIN_STOP | {"content": blocks}


class _Request(Struct):
    messages: list[Raw]
    model: str | None = None
    tools: list[Raw] | None = None
    mcp_servers: list[Raw] | None = None
    tool_choice: object = None
    output_config: Raw = NULL
    output_format: Raw = NULL
    metadata: Raw = NULL
    compaction: Raw = NULL
    fallback_credit_token: Raw = NULL


_decode_request = msgspec.json.Decoder(_Request).decode


class AnthropicPrompt(Prompt):
    history_field = "messages"

    def __init__(self, path: str, body: bytes, model: str = "") -> None:
        self._request = request = scanned(_decode_request, body)
        require_roles(request.messages)
        super().__init__(body, request.messages)
        vertex = _VERTEX.search(path)
        self.model = request.model or (vertex[1] if vertex else model)
        if not self.model:
            raise UnreadableError("the body names no model")
        self.has_tools = bool(request.tools or request.mcp_servers)
        self.needs_structure = bool(
            as_object(request.tool_choice).get("type") in ("any", "tool")
            or as_object(decoded(request.output_config)).get("format")
            or decoded(request.output_format)
        )
        self.is_compaction = bool(decoded(request.compaction))
        self.session = _session(as_text(as_object(decoded(request.metadata)).get("user_id")))

    def takes_note(self, index: int) -> bool:
        # Such a token is good only for the very body that was refused.
        if decoded(self._request.fallback_credit_token):
            return False
        # A paused turn goes on from blocks that are bound to all before them. A prefilled text is not.
        if any(block.get("type") != "text" for block in self._reply(range(index + 1, len(self)))):
            return False
        return not _awaits_server(self._reply(range(index - 1, -1, -1)))

    def _reply(self, indexes: range) -> list[Object]:
        """The blocks of the nearest turn of the model's among these messages."""
        blocks: list[Object] = []
        for item in map(self._item, indexes):
            if item.get("role") == "assistant":
                blocks += _blocks_of(item.get("content"))
            elif blocks:
                break
        return blocks

    def _read(self, item: Object) -> Message:
        role = _ROLES.get(as_text(item.get("role")))
        return read_blocks(role, item.get("content")) if role else SILENCE

    def _noted(self, index: int, note: str) -> list[object]:
        message = members(self._history[index])
        content = message.get("content")
        blocks = items(content)
        # A string becomes a block, as clients make it when they mark it for the cache: the prefix stays.
        if content is not None and starts_with(content, b'"') and decoded(content).strip():
            blocks = [{"type": "text", "text": content}]
        return [message | {"content": [*blocks, {"type": "text", "text": note}]}]

    def _switch_tools_off(self, request: Object) -> None:
        request["tool_choice"] = {"type": "none"}


class _ToolBlock(Struct):
    body: Object
    arguments: bytearray = field(default_factory=bytearray)


class _Token(Struct, gc=False):
    type: Literal["content_block_delta"]
    index: int
    delta: Object


class AnthropicStream(CompletionStream):
    _token_decoder = msgspec.json.Decoder(_Token)

    def __init__(self, edits: Edits, limit: int) -> None:
        super().__init__(edits, limit)
        # A thinking block that lacks its signature would be rejected in every later request.
        self._reasoning_watch = RepetitionWatch(is_signed=True)
        self._counts: Object = {}
        self._tool_blocks: dict[int, _ToolBlock] = {}
        # The client's view, in which a wrap-up has dropped blocks and numbered the rest anew.
        self._open_block: int | None = None
        self._in_text = False
        self._blocks_sent = 0

    def _hear_token(self, token: _Token) -> bool:
        self._hear_delta(token.index, token.delta)
        return True

    def _read(self, event: Event, payload: Object) -> bytes:
        kind = payload.get("type")
        if kind == "content_block_delta":
            return self._read_delta(event, payload)
        if kind == "content_block_start":
            return self._start_block(event, payload)
        if kind == "content_block_stop":
            stop = self._stop_block()
            return stop if self._edits.wrap_up else event.raw
        if kind == "message_delta":
            return self._read_stop_reason(event, payload)
        if kind == "message_start":
            message = as_object(payload.get("message"))
            self._model = as_text(message.get("model"))
            self._count(message)
        elif kind == "message_stop":
            unstated, self._stated, self.answered = (
                self._stated is None,
                self._stated or Ending.FINISHED,
                True,
            )
            return self._closing() if unstated and self._edits.wrap_up else event.raw
        elif kind == "error" or payload.get("error"):
            self._fail(payload.get("error") or payload)
        return event.raw

    def _start_block(self, event: Event, payload: Object) -> bytes:
        block, index = as_object(payload.get("content_block")), as_count(payload.get("index"))
        self._in_text = block.get("type") == "text"
        text = as_text(block.get("text"))
        self._hear_text(text)
        if _is_tool_block(block) and self._has_room_for(len(event.raw)):
            self._tool_blocks[index] = _ToolBlock(block)
        if not self._edits.wrap_up:
            self._open_block = index
            return event.raw
        if _is_tool_block(block):
            self._open_block = None
            return b""
        return self._send_block(block | {"text": self._opening(text)} if text else block)

    def _send_block(self, block: Object) -> bytes:
        self._open_block, self._blocks_sent = self._blocks_sent, self._blocks_sent + 1
        return _event("content_block_start", index=self._open_block, content_block=block)

    def _hear_delta(self, index: object, delta: Object) -> None:
        if text := as_text(delta.get("text")):
            self._hear_text(text)
        elif "partial_json" in delta:
            block = self._tool_blocks.get(as_count(index))
            self._hear(
                as_text(delta["partial_json"]), self._arguments_watch, block.arguments if block else None
            )
        else:
            self._hear(as_text(delta.get("thinking")), self._reasoning_watch)

    def _read_delta(self, event: Event, payload: Object) -> bytes:
        delta = as_object(payload.get("delta"))
        self._hear_delta(payload.get("index"), delta)
        if not self._edits.wrap_up:
            return event.raw
        if self._open_block is None:
            return b""
        if text := as_text(delta.get("text")):
            return _text_delta(self._open_block, self._opening(text))
        return _event("content_block_delta", index=self._open_block, delta=delta)

    def _stop_block(self) -> bytes:
        index, self._open_block = self._open_block, None
        if index is None:
            return b""
        owes_line = self._edits.wrap_up and self._in_text and not self._opened
        line = _text_delta(index, self._opening("")) if owes_line else b""
        return line + _event("content_block_stop", index=index)

    def _read_stop_reason(self, event: Event, payload: Object) -> bytes:
        delta = as_object(payload.get("delta"))
        self._count(payload)
        if not delta.get("stop_reason"):
            return event.raw
        self._stated = _stated_ending(delta["stop_reason"])
        if not self._edits.wrap_up:
            return event.raw
        return self._end_content() + event.with_data(encoded(payload | {"delta": delta | _PLAIN_STOP}))

    def _count(self, holder: Object) -> None:
        """Counts are cumulative, and a later event may leave out those that have not changed."""
        usage = as_object(holder.get("usage"))
        self._counts |= {name: count for name, count in usage.items() if name in _COUNTS and count}
        self._usage = anthropic_usage(self._counts or usage) or self._usage

    def _end_content(self) -> bytes:
        events = self._stop_block()
        if self._edits.wrap_up and not self._opened:
            self._in_text = True
            events += self._send_block({"type": "text", "text": ""}) + self._stop_block()
        return events

    def _message(self) -> Message:
        blocks = [
            block.body | {"input": block.arguments.decode()} if block.arguments else block.body
            for block in self._tool_blocks.values()
        ]
        return replace(read_blocks(Role.MODEL, blocks), text=self._text.decode())

    def _closing(self) -> bytes:
        delta = _PLAIN_STOP if self._edits.wrap_up else _PLAIN_STOP | {"stop_reason": "max_tokens"}
        usage = {"output_tokens": self._usage_so_far().output_tokens}
        return (
            self._end_content() + _event("message_delta", delta=delta, usage=usage) + _event("message_stop")
        )


def anthropic_usage(usage: Object) -> Usage | None:
    if not usage:
        return None
    read = as_count(usage.get("cache_read_input_tokens"))
    created = as_count(usage.get("cache_creation_input_tokens"))
    fresh = as_count(usage.get("input_tokens"))
    details = counts(
        cache_write_1h_tokens=as_object(usage.get("cache_creation")).get("ephemeral_1h_input_tokens"),
        web_searches=as_object(usage.get("server_tool_use")).get("web_search_requests"),
    )
    return Usage(
        fresh + read + created,
        as_count(usage.get("output_tokens")),
        read,
        created,
        details,
        speed=as_text(usage.get("speed")),
        cost=reported_cost(usage),
        extra=_billed_apart(usage) if usage.get("iterations") else (),
    )


def _billed_apart(usage: Object) -> list[Usage]:
    """The top-level counts leave out compactions, an advisor, and what a model wrote before it declined."""
    iterations = as_objects(usage["iterations"])
    stand_in = next(
        (each.get("model") for each in iterations if each.get("type") == "fallback_message"), None
    )
    return [
        replace(counted, model=as_text(each.get("model")), speed=as_text(usage.get("speed")))
        for each in iterations
        if each.get("type") not in ("message", "fallback_message")
        or (stand_in and each.get("model") not in (None, stand_in) and each.get("output_tokens"))
        if (counted := anthropic_usage(without(each, "iterations")))
    ]


def read_blocks(role: Role, content: object) -> Message:
    texts, calls, results = [], [], []
    for block in _blocks_of(content):
        kind = as_text(block.get("type"))
        if kind.endswith("tool_use"):
            calls.append(_read_call(block))
        elif kind.endswith("tool_result"):
            results.append(_read_result(block))
        elif kind in ("text", "image", "document", "search_result"):
            texts.append(_block_text(block))
    text = ("" if role is Role.MODEL else "\n").join(filter(None, texts))
    return Message(role, text, tuple(calls), tuple(results))


def _blocks_of(content: object) -> list[Object]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else as_objects(content)


def _is_tool_block(block: Object) -> bool:
    return as_text(block.get("type")).endswith(("tool_use", "tool_result"))


def _awaits_server(reply: list[Object]) -> bool:
    """A tool of Anthropic's own is still to run, or its code made a call. Only results may then follow."""
    answered = {as_text(block.get("tool_use_id")) for block in reply}
    return any(
        as_object(block.get("caller")).get("type") not in (None, "direct")
        if block.get("type") == "tool_use"
        else as_text(block.get("type")).endswith("_tool_use") and as_text(block.get("id")) not in answered
        for block in reply
    )


def _read_call(block: Object) -> ToolCall:
    name, server = as_text(block.get("name")), as_text(block.get("server_name"))
    arguments = parsed_arguments(block.get("input"))
    return ToolCall(as_text(block.get("id")), f"{server}.{name}" if server else name, arguments)


def _read_result(block: Object) -> ToolResult:
    content, is_error = block.get("content"), block.get("is_error")
    if isinstance(content, dict):
        is_error = as_text(content.get("type")).endswith("_error") or is_error
        text = _block_text(content)
    else:
        text = "\n".join(filter(None, map(_block_text, _blocks_of(content))))
    return ToolResult(
        as_text(block.get("tool_use_id")), text, "", is_error if isinstance(is_error, bool) else None
    )


def _block_text(block: Object) -> str:
    kind = block.get("type")
    if kind == "web_fetch_result":
        block = as_object(block.get("content"))
    elif kind == "text":
        return as_text(block.get("text"))
    if source := as_object(block.get("source")):
        return as_text(source.get("data")) if source.get("type") == "text" else attachment(source)
    return written(pruned(block, _VOLATILE))


def _stated_ending(stop_reason: object) -> Ending:
    return _ENDINGS.get(as_text(stop_reason), Ending.FINISHED)


def _session(user_id: str) -> str | None:
    """Claude Code writes a JSON object here, and earlier versions `user_…_account_…_session_…`."""
    if user_id.startswith("{"):
        return as_text(as_object(parsed_arguments(user_id)).get("session_id")) or None
    return user_id.partition("_session_")[2] or None


def _event(kind: str, **fields: object) -> bytes:
    return event_bytes(encoded({"type": kind, **fields}), kind)


def _text_delta(index: int, text: str) -> bytes:
    return _event("content_block_delta", index=index, delta={"type": "text_delta", "text": text})
