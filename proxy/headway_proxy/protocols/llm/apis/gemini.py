"""Gemini's generateContent and streamGenerateContent, on the Gemini API and on Vertex AI.

Each field's name has two spellings, camel case and snake case.
"""

import re
from functools import cache
from typing import Any

import msgspec
from msgspec import Raw, Struct, field
from msgspec.structs import replace

from headway_proxy.protocols.base import StreamReader
from headway_proxy.protocols.event_streams import ArraySplitter, Event, event_bytes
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
    media_type,
    opened,
    whole_completion,
)
from headway_proxy.protocols.llm.dialect import API_ROOT, Dialect
from headway_proxy.protocols.llm.parsing import (
    NULL,
    Object,
    as_count,
    as_object,
    as_objects,
    as_text,
    attachment,
    decoded,
    encoded,
    items,
    members,
    scanned,
    starts_with,
    without,
    written,
)
from headway_proxy.protocols.llm.prompts import Prompt

GOOGLE_ROOT = r"/v1(?:alpha|beta)?\d?(?:/projects/[^/]+/locations/[^/]+)?"

_PREDICTS_EMBEDDINGS = r"/(?=[^/]*embedding)[^/]*:predict"  # Looking ahead keeps the search linear.
_ROUTE = re.compile(r"/(?:models|tunedModels|endpoints)/([^/:]+)(?::|%3[Aa])(?:streamG|g)enerateContent$")
_CACHE = rf"{GOOGLE_ROOT}/cachedContents(?:/[^/]+)?"
_ROLES = {"model": Role.MODEL, "assistant": Role.MODEL, "system": Role.SYSTEM}
_NOTE_KEY = "headway_note"
_CODE_TOOL = "code_execution"
_TOOL_PARTS = ("functionCall", "executableCode", "codeExecutionResult", "toolCall", "toolResponse")
_WRAPPERS = frozenset({"result", "output", "content", "return_value", "error"})
_REFUSALS = ("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR")
_FAILURES = ("OTHER", "MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE", "UNEXPECTED_TOOL_CALL")
_ENDINGS = {
    "MAX_TOKENS": Ending.CUT_OFF,
    **dict.fromkeys(_REFUSALS, Ending.REFUSED),
    **dict.fromkeys((*_FAILURES, "TOO_MANY_TOOL_CALLS", "MISSING_THOUGHT_SIGNATURE"), Ending.FAILED),
}
_MODALITIES = {"AUDIO": "audio", "IMAGE": "image", "DOCUMENT": "image", "VIDEO": "video"}
_BY_MODALITY = {
    "promptTokensDetails": "input_{}_tokens",
    "toolUsePromptTokensDetails": "input_{}_tokens",
    "cacheTokensDetails": "cache_{}_read_tokens",
    "candidatesTokensDetails": "output_{}_tokens",
}
_MOST_CANDIDATES = 8  # The API's own bound.


class Gemini(Dialect):
    name = "gemini"
    route = _ROUTE
    embeddings_route = rf":embedContent|:batchEmbedContents|{_PREDICTS_EMBEDDINGS}"
    usage_members = ("usageMetadata",)
    side_calls = (
        ("GET", rf"{API_ROOT}/models(?:/(?:gemini|gemma)[^/]*)?"),
        ("GET", r"/publishers/[^/]+/models(?:/[^/]+)?"),
        ("POST", r"/models/[^/]+:(?:countTokens|computeTokens|embedContent|batchEmbedContents)"),
        ("POST", rf"/publishers/[^/]+/models{_PREDICTS_EMBEDDINGS}"),
        *((method, _CACHE) for method in ("GET", "POST", "PATCH", "DELETE")),
    )

    def usage_in(self, answer: Object) -> Usage | None:
        return gemini_usage(answer)

    def read_prompt(self, path: str, body: bytes) -> Prompt:
        return GeminiPrompt(path, body)

    def is_streamed(self, path: str, content_type: str) -> bool:
        """On this route, plain JSON is a stream too."""
        return path.endswith("streamGenerateContent") or super().is_streamed(path, content_type)

    def read_stream(self, content_type: str, edits: Edits, limit: int) -> StreamReader[Completion] | None:
        if is_event_stream(content_type):
            return GeminiStream(edits, limit)
        return GeminiArrayStream(edits, limit) if media_type(content_type) == "application/json" else None

    def read_completion(self, body: bytes) -> Completion:
        return _replayed(body, Edits())[0] if _is_array(body) else super().read_completion(body)

    def wrapped_up(self, body: bytes) -> bytes:
        return _replayed(body, Edits(wrap_up=True))[1] if _is_array(body) else super().wrapped_up(body)

    def _is_answer(self, answer: Object) -> bool:
        return any(
            _member(answer, name) is not None for name in ("candidates", "promptFeedback", "usageMetadata")
        )

    def _completion(self, answer: Object) -> Completion:
        candidate = next(iter(as_objects(answer.get("candidates"))), {})
        stated = Ending.REFUSED if _is_blocked(answer) else _stated_ending(candidate)
        return whole_completion(
            read_parts(Role.MODEL, _parts_of(candidate)),
            stated,
            model=_member(answer, "modelVersion"),
            usage=gemini_usage(answer),
            error=answer.get("error") or (stated is Ending.FAILED and _candidate_error(candidate)),
        )

    def _wrapped_up(self, answer: Object) -> Object:
        answer = _unblocked(answer)
        answer["candidates"] = as_objects(answer.get("candidates")) or [{}]
        for candidate in answer["candidates"]:
            _wrap_up(candidate, owes_line=True, is_last=True)
        return answer


class _Request(Struct, rename="camel"):
    contents: list[Raw] | dict[str, Raw]
    tools: Raw = NULL
    tool_config: Raw = NULL
    generation_config: Raw = NULL
    snake_tool_config: Raw = field(default=NULL, name="tool_config")
    snake_generation_config: Raw = field(default=NULL, name="generation_config")


_decode_request = msgspec.json.Decoder(_Request).decode


class GeminiPrompt(Prompt):
    history_field = "contents"

    def __init__(self, path: str, body: bytes) -> None:
        self._request = request = scanned(_decode_request, body)
        contents = request.contents
        super().__init__(body, contents if isinstance(contents, list) else [Raw(encoded(contents))])
        if not contents or members(self._history[-1]).keys().isdisjoint(("parts", "role")):
            raise UnreadableError("the body holds no conversation")
        route = _ROUTE.search(path)
        self.model = route[1] if route else ""
        self.has_tools = len(request.tools) > len(NULL) and bool(_listed(request.tools))
        generation = _either(request.generation_config, request.snake_generation_config)
        calling = _member(_either(request.tool_config, request.snake_tool_config), "functionCallingConfig")
        self.needs_structure = (
            as_text(as_object(calling).get("mode")).upper() == "ANY"
            or _member(generation, "responseMimeType") not in (None, "text/plain")
            or any(
                _member(generation, name)
                for name in ("responseSchema", "responseJsonSchema", "responseFormat")
            )
            or _member(generation, "responseModalities") not in (None, [], ["TEXT"])
        )

    def _read(self, item: Object) -> Message:
        return read_parts(_ROLES.get(as_text(item.get("role")), Role.USER), _repeated(item.get("parts")))

    def _noted(self, index: int, note: str) -> list[object]:
        content = members(self._history[index])
        parts = _listed(content.get("parts"))
        for place, raw_part in reversed(list(enumerate(parts))):
            part = members(raw_part) if isinstance(raw_part, Raw) else {}
            name = _spelling(part, "functionResponse")
            if result := members(part.get(name)):
                response = with_note_member(result.get("response", NULL), note)
                parts[place] = part | {name: result | {"response": response}}
                break
        else:
            parts.append({"text": note})
        return [content | {"parts": parts}]

    def _switch_tools_off(self, request: Object) -> None:
        # The API refuses a calling mode where no function is declared.
        if any(_member(tool, "functionDeclarations") for tool in _repeated(decoded(self._request.tools))):
            name = _spelling(request, "toolConfig")
            config = members(request.get(name))
            request[name] = config | {_spelling(config, "functionCallingConfig"): {"mode": "NONE"}}


class GeminiStream(CompletionStream):
    """No event marks the end. The last one finishes every candidate, unless usage follows in one more."""

    def __init__(self, edits: Edits, limit: int) -> None:
        super().__init__(edits, limit)
        self._other_parts: list[Object] = []
        self._finished: dict[int, bool] = {}  # By candidate.
        self._owes_line: dict[int, bool] = {}
        self._awaits_usage = False
        self._counted: Object = {}

    def _pass(self, event: Event) -> bytes:
        awaited = self._awaits_usage
        passed = super()._pass(event)
        self.answered = self.answered or awaited
        if self._awaits_usage and not self.answered:
            self._held += passed
            return b""
        return passed

    def _data(self, event: Event) -> bytes:
        # An error in mid-stream comes as bare JSON.
        return event.raw if event.raw.lstrip().startswith(b"{") else super()._data(event)

    def _read(self, event: Event, payload: Object) -> bytes:
        if error := payload.get("error"):
            self._fail(error)
            return event.raw
        self._model = self._model or as_text(_member(payload, "modelVersion"))
        if payload.get("usageMetadata") or payload.get("usage_metadata"):
            self._counted = payload
        if not payload.get("candidates") and _is_blocked(payload):
            self._stated, self.answered = Ending.REFUSED, True
            payload = _unblocked(payload)
        for candidate in as_objects(payload.get("candidates")):
            self._read_candidate(candidate, len(event.raw))
        if self._stated is not None and all(self._finished.values()):
            self._awaits_usage = True
            self.answered = self.answered or gemini_usage(payload) is not None
        return self._framed(payload) if self._edits.wrap_up else event.raw

    def _read_candidate(self, candidate: Object, size: int) -> None:
        index = min(as_count(candidate["index"]), _MOST_CANDIDATES) if candidate.get("index") else 0
        may_be_last = "finishReason" in candidate or "finish_reason" in candidate
        is_last = may_be_last and bool(_finish_reason(candidate))
        self._finished[index] = is_last or self._finished.get(index, False)
        if index == 0:
            self._hear_parts(_parts_of(candidate), size)
            if is_last and self._stated is None:
                self._stated = _stated_ending(candidate)
                if self._stated is Ending.FAILED:
                    self._error = encoded({"error": _candidate_error(candidate)})
        if self._edits.wrap_up:
            self._owes_line[index] = _wrap_up(
                candidate, owes_line=self._owes_line.get(index, True), is_last=is_last
            )

    def _hear_parts(self, parts: list[Object], size: int) -> None:
        for part in parts:
            if part.get("thought"):
                self._add_output(as_text(part.get("text")), self._reasoning_watch)
            elif text := as_text(part.get("text")):
                self._hear_text(text)
            elif attached := read_parts(Role.MODEL, [part]).text:
                self._hear_text(attached)
            elif self._has_room_for(size // len(parts)):
                self._other_parts.append(part)

    def _reported_usage(self) -> Usage | None:
        return gemini_usage(self._counted)

    def _message(self) -> Message:
        return replace(read_parts(Role.MODEL, self._other_parts), text=self._text.decode())

    def _closing(self) -> bytes:
        candidates: list[Object] = [
            {
                "index": index,
                "content": {"role": "model", "parts": [{"text": ""}]},
                "finishReason": "MAX_TOKENS",
            }
            for index, finished in (self._finished or {0: False}).items()
            if not finished
        ]
        if self._edits.wrap_up:
            for candidate in candidates:
                _wrap_up(candidate, owes_line=self._owes_line.get(candidate["index"], True), is_last=True)
        return self._framed({"candidates": candidates, "modelVersion": self._model})

    def _framed(self, payload: Object) -> bytes:
        return event_bytes(encoded(payload))


class GeminiArrayStream(GeminiStream):
    """It reads a lone object too, since that has the same content type."""

    _splitter_type = ArraySplitter

    def __init__(self, edits: Edits, limit: int) -> None:
        super().__init__(edits, limit)
        self._is_array: bool | None = None
        self._has_sent = False

    def _pass(self, event: Event) -> bytes:
        if self._is_array is None and (start := event.raw.lstrip()):
            self._is_array = start.startswith(b"[")
        passed = super()._pass(event)
        self._has_sent = self._has_sent or bool(passed or self._held)
        return passed

    def _data(self, event: Event) -> bytes:
        return event.raw.lstrip(b"[, \t\r\n")

    def _framed(self, payload: Object) -> bytes:
        separator = b",\n" if self._has_sent else b"["
        return (separator if self._is_array else b"") + encoded(payload)

    def _closing(self) -> bytes:
        return super()._closing() + (b"]" if self._is_array else b"")


def gemini_usage(answer: Object) -> Usage | None:
    usage = as_object(_member(answer, "usageMetadata"))

    def count(name: str) -> int:
        return as_count(_member(usage, name))

    read = count("promptTokenCount") + count("toolUsePromptTokenCount")
    output = count("candidatesTokenCount") + count("thoughtsTokenCount")
    if not (read or output):
        return None
    details: dict[str, int] = {}
    for name, unit in _BY_MODALITY.items():
        for part in as_objects(_member(usage, name)):
            if modality := _MODALITIES.get(as_text(part.get("modality"))):
                key = unit.format(modality)
                details[key] = details.get(key, 0) + as_count(_member(part, "tokenCount"))
    tier = as_text(_member(usage, "serviceTier") or _member(usage, "trafficType")).lower()
    return Usage(read, output, count("cachedContentTokenCount"), 0, details, tier.removeprefix("on_demand_"))


def with_note_member(result: Raw, note: str) -> Object:
    """A function's result as an object. The note never takes the place of one of its members."""
    response, key = members(result), _NOTE_KEY
    if not response and (value := decoded(result)):
        response = {"result": value}
    while key in response:
        key += "_"
    return response | {key: note}


def media_text(data: str) -> str:
    """The SDK sends back in URL-safe base64 what it got in the standard alphabet."""
    return attachment(data.replace("-", "+").replace("_", "/"))


def _is_array(body: bytes) -> bool:
    return body.lstrip().startswith(b"[")


def _replayed(body: bytes, edits: Edits) -> tuple[Completion, bytes]:
    """An array that was read whole, and what the client gets for it."""
    stream = GeminiArrayStream(edits, 2 * len(body))
    forwarded = stream.feed(body)
    return stream.answer(None), forwarded + stream.release(None)


def read_parts(role: Role, parts: list[Object]) -> Message:
    texts, calls, results = [], [], []
    for part in parts:
        if part.get("thought"):
            continue
        if call := _read_call(part):
            calls.append(call)
        elif result := _read_result(part):
            results.append(result)
        else:
            texts.append(_part_text(part))
    text = ("" if role is Role.MODEL else "\n").join(filter(None, texts))
    return Message(role, text, tuple(calls), tuple(results))


def _part_text(part: Object) -> str:
    if data := as_object(_member(part, "inlineData") or _member(part, "fileData")):
        return media_text(as_text(data.get("data") or _member(data, "fileUri")))
    return as_text(part.get("text"))


def _read_call(part: Object) -> ToolCall | None:
    if code := as_object(_member(part, "executableCode")):
        return ToolCall(as_text(code.get("id")), _CODE_TOOL, {"code": code.get("code")})
    call = as_object(_member(part, "functionCall") or _member(part, "toolCall"))
    name = as_text(call.get("name") or _member(call, "toolType"))
    return ToolCall(as_text(call.get("id")), name, call.get("args") or {}) if name else None


def _read_result(part: Object) -> ToolResult | None:
    if run := as_object(_member(part, "codeExecutionResult")):
        failed = run.get("outcome") in ("OUTCOME_FAILED", "OUTCOME_DEADLINE_EXCEEDED")
        return ToolResult(as_text(run.get("id")), as_text(run.get("output")), _CODE_TOOL, failed or None)
    result = as_object(_member(part, "functionResponse") or _member(part, "toolResponse"))
    if not result:
        return None
    value = result.get("response")
    fields = as_object(value)
    if len(fields) == 1 and fields.keys() <= _WRAPPERS:
        (value,) = fields.values()
    text = "\n".join(filter(None, [written(value), *map(_part_text, as_objects(result.get("parts")))]))
    name = as_text(result.get("name") or _member(result, "toolType"))
    return ToolResult(as_text(result.get("id")), text, name, bool(fields.get("error")) or None)


def _finish_reason(candidate: Object) -> str:
    reason = as_text(_member(candidate, "finishReason"))
    return "" if reason == "FINISH_REASON_UNSPECIFIED" else reason


def _is_blocked(answer: Object) -> bool:
    return bool(_member(as_object(_member(answer, "promptFeedback")), "blockReason"))


def _stated_ending(candidate: Object) -> Ending:
    return _ENDINGS.get(_finish_reason(candidate).removeprefix("IMAGE_"), Ending.FINISHED)


def _candidate_error(candidate: Object) -> Object:
    return {"status": _finish_reason(candidate), "message": as_text(_member(candidate, "finishMessage"))}


def _wrap_up(candidate: Object, *, owes_line: bool, is_last: bool) -> bool:
    """Drop the candidate's calls and open its text, in place. Says whether the line is still owed."""
    parts = [part for part in _parts_of(candidate) if not any(_member(part, name) for name in _TOOL_PARTS)]
    first = next((part for part in parts if as_text(part.get("text")) and not part.get("thought")), None)
    if owes_line and first is None and is_last:
        parts.append(first := {"text": ""})
    if owes_line and first is not None:
        first["text"] = opened(first["text"])
    candidate["content"] = {"role": "model", "parts": parts or [{"text": ""}]}
    if is_last:
        candidate[_spelling(candidate, "finishReason")] = "STOP"
        candidate.pop(_spelling(candidate, "finishMessage"), None)
    return owes_line and first is None


def _unblocked(answer: Object) -> Object:
    """A wrap-up whose prompt was blocked still says that the task was stopped."""
    if not _is_blocked(answer):
        return answer
    return without(answer, _spelling(answer, "promptFeedback")) | {"candidates": [{"finishReason": "STOP"}]}


def _parts_of(candidate: Object) -> list[Object]:
    return _repeated(as_object(candidate.get("content")).get("parts"))


def _repeated(value: object) -> list[Object]:
    """The API takes one object where it documents a list."""
    return [value] if isinstance(value, dict) else as_objects(value)


def _listed(value: Raw | None) -> list[object]:
    return [value] if starts_with(value, b"{") else items(value)


def _either(camel: Raw, snake: Raw) -> Object:
    return as_object(decoded(camel) or decoded(snake))


def _member(holder: Object, name: str) -> Any:
    return holder[name] if name in holder else holder.get(_snake_case(name))


def _spelling(holder: Object, name: str) -> str:
    return _snake_case(name) if name not in holder and _snake_case(name) in holder else name


@cache
def _snake_case(name: str) -> str:
    return re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", name)
