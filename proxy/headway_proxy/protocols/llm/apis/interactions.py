"""Gemini's Interactions API, on the Gemini API and on Vertex AI."""

import re
from typing import ClassVar, Literal

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from headway_proxy.protocols.base import StreamReader
from headway_proxy.protocols.event_streams import Event, event_bytes
from headway_proxy.protocols.llm.apis.gemini import GOOGLE_ROOT, gemini_usage, media_text, with_note_member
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
from headway_proxy.protocols.llm.blocks import BlockStream
from headway_proxy.protocols.llm.completions import is_event_stream, opened, whole_completion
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
    extended,
    items,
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
from headway_proxy.protocols.refusals import as_plain_json

_STORED = rf"{GOOGLE_ROOT}/interactions/[^/]+"
_ROLES = {"user_input": Role.USER, "system_input": Role.SYSTEM, "model_output": Role.MODEL}
_MEDIA = ("image", "audio", "video", "document")
# Of other tools, the model alone is shown what they found.
_SHOWN_RESULTS = ("function_result", "code_execution_result", "mcp_server_tool_result")
_CUT_OFF = ("incomplete", "budget_exceeded", "requires_continuation")
_UNDER_WAY = ("queued", "in_progress")
# The same counts, as generateContent spells them.
_COUNTS = {
    "total_input_tokens": "promptTokenCount",
    "total_tool_use_tokens": "toolUsePromptTokenCount",
    "total_cached_tokens": "cachedContentTokenCount",
    "total_output_tokens": "candidatesTokenCount",
    "total_thought_tokens": "thoughtsTokenCount",
}
_COUNTS_BY_MODALITY = {
    "input_tokens_by_modality": "promptTokensDetails",
    "tool_use_tokens_by_modality": "toolUsePromptTokensDetails",
    "cached_tokens_by_modality": "cacheTokensDetails",
    "output_tokens_by_modality": "candidatesTokensDetails",
}


class GeminiInteractions(Dialect):
    name = "gemini-interactions"
    route = re.compile(rf"{GOOGLE_ROOT}/interactions$")
    side_calls = (("GET", _STORED), ("DELETE", _STORED), ("POST", rf"{_STORED}/cancel"))
    has_common_side_calls = True
    fetch_route = r"/interactions/(?!input_tokens)[^/]+(?:/cancel)?"
    usage_members = ("usage", "service_tier")

    def is_meant_by(self, request: Request) -> bool:
        is_for_google = "x-goog-api-key" in request.headers or "x-goog-api-client" in request.headers
        return is_for_google or "/locations/" in request.path or looks_like_a_prompt(request, "input")

    def refusal(self, problem: Reply) -> Reply:
        """The SDKs read an error only under this content type."""
        return as_plain_json(problem, decoded(problem.body))

    def usage_in(self, answer: Object) -> Usage | None:
        return interactions_usage(answer)

    def read_prompt(self, path: str, body: bytes) -> Prompt:
        return InteractionsPrompt(body)

    def read_stream(self, content_type: str, edits: Edits, limit: int) -> StreamReader[Completion] | None:
        return InteractionsStream(edits, limit) if is_event_stream(content_type) else None

    def _is_answer(self, answer: Object) -> bool:
        return isinstance(answer.get("status"), str) and answer["status"] not in _UNDER_WAY

    def _error(self, answer: Object) -> object:
        return _reported_error(answer)

    def _completion(self, answer: Object) -> Completion:
        return whole_completion(
            _read_output(_output_of(answer)),
            _stated_ending(answer),
            model=answer.get("model") or answer.get("agent"),
            usage=interactions_usage(answer),
            error=_reported_error(answer),
            completion_id=as_text(answer.get("id")),
        )

    def _wrapped_up(self, answer: Object) -> Object:
        output = _output_of(answer)
        text = {"type": "text", "text": opened(_read_output(output).text)}
        thoughts = [step for step in output if step.get("type") == "thought"]
        return _completed(answer) | {"steps": [*thoughts, {"type": "model_output", "content": [text]}]}


class _Request(Struct):
    model: str | None = None
    agent: str | None = None
    input: Raw = NULL
    previous_interaction_id: str | None = None
    continuation_token: Raw = NULL
    tools: Raw = NULL
    generation_config: Raw = NULL
    response_format: Raw = NULL
    response_mime_type: object = None
    response_modalities: object = None
    background: object = None
    stream: object = None


_decode_request = msgspec.json.Decoder(_Request).decode


class InteractionsPrompt(Prompt):
    history_field = "input"
    can_be_continued = True

    def __init__(self, body: bytes) -> None:
        self._request = request = scanned(_decode_request, body)
        super().__init__(body, _steps_in(request.input))
        self.model, self.continues = request.model or request.agent or "", request.previous_interaction_id
        if not (self.model and (self._history or self.continues)):
            raise UnreadableError("the body names no model, or holds no input")
        self.resumes = bool(decoded(request.continuation_token))
        self.has_tools = bool(request.agent or items(request.tools))
        choice = as_object(decoded(request.generation_config)).get("tool_choice")
        formats = decoded(request.response_format) or []
        self.needs_structure = (
            "any" in (choice, as_object(as_object(choice).get("allowed_tools")).get("mode"))
            or not all(map(_is_plain_text, formats if isinstance(formats, list) else [formats]))
            or request.response_mime_type not in (None, "text/plain")
            or request.response_modalities not in (None, [], ["text"])
            or bool(request.background and not request.stream)
        )

    def takes_note(self, index: int) -> bool:
        """A continuation token is good only with the input that it was given for."""
        return not self.resumes

    def _read(self, item: Object) -> Message:
        return _read_step(item)

    def _noted(self, index: int, note: str) -> list[object]:
        """Google asks that instructions after a call go at the end of its result."""
        step = members(self._history[index])
        name = "result" if self.message(index).results else "content"
        value = step.get(name, NULL)
        if starts_with(value, b'"'):
            return [step | {name: extended(value, f"\n\n{note}")}]
        if starts_with(value, b"{"):
            return [step | {name: with_note_member(value, note)}]
        blocks = items(value)
        if name == "result" and not (blocks and all(map(_is_content, blocks))):
            return [step | {name: with_note_member(value, note)}]
        return [step | {name: [*blocks, {"type": "text", "text": note}]}]

    def _switch_tools_off(self, request: Object) -> None:
        # An agent takes no `generation_config`, and a calling mode needs a function.
        kinds = [tool.get("type") for tool in as_objects(decoded(self._request.tools))]
        if "function" in kinds and not self._request.agent:
            request["generation_config"] = members(request.get("generation_config")) | {"tool_choice": "none"}


class _Token(Struct, gc=False):
    event_type: Literal["step.delta"]
    index: int
    delta: Object
    metadata: None = None


class InteractionsStream(BlockStream):
    _token_decoder = msgspec.json.Decoder(_Token)
    _empty_text_block: ClassVar[Object] = {"type": "model_output"}

    def __init__(self, edits: Edits, limit: int) -> None:
        super().__init__(edits, limit)
        self._interaction: Object = {}

    def _hear_token(self, token: _Token) -> bool:
        self._hear_delta(token.index, token.delta)
        return True

    def _read(self, event: Event, payload: Object) -> bytes:
        kind, index = payload.get("event_type"), payload.get("index")
        if usage := payload.get("usage") or as_object(payload.get("metadata")).get("total_usage"):
            self._usage = interactions_usage(self._interaction | {"usage": usage}) or self._usage
        if kind == "step.delta":
            delta = as_object(payload.get("delta"))
            self._hear_delta(index, delta)
            return self._pass_delta(event, delta, as_text(delta.get("text")))
        if kind == "step.start":
            return self._read_start(event, index, as_object(payload.get("step")))
        if kind == "step.stop":
            return self._pass_stop(event)
        if kind == "error" or payload.get("error"):
            self._fail(payload.get("error") or payload)
        elif "interaction" in payload:
            self._read_interaction(as_object(payload["interaction"]), is_last=kind == "interaction.completed")
        if not self._edits.wrap_up or self._error:
            return event.raw
        if self.answered:
            return self._last_events()
        return b"" if payload.get("status") == "requires_action" else event.raw

    def _read_start(self, event: Event, index: object, step: Object) -> bytes:
        if step.get("type") == "model_output" and (text := _read_step(step).text):
            self._hear_text(text)
            if self._edits.wrap_up:
                step = step | {"content": [self._text_delta(self._opening(text))]}
        return self._start_block(event, index, step, is_tool=_is_tool_step(step))

    def _hear_delta(self, index: object, delta: Object) -> None:
        kind = delta.get("type")
        if kind == "text" or kind in _MEDIA:
            self._hear_text(_content_text([delta]))
        elif kind == "arguments_delta":
            self._hear_arguments(index, as_text(delta.get("arguments")))
        elif kind == "thought_summary":
            self._add_output(as_text(as_object(delta.get("content")).get("text")), self._reasoning_watch)
        elif (block := self._tool_blocks.get(as_count(index))) and self._has_room_for(len(encoded(delta))):
            block.body = delta | block.body | without(delta, "type")  # Google's own tools send theirs whole.

    def _read_interaction(self, interaction: Object, *, is_last: bool) -> None:
        self._interaction = interaction = self._interaction | interaction
        self._id = as_text(interaction.get("id"))
        self._model = as_text(interaction.get("model") or interaction.get("agent"))
        if is_last:
            self._usage = interactions_usage(interaction) or self._usage
            self._stated, self.answered = _stated_ending(interaction), True
            if error := _reported_error(interaction):
                self._fail(error)

    def _message(self) -> Message:
        steps = [
            block.body | {"arguments": block.arguments.decode()} if block.arguments else block.body
            for block in self._tool_blocks.values()
        ]
        return replace(_read_output(steps), text=self._text.decode())

    def _closing(self) -> bytes:
        usage = self._usage_so_far()
        counted = {"total_input_tokens": usage.input_tokens, "total_output_tokens": usage.output_tokens}
        self._interaction |= {"usage": counted}
        return self._last_events() + event_bytes(b"[DONE]", "done")

    def _last_events(self) -> bytes:
        interaction = without(_completed(self._interaction), "steps")
        if not self._edits.wrap_up:
            interaction["status"] = "incomplete"
        return self._end_content() + _event("interaction.completed", interaction=interaction)

    def _start_event(self, index: int, block: Object) -> bytes:
        return _event("step.start", index=index, step=block)

    def _delta_event(self, index: int, delta: Object) -> bytes:
        return _event("step.delta", index=index, delta=delta)

    def _stop_event(self, index: int) -> bytes:
        return _event("step.stop", index=index)

    def _text_delta(self, text: str) -> Object:
        return {"type": "text", "text": text}


def interactions_usage(interaction: Object) -> Usage | None:
    stated = as_object(interaction.get("usage"))
    respelt: Object = {new: stated.get(name) for name, new in _COUNTS.items()}
    for name, new in _COUNTS_BY_MODALITY.items():
        respelt[new] = [
            {"modality": as_text(part.get("modality")).upper(), "tokenCount": part.get("tokens")}
            for part in as_objects(stated.get(name))
        ]
    usage = gemini_usage({"usageMetadata": respelt | {"serviceTier": interaction.get("service_tier")}})
    groundings = as_objects(stated.get("grounding_tool_count"))
    searches = sum(as_count(each.get("count")) for each in groundings if each.get("type") == "google_search")
    return usage and replace(usage, details={**usage.details, **counts(web_searches=searches)})


def _steps_in(value: Raw) -> list[Raw]:
    """The input may also be a string or content, which is one step of the user's."""
    if starts_with(value, b'"'):
        value = Raw(b'{"type":"text","text":%b}' % bytes(value))
    steps = [value] if starts_with(value, b"{") else items(value)
    if steps and _is_content(steps[0]):
        return [Raw(b'{"type":"user_input","content":[%b]}' % b",".join(steps))]
    if steps and "type" not in members(steps[-1]):
        raise UnreadableError("the input holds no steps")
    return steps


def _is_content(block: Raw) -> bool:
    return decoded(members(block).get("type", NULL)) in ("text", *_MEDIA)


def _is_plain_text(response_format: object) -> bool:
    stated = as_object(response_format)
    return stated.get("type") == "text" and stated.get("mime_type") in (None, "text/plain")


def _is_tool_step(step: Object) -> bool:
    return as_text(step.get("type")).endswith(("_call", "_result"))


def _output_of(interaction: Object) -> list[Object]:
    """A stored interaction shows its input too."""
    return [step for step in as_objects(interaction.get("steps")) if step.get("type") != "user_input"]


def _read_output(steps: list[Object]) -> Message:
    return merged(Role.MODEL, [_read_step(step) for step in steps], "")


def _read_step(step: Object) -> Message:
    kind = as_text(step.get("type"))
    if role := _ROLES.get(kind):
        return Message(role, _content_text(step.get("content"), "" if role is Role.MODEL else "\n"))
    if kind.endswith("_call"):
        name, server = (
            as_text(step.get("name")) or kind.removesuffix("_call"),
            as_text(step.get("server_name")),
        )
        arguments = parsed_arguments(step.get("arguments"))
        call = ToolCall(as_text(step.get("id")), f"{server}.{name}" if server else name, arguments)
        return Message(Role.MODEL, calls=(call,))
    if kind.endswith("_result"):
        call_id, is_error = as_text(step.get("call_id")), step.get("is_error")
        # What was not read must not pass for the same answer again.
        text = _content_text(step.get("result")) if kind in _SHOWN_RESULTS else attachment(call_id)
        result = ToolResult(call_id, text, as_text(step.get("name")), is_error if is_error is True else None)
        return Message(Role.USER if kind == "function_result" else Role.MODEL, results=(result,))
    return SILENCE


def _content_text(content: object, separator: str = "\n") -> str:
    if not isinstance(content, list):
        return written(content)
    return separator.join(filter(None, map(_block_text, content)))


def _block_text(block: object) -> str:
    stated = as_object(block)
    if stated.get("type") == "text":
        return as_text(stated.get("text"))
    if stated.get("type") in _MEDIA:
        return media_text(as_text(stated.get("data") or stated.get("uri")))
    return written(pruned(block))


def _reported_error(interaction: Object) -> object:
    if interaction.get("error") or interaction.get("status") not in ("failed", "cancelled"):
        return interaction.get("error")
    return next(iter(as_objects(interaction.get("errors"))), None) or {"status": interaction["status"]}


def _stated_ending(interaction: Object) -> Ending:
    return Ending.CUT_OFF if interaction.get("status") in _CUT_OFF else Ending.FINISHED


def _completed(interaction: Object) -> Object:
    """With a token, the SDK would ask for more."""
    return without(interaction, "continuation_token") | {"status": "completed"}


def _event(kind: str, **fields: object) -> bytes:
    return event_bytes(encoded({**fields, "event_type": kind}), kind)
