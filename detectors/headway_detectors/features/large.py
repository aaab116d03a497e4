"""Read a large result at a small cost: a sample by the usual rules, and all its rows by checksums.

The sample is the whole envelope, and both ends of each long list, object and text. Times and ids are taken
out of the rest by a few passes that run in C. The checksums are sums, so the order of rows does not matter.
"""

import re
import string
from functools import partial
from io import BytesIO
from itertools import chain, islice
from types import UnionType
from typing import Any
from zlib import crc32

import msgspec
from msgspec import Raw, Struct
from siphashc import siphash

from headway_detectors.classify.payload import MOST_ROWS, Payload, find_json, first_of_too_many, opened
from headway_detectors.features.masking import LONGEST_FIELD_NAME, MASK, mask_text, path_of

_ROOM = 8000  # Characters of the sample.
_SHORT = 60  # A value of this length is always kept. A list or an object needs as much room.
_PER_FIELD, _PER_ROW = 4, 600  # The least room for each.
_END = 4  # The most members that are read at each end of a list.
_WIDEST = 64  # Fields. With more, an object's keys are data, and it is read as a list is.
_DEEPEST = 16
_FEWEST_ROWS = 8  # Fewer times and ids than these may all be the page's own.
_MOST_NAMES, _MOST_TOKENS, _MOST_LONG_WORDS = 16, 400, 4000

_FIELD = re.compile(rf"(?:: |\t)([\w@$.-]{{1,64}}+)=({MASK}(?![^\t\n]))?")  # In a piece, and if it is hidden.
_SCALAR = r'"[^"\\\n\xff]++"|-?\d[\d.e+-]*+'
_SCALAR_WITH_A_DIGIT = r'"[^"\\\n\xff\d]*+\d[^"\\\n\xff]*+"|-?\d[\d.e+-]*+'
# A pattern is quick only if it opens with a literal. So the hour stays, and tokens are sought by their shape.
_CLOCK = re.compile(rb":\d\d:\d\d(?:[.,]\d++|)")
_IN_A_TOKEN = (string.ascii_letters + string.digits + "_-").encode()
_SHAPES = bytes.maketrans(_IN_A_TOKEN, b"x" * len(_IN_A_TOKEN))
_TOKEN = re.compile(b"x" * 16 + b"x*+")
_DIGIT = re.compile(rb"\d")
_LONGEST_TOKEN = 96
_AROUND_JSON = ("text before", "JSON in text", "text after")
_LONG_KEYS = "long keys".ljust(LONGEST_FIELD_NAME + 1)  # So that it is no other field's name.
_BETWEEN_PARTS = b"\xff"  # It is no UTF-8.

_NUMBERS = f'{string.digits} \t\r{MASK}.-,:="[]{{}}'.encode()  # With the punctuation of records.
_NUMBERS_AND_IDS = _NUMBERS + string.hexdigits.encode()
_HEX_ID = re.compile("[0-9a-fA-F]{8,}+")

_encoder = msgspec.json.Encoder()
_checksum = partial(siphash, bytes(16))  # On a line of text it is twice as fast as CRC-32.


class Checksums(Struct, frozen=True):
    """What stands for a large result, wherever the whole of a small one is fingerprinted.

    The ends of a text lose all the noise that the usual rules know, and its middle only some. So a line that
    moves from one to the other may change a checksum of the text as it was read. Each therefore has a twin,
    with the ends read as the middle is. If either is old, so is the result.
    """

    result: str
    result_twin: str
    shape: str  # Equal if only numbers differ, and hex ids that the sample does not show to be content.
    pieces: tuple[str, str, str]  # The shape's twin, then all rows, and then the rows that were not read.
    rows: bytes  # A line each, without the noise that is known.


class Sample:
    def __init__(self, whole: Payload, ignored: frozenset[str]) -> None:
        self._text, self._ignored = whole.text, ignored
        self._unreadable = crc32(whole.raw) if whole.is_lossy else 0  # What could not be read may differ.
        self._originals: dict[int, Any] = {}  # By the identity of what was kept of each.
        self._lists: list[bytes] = []
        self._middles: list[str] = []
        self._ends: list[str] = []
        kept = self._kept(whole.data if whole.is_json else whole.text, _ROOM, 0)
        records = self._without(kept, str)
        self.ends = Payload("\n".join(self._ends))  # Of its long texts,
        self.records = Payload(data=records, is_json=True)  # and the rest of the sample.
        self.envelope = Payload(data=self._without(records, list | dict), is_json=True)

    def checksums(
        self, pieces: list[str], ends: list[str], envelope: str, shape: str, *, paged: bool
    ) -> Checksums:
        """From the sample's pieces, those of its `ends`, and the gist and shape of its `envelope`."""
        texts = ["\n".join(self._middles).encode(), self.ends.text.encode()]
        tokenless = _without_tokens(_BETWEEN_PARTS.join(map(_unescaped, texts)))
        rows = _BETWEEN_PARTS.join([*map(_unescaped, self._lists), tokenless])
        if fields := _hidden_fields(pieces, self._ignored):
            rows = fields.sub(b"", rows)
        rows = _CLOCK.sub(b"", rows)
        *lists, middles, plain_ends = rows.split(_BETWEEN_PARTS)
        read_ends = "\n".join(ends).encode("utf-8", "surrogatepass")
        # Each list has a sum of its own, since a row that moves to another list is news.
        sums, middle_sum = sorted(map(_sum_of_rows, lists)), _sum_of_rows(middles)
        as_read, twin = ((sums, middle_sum + _sum_of_rows(one)) for one in (read_ends, plain_ends))
        words = twin_words = _sums_without(_NUMBERS_AND_IDS, lists, middles)
        # Ids that the usual rules keep tell rows apart. The twin has those of all rows, in any order.
        if ids := sorted(one for one in _HEX_ID.findall("\n".join(pieces)) if not one.isdigit()):
            twin_words = _sums_without(_NUMBERS, lists, middles)
        shapes = [
            (shape, ids, words[0], words[1] + _sum_without(_NUMBERS_AND_IDS, read_ends)),
            (
                shape,
                twin_words[0],
                twin_words[1] + _sum_without(_NUMBERS if ids else _NUMBERS_AND_IDS, plain_ends),
            ),
        ]

        def checksum(*parts: object) -> str:
            return f"{crc32(repr(parts).encode(), self._unreadable):010}"  # Too long to be read as a number.

        page = _mark_of_a_page(texts[0]) if paged else b""
        last_pieces = checksum(shapes[1]), checksum(twin, page), checksum(sums, middle_sum, page)
        return Checksums(
            checksum(envelope, as_read), checksum(envelope, twin), checksum(shapes[0]), last_pieces, rows
        )

    def _kept(self, value: object, room: int, depth: int) -> object:
        if isinstance(value, str):
            return value if len(value) <= room else self._kept_of_text(value, room, depth)
        if isinstance(value, Raw):
            return self._in_place_of(value, self._kept(first_of_too_many(value) or [], room, depth))
        if not isinstance(value, dict | list):
            return value
        fields = len(value) if isinstance(value, dict) and len(value) <= _WIDEST else 0
        if room < max(_SHORT, _PER_FIELD * fields) or depth > _DEEPEST:
            return self._in_place_of(value, [])
        if isinstance(value, dict):
            if len(value) <= _WIDEST:
                return self._kept_of_object(value, room, depth)
            keys = [*islice(value, _END), *islice(reversed(value), _END)]
            return self._in_place_of(
                value, self._kept_of_object({key: opened(value[key]) for key in keys}, room, depth)
            )
        end = min(room // (2 * _PER_ROW), _END) or 1
        if len(value) <= 2 * end:
            return [self._kept(item, room // len(value), depth + 1) for item in value]
        ends = map(opened, value[:end] + value[-end:])
        return self._in_place_of(value, [self._kept(item, room // (2 * end), depth + 1) for item in ends])

    def _kept_of_object(self, value: dict[str, Any], room: int, depth: int) -> object:
        pairs = [[key, one] for key, one in value.items() if len(key) > LONGEST_FIELD_NAME]
        if sum(len(key) for key, _ in pairs) > room:  # Such keys are data, and are cut as values are.
            value = {key: one for key, one in value.items() if len(key) <= LONGEST_FIELD_NAME}
            value[_LONG_KEYS] = sorted(pair for pair in pairs if pair[0] not in self._ignored)
        # Short values are all kept, and the others share the room.
        long = sum(isinstance(one, dict | list | Raw) or len(str(one)) > _SHORT for one in value.values())
        share = room // max(long, 1)
        return {
            key: self._kept(one, max(share, _SHORT) if isinstance(one, str) else share, depth + 1)
            for key, one in sorted(value.items())
            if key not in self._ignored
        }

    def _kept_of_text(self, text: str, room: int, depth: int) -> object:
        if depth < _DEEPEST and room >= _PER_ROW and (found := find_json(text, whole=False)):
            return self._kept(dict(zip(_AROUND_JSON, found, strict=True)), room, depth + 1)
        if text.startswith(("[(", "[{'")):  # Rows as Python prints them.
            text = text.strip("[]\n").replace("), (", ")\n(").replace("}, {", "}\n{")
        # Cut between lines, or else words, so that the cuts stay where they are when a value grows.
        half = min(room, len(text)) // 2
        start, end = half, len(text) - half
        start = next((at for mark in "\n " if (at := text.rfind(mark, start // 2, start)) > 0), start)
        end = next((at for mark in "\n " if (at := text.find(mark, end, end + room // 4)) > 0), end)
        return self._in_place_of(text[start:end], text[:start] + text[end:])

    def _in_place_of(self, original: object, kept: object) -> object:
        self._originals[id(kept)] = original, kept  # Held, so that nothing else takes its identity.
        return kept

    def _without(self, kept: object, kind: type | UnionType) -> object:
        """Set aside each value of that kind that was cut short, unless it is inside a row."""
        if id(kept) not in self._originals:
            if isinstance(kept, dict):
                return {key: self._without(one, kind) for key, one in kept.items()}
            return [self._without(one, kind) for one in kept] if isinstance(kept, list) else kept
        if not isinstance(kept, kind):
            return kept
        original, _ = self._originals[id(kept)]
        if isinstance(kept, str):
            self._middles.append(original)
            self._ends.append(kept)
        else:
            try:
                self._lists.append(_as_rows(original))
            except RecursionError:  # It only just parsed.
                self._unreadable = crc32(self._text.encode())
        return None


def _as_rows(value: object) -> bytes:
    """A line for each member. A list of numbers is one row, whose order matters."""
    if type(value) is dict and _WIDEST < len(value) <= MOST_ROWS:
        return _encoder.encode_lines(value.items())
    if type(value) is list and 0 < len(value) <= MOST_ROWS and type(value[0]) not in (int, float):
        return _encoder.encode_lines(value)
    return _encoder.encode(value)


def _sum_of_rows(rows: bytes) -> int:
    lines = BytesIO(rows + b"\n")
    return sum(map(_checksum, chain(islice(lines, MOST_ROWS), iter(lines.read, b""))))


def _sum_without(noise: bytes, rows: bytes) -> int:
    """A word that goes to another row changes it, unless the two rows differ only in their numbers."""
    return _sum_of_rows(rows.translate(None, noise))


def _sums_without(noise: bytes, lists: list[bytes], text: bytes) -> tuple[list[int], int]:
    return sorted(_sum_without(noise, rows) for rows in lists), _sum_without(noise, text)


def _unescaped(text: bytes) -> bytes:
    """Or else a word in another script would pass for a hex id."""
    if b"\\" not in text or b"\\u" not in text:  # One byte is found far sooner.
        return text
    return text.decode("raw_unicode_escape", "replace").encode("utf-8", "surrogatepass")


def _hidden_fields(pieces: list[str], ignored: frozenset[str]) -> re.Pattern[bytes] | None:
    """A field that is hidden wherever it stands in the sample is hidden in every row."""
    found = set(_FIELD.findall("\n".join(pieces)))
    shown = {name for name, hidden in found if not hidden}
    kinds = (
        ({name for name, _ in found}, _SCALAR_WITH_A_DIGIT),
        ({path_of(field)[-1] for field in ignored}, _SCALAR),
    )
    sources = [
        f'(?:{"|".join(map(re.escape, sorted(names - shown)[:_MOST_NAMES]))})"[:,] ?(?:{value})'
        for names, value in kinds
        if names - shown
    ]
    return re.compile(f'"(?:{"|".join(sources)})'.encode()) if sources else None


def _tokens_in(text: bytes) -> list[tuple[int, int]]:
    """A few long words with digits are masked as usual. Many, or one that opens a line, are a listing's."""
    words = map(re.Match.span, islice(_TOKEN.finditer(text.translate(_SHAPES)), _MOST_LONG_WORDS))
    tokens = (
        (start, end)
        for start, end in words
        if end - start <= _LONGEST_TOKEN
        and _DIGIT.search(text, start, end)
        and text[start - 1] not in b"\n\xff"
    )
    found = list(islice(tokens, _MOST_TOKENS + 1))
    return found if len(found) <= _MOST_TOKENS else []


def _mark_of_a_page(text: bytes) -> bytes:
    """The rows of two pages may differ only in their ids or times. Of many, the middle one is a row's."""
    tokens = dict.fromkeys(text[start:end] for start, end in _tokens_in(text))
    times = dict.fromkeys(_CLOCK.findall(text))
    values: list[bytes] = list(tokens if len(tokens) > len(times) else times)
    return values[len(values) // 2] if len(values) >= _FEWEST_ROWS else b""


def _without_tokens(text: bytes) -> bytes:
    parts, done = [], 0
    for start, end in _tokens_in(text):
        parts += [text[done:start], mask_text(text[start:end].decode()).encode()]
        done = end
    return b"".join([*parts, text[done:]])
