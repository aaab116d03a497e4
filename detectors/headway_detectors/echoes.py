"""Take a call's own words out of its result: hearing them back teaches the agent nothing."""

import re
from urllib.parse import quote, quote_plus

from headway_detectors.arguments import Arguments
from headway_detectors.content import cut_into_lines
from headway_detectors.masking import MASK, mask_numbers, mask_text

_MOST_VALUES = 16
_SHORTEST_TEXT = 4  # Shorter values turn up inside other words by chance.
_LONGEST_TEXT = 2000
_LONGEST_FILE = 20_000
_MESSAGE_PIECES = 3  # A result of more pieces has a body, and only its first and last can be headings.
_NUMBER = re.compile(r"[0-9]++")


def without_echoes(pieces: list[str], arguments: Arguments) -> list[str]:
    """The pieces in the same order, with echoes masked."""
    values = arguments.values[:_MOST_VALUES]
    texts, numbers = _echoable(values)
    if own_lines := {
        line for value in values if "\n" in value for line in cut_into_lines(value[:_LONGEST_FILE])
    }:
        pieces = [MASK if piece in own_lines else piece for piece in pieces]
    whole = "\n".join(pieces)
    echoed = [text for text in texts if text in whole]
    if not pieces or not (echoed or numbers or arguments.paged):
        return pieces
    for text in sorted(echoed, key=len, reverse=True):
        whole = whole.replace(text, MASK)
    plain = whole.split("\n")
    if len(plain) != len(pieces):
        return pieces
    has_body = len(plain) > _MESSAGE_PIECES
    for index in (0, -1) if has_body else range(len(plain)):
        if has_body and arguments.paged:
            plain[index] = mask_numbers(plain[index])  # Such as "lines 21-40 of 48".
        elif numbers:
            plain[index] = _NUMBER.sub(lambda found: MASK if found[0] in numbers else found[0], plain[index])
    return plain


def _echoable(values: list[str]) -> tuple[list[str], set[str]]:
    texts, numbers = [], set()
    for value in values:
        if value.isdigit():
            numbers.add(value)
        elif _SHORTEST_TEXT <= len(value) <= _LONGEST_TEXT and "\n" not in value:
            texts.append(" ".join(mask_text(value).split()))
            if " " in value:
                texts += [quote_plus(value, errors="replace"), quote(value, errors="replace")]
    return [text for text in texts if len(text) >= _SHORTEST_TEXT], numbers
