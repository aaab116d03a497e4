"""Standard streams for asyncio. Threads serve pipes, sockets, files and terminals alike, on every system."""

import asyncio
import os
import select
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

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


def take_standard_streams() -> tuple[Pipe, Pipe]:
    """The client's two streams. From here on, whatever else prints to stdout reaches stderr."""
    streams = Pipe(os.dup(0)), Pipe(os.dup(1))
    os.dup2(2, 1)
    with open(os.devnull, "rb") as nothing:  # noqa: PTH123
        os.dup2(nothing.fileno(), 0)
    return streams
