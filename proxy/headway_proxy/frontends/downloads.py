"""Reading a response body that did not arrive together with its headers."""

import asyncio

from headway_proxy.frontends.bodies import BodyCopy
from headway_proxy.frontends.faults import WIRE_ERRORS, Fault, FaultError, fault_during_answer
from headway_proxy.frontends.lines import Answer

# The most that one body moves in a turn of the event loop. A small call beside it needs several turns.
_PIECE = 64 * 1024


class Download:
    """Raises `FaultError` for every ending but a proper one."""

    __slots__ = ("_answer", "_copy", "_ends_by_closing", "_has_had_its_turn", "finished")

    def __init__(self, answer: Answer, copy: BodyCopy | None = None) -> None:
        """What is read is added to `copy`."""
        self._answer, self._copy = answer, copy
        self._ends_by_closing = not (
            "Content-Length" in answer.headers or "Transfer-Encoding" in answer.headers
        )
        self._has_had_its_turn = False
        self.finished = False

    async def read(self) -> bytes:
        """The next bytes, or none at the end."""
        if self._has_had_its_turn:
            await asyncio.sleep(0)
        content = self._answer.content
        try:
            chunk = await content.read(_PIECE)
        except WIRE_ERRORS as error:
            raise FaultError(fault_during_answer(error)) from error
        self._has_had_its_turn = len(chunk) == _PIECE
        if self._copy is not None:
            self._copy.add(chunk)
        if content.at_eof():
            if self._ends_by_closing and self._answer.line.was_reset:  # RFC 9112 8
                raise FaultError(Fault.INCOMPLETE)
            self.finished = True
        return chunk
