"""Decodes and parses a body once, by what it holds rather than by what its headers claim."""

import codecs
import json
import math
import re

import msgspec
from msgspec import Struct

from headway_detectors.calls import Result

_SNIFF_LENGTH = 1024
_MAX_INTEGER_DIGITS = 100
# UTF-32 goes first: its little-endian mark begins with UTF-16's.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# A sender must not be able to pick one of Python's special codecs, some of which are quadratic.
_CHARSET = re.compile(
    r"charset=\"?((?:utf|iso|windows|cp|latin|koi8|shift|euc|gb|big5|tis)[\w-]{0,16})", re.IGNORECASE
)
_NOT_TEXT = re.compile("[\x00-\x06\x0e-\x1a\x1c-\x1f\ufffd]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_JSON_OPENING = re.compile(r'[ \t\r\n]*+(?:[\[{"\d-]|true|false|null)')
_OBJECT_OPENING = re.compile(r'\{\s{0,40}+(\\*+)"')
_LIST_OPENING = re.compile(r"\[\s*+\Z")
_decode_json = msgspec.json.Decoder().decode


class Payload(Struct):
    text: str = ""  # Empty for a binary body. Never holds a lone surrogate.
    data: object = None  # The parsed value, when `is_json`.
    is_json: bool = False
    binary: bytes | None = None


def read_payload(result: Result) -> Payload:
    body = result.body
    raw = body.encode("utf-8", "surrogatepass") if isinstance(body, str) else body
    text = None
    if 0 not in raw[:_SNIFF_LENGTH]:
        try:
            text = raw.decode()
        except UnicodeDecodeError:
            text = None
    if text is None:
        content_type = "" if isinstance(body, str) else result.headers.get("content-type", "")
        text = _decode_unusual(raw, content_type)
        if text is None:
            return Payload(binary=raw)
    text = text.removeprefix("\ufeff")
    is_json, data = parse_json(text)
    return Payload(text, data, is_json)


def parse_json(text: str) -> tuple[bool, object]:
    """Whether the text is one JSON value, and that value."""
    if not _JSON_OPENING.match(text):
        return False, None
    try:
        return True, _decode_json(text)
    except RecursionError:
        return False, None
    except ValueError:
        return _parse_leniently(text)


def find_json(text: str) -> tuple[str, object, str] | None:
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
            return text[:start], _decode_json(text[start:end]), text[end:]
        except (ValueError, RecursionError):
            continue
    return None


def _parse_leniently(text: str) -> tuple[bool, object]:
    """Accept what real servers send and strict parsers refuse: NaN, huge numbers, half a surrogate pair."""
    if not text.rstrip().endswith(("}", "]", '"')):
        return False, None
    try:
        loose = json.loads(text, parse_constant=str, parse_int=_integer, parse_float=_real, strict=False)
        return True, json.loads(_SURROGATE.sub("\ufffd", json.dumps(loose, ensure_ascii=False)))
    except (ValueError, RecursionError):
        return False, None


def _integer(digits: str) -> int | str:
    return int(digits) if len(digits) <= _MAX_INTEGER_DIGITS else digits


def _real(digits: str) -> float | str:
    value = float(digits)
    return value if math.isfinite(value) else digits


def _decode_unusual(raw: bytes, content_type: str) -> str | None:
    """The text of a body that is not plain UTF-8, or None when it is not text."""
    encoding = _encoding(raw, content_type)
    try:
        text = raw.decode(encoding, "replace")
    except (LookupError, ValueError):
        text = raw.decode("utf-8", "replace")
    sample = text[:_SNIFF_LENGTH]
    # A few strays are a cut-off character or a NUL separator; a fifth of the body is not.
    strays = len(_NOT_TEXT.findall(sample))
    if strays * 5 > len(sample):
        return None
    return _SURROGATE.sub("\ufffd", text)


def _encoding(raw: bytes, content_type: str) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if raw.startswith(mark):
            return encoding
    declared = _CHARSET.search(content_type[:_SNIFF_LENGTH])
    charset = declared[1].lower() if declared else "utf-8"
    if charset in ("utf-8", "utf-16") and len(raw) >= 4:
        # Unmarked UTF-16 shows in its opening ASCII characters (RFC 4627, section 3).
        zeros = [byte == 0 for byte in raw[:4]]
        if zeros == [False, True, False, True]:
            return "utf-16-le"
        if zeros == [True, False, True, False]:
            return "utf-16-be"
    return charset
