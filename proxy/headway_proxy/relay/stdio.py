"""Run a stdio MCP server as a child process, and stand in for it: its streams, signals and exit status."""

from __future__ import annotations

import asyncio
import os
import secrets
import signal
import subprocess
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace
from multidict import CIMultiDict

from headway_detectors.calls import Transport
from headway_proxy.engine.core import Engine
from headway_proxy.engine.forwarding import Forward
from headway_proxy.protocols.mcp import jsonrpc
from headway_proxy.protocols.mcp.abridging import Abridger
from headway_proxy.protocols.mcp.jsonrpc import RequestId
from headway_proxy.protocols.messages import Body, Reply, Request, Response
from headway_proxy.protocols.refusals import problem_reply
from headway_proxy.relay.bodies import BodyCapture
from headway_proxy.relay.capacity import file_limit_as_given
from headway_proxy.relay.mcp_answers import JSON, Unanswered
from headway_proxy.relay.pipes import Pipe, Spool, Worker
from headway_proxy.system.processes import PASSED_SIGNALS, shell_status, spawn

_MOST_QUEUED = 1024
_KEEP_ORDER_FOR = 0.5  # Seconds. Held calls each learn of a resume in their own time.
_LINGER_SECONDS = 0.5
_READS_TO_EMPTY = 6  # Even the largest pipe, with a read under way and one to show that the rest is out.
_MOST_ABRIDGED = 1_000_000  # Bytes, which is a batch of several thousand calls.


class StdioRelay:
    """Relays lines between an MCP client and its server, showing each call to the engine as a request."""

    def __init__(self, engine: Engine, upstream: str, run_id: str | None, limit: int, output: Pipe) -> None:
        self._engine, self._limit, self.output = engine, limit, output
        # The process is the session. It may serve many tasks, so it is no stated run.
        headers = CIMultiDict({**JSON, "Mcp-Session-Id": secrets.token_hex(16)})
        self._request = Request(upstream, "POST", "", "", headers, run_id=run_id)
        self._unanswered = Unanswered(engine)
        self._held: dict[asyncio.Task[None], _Line] = {}  # In the order in which they came.
        self._server_reads = True
        self._refusing: set[asyncio.Task[None]] = set()
        self._between_lines = asyncio.Lock()  # A refusal must not land inside a long line of the server's.

    async def carry_requests(self, client: Pipe, server: Pipe) -> None:
        async with asyncio.TaskGroup() as tasks:
            async for line in self._lines_from(client):
                for each in (*await self._cancel(line.ids.cancelled), line):
                    await self._pass_on(each, server, tasks)
                if not self._server_reads:
                    break
            self._engine.held_calls.close()  # The client has left, so a later resume must run nothing.
        await server.close()
        await client.close()

    async def carry_responses(self, server: Pipe) -> None:
        pieces = server.lines(self._limit)
        async for piece, ends_line in pieces:
            async with self._between_lines:
                capture, end = BodyCapture(self._limit), b""
                while True:
                    capture.add(piece)
                    end = (end + piece[-jsonrpc.EDGE :])[-jsonrpc.EDGE :]
                    if ends_line or not await self.output.write(piece):
                        break
                    piece, ends_line = await anext(pieces)
                # The end of a line waits for the verdict, so that the client's next call meets it.
                if not (
                    ends_line and await self.output.write(await self._judge(capture.body(), end) or piece)
                ):
                    break
        await server.close()
        async with self._between_lines:  # After the refusals that wait for it.
            await self.output.close()
        await self._unanswered.fail_all(Response(None, CIMultiDict(), fault=Transport.UNREACHABLE))

    async def _lines_from(self, client: Pipe) -> AsyncIterator[_Line]:
        """Each is read to its end first, since a call's id and its run may come last."""
        pieces = client.lines(self._limit)
        async for piece, ends_line in pieces:
            if ends_line:
                yield _Line(piece)
                continue
            long = _LongLine()
            long.add(piece)
            while not ends_line:
                piece, ends_line = await anext(pieces)
                long.add(piece)
            if long.abridger.is_too_complex:
                await self._queue(_too_complex(bytes(long.abridger.kept)))
            else:
                yield long.abridged()

    async def _pass_on(self, line: _Line, server: Pipe, tasks: asyncio.TaskGroup) -> None:
        """Returns once the line has been sent or refused, or is held apart so that later ones can pass."""
        if not (line.ids.asked or line.ids.has_call):
            self._server_reads = await line.send(server)
            return
        is_held: asyncio.Future[Any] = asyncio.Future()
        # An abridged call has no arguments left to compare, so it must still count as too large for that.
        request = replace(
            self._request, body=Body(line.data.ljust(self._limit + 1) if line.long else line.data)
        )
        admission = tasks.create_task(self._engine.before(request, lambda: is_held.set_result(None)))
        await asyncio.wait([admission, is_held], return_when=asyncio.FIRST_COMPLETED)
        if admission.done():
            await self._deliver(line, admission.result(), server)
            return
        earlier = list(self._held)

        async def hold() -> None:
            await admission
            if earlier:
                await asyncio.wait(earlier, timeout=_KEEP_ORDER_FOR)
            del self._held[holding]
            await self._deliver(line, admission.result(), server)

        holding = tasks.create_task(hold())
        holding.add_done_callback(lambda _: admission.cancel())
        self._held[holding] = line

    async def _deliver(self, line: _Line, admission: Forward | Reply, server: Pipe) -> None:
        if isinstance(admission, Reply):
            if line.ids.asked:
                await self._queue(jsonrpc.as_message(admission, line.ids))
            return
        self._unanswered.add(admission, line.ids.asked)
        self._server_reads = await line.send(server)

    async def _cancel(self, cancelled: Sequence[RequestId]) -> list[_Line]:
        """A held call is dropped. Returns what is left of held batches, which has to ask leave again."""
        if not cancelled:
            return []
        left = []
        for holding, line in list(self._held.items()):
            if any(request_id in line.ids.asked for request_id in cancelled):
                holding.cancel()
                del self._held[holding]
                left.append(line.without(cancelled))
        for request_id in cancelled:
            await self._unanswered.give_up(request_id, Transport.TIMEOUT)
        return [line for line in left if line.data]

    async def _queue(self, refusal: bytes) -> None:
        """Later messages do not wait for it, since the server may need one of them to finish its line."""

        async def send() -> None:
            async with self._between_lines:
                await self.output.write(refusal + b"\n")

        sending = asyncio.create_task(send())
        self._refusing.add(sending)
        sending.add_done_callback(self._refusing.discard)
        if len(self._refusing) > _MOST_QUEUED:
            await sending

    async def _judge(self, body: Body, end: bytes) -> bytes | None:
        """The line to send instead, if there is a note."""
        annotation = await self._unanswered.judge(body, end)
        return annotation.body if annotation else None


async def serve_through(
    relay: StdioRelay, client: Pipe, command: Sequence[str], environment: Mapping[str, str]
) -> int:
    """Relay until the server has exited and its last words are out. Return its status as a shell would."""
    child, requests, responses = _start(command, environment)
    loop, hurry = asyncio.get_running_loop(), asyncio.Event()

    def pass_on(number: signal.Signals) -> None:
        if child.returncode is not None or number is signal.SIGTERM:  # A server may outlive any other.
            hurry.set()
        child.send_signal(number)

    for number in PASSED_SIGNALS:
        with suppress(NotImplementedError):  # On Windows the console signals both processes.
            loop.add_signal_handler(number, pass_on, number)
    try:
        async with asyncio.TaskGroup() as tasks:
            inward = tasks.create_task(relay.carry_requests(client, requests))
            outward = tasks.create_task(relay.carry_responses(responses))
            status = await Worker().do(child.wait)
            inward.cancel()
            await _drain(outward, responses, relay.output, hurry)
            outward.cancel()
    finally:
        child.terminate()  # It still runs only if the relay failed.
    return shell_status(status)


class _Line:
    """From the client. Of a long one, `data` is the abridged form that the engine reads."""

    def __init__(self, data: bytes, long: _LongLine | None = None) -> None:
        self.data, self.long, self.ids = data, long, jsonrpc.ids_in(jsonrpc.parse(data))

    async def send(self, server: Pipe) -> bool:
        if self.long is None:
            return await server.write(self.data)
        return await server.write_all(self.long.spool.read(0, self.long.spool.length))

    def without(self, cancelled: Sequence[RequestId]) -> _Line:
        """What is left of a batch once these requests are taken out. It has no data if nothing is."""
        if self.long is None or not self.ids.is_batch:
            return _Line(jsonrpc.without(self.data, cancelled))
        left, messages = _LongLine(), jsonrpc.messages_in(jsonrpc.parse(self.data))
        for message, span in zip(messages, self.long.abridger.members, strict=True):
            if jsonrpc.asked_by(message) not in cancelled:
                left.add(b"," if left.spool.length else b"[")
                for piece in self.long.spool.read(*span):
                    left.add(piece)
        if left.spool.length:
            left.add(b"]\n")
        return left.abridged()


class _LongLine:
    def __init__(self) -> None:
        self.spool, self.abridger = Spool(), Abridger(_MOST_ABRIDGED)

    def add(self, piece: bytes) -> None:
        self.spool.add(piece)
        self.abridger.feed(piece)

    def abridged(self) -> _Line:
        return _Line(bytes(self.abridger.kept), self)


def _too_complex(start: bytes) -> bytes:
    """It is refused in any run, since nobody can tell whether it holds a call of a halted one."""
    detail = (
        f"The message is nested too deeply, or is over {_MOST_ABRIDGED} bytes even without its arguments."
        " It was not sent. Send fewer calls at a time."
    )
    reply = problem_reply(413, "body-too-large", detail, proxy_error="http_request_denied")
    return jsonrpc.as_message(reply, jsonrpc.ids_in(jsonrpc.parse_start(start)))


def _start(
    command: Sequence[str], environment: Mapping[str, str]
) -> tuple[subprocess.Popen[bytes], Pipe, Pipe]:
    (child_input, requests), (responses, child_output) = os.pipe(), os.pipe()
    try:
        with file_limit_as_given():
            child = spawn(command, environment, child_input, child_output)
    finally:
        os.close(child_input)
        os.close(child_output)
    return child, Pipe(requests), Pipe(responses)


async def _drain(relaying: asyncio.Task[None], source: Pipe, output: Pipe, hurry: asyncio.Event) -> None:
    """A process that the server left behind may hold its output open, or go on writing to it.

    In a `hurry`, it does not wait for a client that has stopped reading.
    """
    enough = source.reads + _READS_TO_EMPTY
    while not relaying.done() and source.reads < enough:
        reads, writes, was_waiting = source.reads, output.writes, source.is_waiting
        await asyncio.wait([relaying], timeout=_LINGER_SECONDS)
        if source.reads == reads and (was_waiting or (hurry.is_set() and output.writes == writes)):
            return
