"""Cut a streamed JSON array of objects into its elements, keeping every byte."""

import re

from headway_proxy.protocols.event_streams import Event

_INSIDE_STRING = rb'(?:[^"\\]++|\\.)*+'
_TO_STRING_END = re.compile(_INSIDE_STRING, re.DOTALL)
_TO_NEXT_BRACE = re.compile(rb'(?:[^"{}]++|"%b")*+' % _INSIDE_STRING, re.DOTALL)
_QUOTE, _OPENING_BRACE = b'"{'


class ArraySplitter:
    """An element comes with the bracket or comma before it. A lone object is one element."""

    is_between_events = False  # It has elements, and no events.

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._buffer = bytearray()
        self._scanned = 0
        self._depth = 0
        self._in_string = False
        self._overflowed = False

    def feed(self, chunk: bytes) -> list[Event]:
        self._buffer += chunk
        elements = []
        while self._scan():
            elements.append(Event(self._take(), not self._overflowed))
            self._overflowed = False
        if self._scanned > self._limit:
            elements.append(Event(self._take(), whole=False))
            self._overflowed = True
        return elements

    def rest(self) -> bytes:
        self._scanned = len(self._buffer)
        return self._take()

    def _take(self) -> bytes:
        taken = bytes(self._buffer[: self._scanned])
        del self._buffer[: self._scanned]
        self._scanned = 0
        return taken

    def _scan(self) -> bool:
        """Go on to the end of the next element, and say whether the buffer holds it."""
        buffer = self._buffer
        while True:
            skipped = (_TO_STRING_END if self._in_string else _TO_NEXT_BRACE).match(buffer, self._scanned)
            self._scanned = at = skipped.end() if skipped else self._scanned
            if at == len(buffer) or (self._in_string and buffer[at] != _QUOTE):
                return False
            self._scanned += 1
            if buffer[at] == _QUOTE:
                self._in_string = not self._in_string
            elif buffer[at] == _OPENING_BRACE:
                self._depth += 1
            else:
                self._depth = max(self._depth - 1, 0)
                if self._depth == 0:
                    return True
