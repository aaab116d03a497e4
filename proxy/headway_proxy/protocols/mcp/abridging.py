"""Read a JSON-RPC message of any length piece by piece, and keep only what says what it is."""

import re
from codecs import BOM_UTF8

from headway_proxy.protocols.mcp.jsonrpc import parse

_LONGEST_STRING = 16 * 1024  # Twice what baggage may take.
_LONGEST_KEY = 64  # Of those that are looked for, with every letter escaped.
_MOST_NESTED = 10_000
_WANTED_KEYS = ("params", "_meta")  # Each inside the one before.

_STRING_TEXT = rb'(?:[^"\\]++|\\.)*+'
_PLAIN_TEXT = rb'[^"\[\]{}]'
_TO_STRING_END = re.compile(_STRING_TEXT, re.DOTALL)
_TO_NEXT_MARK = re.compile(_PLAIN_TEXT + b"*+")


def _whole_values(depth: int) -> bytes:
    nested = rb"|[\[{]%b[\]}]" % _whole_values(depth - 1) if depth else b""
    return rb'(?:%b++|"%b"%b)*+' % (_PLAIN_TEXT, _STRING_TEXT, nested)


_PAST_WHOLE_VALUES = re.compile(_whole_values(4), re.DOTALL)  # So that records are skipped at C speed.


class Abridger:
    """It keeps the members of each message, of its `params` and of their `_meta`, wherever they stand.

    Every other object or array is emptied, and so is a long string. What is kept is JSON if the message was.
    """

    def __init__(self, limit: int) -> None:
        self.kept = bytearray()
        self.members: list[tuple[int, int]] = []  # Where each message of a batch starts and ends.
        self._limit, self._length, self._backslash = limit, 0, b""
        self._open: list[int] = []  # Where the objects and the batch that are being kept began.
        self._skipped_depth = 0
        self._is_batch = self._in_string = False
        self._string_at = 0  # In `kept`, of the latest string.

    @property
    def is_too_complex(self) -> bool:
        """It may be a call, but even abridged it is over the limit."""
        return self._has_given_up and self.kept.startswith((b"{", b"[", BOM_UTF8))

    def feed(self, piece: bytes) -> None:
        data, offset, at = self._backslash + piece, self._length - len(self._backslash), 0
        self._length, self._backslash = self._length + len(piece), b""
        while at < len(data) and not self._has_given_up:
            between = _PAST_WHOLE_VALUES if self._skipped_depth else _TO_NEXT_MARK
            passed = (_TO_STRING_END if self._in_string else between).match(data, at)
            assert passed is not None
            mark, at = data[passed.end() : passed.end() + 1], passed.end() + 1
            if not self._skipped_depth:
                self._keep_text(passed[0])
            if mark == b"\\":  # What it escapes is in the next piece.
                self._backslash = mark
            elif self._skipped_depth:
                self._skip_mark(mark)
            else:
                self._keep_mark(mark, offset + passed.end())

    @property
    def _has_given_up(self) -> bool:
        return len(self.kept) > self._limit or self._skipped_depth > _MOST_NESTED

    def _keep_text(self, text: bytes) -> None:
        if not self._in_string:
            self.kept += text.translate(None, b" \t\r\n")
        elif len(self.kept) - self._string_at <= _LONGEST_STRING:
            self.kept += text[:_LONGEST_STRING]

    def _skip_mark(self, mark: bytes) -> None:
        self._in_string ^= mark == b'"'
        self._skipped_depth += (mark in (b"{", b"[")) - (mark in (b"}", b"]"))
        if not self._skipped_depth:
            self.kept += mark

    def _keep_mark(self, mark: bytes, position: int) -> None:
        if mark == b'"':
            self._in_string = not self._in_string
            if self._in_string:
                self._string_at = len(self.kept)
            elif len(self.kept) - self._string_at > _LONGEST_STRING:
                del self.kept[self._string_at + 1 :]
        elif mark in (b"{", b"["):
            self._is_batch |= mark == b"[" and not self._open
            if not self._open or (mark == b"{" and self._is_wanted()):
                self._open.append(position)
            else:
                self._skipped_depth = 1
        elif mark and self._open:
            start = self._open.pop()
            if self._is_batch and len(self._open) == 1:
                self.members.append((start, position + 1))
        self.kept += mark

    def _is_wanted(self) -> bool:
        """Whether the object that opens here is a message, its `params` or their `_meta`."""
        depth = len(self._open) - self._is_batch
        if not 0 < depth <= len(_WANTED_KEYS):
            return depth == 0
        key = bytes(self.kept[self._string_at : self._string_at + _LONGEST_KEY]).removesuffix(b":")
        return parse(key) == _WANTED_KEYS[depth - 1]
