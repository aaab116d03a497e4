"""Relay lines between an MCP client and its server, showing each call to the engine as a request."""

import asyncio
import secrets

from msgspec.structs import replace
from multidict import CIMultiDict

from headway_detectors.outcomes import Transport
from headway_proxy.engine.core import Engine
from headway_proxy.engine.forwarding import Forward
from headway_proxy.frontends.bodies import BodyCopy
from headway_proxy.frontends.stdio_pipes import Pipe
from headway_proxy.messages import Body, Reply, Request, Response
from headway_proxy.protocols.mcp import pairing
from headway_proxy.protocols.mcp.jsonrpc import RequestId

_MOST_UNANSWERED = 4096  # Beyond this the oldest call goes unjudged, so that a mute server costs no memory.
_MOST_QUEUED = 1024
_JSON = CIMultiDict({"Content-Type": "application/json"})


class StdioRelay:
    def __init__(self, engine: Engine, upstream: str, run_id: str | None, limit: int, output: Pipe) -> None:
        self._engine, self._limit, self._output = engine, limit, output
        # The process is the session. It may serve many tasks, so it is no stated run.
        headers = CIMultiDict({**_JSON, "Mcp-Session-Id": secrets.token_hex(16)})
        self._request = Request(upstream, "POST", "", "", headers, run_id=run_id)
        self._unanswered: dict[RequestId, Forward] = {}
        self._refusing: set[asyncio.Task[None]] = set()
        self._between_lines = asyncio.Lock()  # A refusal must not land inside a long line of the server's.

    async def carry_requests(self, client: Pipe, server: Pipe) -> None:
        starts_line = True
        async for piece, ends_line in client.lines(self._limit):
            is_readable = starts_line and ends_line and len(piece) <= self._limit
            starts_line = ends_line
            if is_readable and (refusal := await self._admit(piece)):
                await self._queue(refusal)
            elif not await server.write(piece):
                break
        await server.close()
        await client.close()

    async def carry_responses(self, server: Pipe) -> None:
        pieces = server.lines(self._limit)
        async for piece, ends_line in pieces:
            async with self._between_lines:
                copy, end = BodyCopy(self._limit), b""
                while True:
                    copy.add(piece)
                    end = (end + piece[-pairing.EDGE :])[-pairing.EDGE :]
                    if ends_line or not await self._output.write(piece):
                        break
                    piece, ends_line = await anext(pieces)
                # The end of a line waits for the verdict, so that the client's next call meets it.
                if not (ends_line and await self._output.write(await self._judge(copy.body(), end) or piece)):
                    break
        await server.close()
        async with self._between_lines:  # After the refusals that wait for it.
            await self._output.close()
        for request_id in list(self._unanswered):
            await self._give_up(request_id, Transport.UNREACHABLE)

    async def _admit(self, line: bytes) -> bytes | None:
        """The refusal, if the line must not be sent."""
        asked, cancelled = pairing.asked_and_cancelled(line)
        if cancelled is not None:
            await self._give_up(cancelled, Transport.TIMEOUT)
        if asked is None:
            return None
        forward = await self._engine.before(replace(self._request, body=Body(line)))
        if isinstance(forward, Reply):
            return pairing.as_message(forward, asked)
        self._unanswered[asked] = forward
        if len(self._unanswered) > _MOST_UNANSWERED:
            del self._unanswered[next(iter(self._unanswered))]
        return None

    async def _queue(self, refusal: bytes) -> None:
        """Later messages do not wait for it, since the server may need one of them to finish its line."""

        async def send() -> None:
            async with self._between_lines:
                await self._output.write(refusal + b"\n")

        sending = asyncio.create_task(send())
        self._refusing.add(sending)
        sending.add_done_callback(self._refusing.discard)
        if len(self._refusing) > _MOST_QUEUED:
            await sending

    async def _judge(self, body: Body, end: bytes) -> bytes | None:
        """The line to send instead, if there is a note."""
        request_id = pairing.answered(body, end) if self._unanswered else None
        if request_id is None or request_id not in self._unanswered:
            return None
        return (await self._engine.after(self._unanswered.pop(request_id), Response(200, _JSON, body))).body

    async def _give_up(self, request_id: RequestId, fault: Transport) -> None:
        if forward := self._unanswered.pop(request_id, None):
            await self._engine.after(forward, Response(None, CIMultiDict(), fault=fault))
