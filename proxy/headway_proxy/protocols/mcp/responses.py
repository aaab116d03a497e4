"""Read an MCP response as a step's result, add a note to it, or write a refusal in its place."""

import json
import math
import re
import secrets
from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from headway_detectors.calls import Result, Transport
from headway_detectors.verdict import Decision
from headway_proxy.protocols.base import Advice, InputRequest, Refusal, stand_in
from headway_proxy.protocols.event_streams import Event, EventSplitter
from headway_proxy.protocols.mcp.jsonrpc import (
    Message,
    as_response,
    batch_bytes,
    error_bytes,
    object_at,
    parse,
    result_bytes,
)
from headway_proxy.protocols.mcp.requests import Envelope
from headway_proxy.protocols.messages import Reply
from headway_proxy.protocols.refusals import http_refusal

# The client settles these by itself and calls again: headers, a capability, the version, a page to visit.
_NEGOTIATING_ERRORS = (-32020, -32021, -32022, -32042)

_NOTE_URI = "headway://note"

_BEFORE_KEY, _BEFORE_VALUE = re.compile(r"[\s\ufeff{,]*+"), re.compile(r"[\s:]*+")
_read_value = json.JSONDecoder(strict=False, parse_int=str).raw_decode

_EVENT_ID = re.compile(rb"(?:^|[\r\n])id:")
_LINE_BREAK = re.compile(rb"[\r\n]")

# The statuses of a REST refusal. They lie outside the range that JSON-RPC and MCP give meanings to.
_ERROR_CODES = {Decision.STOP: 400, Decision.PAUSE: 423}


def read_answer(message: Message) -> Result | None:
    """What the tool said, without the protocol's wrapping. None if the outcome is still to come."""
    if (error := message.get("error")) is not None:
        if object_at(message, "error").get("code") in _NEGOTIATING_ERRORS:
            return None
        return Result(msgspec.json.encode({"error": error}), is_error=True)
    result = object_at(message, "result")
    if result.get("resultType") == "input_required":
        return InputRequest()
    is_handle = "task" in result and "content" not in result
    if is_handle or result.get("resultType") not in (None, "complete"):
        return None
    is_error = result.get("isError") is True
    blocks, structured = result.get("content", result.get("contents")), result.get("structuredContent")
    if not isinstance(blocks, list):
        if structured is None:
            return Result(msgspec.json.encode(message.get("result")), is_error=is_error)
        blocks = []
    texts, attachments = _read_blocks(blocks)
    text = "\n".join(texts)
    if (is_error and text) or _adds_nothing(structured, text):
        return Result("\n".join([*texts, *attachments]), is_error=is_error)
    return Result(msgspec.json.encode(_with_the_rest(structured, texts, attachments)), is_error=is_error)


def with_note(data: bytes, note: str) -> bytes | None:
    """It inserts bytes, so that no number or escape of the server's changes. None if there is no place."""
    message = as_response(parse(data)) or {}
    result = object_at(message, "result")
    if isinstance(object_at(message, "error").get("message"), str):
        path, addition = ("error", "message"), json.dumps(f"\n{note}")[1:-1]
    elif isinstance(blocks := result.get("content"), list):
        path, addition = ("result", "content"), _next_item(blocks, {"type": "text", "text": note})
    elif isinstance(blocks := result.get("contents"), list):
        item = {"uri": _NOTE_URI, "mimeType": "text/plain", "text": note}
        path, addition = ("result", "contents"), _next_item(blocks, item)
    else:
        return None
    text = data.decode("utf-8", "surrogateescape")
    try:
        closing = _span(text, path)[1] - 1
        text = text[:closing] + addition + text[closing:]
        if result.get("ttlMs"):  # A cached note would be shown again when it is no longer true.
            start, end = _span(text, ("result", "ttlMs"))
            text = f"{text[:start]}0{text[end:]}"
    except (ValueError, RecursionError):
        return None
    return text.encode("utf-8", "surrogateescape")


class ReplyStream:
    """A reply that comes as an event stream. Only the event with the response waits for its verdict."""

    rewrites = ends_early = False

    def __init__(self, limit: int, headers: Mapping[str, str]) -> None:
        self._headers = headers
        self._splitter = EventSplitter(limit)
        self._held: list[Event] = []  # The response's event, and any that came with it.
        self._response: Message | None = None
        self._resumable = self._passed_unread = False

    @property
    def answered(self) -> bool:
        return self._response is not None

    def feed(self, chunk: bytes) -> bytes:
        passing = []
        for event in self._splitter.feed(chunk):
            if self._response is None:
                self._read(event)
            if self._response is None:
                passing.append(event.raw)
            else:
                self._held.append(event)
        return b"".join(passing)

    def answer(self, fault: Transport | None) -> Result | None:
        if self._response is not None:
            result = read_answer(self._response)
            return result and replace(result, status=200, headers=self._headers)
        if self._passed_unread:
            return Result(unread_checksum=secrets.token_hex(12))
        if self._resumable and fault is not Transport.TIMEOUT:
            return None  # The client will fetch the rest with a GET.
        return Result(fault=fault or Transport.UNREACHABLE)

    def release(self, advice: Advice | None) -> bytes:
        held = [event.raw for event in self._held]
        if advice and held and (noted := with_note(self._held[0].data, advice.text)):
            held[0] = self._held[0].with_data(_LINE_BREAK.sub(b" ", noted))
        return b"".join(held) + self._splitter.rest()

    def _read(self, event: Event) -> None:
        if not event.whole:
            self._passed_unread = True
        elif event.name in ("", "message"):
            # Whatever its id: a POST holds one request, and the server's own requests have a method.
            self._response = as_response(parse(event.data))
            self._resumable = self._resumable or _EVENT_ID.search(event.raw) is not None


def refusal_reply(envelope: Envelope, refusal: Refusal) -> Reply:
    """In a form that reaches the model and keeps every client connected."""
    if not envelope.requests:  # No client would match an answer that lacks its id.
        return http_refusal(refusal)
    verdict = refusal.verdict
    opening = "Stopped by Headway:" if verdict.decision is Decision.STOP else "Paused by Headway:"
    sentences = [opening, verdict.detail, "This call was not sent.", verdict.advice]
    members: dict[str, object] = {
        "run": refusal.run_id,
        "decision": verdict.decision,
        "reason": verdict.reason,
        "scope": verdict.scope,
    }
    if refusal.seconds_left is not None:
        members["retry_after"] = seconds = max(math.ceil(refusal.seconds_left), 1)
        sentences.append(f"The refusal ends by itself in {seconds} s.")
    text = " ".join(filter(None, sentences))
    result = {
        "content": [{"type": "text", "text": text}],
        "isError": True,
        "resultType": "complete",  # Required from 2026-07-28 on, and ignored before.
        "_meta": {"headway": members},
    }
    answers = [
        result_bytes(asked.id, result)
        if asked.expects_tool_result
        else error_bytes(asked.id, _ERROR_CODES[verdict.decision], text, members)
        for asked in envelope.requests
    ]
    headers = [
        ("Content-Type", "application/json"),
        ("Cache-Control", "no-store"),
        ("Proxy-Status", "headway; error=http_request_denied"),
        *refusal.headers,
    ]
    body = batch_bytes(answers) if envelope.is_batch else answers[0]
    if envelope.is_answered_elsewhere:  # If it cannot be put on the client's stream, only the status is read.
        return Reply(_ERROR_CODES[verdict.decision], opening.rstrip(":"), headers, body)
    return Reply(200, "OK", headers, body)


def _read_blocks(blocks: list[object]) -> tuple[list[str], list[str]]:
    """The texts, and a line for each block that is not text."""
    texts, attachments = [], []
    for block in blocks:
        fields = (object_at(block, "resource") or block) if isinstance(block, dict) else {}
        text, data = fields.get("text"), fields.get("data", fields.get("blob"))
        if isinstance(text, str):
            texts.append(text)
        elif isinstance(data, str):
            attachments.append(stand_in(data))
        elif fields.get("type") == "resource_link":
            attachments.append(f"[link {fields.get('name')} {fields.get('uri')}]")
        else:
            attachments.append(msgspec.json.encode(block).decode())
    return texts, attachments


def _adds_nothing(structured: object, text: str) -> bool:
    """SDKs wrap the text of a tool that returns a string in an object of one field."""
    if isinstance(structured, dict):
        return list(structured.values()) == [text] or (not structured and bool(text))
    return structured is None or structured == text


def _with_the_rest(structured: object, texts: list[str], attachments: list[str]) -> object:
    """Structured content, with whatever the blocks say beside the copy of it that they should hold."""
    remarks = "\n".join(text for text in texts if not text.lstrip().startswith(("{", "[")))
    if not remarks and not attachments:
        return structured
    fields = dict(structured) if isinstance(structured, dict) else {"result": structured}
    if remarks and remarks not in fields.values():
        fields["_message" if "message" in fields else "message"] = remarks
    return {**fields, "_attachments": attachments} if attachments else fields


def _next_item(items: list[object], item: object) -> str:
    return ("," if items else "") + json.dumps(item, separators=(",", ":"))


def _span(text: str, path: tuple[str, ...]) -> tuple[int, int]:
    """Where the value under these keys starts and ends. Of a repeated key, parsers keep the last."""
    start = end = 0
    for wanted in path:
        at = start
        while text[(at := _skip(_BEFORE_KEY, text, at))] != "}":
            key, at = _read_value(text, at)
            value_start = _skip(_BEFORE_VALUE, text, at)
            _, at = _read_value(text, value_start)
            if key == wanted:
                start, end = value_start, at
    return start, end


def _skip(filler: re.Pattern[str], text: str, at: int) -> int:
    found = filler.match(text, at)
    return found.end() if found else at
