"""Standard streams for asyncio. Threads serve pipes, sockets, files and terminals alike, on every system."""

import asyncio
import os
import secrets
import select
import signal
import subprocess
import sys
import threading
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace
from multidict import CIMultiDict

from headway_detectors.calls import Transport
from headway_proxy.engine.core import Engine
from headway_proxy.engine.forwarding import Forward
from headway_proxy.protocols.mcp import jsonrpc
from headway_proxy.protocols.mcp.jsonrpc import RequestId
from headway_proxy.protocols.messages import Body, Reply, Request, Response
from headway_proxy.relay.capacity import file_limit_as_given
from headway_proxy.relay.headers import BodyCopy
from headway_proxy.relay.mcp_answers import JSON, Unanswered
from headway_proxy.system.processes import PASSED_SIGNALS, shell_status, spawn

T = TypeVar("T")

_READ_SIZE = 256 * 1024


class Worker:
    """Does blocking jobs in order. Unlike an executor's thread, one that is blocked lets the process exit."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = SimpleQueue()
        threading.Thread(target=self._work, daemon=True).start()

    async def do(self, job: Callable[[], T]) -> T:
        outcome: Future[T] = Future()
        self._jobs.put((job, outcome))
        return await asyncio.wrap_future(outcome)

    def _work(self) -> None:
        while True:
            job, outcome = self._jobs.get()
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(job())
                except Exception as error:
                    outcome.set_exception(error)


class Pipe:
    """One direction of a stream. It owns its descriptor."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._worker = descriptor, Worker()
        self.reads = 0
        self.is_waiting = False  # For something to read.

    async def lines(self, limit: int) -> AsyncIterator[tuple[bytes, bool]]:
        """Each line with its ending, and True. One over the limit comes in pieces; True marks the last."""
        line, is_long = bytearray(), False
        while chunk := await self._next_chunk():
            start = 0
            while end := chunk.find(b"\n", start) + 1:
                yield b"".join((line, chunk[start:end])), True
                line, is_long, start = bytearray(), False, end
            line += chunk[start:]
            if len(line) > limit or (is_long and line):
                yield bytes(line), False
                line, is_long = bytearray(), True
        if line or is_long:
            yield bytes(line), True

    async def write(self, data: bytes) -> bool:
        """False if nobody reads any more."""
        return await self._worker.do(lambda: self._write(data))

    async def close(self) -> None:
        await self._worker.do(self._close)

    async def _next_chunk(self) -> bytes:
        self.is_waiting = True
        chunk = await self._worker.do(self._read)
        self.is_waiting, self.reads = False, self.reads + 1
        return chunk

    def _read(self) -> bytes:
        while True:
            try:
                return os.read(self._descriptor, _READ_SIZE)
            except BlockingIOError:  # Whoever shares the descriptor chose its mode.
                select.select([self._descriptor], [], [])
            except OSError:
                return b""

    def _write(self, data: bytes) -> bool:
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[os.write(self._descriptor, rest) :]
            except BlockingIOError:
                select.select([], [self._descriptor], [])
            except OSError:
                return False
        return True

    def _close(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)


# Relay lines between an MCP client and its server, showing each call to the engine as a request.

_MOST_QUEUED = 1024
_KEEP_ORDER_FOR = 0.5  # Seconds. Held calls each learn of a resume in their own time.


class _Line(Struct, frozen=True):
    data: bytes
    ids: jsonrpc.Ids


class StdioRelay:
    def __init__(self, engine: Engine, upstream: str, run_id: str | None, limit: int, output: Pipe) -> None:
        self._engine, self._limit, self._output = engine, limit, output
        # The process is the session. It may serve many tasks, so it is no stated run.
        headers = CIMultiDict({**JSON, "Mcp-Session-Id": secrets.token_hex(16)})
        self._request = Request(upstream, "POST", "", "", headers, run_id=run_id)
        self._unanswered = Unanswered(engine)
        self._held: dict[asyncio.Task[None], _Line] = {}  # In the order in which they came.
        self._is_heard = True  # The server still reads.
        self._refusing: set[asyncio.Task[None]] = set()
        self._between_lines = asyncio.Lock()  # A refusal must not land inside a long line of the server's.

    async def carry_requests(self, client: Pipe, server: Pipe) -> None:
        async with asyncio.TaskGroup() as tasks:
            # Whole lines, since a call's id and its run may come last, and a held call has to be kept.
            async for data, _ in client.lines(sys.maxsize):
                line = _Line(data, jsonrpc.asked_and_cancelled(data))
                for each in (*await self._cancel(line.ids.cancelled), line):
                    await self._pass_on(each, server, tasks)
                if not self._is_heard:
                    break
            self._engine.held_calls.close()  # The client has left, so a later resume must run nothing.
        await server.close()
        await client.close()

    async def carry_responses(self, server: Pipe) -> None:
        pieces = server.lines(self._limit)
        async for piece, ends_line in pieces:
            async with self._between_lines:
                copy, end = BodyCopy(self._limit), b""
                while True:
                    copy.add(piece)
                    end = (end + piece[-jsonrpc.EDGE :])[-jsonrpc.EDGE :]
                    if ends_line or not await self._output.write(piece):
                        break
                    piece, ends_line = await anext(pieces)
                # The end of a line waits for the verdict, so that the client's next call meets it.
                if not (ends_line and await self._output.write(await self._judge(copy.body(), end) or piece)):
                    break
        await server.close()
        async with self._between_lines:  # After the refusals that wait for it.
            await self._output.close()
        await self._unanswered.fail_all(Response(None, CIMultiDict(), fault=Transport.UNREACHABLE))

    async def _pass_on(self, line: _Line, server: Pipe, tasks: asyncio.TaskGroup) -> None:
        """Returns once the line has been sent or refused, or is held apart so that later ones can pass."""
        if not (line.ids.asked or line.ids.has_call):
            self._is_heard = await server.write(line.data)
            return
        is_held: asyncio.Future[Any] = asyncio.Future()
        request = replace(self._request, body=Body(line.data))
        ruling = tasks.create_task(self._engine.before(request, lambda: is_held.set_result(None)))
        await asyncio.wait([ruling, is_held], return_when=asyncio.FIRST_COMPLETED)
        if ruling.done():
            await self._deliver(line, ruling.result(), server)
            return
        earlier = list(self._held)

        async def hold() -> None:
            await ruling
            if earlier:
                await asyncio.wait(earlier, timeout=_KEEP_ORDER_FOR)
            del self._held[holding]
            await self._deliver(line, ruling.result(), server)

        holding = tasks.create_task(hold())
        holding.add_done_callback(lambda _: ruling.cancel())
        self._held[holding] = line

    async def _deliver(self, line: _Line, ruling: Forward | Reply, server: Pipe) -> None:
        if isinstance(ruling, Reply):
            if line.ids.asked:
                await self._queue(jsonrpc.as_message(ruling, line.ids))
            return
        self._unanswered.add(ruling, line.ids.asked)
        self._is_heard = await server.write(line.data)

    async def _cancel(self, cancelled: Sequence[RequestId]) -> list[_Line]:
        """A held call is dropped. Returns what is left of held batches, which has to ask leave again."""
        if not cancelled:
            return []
        left = []
        for holding, line in list(self._held.items()):
            if any(request_id in line.ids.asked for request_id in cancelled):
                holding.cancel()
                del self._held[holding]
                left.append(jsonrpc.without(line.data, cancelled))
        for request_id in cancelled:
            await self._unanswered.give_up(request_id, Transport.TIMEOUT)
        return [_Line(data, jsonrpc.asked_and_cancelled(data)) for data in left if data]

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
        annotation = await self._unanswered.judge(body, end)
        return annotation.body if annotation else None


# Run a stdio server as a child process, and stand in for it: its streams, its signals, its exit status.

_LINGER_SECONDS = 0.5


def take_standard_streams() -> tuple[Pipe, Pipe]:
    """The client's two streams. From here on, whatever else prints to stdout reaches stderr."""
    streams = Pipe(os.dup(0)), Pipe(os.dup(1))
    os.dup2(2, 1)
    with open(os.devnull, "rb") as nothing:  # noqa: PTH123
        os.dup2(nothing.fileno(), 0)
    return streams


async def serve_through(
    relay: StdioRelay, client: Pipe, command: Sequence[str], environment: Mapping[str, str]
) -> int:
    """Relay until the server has exited and its last words are out. Return its status as a shell would."""
    child, requests, responses = _start(command, environment)
    loop, hurry = asyncio.get_running_loop(), asyncio.Event()

    def pass_on(number: signal.Signals) -> None:
        if child.returncode is not None:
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
            await _drain(outward, responses, hurry)
            outward.cancel()
    finally:
        child.terminate()  # It still runs only if the relay failed.
    return shell_status(status)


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


async def _drain(relaying: asyncio.Task[None], source: Pipe, hurry: asyncio.Event) -> None:
    """A process that the server left behind may hold its output open, so silence ends the wait too."""
    while not (relaying.done() or hurry.is_set()):
        reads, was_waiting = source.reads, source.is_waiting
        await asyncio.wait([relaying], timeout=_LINGER_SECONDS)
        if was_waiting and source.reads == reads:
            return
