"""Reading a response body that did not arrive together with its headers."""

import asyncio

from aiohttp import ClientPayloadError, ClientResponse

from headway_proxy.frontends.bodies import BodyCopy
from headway_proxy.frontends.faults import WIRE_ERRORS, Fault, FaultError, fault_during_answer


class Download:
    """Copies the body as it is read, and raises `FaultError` for every ending but a proper one."""

    def __init__(self, answer: ClientResponse, limit: int) -> None:
        self.copy = BodyCopy(limit)
        self._content = answer.content
        self._ends_by_closing = not (
            "Content-Length" in answer.headers or "Transfer-Encoding" in answer.headers
        )
        self._closed: asyncio.Future[None] | None = None
        if not self._content.is_eof():
            self._watch(answer)

    @property
    def finished(self) -> bool:
        return self._content.at_eof()

    async def read(self) -> bytes:
        """The next bytes, or none at the end."""
        try:
            chunk = await self._content.readany()
        except WIRE_ERRORS as error:
            raise FaultError(fault_during_answer(error)) from error
        self.copy.add(chunk)
        if self._ends_by_closing and self.finished and self._was_reset():  # RFC 9112 8
            raise FaultError(Fault.INCOMPLETE)
        return chunk

    def _watch(self, answer: ClientResponse) -> None:
        """On a malformed chunk aiohttp closes the connection but leaves the body's reader waiting."""
        protocol = answer.connection.protocol if answer.connection else None
        closed = self._closed = None if protocol is None else protocol.closed
        if closed is None:
            self._fail_if_unfinished()
            return
        closed.add_done_callback(self._fail_if_unfinished)
        # The connection may go on to serve many calls, so only one callback may stay with it.
        closed.remove_done_callback(_acknowledge)
        closed.add_done_callback(_acknowledge)

        def stop_watching() -> None:
            closed.remove_done_callback(self._fail_if_unfinished)

        self._content.on_eof(stop_watching)

    def _fail_if_unfinished(self, _: object = None) -> None:
        if not self._content.is_eof() and self._content.exception() is None:
            self._content.set_exception(ClientPayloadError("The connection closed before the body ended"))

    def _was_reset(self) -> bool:
        closed = self._closed
        return closed is not None and closed.done() and _acknowledge(closed) is not None


def _acknowledge(closed: asyncio.Future[None]) -> BaseException | None:
    """Take the connection's error, which asyncio would otherwise log as never retrieved."""
    return None if closed.cancelled() else closed.exception()
