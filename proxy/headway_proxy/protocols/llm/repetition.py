"""Notice output that has become one phrase, over and over.

Only its length tells an endless answer from a table of like rows, so the bounds are far out.
"""

import re

_BLOCK = 1024  # Characters judged at a time.
_LONGEST_PHRASE = 16 * _BLOCK
_MOST_WHITESPACE = 8 * _BLOCK
_MOST_REPEATED = 256 * _BLOCK  # 6,000 rows of 40 characters, or 64,000 tokens.
_MOST_SIGNED = 2048 * _BLOCK  # Past any token limit.
_MOST_SENTENCES = 1024
_MOST_PROSE = 16 * _BLOCK
_LEAST_SUSPECT = 2 * _BLOCK
_LEAST_REPEATS = 8  # An answer may well hold the same file twice.
_SENTENCE_END = re.compile(r"[^\W\d_](?:[.!?]\s|。)")
_NOT_PROSE = re.compile(r"[^\w\s.,;:!?'\u2019\u2026\u3001\u3002\uff0c-]|[\d_]")


class RepetitionWatch:
    """Takes linear time and constant space, and judges alike however the text is cut into pieces."""

    def __init__(self, *, is_data: bool = False, is_signed: bool = False) -> None:
        """Sentences in data may be a file's content. Signed text is of no use unless its provider ends it."""
        self._is_data, self._is_signed = is_data, is_signed
        self._pending = ""
        self._recent = ""
        self._repeated = 0
        self._blank = 0

    @property
    def is_repeating(self) -> bool:
        """The text ends in repetition, which is a fault only if it went on until the token limit."""
        if self._repeated < _LEAST_SUSPECT:
            return False
        backwards = self._recent[::-1]
        return self._repeated >= _LEAST_REPEATS * backwards.find(backwards[:_BLOCK], 1)

    def feed(self, text: str) -> bool:
        """Whether the output degenerated in this piece."""
        self._pending = pending = self._pending + text
        if len(pending) < _BLOCK:
            return False
        end = len(pending) - len(pending) % _BLOCK
        self._pending = pending[end:]
        return any(self._judge(pending[start : start + _BLOCK]) for start in range(0, end, _BLOCK))

    def _judge(self, block: str) -> bool:
        self._blank = self._blank + _BLOCK if block.isspace() and not self._is_signed else 0
        earlier = self._recent[-_LONGEST_PHRASE:]
        self._recent = recent = earlier + block
        if recent.find(block) == len(earlier):
            self._repeated = 0
            return self._blank >= _MOST_WHITESPACE
        self._repeated += _BLOCK
        if self._is_signed:
            return self._repeated >= _MOST_SIGNED
        if self._repeated >= _MOST_REPEATED or self._blank >= _MOST_WHITESPACE:
            return True
        if self._is_data or self._repeated < _MOST_PROSE:
            return False
        period = block.find(block[: _BLOCK // 2], 1)
        if not 0 < period * _MOST_SENTENCES <= self._repeated or recent[period:] != recent[:-period]:
            return False
        return _SENTENCE_END.search(block) is not None and _NOT_PROSE.search(block) is None
