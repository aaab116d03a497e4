"""Follow many rows through a few values: their numbers added up by column, and their checksums by stripe.

A sum moves as any one of its numbers does, in any order. Stripes show whether the same rows keep changing.
"""

import string
from zlib import crc32

from headway_detectors.classify.payload import MOST_ROWS

_COLUMNS, _STRIPES = 31, 61
_LONGEST_NUMBER = 9  # Digits. Longer ones are ids.
_LARGEST_SUM = 1 << 48  # It has to fit a stored number.


def _table(characters: bytes) -> bytes:
    return bytes(byte in characters for byte in range(256))


_DIGITS, _HEX = _table(string.digits.encode()), _table(string.hexdigits.encode())
_WORDS = _table(string.ascii_letters.encode() + b"\n" + bytes(range(128, 256)))
_BETWEEN_CELLS = _table(b",;|\t")


def stripe_checksums(rows: bytes) -> list[int]:
    """Rows are dealt to the stripes in turn. The ends of a text, which come last, are left out."""
    lines = rows.rpartition(b"\xff")[0].split(b"\n", MOST_ROWS)
    return [crc32(b"\n".join(lines[at::_STRIPES])) for at in range(_STRIPES)]


def column_sums(rows: bytes, scale: int) -> dict[int, int]:
    """A number's column follows from its place in its line and, outside a table, the letter before it.

    Signs are left out, and so are the digits of dates and hex ids.
    """
    import numpy as np  # It is slow to load, and few runs ask again for a large result whose numbers change.

    rows = b"\n\n%b\n" % rows
    text = np.frombuffer(rows, np.uint8)
    is_digit, is_hex, in_a_word = (
        np.frombuffer(rows.translate(one), bool) for one in (_DIGITS, _HEX, _WORDS)
    )
    edges = np.flatnonzero(is_digit[1:] != is_digit[:-1]).astype(np.int32)
    before, lengths, after = (
        edges[::2].copy(),
        edges[1::2] - edges[::2],
        edges[1::2] + 1,
    )  # Each run of digits.
    mark = text.take(before)
    is_fraction = (mark == ord(".")) & is_digit.take(before - 1)
    is_a_part = is_hex.take(before) | is_hex.take(after) | (text.take(after) == ord("-"))
    is_a_part |= (mark == ord("-")) & is_hex.take(before - 1)
    is_left_out = is_a_part | (~is_fraction & (lengths > _LONGEST_NUMBER))
    lengths = lengths.clip(max=_LONGEST_NUMBER) * ~is_left_out

    values = np.zeros_like(lengths)
    for place in range(lengths.max(initial=0)):
        values += (place < lengths) * (9 * values + text[place + 1 :].take(before, mode="clip") - ord("0"))
    scales = scale / 10.0 ** np.arange(_LONGEST_NUMBER + 1)
    scaled = (values * scales.take(lengths * is_fraction)).round().astype(np.int64)

    word_ends = np.flatnonzero(in_a_word[:-1] > in_a_word[1:]).astype(np.int32)
    letters = text.take(word_ends).take(word_ends.searchsorted(before, "right") - 1)
    letters *= ~np.frombuffer(_BETWEEN_CELLS, bool).take(mark)
    places = np.cumsum(~(is_fraction | is_left_out), dtype=np.int32)
    firsts = before.searchsorted(np.flatnonzero(text == ord("\n")).astype(np.int32))  # Of each line.
    places -= np.append(np.int32(0), places).take(firsts[:-1]).repeat(np.diff(firsts))
    sums = np.zeros(_COLUMNS, np.int64)
    np.add.at(sums, (7 * places + letters) % _COLUMNS, scaled)
    return {column: total % _LARGEST_SUM for column, total in enumerate(sums.tolist()) if total}
