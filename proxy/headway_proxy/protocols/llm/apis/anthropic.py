"""The Anthropic Messages API and its threads, also as Vertex AI serves it."""

import re
from typing import ClassVar, Literal

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from headway_detectors.calls import Transport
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
from headway_proxy.protocols.llm.blocks import BlockStream
from headway_proxy.protocols.llm.completions import (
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
from headway_proxy.protocols.messages import Reply, Request
from headway_proxy.protocols.refusals import json_reply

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
_LOST_THREAD = {
    "type": "not_found_error",
    "message": "Headway changed the last answer of this thread. Send the whole conversation in a new thread.",
    "details": {"error_code": "thread_not_found"},
}
_THREAD_NOT_FOUND = json_reply({"type": "error", "error": _LOST_THREAD}, 404)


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

    def ask_for_history(self) -> Reply | None:
        return _THREAD_NOT_FOUND

    def read_prompt(self, path: str, body: bytes) -> Prompt:
        return AnthropicPrompt(path, body)

    def read_stream(self, content_type: str, edits: Edits, limit: int) -> StreamReader[Completion] | None:
        return AnthropicStream(edits, limit) if is_event_stream(content_type) else None

    def _is_answer(self, answer: Object) -> bool:
        return isinstance(answer.get("content"), list)

    def _completion(self, answer: Object) -> Completion:
        completion = whole_completion(
            read_blocks(Role.MODEL, answer.get("content")),
            _stated_ending(answer.get("stop_reason")),
            model=answer.get("model"),
            usage=anthropic_usage(as_object(answer.get("usage"))),
            error=answer.get("error"),
            completion_id=as_text(answer.get("id")),
        )
        return replace(completion, awaits_provider=_awaits_server(as_objects(answer.get("content"))))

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
    thread: object = None
    resumption: object = None


_decode_request = msgspec.json.Decoder(_Request).decode


class AnthropicPrompt(Prompt):
    history_field = "messages"

    def __init__(self, path: str, body: bytes, model: str = "") -> None:
        self._request = request = scanned(_decode_request, body)
        self.can_be_continued = bool(thread := as_object(request.thread))
        self.continues = as_text(thread.get("previous_message_id")) or None
        if request.messages or not self.continues:  # A paused turn goes on with none.
            require_roles(request.messages)
        self.resumes = not request.messages or bool(as_object(request.resumption).get("token"))
        super().__init__(body, request.messages)
        vertex = _VERTEX.search(path)
        self.model = request.model or (vertex[1] if vertex else model)
        if not self.model:
            raise UnreadableError("the body names no model")
        # A thread keeps the tools that it was created with.
        self.has_tools = bool(
            request.tools or request.mcp_servers or (self.continues and self._brings_results())
        )
        self.needs_structure = bool(
            as_object(request.tool_choice).get("type") in ("any", "tool")
            or as_object(decoded(request.output_config)).get("format")
            or decoded(request.output_format)
        )
        self.is_compaction = bool(decoded(request.compaction))
        self.session = _session(as_text(as_object(decoded(request.metadata)).get("user_id")))

    def takes_note(self, index: int) -> bool:
        # Such tokens are good only for the very messages that they were given for.
        if self.resumes or decoded(self._request.fallback_credit_token):
            return False
        # A paused turn goes on from blocks that are bound to all before them. A prefilled text is not.
        if any(block.get("type") != "text" for block in self._reply(range(index + 1, len(self)))):
            return False
        return not _awaits_server(self._reply(range(index - 1, -1, -1)))

    def _brings_results(self) -> bool:
        return any(self.message(index).results for index in range(len(self)))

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
        if not self.continues:  # A thread refuses another choice than its first, so there the note must do.
            request["tool_choice"] = {"type": "none"}


class _Token(Struct, gc=False):
    type: Literal["content_block_delta"]
    index: int
    delta: Object


class AnthropicStream(BlockStream):
    _token_decoder = msgspec.json.Decoder(_Token)
    _empty_text_block: ClassVar[Object] = {"type": "text", "text": ""}

    def __init__(self, edits: Edits, limit: int) -> None:
        super().__init__(edits, limit)
        self._counts: Object = {}

    def answer(self, fault: Transport | None) -> Completion:
        blocks = [block.body for block in self._tool_blocks.values()]
        return replace(super().answer(fault), awaits_provider=_awaits_server(blocks))

    def _hear_token(self, token: _Token) -> bool:
        self._hear_delta(token.index, token.delta)
        return True

    def _read(self, event: Event, payload: Object) -> bytes:
        kind = payload.get("type")
        if kind == "content_block_delta":
            delta = as_object(payload.get("delta"))
            self._hear_delta(payload.get("index"), delta)
            return self._pass_delta(event, delta, as_text(delta.get("text")))
        if kind == "content_block_start":
            return self._read_start(event, payload.get("index"), as_object(payload.get("content_block")))
        if kind == "content_block_stop":
            return self._pass_stop(event)
        if kind == "message_delta":
            return self._read_stop_reason(event, payload)
        if kind == "message_start":
            message = as_object(payload.get("message"))
            self._id, self._model = as_text(message.get("id")), as_text(message.get("model"))
            self._count(message)
        elif kind == "message_stop":
            unstated = self._stated is None
            self._stated, self.answered = self._stated or Ending.FINISHED, True
            return self._closing() if unstated and self._edits.wrap_up else event.raw
        elif kind == "error" or payload.get("error"):
            self._fail(payload.get("error") or payload)
        return event.raw

    def _read_start(self, event: Event, index: object, block: Object) -> bytes:
        is_tool = _is_tool_block(block)
        if not is_tool and (text := as_text(block.get("text"))):
            self._hear_text(text)
            if self._edits.wrap_up:
                block = block | {"text": self._opening(text)}
        return self._start_block(event, index, block, is_tool=is_tool)

    def _hear_delta(self, index: object, delta: Object) -> None:
        if text := as_text(delta.get("text")):
            self._hear_text(text)
        elif "partial_json" in delta:
            self._hear_arguments(index, as_text(delta["partial_json"]))
        else:
            self._add_output(as_text(delta.get("thinking")), self._reasoning_watch)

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

    def _start_event(self, index: int, block: Object) -> bytes:
        return _event("content_block_start", index=index, content_block=block)

    def _delta_event(self, index: int, delta: Object) -> bytes:
        return _event("content_block_delta", index=index, delta=delta)

    def _stop_event(self, index: int) -> bytes:
        return _event("content_block_stop", index=index)

    def _text_delta(self, text: str) -> Object:
        return {"type": "text_delta", "text": text}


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
