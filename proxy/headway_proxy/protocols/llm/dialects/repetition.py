"""Notice output that has become one phrase, over and over."""

import re

_BLOCK = 1024  # Characters judged at a time. A phrase is at most half as long.
_LEAST_REPEATS = 250
_LEAST_PROSE = 8 * _BLOCK  # More than a word asked for a thousand times.
_SEVERAL_WORDS = 3  # Such a phrase needs only its repeats: nobody asks for a sentence as often as for a word.
_LEAST_FILLER = 32 * _BLOCK  # More than a table of zeros, 100 by 100.
_LEAST_WHITESPACE = 8 * _BLOCK
# What fills tables and drawings is no word: markup, literals, and one letter again and again.
_FILLER = re.compile(r"</?\w+>|&\w+;|\b(?:null|none|nil|nan|true|false|0x\w+)\b", re.IGNORECASE)
_WORD = re.compile(r"(?<!\S)[^\W\d_]++")


class RepetitionWatch:
    """Takes linear time and constant space, and judges alike however the text is cut into pieces."""

    def __init__(self, *, whitespace_only: bool = False) -> None:
        self._whitespace_only = whitespace_only
        self._pending = ""
        self._previous = ""
        self._repeated = 0
        self._blank = 0

    def feed(self, text: str) -> bool:
        """Whether the output degenerated in this piece."""
        self._pending = pending = self._pending + text
        if len(pending) < _BLOCK:
            return False
        end = len(pending) - len(pending) % _BLOCK
        self._pending = pending[end:]
        return any(self._judge(pending[start : start + _BLOCK]) for start in range(0, end, _BLOCK))

    def _judge(self, block: str) -> bool:
        self._blank = self._blank + _BLOCK if block.isspace() else 0
        if self._blank >= _LEAST_WHITESPACE:
            return True
        if self._whitespace_only:
            return False
        previous, self._previous = self._previous, block
        period = block.find(block[: _BLOCK // 2], 1)
        if period < 0 or block[period:] != block[:-period]:
            self._repeated = 0
            return False
        self._repeated = _BLOCK + (self._repeated if previous.endswith(block[:period]) else 0)
        if self._repeated < period * _LEAST_REPEATS:
            return False
        # The block's edges cut words in two, so the phrase is taken from its middle.
        phrase = _FILLER.sub(lambda filler: " " * len(filler[0]), block)[_BLOCK // 4 : -_BLOCK // 4]
        if len(set(_WORD.findall(phrase.partition(" ")[2].rpartition(" ")[0]))) >= _SEVERAL_WORDS:
            return True
        is_prose = len(set(filter(str.isalpha, phrase))) > 1
        return self._repeated >= (_LEAST_PROSE if is_prose else _LEAST_FILLER)
