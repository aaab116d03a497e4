"""The OpenAI Responses API."""

import re

import msgspec
from msgspec import Raw, Struct

from headway_proxy.protocols.base import StreamReader
from headway_proxy.protocols.llm.apis.openai import SIDE_CALLS, requires_call, requires_json, with_user_note
from headway_proxy.protocols.llm.apis.responses.items import (
    SETTINGS,
    read_item,
    read_output,
    reported_error,
    responses_usage,
    stated_ending,
)
from headway_proxy.protocols.llm.apis.responses.socket import ResponsesSocket
from headway_proxy.protocols.llm.apis.responses.stream import ResponsesStream, wrapped_up
from headway_proxy.protocols.llm.base import Completion, Edits, Message, Role, UnreadableError, Usage
from headway_proxy.protocols.llm.completions import is_event_stream, whole_completion
from headway_proxy.protocols.llm.dialect import Dialect, looks_like_a_prompt
from headway_proxy.protocols.llm.parsing import (
    NULL,
    Object,
    as_object,
    as_objects,
    as_text,
    decoded,
    members,
    scanned,
    starts_with,
)
from headway_proxy.protocols.llm.prompts import Prompt
from headway_proxy.protocols.messages import Reply, Request
from headway_proxy.protocols.refusals import problem_reply

_STORED = r"/responses/resp_[^/]+"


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
    compaction_path = "/responses/compact"
    fetch_route = r"/responses/(?!input_tokens)[^/]+(?:/cancel)?"
    usage_members = ("usage", "service_tier", "output")
    socket = ResponsesSocket()

    def is_meant_by(self, request: Request) -> bool:
        return looks_like_a_prompt(request, "input")

    def sleeps_through_pauses(self, request: Request) -> bool:
        return _is_codex(request)

    def declined_socket(self, handshake: Request) -> Reply | None:
        """Codex falls back to HTTP on this status, where it can be given notes. The SDKs would raise."""
        if not _is_codex(handshake):
            return None
        detail = "Headway cannot add notes to a conversation over WebSocket. Send it as plain HTTP requests."
        return problem_reply(426, "websocket-declined", detail, proxy_error="http_request_denied")

    def usage_in(self, answer: Object) -> Usage | None:
        return responses_usage(answer)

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
        return reported_error(answer)

    def _completion(self, answer: Object) -> Completion:
        output = as_objects(answer.get("output"))
        return whole_completion(
            read_output(output),
            stated_ending(answer, output),
            model=answer.get("model"),
            usage=responses_usage(answer),
            error=reported_error(answer),
            completion_id=as_text(answer.get("id")),
        )

    def _wrapped_up(self, answer: Object) -> Object:
        return wrapped_up(answer)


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
        return [item for item in map(members, self._history) if decoded(item.get("type", NULL)) in SETTINGS]

    def _read(self, item: Object) -> Message:
        return read_item(item)

    def _noted(self, index: int, note: str) -> list[object]:
        return with_user_note(self._history[index], note, "input_text")

    def _switch_tools_off(self, request: Object) -> None:
        request["tool_choice"] = "none"


def _read_request(body: bytes) -> tuple[_Request, list[Raw]]:
    try:
        request = scanned(_decode_request, body)
    except UnreadableError:
        text_request = scanned(_decode_text_request, body)
        if not starts_with(text_request.input, b'"'):
            raise
        return text_request, [Raw(b'{"role":"user","content":%b}' % bytes(text_request.input))]
    return request, request.input or []


def _is_codex(request: Request) -> bool:
    return any("codex" in request.headers.get(name, "").lower() for name in ("Originator", "User-Agent"))
