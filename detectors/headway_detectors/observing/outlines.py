"""Outline an answer: its words apart from its numbers and tokens, so that those can be followed over a run.

The sketches are stored, so new fields go last and have defaults.
"""

import math
import re

from msgspec import Struct

from headway_detectors.observing.fingerprints import Fingerprinter
from headway_detectors.observing.masking import MASK, SHORTEST_ID, looks_opaque

_EDGE = 3  # Pieces at each end of an answer, where a tool says how the call went.
_MOST_SLOTS = 8  # More are data, and would not fit in a run's state.
_LONGEST_PIECE = 2000
_MARK_BYTES = 4
_LEVELS_PER_DOUBLING = 16  # About 4% apart, which is too coarse to give a number away.
_SMALLEST = 0.01
_FEWEST_DIGITS_OF_AN_ID = 4

_VALUE = re.compile(
    rf"{MASK}|(?<![0-9A-Za-z])(?=[A-Za-z][a-z]*+[0-9A-Z]|[0-9])[0-9A-Za-z]++(?:[.,][0-9]++)*+"
)
_NUMBER = re.compile(r"([A-Za-z]{0,8})([0-9]{1,18}(?:\.[0-9]{1,18})?)[A-Za-z]{0,3}")
_FIELD = re.compile(r"(?:^\w*+: |(?<= )|^)[\w-]++=")
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]{2}|[^\W\d_]{2,}+")


class Slot(Struct, frozen=True, array_like=True, gc=False):
    mark: bytes  # Equal for equal values, and empty for one that was masked.
    level: int | None  # A number's logarithm plus a secret, so that only ratios show. None for a token.
    is_like_an_id: bool


class Part(Struct, frozen=True, array_like=True, gc=False):
    """A line or record that holds numbers or tokens."""

    frame: bytes  # Equal for pieces that differ only in those.
    labels: int  # Its words that say nothing without them.
    slots: tuple[Slot, ...]


class Outline(Struct, frozen=True, array_like=True, gc=False):
    shape: bytes  # Equal for answers to one thing that differ only in their slots.
    body: bytes  # The same, whatever was asked.
    words: int
    is_bare: bool  # It only confirms an action.
    parts: tuple[Part, ...]


class Outliner(Struct, frozen=True, gc=False):
    """Holds an answer until the judge wants its outline, which a call that is new and works never needs."""

    pieces: list[str]
    asked: bytes  # Only answers that share this can be compared.
    confirms: bool
    fingerprinter: Fingerprinter

    def outline(self) -> Outline:
        pieces, found, room = list(self.pieces), [], _MOST_SLOTS
        for index in dict.fromkeys([*range(len(pieces))[: -_EDGE - 1 : -1], *range(len(pieces))[:_EDGE]]):
            values = _values_in(pieces[index])
            if 0 < len(values) <= room:
                room -= len(values)
                pieces[index] = _blanked(pieces[index], values)
                found.append((pieces[index], self.pieces[index], [value[0] for value in values]))
        body = self.fingerprinter.of("\n".join(["body", *sorted(pieces)]))
        shape = self.fingerprinter.of(f"shape\0{self.asked.hex()}{body.hex()}")
        parts = (self._part(shape, *part) for part in sorted(found))
        words = sum(map(_words_in, pieces[: 2 * _EDGE] + pieces[2 * _EDGE :][-_EDGE:]))  # Enough to go by.
        return Outline(shape, body[:_MARK_BYTES], words, self.confirms and len(pieces) <= 1, tuple(parts))

    def _part(self, shape: bytes, frame: str, piece: str, values: list[str]) -> Part:
        """In a record, a field that holds a passage stands by itself; every other word only labels a slot."""
        fields = (field for field in _FIELD.split(piece)[1:] if " " in field.strip())
        passages = (field for field in fields if all(value[0] == MASK for value in _values_in(field)))
        labels = _words_in(frame) - sum(map(_words_in, passages))
        mark = self.fingerprinter.of(f"frame\0{frame}")[:_MARK_BYTES]
        slots = (self._slot(f"{shape.hex()}{mark.hex()}{at}", value) for at, value in enumerate(values))
        return Part(mark, labels, tuple(slots))

    def _slot(self, place: str, value: str) -> Slot:
        if value == MASK:
            return Slot(b"", None, True)
        mark = self.fingerprinter.of(f"slot\0{place}\0{value}")[:_MARK_BYTES]
        is_opaque = looks_opaque(value)
        number = None if is_opaque else _NUMBER.fullmatch(value.replace(",", ""))
        if number is None:
            return Slot(mark, None, is_opaque)
        secret = int.from_bytes(self.fingerprinter.of(f"level\0{place}")[:2])
        level = round(_LEVELS_PER_DOUBLING * math.log2(float(number[2]) + _SMALLEST))
        return Slot(mark, secret + level, value.isdigit() and len(value) >= _FEWEST_DIGITS_OF_AN_ID)


def _values_in(piece: str) -> list[re.Match[str]]:
    """A mask is one too, since a random token is recognised only some of the time."""
    if len(piece) > _LONGEST_PIECE:
        return []
    return [value for value in _VALUE.finditer(piece) if not value[0].isalpha() or _has_odd_case(value[0])]


def _has_odd_case(word: str) -> bool:
    return len(word) >= SHORTEST_ID and not word.isupper()


def _blanked(piece: str, values: list[re.Match[str]]) -> str:
    for value in reversed(values):
        piece = piece[: value.start()] + MASK + piece[value.end() :]
    return piece


def _words_in(piece: str) -> int:
    return len(_WORD.findall(_FIELD.sub(" ", piece[:_LONGEST_PIECE])))
