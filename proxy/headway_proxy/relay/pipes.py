"""Standard streams for asyncio. Threads serve pipes, sockets, files and terminals alike, on every system."""

import asyncio
import os
import select
import tempfile
import threading
import weakref
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from io import FileIO
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
_READ_SIZE = 256 * 1024
_WRITE_SIZE = 16 * 1024  # A write returns only when it is whole, so a larger one would hide a slow reader.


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
        self.reads = self.writes = 0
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

    async def write_all(self, pieces: Iterable[bytes]) -> bool:
        """No other write comes between them."""
        return await self._worker.do(lambda: all(map(self._write, pieces)))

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
                rest = rest[os.write(self._descriptor, rest[:_WRITE_SIZE]) :]
                self.writes += 1
            except BlockingIOError:
                select.select([], [self._descriptor], [])
            except OSError:
                return False
        return True

    def _close(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)


class Spool:
    """A long line, in a private file with no name. What a full or read-only disk refuses stays in memory."""

    def __init__(self) -> None:
        self.length = 0
        self._file: FileIO | None = None
        self._unwritten = bytearray()

    def add(self, piece: bytes) -> None:
        self.length += len(piece)
        if not self._unwritten:
            with suppress(OSError):
                if self._file is None:
                    self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                    weakref.finalize(self, self._file.close)
                piece = piece[self._file.write(piece) :]
        self._unwritten += piece

    def read(self, start: int, end: int) -> Iterator[bytes]:
        """Once all of it has been added."""
        written = self.length - len(self._unwritten)
        for at in range(start, min(end, written), _READ_SIZE):
            assert self._file is not None
            self._file.seek(at)
            yield self._file.read(min(end - at, _READ_SIZE))
        for at in range(max(start, written) - written, end - written, _READ_SIZE):
            yield bytes(self._unwritten[at : min(at + _READ_SIZE, end - written)])


def take_standard_streams() -> tuple[Pipe, Pipe]:
    """The client's two streams. From here on, whatever else prints to stdout reaches stderr."""
    streams = Pipe(os.dup(0)), Pipe(os.dup(1))
    os.dup2(2, 1)
    with open(os.devnull, "rb") as nothing:  # noqa: PTH123
        os.dup2(nothing.fileno(), 0)
    return streams
