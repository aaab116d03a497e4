"""The OpenAI Responses API."""

from itertools import takewhile

import msgspec
from msgspec import Raw, Struct

from headway_proxy.protocols.base import StreamReader
from headway_proxy.protocols.llm.apis.openai import requires_call, requires_json
from headway_proxy.protocols.llm.apis.responses_items import (
    LEADING,
    MESSAGE_ID,
    SETTINGS,
    completed,
    last_phase,
    message_item,
    read_item,
    read_output,
    reported_error,
    responses_usage,
    stated_ending,
)
from headway_proxy.protocols.llm.apis.responses_stream import ResponsesStream
from headway_proxy.protocols.llm.base import Completion, Edits, Message, Prompt, Role, UnreadableError
from headway_proxy.protocols.llm.parsing import (
    NULL,
    LazyPrompt,
    Object,
    as_object,
    as_objects,
    as_text,
    decoded,
    encoded,
    members,
    scanned,
    starts_with,
    with_openai_note,
)
from headway_proxy.protocols.llm.streams import is_event_stream, opened, whole_completion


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


def _read_request(body: bytes) -> tuple[_Request, list[Raw]]:
    try:
        request = scanned(_decode_request, body)
    except UnreadableError:
        text_request = scanned(_decode_text_request, body)
        if not starts_with(text_request.input, b'"'):
            raise
        return text_request, [Raw(b'{"role":"user","content":%b}' % bytes(text_request.input))]
    return request, request.input or []


class ResponsesPrompt(LazyPrompt):
    history_field = "input"

    def __init__(self, body: bytes) -> None:
        request, history = _read_request(body)
        self._request = request
        super().__init__(body, history)
        conversation = as_text(request.conversation) or as_text(as_object(request.conversation).get("id"))
        self.conversation = None if request.previous_response_id else conversation or None
        self.continues = request.previous_response_id or self.conversation
        self._is_stored = is_stored = as_text(as_object(decoded(request.prompt)).get("id")).startswith(
            "pmpt_"
        )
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
        return [item for item in map(members, self._history) if decoded(item.get("type", NULL)) in SETTINGS]

    def _read(self, item: Object) -> Message:
        return read_item(item)

    def _noted(self, index: int, note: str) -> list[object]:
        return with_openai_note(self._history[index], note, "input_text")

    def _switch_tools_off(self, request: Object) -> None:
        request["tool_choice"] = "none"


class OpenAIResponses:
    name = "openai-responses"

    def serves(self, path: str) -> bool:
        return path.rstrip("/").endswith("/responses")

    def read_prompt(self, path: str, body: bytes) -> Prompt:
        return ResponsesPrompt(body)

    def read_completion(self, body: bytes) -> Completion:
        response = _read_response(body)
        output = as_objects(response.get("output"))
        return whole_completion(
            read_output(output),
            stated_ending(response, output),
            model=response.get("model"),
            usage=responses_usage(response),
            error=reported_error(response),
            completion_id=as_text(response.get("id")),
        )

    def wrapped_up(self, body: bytes) -> bytes:
        response = _read_response(body)
        if reported_error(response):
            return body
        output = as_objects(response["output"])
        leading = takewhile(lambda item: item.get("type") != "message", output)
        kept = [item for item in leading if item.get("type") in LEADING]
        first = next((item for item in output if item.get("type") == "message"), {})
        head = {"id": first.get("id") or MESSAGE_ID} | last_phase(output)
        message = message_item(head, opened(read_output(output).text), "completed")
        return encoded(completed(response, [*kept, message]))

    def read_stream(self, content_type: str, edits: Edits, limit: int) -> StreamReader[Completion] | None:
        return ResponsesStream(edits, limit) if is_event_stream(content_type) else None


def _read_response(body: bytes) -> Object:
    response = as_object(decoded(body))
    if not (isinstance(response.get("output"), list) or reported_error(response)):
        raise UnreadableError("the answer has neither output nor an error")
    if response.get("status") in ("queued", "in_progress"):
        raise UnreadableError("the response is being made in the background")
    return response
