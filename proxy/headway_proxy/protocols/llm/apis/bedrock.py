"""Amazon Bedrock: Converse, and InvokeModel, which carries the format of the model's maker.

Both stream binary frames. `BedrockStream` hands their JSON to the reader of its format as server-sent
events, and makes frames of any events that the reader writes.
"""

import binascii
import re
from base64 import b64decode, b64encode
from collections.abc import Mapping
from typing import ClassVar
from urllib.parse import unquote

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from headway_detectors.calls import Transport
from headway_proxy.protocols.aws_events import MEDIA_TYPE, Frame, FrameSplitter, event_frame
from headway_proxy.protocols.base import Advice, StreamReader
from headway_proxy.protocols.event_streams import Event, EventSplitter, event_bytes
from headway_proxy.protocols.llm.apis.anthropic import AnthropicMessages, AnthropicPrompt, AnthropicStream
from headway_proxy.protocols.llm.apis.chat import ChatPrompt, ChatStream, OpenAIChat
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
from headway_proxy.protocols.llm.blocks import BlockStream, ToolBlock
from headway_proxy.protocols.llm.completions import CompletionStream, media_type, opened, whole_completion
from headway_proxy.protocols.llm.dialect import Dialect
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
    extended,
    items,
    members,
    parsed_arguments,
    scanned,
    starts_with,
    written,
)
from headway_proxy.protocols.llm.prompts import SILENCE, Prompt, require_roles
from headway_proxy.protocols.messages import Request

_EMBEDDINGS = r"/model/(?=[^/]*embed)[^/]++/invoke"

_MODEL = r"/model/([^/]+(?:/[^/]+)?)"  # Some clients leave the slash in an ARN as it is.
_MODEL_ID = re.compile(r"arn:aws|[a-z-]+\.[a-z]")
# The others refuse a turn that has both results and text.
_MIXES_RESULTS_AND_TEXT = re.compile(r"anthropic\.|amazon\.")
_ROLES = {"user": Role.USER, "assistant": Role.MODEL, "system": Role.SYSTEM}
_ENDINGS = {
    "max_tokens": Ending.CUT_OFF,
    "model_context_window_exceeded": Ending.CUT_OFF,
    "guardrail_intervened": Ending.REFUSED,
    "content_filtered": Ending.REFUSED,
    "refusal": Ending.REFUSED,
}
_TOOL_BLOCKS = frozenset({"toolUse", "toolResult"})
_MEDIA_BLOCKS = ("image", "document", "video", "audio")
_METRICS = "amazon-bedrock-invocationMetrics"
_ANTHROPIC, _CHAT = AnthropicMessages(), OpenAIChat()


class _Bedrock(Dialect):
    side_calls = (
        ("POST", rf"{_MODEL}/count-tokens"),
        ("POST", _EMBEDDINGS),
        ("POST", r"/guardrail/[^/]+/version/[^/]+/apply|/guardrail-checks/invoke"),
        ("GET", r"/(?:inference-profiles|foundation-models)(?:/[^/]+)?"),
    )

    def model_at(self, path: str) -> str:
        """Of an ARN, the part that tells the model and its rate."""
        return unquote(named[1]).rpartition("/")[2] if (named := self.route.search(path)) else ""

    def is_meant_by(self, request: Request) -> bool:
        named = self.route.search(request.path)
        return "X-Amz-Date" in request.headers or bool(named and _MODEL_ID.match(unquote(named[1])))

    def read_stream(self, content_type: str, edits: Edits, limit: int) -> StreamReader[Completion] | None:
        return BedrockStream(edits, limit) if media_type(content_type) == MEDIA_TYPE else None

    def _is_answer(self, answer: Object) -> bool:
        return isinstance(answer.get("output"), dict)

    def _completion(self, answer: Object) -> Completion:
        return whole_completion(
            _read_blocks(Role.MODEL, _reply_blocks(answer)),
            _stated_ending(answer),
            model=_routed_model(answer),
            usage=_converse_usage(answer),
            error=self._error(answer),
        )

    def _wrapped_up(self, answer: Object) -> Object:
        blocks = [block for block in _reply_blocks(answer) if _TOOL_BLOCKS.isdisjoint(block)]
        first = next((block for block in blocks if "text" in block), None)
        if first is None:
            blocks.append(first := {})
        first["text"] = opened(as_text(first.get("text")))
        message = {"role": "assistant", "content": blocks}
        return answer | {"output": {"message": message}, "stopReason": "end_turn"}


class BedrockConverse(_Bedrock):
    name = "bedrock-converse"
    route = re.compile(rf"{_MODEL}/converse(?:-stream)?$")

    def read_prompt(self, path: str, body: bytes) -> Prompt:
        return ConversePrompt(self.model_at(path), body)


class BedrockInvoke(_Bedrock):
    """The body shows its format, since an inference profile's id does not. Amazon's own is Converse's."""

    name = "bedrock-invoke"
    route = re.compile(rf"(?!{_EMBEDDINGS}){_MODEL}/invoke(?:-with-response-stream)?$")
    embeddings_route = _EMBEDDINGS

    def read_prompt(self, path: str, body: bytes) -> Prompt:
        model = self.model_at(path)
        if scanned(_decode_version, body).anthropic_version:
            return AnthropicPrompt(path, body, model)
        prompt = ConversePrompt(model, body)
        if not prompt.has_untyped_blocks:
            prompt_as_chat = ChatPrompt(path, body)
            prompt_as_chat.model, prompt_as_chat.hides_usage = model, False
            return prompt_as_chat
        return prompt

    def usage_in_headers(self, headers: Mapping[str, str]) -> Usage | None:
        """InvokeModel states it there for every model, whatever its body is like."""
        if "X-Amzn-Bedrock-Input-Token-Count" not in headers:
            return None
        kinds = ("Input", "Output", "Cache-Read-Input", "Cache-Write-Input")
        stated = (headers.get(f"X-Amzn-Bedrock-{kind}-Token-Count", "") for kind in kinds)
        return _usage(*(int(text) if text.isdecimal() and len(text) < 13 else 0 for text in stated))

    def read_completion(self, body: bytes) -> Completion:
        maker = _maker_of(body)
        return maker.read_completion(body) if maker else super().read_completion(body)

    def wrapped_up(self, body: bytes) -> bytes:
        maker = _maker_of(body)
        return maker.wrapped_up(body) if maker else super().wrapped_up(body)


class _Version(Struct):
    anthropic_version: object = None


class _ToolConfig(Struct, rename="camel"):
    tools: list[Raw] | None = None
    tool_choice: object = None


class _Request(Struct, rename="camel"):
    messages: list[Raw]
    tool_config: _ToolConfig | None = None
    output_config: Raw = NULL


_decode_version = msgspec.json.Decoder(_Version).decode
_decode_request = msgspec.json.Decoder(_Request).decode


class ConversePrompt(Prompt):
    history_field = "messages"

    def __init__(self, model: str, body: bytes) -> None:
        request = scanned(_decode_request, body)
        require_roles(request.messages)
        super().__init__(body, request.messages)
        tools = request.tool_config or _ToolConfig()
        self.model, self.has_tools = model, bool(tools.tools)
        self.needs_structure = bool(
            as_object(tools.tool_choice).keys() & {"any", "tool"}
            or as_object(decoded(request.output_config)).get("textFormat")
        )

    @property
    def has_untyped_blocks(self) -> bool:
        """In Chat Completions, content is a string or parts that each have a `type`."""
        blocks = as_objects(self._item(len(self) - 1).get("content"))
        return bool(blocks) and "type" not in blocks[0]

    def _read(self, item: Object) -> Message:
        role = _ROLES.get(as_text(item.get("role")))
        return _read_blocks(role, as_objects(item.get("content"))) if role else SILENCE

    def _noted(self, index: int, note: str) -> list[object]:
        message = members(self._history[index])
        blocks = items(message.get("content"))
        results = [at for at, block in enumerate(blocks) if "toolResult" in members(block)]
        if results and not _MIXES_RESULTS_AND_TEXT.search(self.model):
            result = members(members(blocks[results[-1]])["toolResult"])
            blocks[results[-1]] = {
                "toolResult": result | {"content": _with_text(result.get("content"), note)}
            }
        else:
            blocks.append({"text": note})
        return [message | {"content": blocks}]

    def _switch_tools_off(self, request: Object) -> None:
        """Converse has no such choice, and a history with calls needs its tools. The note must do."""


class ConverseStream(BlockStream):
    """Each event is `{type: body}`, as Amazon's models also send it through InvokeModel.

    Only a tool's block has a start. Any other opens with its first delta.
    """

    _empty_text_block: ClassVar[Object] = {}
    _dropped: int | None = None  # The latest block of a tool, which a wrap-up leaves out.

    def _read(self, event: Event, payload: Object) -> bytes:
        if error := payload.get("error"):
            self._fail(error)
        elif "metadata" in payload:
            metadata = as_object(payload["metadata"])
            self._usage, self._model = _converse_usage(metadata), _routed_model(metadata)
            self.answered = self._stated is not None
        elif "messageStop" in payload:
            stop = as_object(payload["messageStop"])
            self._stated, self.answered = _stated_ending(stop), self._usage is not None
            if self._edits.wrap_up:
                stopped = payload | {"messageStop": stop | {"stopReason": "end_turn"}}
                return self._end_content() + event_bytes(encoded(stopped))
        elif kind := next((name for name in payload if name.startswith("contentBlock")), None):
            rewritten = self._read_block_event(kind, as_object(payload[kind]), len(event.raw))
            return event.raw if rewritten is None else rewritten
        return event.raw

    def _read_block_event(self, kind: str, body: Object, size: int) -> bytes | None:
        """What a wrap-up's client gets for it."""
        index = as_count(body.get("contentBlockIndex"))
        start, delta = as_object(body.get("start")), as_object(body.get("delta"))
        if not _TOOL_BLOCKS.isdisjoint(start):
            self._dropped = index
            if self._has_room_for(size):
                self._tool_blocks[index] = ToolBlock(start)
        self._hear_delta(index, delta)
        is_stop = kind == "contentBlockStop"
        if not self._edits.wrap_up:
            self._open_block = None if is_stop else index
            return None
        if index == self._dropped or not _TOOL_BLOCKS.isdisjoint(delta):
            return b""
        if is_stop:
            return self._stop_block()
        if text := as_text(delta.get("text")):
            body = body | {"delta": self._text_delta(self._opening(text))}
        if self._open_block is None:
            self._send_block(start)
        return _event(kind, body | {"contentBlockIndex": self._open_block})

    def _hear_delta(self, index: int, delta: Object) -> None:
        if "text" in delta:
            self._hear_text(as_text(delta["text"]))
        elif "reasoningContent" in delta:
            self._add_output(as_text(as_object(delta["reasoningContent"]).get("text")), self._reasoning_watch)
        elif not _TOOL_BLOCKS.isdisjoint(delta):
            arguments = written(as_object(delta.get("toolUse")).get("input"))
            piece = arguments or "".join(map(_block_text, as_objects(delta.get("toolResult"))))
            self._hear_arguments(index, piece)

    def _start_event(self, index: int, block: Object) -> bytes:
        return b""

    def _delta_event(self, index: int, delta: Object) -> bytes:
        return _event("contentBlockDelta", {"delta": delta, "contentBlockIndex": index})

    def _stop_event(self, index: int) -> bytes:
        return _event("contentBlockStop", {"contentBlockIndex": index})

    def _text_delta(self, text: str) -> Object:
        return {"text": text}

    def _message(self) -> Message:
        blocks = [
            {kind: as_object(block.body[kind]) | {"input": text, "content": [{"text": text}]}}
            for block in self._tool_blocks.values()
            for kind in _TOOL_BLOCKS & block.body.keys()
            for text in [block.arguments.decode()]
        ]
        return replace(_read_blocks(Role.MODEL, blocks), text=self._text.decode())

    def _closing(self) -> bytes:
        output = self._usage_so_far().output_tokens
        usage = {"inputTokens": 0, "outputTokens": output, "totalTokens": output}
        return (
            self._end_content()
            + _event("messageStop", {"stopReason": "end_turn" if self._edits.wrap_up else "max_tokens"})
            + _event("metadata", {"usage": usage, "metrics": {"latencyMs": 0}})
        )


class BedrockStream:
    """A frame that its reader leaves as it is keeps its bytes."""

    def __init__(self, edits: Edits, limit: int) -> None:
        self.rewrites = edits.wrap_up
        self._edits, self._limit = replace(edits, ask_usage=False), limit  # Bedrock always states usage.
        self._splitter = FrameSplitter(limit)
        self._reader: CompletionStream = ConverseStream(edits, limit)
        self._is_invoke = False
        self._metrics: Object = {}
        self._last_event, self._last_frame = b"", b""
        self._held = bytearray()  # Frames that came after the answer's end.

    @property
    def answered(self) -> bool:
        return self._reader.answered

    @property
    def ends_early(self) -> bool:
        return self._reader.ends_early

    def feed(self, chunk: bytes) -> bytes:
        forwarded = []
        for frame in self._splitter.feed(chunk):
            if self.answered:
                self._held += frame.raw
            elif (event := self._event_in(frame)) is None:
                forwarded.append(b"" if self.rewrites and frame.headers is None else frame.raw)
            else:
                self._last_event, self._last_frame = event, frame.raw
                forwarded.append(self._framed(self._reader.feed(event)))
        return b"".join(forwarded)

    def answer(self, fault: Transport | None) -> Completion:
        completion, metrics = self._reader.answer(fault), self._metrics
        if not metrics or (completion.usage and not completion.is_usage_partial):
            return completion
        kinds = ("input", "output", "cacheReadInput", "cacheWriteInput")
        usage = _usage(*(as_count(metrics.get(f"{kind}TokenCount")) for kind in kinds))
        # Only the last chunk has them, so a stream in a format that is not known has ended well too.
        ending = Ending.FINISHED if completion.ending is Ending.BROKEN else completion.ending
        return replace(completion, ending=ending, usage=usage, fault=None, is_usage_partial=False)

    def release(self, advice: Advice | None) -> bytes:
        last = self._framed(self._reader.release(advice))
        return last if self.ends_early else last + self._held + self._splitter.rest()

    def _event_in(self, frame: Frame) -> bytes | None:
        """The frame as a server-sent event, if it can be read."""
        if frame.headers is None:
            return None
        try:
            payload = self._payload(frame.headers, frame.payload)
        except (UnreadableError, binascii.Error):
            return None
        return event_bytes(payload.replace(b"\n", b" ").replace(b"\r", b" "))

    def _payload(self, headers: Mapping[bytes, bytes], data: bytes) -> bytes:
        if headers.get(b":message-type", b"event") != b"event":
            kind = headers.get(b":exception-type") or headers.get(b":error-code", b"")
            message = headers.get(b":error-message", data)
            error = {"type": kind.decode(errors="replace"), "message": message.decode(errors="replace")}
            return encoded({"error": error})
        if (kind := headers.get(b":event-type", b"")) != b"chunk":
            return b"{%b:%b}" % (encoded(kind.decode(errors="replace")), data)
        data = b64decode(as_text(as_object(decoded(data)).get("bytes")).encode())
        if not self._is_invoke:
            self._is_invoke, first = True, as_object(decoded(data))
            if "type" in first or "choices" in first:
                self._reader = (AnthropicStream if "type" in first else ChatStream)(self._edits, self._limit)
        if _METRICS.encode() in data:
            self._metrics = as_object(as_object(decoded(data)).get(_METRICS))
        return data

    def _framed(self, events: bytes) -> bytes:
        if events == self._last_event:
            return self._last_frame
        return b"".join(map(self._frame_for, EventSplitter(len(events)).feed(events)))

    def _frame_for(self, event: Event) -> bytes:
        if event.raw == self._last_event:
            return self._last_frame
        if not (data := event.data).startswith(b"{"):
            return b""  # Chat's `[DONE]`, which Bedrock does not send.
        if self._is_invoke:
            return event_frame("chunk", b'{"bytes":"%b"}' % b64encode(data))
        return b"".join(event_frame(kind, bytes(body)) for kind, body in members(data).items())


def _maker_of(body: bytes) -> Dialect | None:
    """The API that an answer of InvokeModel is in, unless that is Converse."""
    answer = members(body)
    return _CHAT if "choices" in answer else _ANTHROPIC if "content" in answer else None


def _reply_blocks(answer: Object) -> list[Object]:
    return as_objects(as_object(as_object(answer.get("output")).get("message")).get("content"))


def _read_blocks(role: Role, blocks: list[Object]) -> Message:
    texts, calls, results = [], [], []
    for block in blocks:
        if call := as_object(block.get("toolUse")):
            arguments = parsed_arguments(call.get("input"))
            calls.append(ToolCall(as_text(call.get("toolUseId")), as_text(call.get("name")), arguments))
        elif result := as_object(block.get("toolResult")):
            text = "\n".join(filter(None, map(_block_text, as_objects(result.get("content")))))
            # Clients say "success" of whatever did not raise, so only "error" is evidence.
            is_error = result.get("status") == "error" or None
            results.append(ToolResult(as_text(result.get("toolUseId")), text, "", is_error))
        else:
            texts.append(_block_text(block))
    text = ("" if role is Role.MODEL else "\n").join(filter(None, texts))
    return Message(role, text, tuple(calls), tuple(results))


def _block_text(block: Object) -> str:
    """Reasoning and cache points say nothing."""
    if "text" in block:
        return as_text(block["text"])
    if guarded := as_object(block.get("guardContent")):  # A client moves it to the latest message each turn.
        return as_text(as_object(guarded.get("text")).get("text")) or _media_text(guarded)
    if cited := as_object(block.get("citationsContent")):
        return "".join(as_text(part.get("text")) for part in as_objects(cited.get("content")))
    return written(block.get("json", block.get("searchResult"))) or _media_text(block)


def _media_text(block: Object) -> str:
    return "".join(
        attachment(as_object(block[kind]).get("source")) for kind in _MEDIA_BLOCKS if kind in block
    )


def _with_text(content: Raw | None, text: str) -> list[object]:
    """Some models read only one block of a result, so a last text takes it in."""
    blocks = items(content)
    last = members(blocks[-1]).get("text") if blocks else None
    if last is not None and starts_with(last, b'"'):
        return [*blocks[:-1], {"text": extended(last, f"\n\n{text}")}]
    return [*blocks, {"text": text}]


def _stated_ending(holder: Object) -> Ending:
    return _ENDINGS.get(as_text(holder.get("stopReason")), Ending.FINISHED)


def _routed_model(holder: Object) -> str:
    """The model that a prompt router chose."""
    router = as_object(as_object(holder.get("trace")).get("promptRouter"))
    return as_text(router.get("invokedModelId")).rpartition("/")[2]


def _converse_usage(holder: Object) -> Usage | None:
    if not (usage := as_object(holder.get("usage"))):
        return None
    # Through InvokeModel, Amazon's models spell the cache's counts in the second way.
    kinds = ("input", "output", "cacheReadInput", "cacheWriteInput")
    stated = (usage.get(f"{kind}Tokens", usage.get(f"{kind}TokenCount")) for kind in kinds)
    by_ttl = {
        as_text(each.get("ttl")): each.get("inputTokens") for each in as_objects(usage.get("cacheDetails"))
    }
    return replace(
        _usage(*map(as_count, stated)),
        details=counts(cache_write_1h_tokens=by_ttl.get("1h")),
        service_tier=as_text(as_object(holder.get("serviceTier")).get("type")),
    )


def _usage(fresh: int, output: int, read: int, cached: int) -> Usage:
    return Usage(fresh + read + cached, output, read, cached)


def _event(kind: str, body: Object) -> bytes:
    return event_bytes(encoded({kind: body}))
