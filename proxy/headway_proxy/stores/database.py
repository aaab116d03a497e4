"""The local store's file as the event loop uses it, and what happens while it cannot be written.

A write only reaches the system's cache, which is enough to outlive the process. A thread syncs it to the
disk. Whenever the file is locked, slow or failing, the database is *behind*: its users keep their changes in
memory, and write them once the thread has found the file well again. A process that has the file to
itself may also keep changes for a moment, to write them together.
"""

import asyncio
import logging
import secrets
import sqlite3
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from headway_proxy.stores.base import Clock, StoreError
from headway_proxy.stores.sqlite_file import (
    LEASE,
    OpenFile,
    SoleUse,
    is_busy,
    is_damage,
    open_file,
    open_for_reading,
)

_RETRY_WHEN_BUSY = 0.02  # Seconds, as are the rest.
_BATCH_FOR = 0.1
_SLOW = 0.1  # For one write.
_WARN_EVERY = 60.0  # Without a fault, before another is worth a warning.

_T = TypeVar("_T")
_Save = Callable[[], Awaitable[None]]

_log = logging.getLogger("headway")


class FileLimits(NamedTuple):
    most_bytes: int = 400_000_000
    sync_every: float = 1.0  # Seconds. A file that has failed is tried again as often.
    lock_timeout: float = 1.0  # For a change that must be exact, and before a lock counts as a fault.


class Database:
    def __init__(self, path: Path, clock: Clock, sweep_every: float, limits: FileLimits) -> None:
        self.path, self.clock, self._sweep_every, self._limits = path, clock, sweep_every, limits
        self.secret, self.epoch = secrets.token_bytes(32), b""  # The file's, once it is open.
        self._file: OpenFile | None = None
        self._is_caught_up = asyncio.Event()
        self._behind_since = self._warn_after = self._sweep_at = 0.0
        self._fault: Exception | None = None
        self._has_work, self._is_closing = asyncio.Event(), False
        self._claim: SoleUse | None = None
        self._lease, self._lease_until = 0, 0.0
        self._tasks: list[asyncio.Task[None]] = []
        self._sweeping: asyncio.Task[None] | None = None

    async def start(self, save_all: _Save, save_batch: _Save) -> None:
        """They write what was kept in memory: while it was behind, and while it was alone."""
        self._save_all, self._save_batch, self._behind_since = save_all, save_batch, time.monotonic()
        await self._catch_up()
        self._tasks = [
            asyncio.create_task(self._keep_maintaining()),
            asyncio.create_task(self._keep_batching()),
        ]

    async def close(self) -> None:
        if not self._tasks:
            return
        (maintainer, batcher), self._tasks, self._lease_until = self._tasks, [], 0.0
        batcher.cancel()
        await self._save_all()
        await self.caught_up()
        self._is_closing = True
        self._has_work.set()
        await asyncio.wait([maintainer, batcher])

    @property
    def lease(self) -> int:
        """The same for as long as no other process can have used the file. 0 while one may be using it."""
        return self._lease if time.monotonic() < self._lease_until else 0

    @property
    def is_behind(self) -> bool:
        return not self._is_caught_up.is_set()

    async def caught_up(self) -> None:
        """Wait a little for the database not to be behind."""
        if self.is_behind and (left := self._behind_since + self._limits.lock_timeout - time.monotonic()) > 0:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._is_caught_up.wait(), left)

    def read(self, work: Callable[[sqlite3.Connection], _T]) -> _T:
        """No lock holds up a reader."""
        if self._file is None:
            raise StoreError(f"{self.path} is not open")
        try:
            return work(self._file.connection)
        except sqlite3.Error as error:
            self._fall_behind(error)
            raise StoreError(f"{self.path}: {error}") from error

    def write(self, work: Callable[[sqlite3.Connection], _T]) -> _T:
        if self.is_behind:
            raise StoreError(f"{self.path} cannot be written just now")
        began = time.monotonic()
        result = self.read(work)
        if time.monotonic() - began > _SLOW:
            self._fall_behind()
        return result

    def _fall_behind(self, fault: Exception | None = None) -> None:
        now = time.monotonic()
        if not self.is_behind:
            self._is_caught_up.clear()
            self._behind_since = now
            self._has_work.set()
        if fault is None or (is_busy(fault) and now < self._behind_since + self._limits.lock_timeout):
            return
        self._fault, self._behind_since = fault, 0.0  # Nobody waits for it any longer.
        if is_damage(fault):
            return  # Its warning comes as it is set aside.
        if now >= self._warn_after:
            _log.warning(
                "The store %s cannot be written: %s. Calls are still judged, but until it can be, changes"
                " to runs are kept only in this process. HEADWAY_STATE_DIR names another folder.",
                self.path,
                getattr(fault, "strerror", None) or fault,
            )
        self._warn_after = now + _WARN_EVERY

    async def _keep_maintaining(self) -> None:
        try:
            while not self._is_closing:
                with suppress(TimeoutError):
                    is_waited_for = self.is_behind and self._fault is None
                    pause = _RETRY_WHEN_BUSY if is_waited_for else self._limits.sync_every
                    await asyncio.wait_for(self._has_work.wait(), pause)
                if not (self.is_behind or self._is_closing):
                    await self._maintain()
                if self.is_behind:
                    await self._catch_up()
                self._has_work.clear()
        finally:
            file, self._file = self._file, None
            self._release_claim()
            if self._sweeping:
                await self._sweeping
            if file:
                await asyncio.to_thread(file.close)

    async def _keep_batching(self) -> None:
        while True:
            await asyncio.sleep(_BATCH_FOR)
            claim, now = self._claim, time.monotonic()
            is_alone = claim is not None and claim.acquire()
            self._lease += now >= self._lease_until
            self._lease_until = now + LEASE if is_alone else 0.0
            await self._save_batch()
            if claim and not is_alone:
                claim.share()

    def _release_claim(self) -> None:
        if self._claim:
            self._claim.close()
        self._claim, self._lease_until = None, 0.0

    async def _maintain(self) -> None:
        file = self._file
        try:
            if not (file and file.is_in_place):
                self._fall_behind()
                return
            if time.monotonic() >= self._sweep_at and (self._sweeping is None or self._sweeping.done()):
                self._sweeping = asyncio.create_task(self._sweep(file))
            if await asyncio.to_thread(file.sync):
                self._fall_behind()  # So that no call waits for the lock.
                await asyncio.to_thread(file.checkpoint)
        except (sqlite3.Error, OSError) as error:
            self._fall_behind(error)

    async def _sweep(self, file: OpenFile) -> None:
        """It can take seconds, and a process that falls behind meanwhile must still catch up at once."""
        try:
            await asyncio.to_thread(file.sweep, self.clock(), self._limits.most_bytes)
            self._sweep_at = time.monotonic() + self._sweep_every
        except (sqlite3.Error, OSError) as error:
            self._fall_behind(error)

    async def _catch_up(self) -> None:
        try:
            file = self._file
            if self._fault or not (file and file.is_in_place):
                file = await self._reopen()
            if self._fault:  # On a full disk, this gives back the room of the log.
                await asyncio.to_thread(file.sweep, self.clock(), self._limits.most_bytes)
                await asyncio.to_thread(file.checkpoint)
            seconds = await asyncio.to_thread(file.probe)
        except (sqlite3.Error, OSError) as error:
            self._fall_behind(error)
            return
        self._fault = None
        if seconds > _SLOW and not self._is_closing:
            return
        self._is_caught_up.set()
        await self._save_all()

    async def _reopen(self) -> OpenFile:
        is_suspect, former = self._fault is not None and is_damage(self._fault), self._file
        try:
            opened = await asyncio.to_thread(open_file, self.path, self.secret, is_suspect=is_suspect)
        except (sqlite3.Error, OSError) as error:
            if not (former or is_busy(error)) and (
                file := await asyncio.to_thread(open_for_reading, self.path)
            ):
                self._use(file)
            raise
        self._release_claim()
        self._claim = await asyncio.to_thread(SoleUse, self.path)
        self._use(opened)
        if former:
            await asyncio.to_thread(former.close)
        return opened

    def _use(self, file: OpenFile) -> None:
        self._file, self.secret, self.epoch = file, file.secret, file.epoch
