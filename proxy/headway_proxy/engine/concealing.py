"""Keep what a call sent out of its failure's summary. No pattern knows a password that is a word."""

import re
from collections.abc import Sequence

from headway_detectors.classify.redaction import REDACTED

_SHORTEST = 8  # Shorter values turn up in a message by chance.
_CUT = "..."
_WORD = re.compile(r"[^\s\"'`,;:=&?()\[\]{}<>]++")


def concealed(summary: str, sent: Sequence[str]) -> str:
    """Without whole values, nor any part of one that is not a plain word. The work is linear in `sent`."""
    values = {value for value in sent if len(value) >= _SHORTEST}
    for value in sorted((value for value in values if value in summary), key=lambda one: (-len(one), one)):
        summary = summary.replace(value, REDACTED)
    everything = "\0".join(values)

    def hidden(found: re.Match[str]) -> str:
        word = found[0].rstrip(".!")
        is_cut = found.end() == len(summary) and summary.endswith(_CUT)
        is_telling = len(word) >= _SHORTEST // 2 if is_cut else len(word) >= _SHORTEST and not word.isalpha()
        return REDACTED + found[0][len(word) :] if is_telling and word in everything else found[0]

    return _WORD.sub(hidden, summary)
