"""Read a large result at a small cost: a sample by the usual rules, and the rest by a checksum.

The sample is the whole envelope, and both ends of each long list, object and text. Times and ids are taken
out of the rest by a few passes that run in C. Any other change there changes the checksum.
"""

import re
import string
import zlib
from itertools import islice
from typing import Any

import msgspec

from headway_detectors.classify.payload import Payload, find_json
from headway_detectors.features.masking import MASK, mask_text, path_of

LARGE = 40_000  # Characters. Up to this, reading a whole result costs about as much as reading a larger one.

_ROOM = 8000  # Characters of the sample.
_SHORT = 60  # A value of this length is always kept. A list or an object needs as much room.
_PER_FIELD, _PER_ROW = 4, 600  # The least room for each.
_END = 4  # The most members that are read at each end of a list.
_WIDEST = 64  # Fields. With more, an object's keys are data, and it is read as a list is.
_DEEPEST = 16
_MOST_NAMES, _MOST_TOKENS = 16, 400

_FIELD = re.compile(rf"(?:: |\t)([\w@$.-]{{1,64}}+)=({MASK}(?![^\t\n]))?")  # In a piece, and if it is hidden.
_SCALAR = r'"[^"\\]++"|-?\d[\d.e+-]*+'
_SCALAR_WITH_A_DIGIT = r'"[^"\\\d]*+\d[^"\\]*+"|-?\d[\d.e+-]*+'
# A pattern is quick only if it opens with a literal. So the hour stays, and tokens are sought by their shape.
_CLOCK = re.compile(rb":\d\d:\d\d(?:[.,]\d++)?")
_IN_A_TOKEN = (string.ascii_letters + string.digits + "_-").encode()
_SHAPES = bytes.maketrans(_IN_A_TOKEN, b"x" * len(_IN_A_TOKEN))
_TOKEN = re.compile(b"x" * 16 + b"x*+")
_LONGEST_TOKEN = 96
_NUMERIC = (string.hexdigits + ".-").encode()
_AS_LETTERS = str.maketrans(string.digits, "ghijklmnop")


class Sample:
    def __init__(self, whole: Payload) -> None:
        self._values: list[object] = []  # What was left out,
        self._texts: list[bytes] = [whole.raw] if whole.is_lossy else []  # and the middles of texts.
        kept = self._kept(whole.data if whole.is_json else whole.text, _ROOM, 0)
        self.payload = Payload(kept) if isinstance(kept, str) else Payload(data=kept, is_json=True)

    def checksum(self, pieces: list[str], ignored: frozenset[str]) -> str:
        """A piece that stands for the rest. If only numbers differ there, only its digits do.

        `pieces` are the sample's. A field that is hidden wherever it stands in them is hidden in the rest.
        """
        rest = msgspec.json.encode(self._values) + _without_tokens(b"\0".join(self._texts))
        if fields := _hidden_fields(pieces, ignored):
            rest = fields.sub(b"", rest)
        rest = _CLOCK.sub(b"", rest)
        words = str(zlib.crc32(rest.translate(None, _NUMERIC))).translate(_AS_LETTERS)
        return f"{words} {zlib.crc32(rest):010}"

    def _kept(self, value: object, room: int, depth: int) -> object:
        if isinstance(value, str):
            return value if len(value) <= room else self._kept_of_text(value, room, depth)
        if not isinstance(value, dict | list):
            return value
        fields = len(value) if isinstance(value, dict) and len(value) <= _WIDEST else 0
        if room < max(_SHORT, _PER_FIELD * fields) or depth > _DEEPEST:
            self._values.append(value)
            return None
        if isinstance(value, dict):
            return self._kept_of_object(value, room, depth)
        end = min(room // (2 * _PER_ROW), _END) or 1
        if len(value) > 2 * end:
            self._values.append(value[end:-end])
            value = value[:end] + value[-end:]
        return [self._kept(item, room // len(value), depth + 1) for item in value]

    def _kept_of_object(self, value: dict[str, Any], room: int, depth: int) -> object:
        if len(value) > _WIDEST:
            rest, ends = value.copy(), [*islice(value, _END), *islice(reversed(value), _END)]
            value = {key: rest.pop(key) for key in ends}
            self._values.append(rest)
        # Short values are all kept, and the others share the room.
        long = sum(isinstance(one, dict | list) or len(str(one)) > _SHORT for one in value.values())
        share = room // max(long, 1)
        return {
            key: self._kept(one, max(share, _SHORT) if isinstance(one, str) else share, depth + 1)
            for key, one in sorted(value.items())
        }

    def _kept_of_text(self, text: str, room: int, depth: int) -> object:
        if depth < _DEEPEST and room >= _PER_ROW and (found := find_json(text)):
            return self._kept(dict(zip(("before", "json", "after"), found, strict=True)), room, depth + 1)
        # Cut between lines, or else words, so that the cuts stay where they are when a value grows.
        start, end = room // 2, len(text) - room // 2
        start = next((at for mark in "\n " if (at := text.rfind(mark, start // 2, start)) > 0), start)
        end = next((at for mark in "\n " if (at := text.find(mark, end, end + room // 4)) > 0), end)
        self._texts.append(text[start:end].encode())
        return text[:start] + text[end:]


def _hidden_fields(pieces: list[str], ignored: frozenset[str]) -> re.Pattern[bytes] | None:
    found = set(_FIELD.findall("\n".join(pieces)))
    shown = {name for name, hidden in found if not hidden}
    kinds = (
        ({name for name, _ in found}, _SCALAR_WITH_A_DIGIT),
        ({path_of(field)[-1] for field in ignored}, _SCALAR),
    )
    sources = [
        f'(?:{"|".join(map(re.escape, sorted(names - shown)[:_MOST_NAMES]))})": ?(?:{value})'
        for names, value in kinds
        if names - shown
    ]
    return re.compile(f'"(?:{"|".join(sources)})'.encode()) if sources else None


def _without_tokens(text: bytes) -> bytes:
    """The first few long words are masked as usual. One that opens a line is what a listing lists."""
    parts, done = [], 0
    for token in islice(_TOKEN.finditer(text.translate(_SHAPES)), _MOST_TOKENS):
        start, end = token.span()
        if end - start <= _LONGEST_TOKEN and text[start - 1 : start] != b"\n":
            parts += [text[done:start], mask_text(text[start:end].decode()).encode()]
            done = end
    return b"".join([*parts, text[done:]])
