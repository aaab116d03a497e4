"""Decode and parse a body once. Its headers give the charset, but do not decide what is JSON."""

import codecs
import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw, Struct

from headway_detectors.calls import Result

_HEAD = 1024  # Characters.
_MAX_INTEGER_DIGITS = 100
# A sender must not be able to pick one of Python's special codecs, some of which are quadratic.
_CHARSET = re.compile(
    r"charset=\"?((?:utf-?(?:16|32)|iso|windows|cp|latin|koi8|shift|euc|gb|big5|tis)[\w-]{0,16})",
    re.IGNORECASE,
)
# The "binary data bytes" of the WHATWG's MIME Sniffing standard.
_CONTROL = re.compile("[\x00-\x08\x0b\x0e-\x1a\x1c-\x1f]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_JSON_OPENING = re.compile(r'[ \t\r\n]*+(?:[\[{"\d-]|true|false|null)')
_OBJECT_OPENING = re.compile(r'\{\s{0,40}+(\\*+)"')
_LIST_OPENING = re.compile(r"\[\s*+\Z")
_decode_strictly = msgspec.json.Decoder().decode
_decode_members = msgspec.json.Decoder(list[Raw] | dict[str, Raw]).decode
_validated = msgspec.json.Decoder(Raw).decode

# Outlines. Skipping JSON is up to thirty times quicker than making objects of it.
LARGE = 40_000  # Characters. Up to this, reading a whole result costs about as much as reading a larger one.
MOST_ROWS = 30_000  # Each has a cost, so more than these are not taken apart.
_SMALL = 1000  # Bytes. Such a member is parsed however many others share the room.
_WIDEST = 200  # Members.
_MOST_PASSES = 6  # Each level takes one. Below them all is parsed, if that is not too costly.
_FLAT_MEMBER = rb' ?(?:"[^"\\]*+": ?)?(?:"[^"\\]*+"|[\w.+-]++|\[[^][{}]*+\]|\{[^][{}]*+\})'
_FLAT_MEMBERS = re.compile(rb"[\[{](?:%b,){%d}" % (_FLAT_MEMBER, _WIDEST + 1))


class Payload(Struct):
    text: str = ""  # Never holds a lone surrogate.
    data: object = None  # The parsed value, when `is_json`.
    is_json: bool = False
    raw: bytes = b""  # The body, if it came as bytes.

    @property
    def is_binary(self) -> bool:
        """Such a body is compared whole, and no word in it speaks for the call."""
        return not self.is_json and bool(self.raw and _CONTROL.search(self.text, 0, _HEAD))

    @property
    def is_lossy(self) -> bool:
        """Whether the text lacks bytes that were not valid in its charset."""
        replaced = 0 if self.is_json or not self.raw else self.text.count("\ufffd")
        return replaced > 0 and replaced > self.raw.count("\ufffd".encode())


def read_payload(result: Result, *, whole: bool = True) -> Payload:
    """Unless it is wanted `whole`, large JSON is read as an `_outline`."""
    body = result.body
    if isinstance(body, str):
        raw, text = b"", body.encode("utf-8", "backslashreplace").decode()
    else:
        raw, text = body, body.decode(_charset(result.headers), "replace")
    text = text.removeprefix("\ufeff")
    is_json, data = parse_json(text, whole=whole)
    return Payload(text, data, is_json, raw)


def decode_json(data: bytes | str) -> Any:
    """The one way to read JSON that someone else wrote. It raises `ValueError`.

    It accepts what real programs send and strict parsers refuse. NaN and huge numbers read as strings.
    Half a surrogate pair, and bytes that are not UTF-8, read as U+FFFD.
    """
    try:
        try:
            return _decode_strictly(data)
        except ValueError:
            text = data if isinstance(data, str) else data.decode("utf-8-sig", "replace")
            if not text.rstrip().endswith(("}", "]", '"')):  # It was cut off, or is a word such as 12e999.
                raise
        loose = json.loads(text, parse_constant=str, parse_int=_integer, parse_float=_real, strict=False)
        if text.isascii() and "\\ud" not in text and "\\uD" not in text:
            return loose
        return json.loads(_SURROGATE.sub("\ufffd", json.dumps(loose, ensure_ascii=False)))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def parse_json(text: str, *, whole: bool = True) -> tuple[bool, object]:
    """Whether the text is one JSON value, and that value."""
    if not whole and len(text) > LARGE:
        with suppress(ValueError, RecursionError):
            return True, _decode_in_outline(text)
    try:
        return (True, decode_json(text)) if _JSON_OPENING.match(text) else (False, None)
    except ValueError:
        return False, None


def find_json(text: str, *, whole: bool = True) -> tuple[str, object, str] | None:
    """An object, bare or in a list or a string, with the text before and after it. None if there are two."""
    opening = _OBJECT_OPENING.search(text)
    if opening is None:
        return None
    start, end = opening.start(), text.rfind("}") + 1
    spans = [(start, end)]
    if opening[1]:  # Its quotes are escaped, so it stands inside a string.
        spans = [(text.find('"', text.rfind("\n", 0, start) + 1), text.rfind('"') + 1)]
    elif bracket := _LIST_OPENING.search(text, max(start - 40, 0), start):
        spans.insert(0, (bracket.start(), text.find("]", end) + 1))
    for start, end in spans:
        try:
            return (
                text[:start],
                (_decode_strictly if whole else _decode_in_outline)(text[start:end]),
                text[end:],
            )
        except (ValueError, RecursionError):
            continue
    return None


def opened(member: object) -> Any:
    """A part of an outline, which may be yet to be parsed. Of too many members, the first stand for all."""
    if type(member) is not Raw:
        return member
    try:
        return first_of_too_many(member) or _outline(member, LARGE, 0)
    except (ValueError, RecursionError):  # Such as 1e999, which could be skipped.
        return member


def first_of_too_many(raw: Raw) -> object:
    """The first members of a list or object, if they are so small that it may have over `MOST_ROWS`."""
    found = _FLAT_MEMBERS.match(memoryview(raw), 0, len(raw) * _WIDEST // MOST_ROWS)
    if found is None:
        return None
    return parse_json(str(found[0][:-1], "utf-8") + ("]" if found[0][:1] == b"[" else "}"))[1]


def _decode_in_outline(text: str) -> object:
    if len(text) <= LARGE or not text.lstrip().startswith(("[", "{")):
        return _decode_strictly(text)
    text = text.strip(" \t\r\n")  # Then no member has a line break.
    return _outline(Raw(msgspec.json.format(text, indent=-1) if "\n" in text else text), LARGE, 0)


def _outline(raw: Raw, room: int, depth: int) -> object:
    """The envelope. The members of a long list or object, and whatever there is no room for, stay `Raw`."""
    if len(raw) <= max(room, _SMALL) or memoryview(raw)[0] not in b"[{":
        return decode_json(bytes(raw))
    if room < _SMALL:
        return raw
    if depth == _MOST_PASSES:
        text = bytes(raw)
        return decode_json(text) if text.count(b"{") + text.count(b"[") <= MOST_ROWS else raw
    if first_of_too_many(raw):
        return _validated(raw)
    members = _decode_members(raw)
    if len(members) > _WIDEST:
        return members
    room //= (
        sum(len(one) > _SMALL for one in (members if isinstance(members, list) else members.values())) or 1
    )
    if isinstance(members, list):
        return [_outline(one, room, depth + 1) for one in members]
    return {key: _outline(one, room, depth + 1) for key, one in members.items()}


def _integer(digits: str) -> int | str:
    return int(digits) if len(digits) <= _MAX_INTEGER_DIGITS else digits


def _real(digits: str) -> float | str:
    value = float(digits)
    return value if math.isfinite(value) else digits


def _charset(headers: Mapping[str, str]) -> str:
    declared = _CHARSET.search(headers.get("content-type", ""), 0, _HEAD)
    try:
        return codecs.lookup(declared[1]).name if declared else "utf-8"
    except LookupError:
        return "utf-8"
