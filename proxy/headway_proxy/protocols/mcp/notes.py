"""Write a note into a response by inserting bytes, so that no number or escape of the server's changes."""

import json
import re

from headway_proxy.protocols.mcp.jsonrpc import as_response, object_at, parse

_NOTE_URI = "headway://note"

_BEFORE_KEY, _BEFORE_VALUE = re.compile(r"[\s\ufeff{,]*+"), re.compile(r"[\s:]*+")
_read_value = json.JSONDecoder(strict=False, parse_int=str).raw_decode


def with_note(data: bytes, note: str) -> bytes | None:
    """None if the response has no place for a note."""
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
