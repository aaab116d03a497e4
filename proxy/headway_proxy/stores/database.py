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
from typing import TypeVar

from headway_proxy.stores.base import Clock, StoreError
from headway_proxy.stores.sqlite_file import (
    LEASE,
    OpenFile,
    Presence,
    is_busy,
    is_damage,
    open_file,
    open_for_reading,
)

_TICK = 1.0  # Seconds, as are the rest.
_TICK_WHEN_BUSY = 0.02
_GATHER_FOR = 0.1
_SLOW = 0.1  # For one write.
_PATIENCE = 1.0  # Of a change that must be exact, and before a lock counts as a fault.
_QUIET = 60.0  # Without a fault, before another is worth a warning.

_T = TypeVar("_T")
_Save = Callable[[], Awaitable[None]]

_log = logging.getLogger("headway")


class Database:
    def __init__(self, path: Path, clock: Clock, sweep_every: float, most_bytes: int) -> None:
        self.path, self.clock, self._sweep_every, self._most_bytes = path, clock, sweep_every, most_bytes
        self.secret, self.epoch = secrets.token_bytes(32), b""  # The file's, once it is open.
        self._file: OpenFile | None = None
        self._is_level = asyncio.Event()
        self._behind_since = self._quiet_until = self._sweep_at = 0.0
        self._fault: Exception | None = None
        self._has_work, self._is_closing = asyncio.Event(), False
        self._presence: Presence | None = None
        self._spell, self._alone_until = 0, 0.0
        self._tasks: list[asyncio.Task[None]] = []

    async def start(self, save_all: _Save, save_gathered: _Save) -> None:
        """They write what was kept in memory: while it was behind, and while it was alone."""
        self._save_all, self._save_gathered, self._behind_since = save_all, save_gathered, time.monotonic()
        await self._catch_up()
        self._tasks = [asyncio.create_task(self._keep()), asyncio.create_task(self._keep_gathering())]

    async def close(self) -> None:
        if not self._tasks:
            return
        (keeper, gatherer), self._tasks, self._alone_until = self._tasks, [], 0.0
        gatherer.cancel()
        await self._save_all()
        await self.level()
        self._is_closing = True
        self._has_work.set()
        await asyncio.wait([keeper, gatherer])

    @property
    def spell_alone(self) -> int:
        """The same for as long as no other process can have used the file. 0 while one may be using it."""
        return self._spell if time.monotonic() < self._alone_until else 0

    @property
    def is_behind(self) -> bool:
        return not self._is_level.is_set()

    async def level(self) -> None:
        """Wait a little for the database not to be behind."""
        if self.is_behind and (left := self._behind_since + _PATIENCE - time.monotonic()) > 0:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._is_level.wait(), left)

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
            self._is_level.clear()
            self._behind_since = now
            self._has_work.set()
        if fault is None or (is_busy(fault) and now < self._behind_since + _PATIENCE):
            return
        self._fault, self._behind_since = fault, 0.0  # Nobody waits for it any longer.
        if is_damage(fault):
            return  # Its warning comes as it is set aside.
        if now >= self._quiet_until:
            _log.warning(
                "The store %s cannot be written: %s. Calls are still judged, but until it can be, changes"
                " to runs are kept only in this process. HEADWAY_STATE_DIR names another folder.",
                self.path,
                getattr(fault, "strerror", None) or fault,
            )
        self._quiet_until = now + _QUIET

    async def _keep(self) -> None:
        try:
            while not self._is_closing:
                with suppress(TimeoutError):
                    is_waited_for = self.is_behind and self._fault is None
                    await asyncio.wait_for(self._has_work.wait(), _TICK_WHEN_BUSY if is_waited_for else _TICK)
                if not (self.is_behind or self._is_closing):
                    await self._tidy()
                if self.is_behind:
                    await self._catch_up()
                self._has_work.clear()
        finally:
            file, self._file = self._file, None
            self._leave()
            if file:
                await asyncio.to_thread(file.close)

    async def _keep_gathering(self) -> None:
        while True:
            await asyncio.sleep(_GATHER_FOR)
            presence, now = self._presence, time.monotonic()
            is_alone = presence is not None and presence.claim()
            self._spell += now >= self._alone_until
            self._alone_until = now + LEASE if is_alone else 0.0
            await self._save_gathered()
            if presence and not is_alone:
                presence.share()

    def _leave(self) -> None:
        if self._presence:
            self._presence.close()
        self._presence, self._alone_until = None, 0.0

    async def _tidy(self) -> None:
        file = self._file
        try:
            if not (file and file.is_in_place):
                self._fall_behind()
                return
            if time.monotonic() >= self._sweep_at:
                await asyncio.to_thread(file.sweep, self.clock(), self._most_bytes)
                self._sweep_at = time.monotonic() + self._sweep_every
            if await asyncio.to_thread(file.sync):
                self._fall_behind()  # So that no call waits for the lock.
                await asyncio.to_thread(file.checkpoint)
        except (sqlite3.Error, OSError) as error:
            self._fall_behind(error)

    async def _catch_up(self) -> None:
        try:
            file = self._file
            if self._fault or not (file and file.is_in_place):
                file = await self._reopen()
            if self._fault:  # On a full disk, this gives back the room of the log.
                await asyncio.to_thread(file.sweep, self.clock(), self._most_bytes)
                await asyncio.to_thread(file.checkpoint)
            seconds = await asyncio.to_thread(file.probe)
        except (sqlite3.Error, OSError) as error:
            self._fall_behind(error)
            return
        self._fault = None
        if seconds > _SLOW and not self._is_closing:
            return
        self._is_level.set()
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
        self._leave()
        self._presence = await asyncio.to_thread(Presence, self.path)
        self._use(opened)
        if former:
            await asyncio.to_thread(former.close)
        return opened

    def _use(self, file: OpenFile) -> None:
        self._file, self.secret, self.epoch = file, file.secret, file.epoch
