"""Keeps several workers running on the same ports. It relays nothing itself."""

import asyncio
import logging
import pickle
import socket
import sys
from asyncio.subprocess import DEVNULL, Process
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from headway_proxy.config import Address, Config
from headway_proxy.config.addresses import LOOPBACK
from headway_proxy.recording import Extra
from headway_proxy.relay.listening import Ports, bind

HEARTBEAT_SECONDS = 1.0  # A worker says this often that it is serving.

_LENGTH_BYTES = 4
_FIRST_WAIT = 0.1
_LONGEST_WAIT = 10.0  # Between restarts. A worker that has lived as long starts the waits afresh.
_EXIT_SECONDS = 10.0  # After the drain, before a worker is taken to be stuck.
# Heartbeats that a worker may miss in a row. They are counted, so that a frozen supervisor kills nobody.
_MISSED_AT_WORK = 20
_MISSED_AT_THE_START = 120

_log = logging.getLogger("headway")


class WorkerError(Exception):
    pass


@dataclass(frozen=True)
class WorkerSpec:
    """A worker's first message. Each later one is a `Config`."""

    config: Config
    admin_token: str
    extras: Sequence[Extra]
    descriptors: tuple[list[int], ...]  # Of its `Ports`, field by field.
    worker_urls: list[str]  # The URL of each worker's private port, its own too.


class WorkerChannel:
    """Between the supervisor and one worker, which shuts down when it closes.

    It is a socket pair that no other process has, so pickle is safe on it.
    """

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    @classmethod
    async def over(cls, end: socket.socket) -> Self:
        return cls(*await asyncio.open_connection(sock=end))

    def send(self, message: object) -> None:
        if not self._writer.is_closing():
            data = pickle.dumps(message)
            self._writer.write(len(data).to_bytes(_LENGTH_BYTES) + data)

    async def receive(self) -> Any:
        """None once either end has closed."""
        try:
            length = int.from_bytes(await self._reader.readexactly(_LENGTH_BYTES))
            return pickle.loads(await self._reader.readexactly(length))
        except (asyncio.IncompleteReadError, ConnectionError):
            return None

    def close(self) -> None:
        self._writer.close()


class Supervisor:
    def __init__(
        self,
        config: Config,
        ports: Ports,
        admin_token: str,
        extras: Sequence[Extra],
        *,
        missed_heartbeats: int = _MISSED_AT_WORK,
    ) -> None:
        self._config, self._ports, self._admin_token = config, ports, admin_token
        self._extras, self._missed_heartbeats = extras, missed_heartbeats
        self._private = [bind(Address(LOOPBACK, 0))[0] for _ in range(config.workers)]
        self._worker_urls = [f"http://{LOOPBACK}:{each.getsockname()[1]}" for each in self._private]
        self._workers: dict[int, tuple[Process, WorkerChannel]] = {}
        self._monitors: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        """Returns once every worker is serving."""
        numbers = range(len(self._private))
        for number in numbers:
            await self._spawn(number)
        for number in numbers:
            process, channel = self._workers[number]
            if await channel.receive() is None:
                raise WorkerError(f"Worker {number} could not start: it {_ending(await process.wait())}.")
        self._monitors = [asyncio.create_task(self._keep_running(number)) for number in numbers]

    def reconfigure(self, config: Config) -> None:
        """Workers never read the file, so one that restarts cannot differ from the others."""
        self._config = config
        for _, channel in self._workers.values():
            channel.send(config)

    async def close(self) -> None:
        for monitor in self._monitors:
            monitor.cancel()
        await asyncio.gather(*self._monitors, return_exceptions=True)
        self._ports.close()  # Or they would go on taking connections that nobody will answer.
        for each in self._private:
            each.close()
        for _, channel in self._workers.values():
            channel.close()
        exits = [asyncio.create_task(process.wait()) for process, _ in self._workers.values()]
        if exits:
            await asyncio.wait(exits, timeout=self._seconds_to_exit())
            self.kill()
            await asyncio.wait(exits)

    def kill(self) -> None:
        for process, _ in self._workers.values():
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    process.kill()

    async def _keep_running(self, number: int) -> None:
        clock, wait, allowed = asyncio.get_running_loop().time, _FIRST_WAIT, self._missed_heartbeats
        while True:
            began, (process, channel) = clock(), self._workers[number]
            ending = await self._watch(process, channel, allowed)
            allowed = _MISSED_AT_THE_START
            channel.close()
            wait = _FIRST_WAIT if clock() - began > _LONGEST_WAIT else min(2 * wait, _LONGEST_WAIT)
            await asyncio.sleep(wait)  # Also for the news of a signal that the whole group was sent.
            _log.warning("Worker %d (process %d) %s. Starting another.", number, process.pid, ending)
            try:
                await self._spawn(number)
            except OSError as error:
                _log.error("Worker %d could not be started: %s.", number, error.strerror)

    async def _watch(self, process: Process, channel: WorkerChannel, allowed: float) -> str:
        """How the worker ended. One whose event loop has stopped is killed, since it holds its clients up."""

        async def listen() -> None:
            nonlocal allowed
            while await channel.receive() is not None:
                allowed = self._missed_heartbeats
            allowed = self._seconds_to_exit() / HEARTBEAT_SECONDS  # It is draining.

        listening, exiting = asyncio.create_task(listen()), asyncio.create_task(process.wait())
        try:
            while allowed > 0 and not exiting.done():
                allowed -= 1
                await asyncio.wait([exiting], timeout=HEARTBEAT_SECONDS)
            if exiting.done():
                return _ending(exiting.result())
            with suppress(ProcessLookupError):
                process.kill()
            await exiting
            return "stopped responding, and was killed"
        finally:
            listening.cancel()
            exiting.cancel()

    def _seconds_to_exit(self) -> float:
        shutdown = self._config.shutdown
        return (shutdown.notice or 0) + shutdown.drain + _EXIT_SECONDS

    async def _spawn(self, number: int) -> None:
        groups = (self._ports.agents, self._ports.admin, [self._private[number]])
        descriptors = tuple([each.fileno() for each in group] for group in groups)
        ours, theirs = socket.socketpair()
        with theirs:
            channel = await WorkerChannel.over(ours)
            try:
                process = await asyncio.create_subprocess_exec(
                    *(sys.executable, "-P", "-m", "headway_proxy.serving.worker", str(theirs.fileno())),
                    stdin=DEVNULL,
                    pass_fds=[theirs.fileno(), *(each for group in descriptors for each in group)],
                    start_new_session=True,  # Ctrl-C is for the supervisor alone.
                )
            except BaseException:
                channel.close()
                raise
        self._workers[number] = process, channel
        channel.send(
            WorkerSpec(self._config, self._admin_token, self._extras, descriptors, self._worker_urls)
        )


def _ending(status: int) -> str:
    return f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
