"""Runs kept in a SQLite file, which the processes of one user on one machine share.

A run is a numbered series of rows. Each process caches the state, and adds a row only if it has seen
the last one, so a change takes one statement. Changes that the file could not take are added after those of
other processes, which is sound because applying an entry involves no judgement.

A row holds one or more changes. The first row, and one after every `_SNAPSHOT_EVERY` changes, also holds a
snapshot and replaces the rows before it. A spend account is one row of `accounts`, which holds an `Account`.

A process that is alone on the file batches healthy steps for a moment, so those calls touch no file at all.
"""

from __future__ import annotations

import asyncio
import logging
import random
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from sqlite3 import Connection

import msgspec
from msgspec import Raw, Struct

from headway_detectors.state.run import Entry, RunState
from headway_proxy.stores.accounts import Account, AccountChange, Balance
from headway_proxy.stores.base import (
    Admission,
    Applied,
    Clock,
    Expiry,
    Proposal,
    StepCounter,
    StoreError,
    is_halted_for_good,
)
from headway_proxy.stores.cache import StateCache
from headway_proxy.stores.database import Database, FileLimits

_SNAPSHOT_EVERY = 128  # Changes, which a row's number counts.
_MOST_UNSAVED = 256  # Changes to one run. Past this, a snapshot stands for them.
_SWEEP_EVERY = 60.0
_MOST_TRIES = 10
_RUNS_A_WRITE = 16

_LAST = "SELECT coalesce(max(number), 0) FROM runs WHERE key = ?"
_APPEND = f"INSERT INTO runs SELECT ?, ?, ?, ?, ? WHERE ({_LAST}) = ?"
_ACCOUNT = "SELECT value FROM accounts WHERE key = ? AND expires > ?"
_UNLIST = "DELETE FROM listed WHERE key = ?"
_SINCE = "SELECT number, expires, value FROM runs WHERE key = ? AND number >= ? ORDER BY number"


class _Change(Struct, array_like=True, gc=False):
    counted: Sequence[str] = ()
    entry: Entry | None = None


class _Row(Struct, array_like=True):
    """It is stored, as is a change: new fields go last, with defaults."""

    changes: list[_Change]
    snapshot: tuple[RunState, dict[str, int]] | None = None  # The state and the counts before the changes.


_Stored = tuple[int, float, bytes]  # A row's number, expiry and value.

_encode = msgspec.msgpack.Encoder().encode
_decode_account = msgspec.msgpack.Decoder(Account).decode
_decode_row = msgspec.msgpack.Decoder(_Row).decode
_decode_change = msgspec.msgpack.Decoder(_Change).decode
_log = logging.getLogger("headway")


class LocalStore:
    is_local = True

    def __init__(
        self, path: Path, expiry: Expiry, capacity: int, clock: Clock, limits: FileLimits | None = None
    ) -> None:
        self.database = Database(path, clock, min(expiry.idle, _SWEEP_EVERY), limits or FileLimits())
        self._expiry, self._clock, self._cache = expiry, clock, StateCache(capacity, _CachedRun)
        self._batch: set[_CachedRun] = set()

    async def start(self) -> None:
        await self.database.start(self._save_all, self._save_batch)

    def now(self) -> float:
        return self._clock()

    async def admit(
        self, run_id: str, counters: Sequence[StepCounter], *, despite_halts: bool = False
    ) -> Admission:
        limited = [(one.counter, one.limit) for one in counters if one.limit is not None]
        if limited and self.database.is_behind:
            await self.database.caught_up()
        cached = self._cached(run_id)
        while True:
            reserved = (despite_halts or not cached.state.halts) and all(
                cached.counts.get(counter, 0) < limit for counter, limit in limited
            )
            counted = [one.counter for one in counters] if reserved else ()
            if self._change(cached, _Change(counted), can_wait=not limited):
                return Admission(
                    cached.state, reserved, [cached.counts.get(one.counter, 0) for one in counters]
                )

    async def commit(self, run_id: str, propose: Proposal, applied: Applied | None = None) -> Entry | None:
        cached, may_wait = self._cached(run_id), True
        while True:
            entry = propose(cached.state)
            if entry is None or cached.state.holds(entry):
                return None
            if may_wait and self.database.is_behind and _must_be_exact(cached.state, entry):
                await self.database.caught_up()
                cached, may_wait = self._cached(run_id), False
            elif self._change(cached, _Change((), entry), can_wait=_can_wait(entry)):
                return entry

    async def read(self, run_id: str) -> RunState | None:
        cached = self._cached(run_id)
        if cached.expires and not self._is_current(cached):
            self._refresh(cached)
        return cached.state if cached.expires else None

    async def forget(self, run_id: str, keep_as: str = "") -> None:
        """The run's id starts afresh. With `keep_as`, the run stays under that id."""
        await self.database.caught_up()
        if keep_as and await self.read(run_id):
            old, kept = self._cached(run_id), self._cached(keep_as)
            kept.state, kept.counts, kept.expires = old.state, old.counts, old.expires
            kept.rely_on_a_snapshot()
            await self._save([kept])
        with suppress(StoreError):
            self.database.write(lambda file: file.execute(_UNLIST, (self._cached(run_id).key,)))
        while await self.read(run_id):
            cached = self._cache.of(run_id)
            cached.forget()
            self._append(cached, [], 0.0, is_halted=False)

    async def notes(self, key: bytes) -> dict[bytes, bytes]:
        now, query = self._clock(), "SELECT slot, value FROM notes WHERE key = ? AND expires > ?"
        found = dict(self.database.read(lambda file: file.execute(query, (key, now)).fetchall()))
        if found:
            with suppress(StoreError):
                self.database.write(lambda file: self._keep_notes(file, key, {}))
        return found

    async def keep_notes(self, key: bytes, notes: Mapping[bytes, bytes]) -> None:
        await self.database.caught_up()
        self.database.write(lambda file: self._keep_notes(file, key, notes))

    async def update_account(self, key: str, change: AccountChange, now: float) -> Balance:
        name = key.encode("utf-8", "surrogatepass")

        def stored(file: Connection) -> Account:
            for (value,) in file.execute(_ACCOUNT, (name, now)).fetchall():
                with suppress(ValueError):  # A damaged one starts from what its users know.
                    return _decode_account(value)
            return Account()

        if not change.lifetime:
            return self.database.read(stored).apply(change, now)

        def update(file: Connection) -> Balance:
            with file:
                file.execute("BEGIN IMMEDIATE")
                account = stored(file)
                balance = account.apply(change, now)
                file.execute(
                    "REPLACE INTO accounts VALUES (?, ?, ?)", (name, account.expires, _encode(account))
                )
                return balance

        for _ in range(_MOST_TRIES):  # Another process may have the lock.
            await self.database.caught_up()
            with suppress(StoreError):
                return self.database.write(update)
        return self.database.write(update)

    async def secret(self) -> bytes:
        return self.database.secret

    async def check(self) -> None:
        """Without its file it goes on in memory."""

    async def close(self) -> None:
        await self.database.close()

    def _keep_notes(self, file: Connection, key: bytes, notes: Mapping[bytes, bytes]) -> None:
        now = self._clock()
        expires = now + self._expiry.notes
        with file:
            file.execute("BEGIN IMMEDIATE")
            file.execute("DELETE FROM notes WHERE key = ? AND expires <= ?", (key, now))
            file.execute("UPDATE notes SET expires = ? WHERE key = ?", (expires, key))
            rows = [(key, slot, expires, value) for slot, value in notes.items()]
            file.executemany("REPLACE INTO notes VALUES (?, ?, ?, ?)", rows)

    def _cached(self, run_id: str) -> _CachedRun:
        cached = self._cache.of(run_id)
        if cached.expires <= self._clock() or cached.epoch != self.database.epoch:
            self._refresh(cached)
        return cached

    def _is_current(self, cached: _CachedRun) -> bool:
        """Without a look at the file."""
        return 0 < cached.lease == self.database.lease

    def _change(self, cached: _CachedRun, change: _Change, *, can_wait: bool) -> bool:
        """False if another process came first. The cache then has that one's changes."""
        stored, is_halted = Raw(_encode(change)), is_halted_for_good(cached.state, change.entry)
        expires = self._clock() + self._expiry.of_a_run(cached.state.launch, is_halted=is_halted)
        if is_batched := can_wait and self._is_current(cached):
            self._batch.add(cached)
        if is_batched or not self._append(cached, [stored], expires, is_halted=is_halted):
            if not is_batched and self._refresh(cached):
                return False
            cached.unsaved.append(stored)
            if len(cached.unsaved) > _MOST_UNSAVED:
                cached.rely_on_a_snapshot()
        cached.expires = expires
        cached.apply(change)
        return True

    def _append(self, cached: _CachedRun, changes: list[Raw], expires: float, *, is_halted: bool) -> bool:
        """With those that are unsaved. False if the file is behind, or has rows that the cache lacks."""
        return not self.database.is_behind and self._add([_NewRow(cached, changes, expires, is_halted)])

    def _add(self, rows: Sequence[_NewRow]) -> bool:
        """Whether the file took them all. They share a transaction, which costs more than a row."""

        def add(file: Connection) -> list[_NewRow]:
            with file:
                if len(rows) > 1 or rows[0].is_whole:
                    file.execute("BEGIN IMMEDIATE")
                return [row for row in rows if row.add_to(file)]

        try:
            added = self.database.write(add)
        except StoreError:
            return False
        for row in added:
            row.run.saved_as(row.number, self.database.lease)
        return len(added) == len(rows)

    def _refresh(self, cached: _CachedRun) -> bool:
        """Whether the file had news."""
        now, known = self._clock(), cached.number
        if 0 < cached.expires <= now:
            cached.forget()
        if cached.epoch != self.database.epoch:
            if cached.epoch and cached.expires:  # The file that held it was damaged or deleted.
                cached.rely_on_a_snapshot()
            cached.epoch, cached.number = self.database.epoch, 0
        with suppress(StoreError):
            rows = self._rows(cached, cached.number)
            if (rows[-1][0] if rows else 0) == cached.number:
                cached.lease = self.database.lease
                return False
            goes_on = (
                bool(rows) and rows[0][0] == cached.number and not (cached.unsaved or cached.is_detached)
            )
            try:
                cached.take(rows[1:] if goes_on else self._rows(cached, 0), now, starts_over=not goes_on)
            except (ValueError, LookupError) as error:
                _log.warning("A run in %s is damaged, and starts afresh: %s", self.database.path, error)
                cached.forget()
        return cached.number != known

    def _rows(self, cached: _CachedRun, since: int) -> list[_Stored]:
        return self.database.read(lambda file: file.execute(_SINCE, (cached.key, since)).fetchall())

    async def _save_all(self) -> None:
        await self._save([*self._batch, *self._cache.all()])

    async def _save_batch(self) -> None:
        await self._save(list(self._batch))

    async def _save(self, runs: list[_CachedRun]) -> None:
        for start in range(0, len(runs), _RUNS_A_WRITE):
            group = dict.fromkeys(runs[start : start + _RUNS_A_WRITE])
            self._batch.difference_update(group)
            for cached in group:
                if cached.epoch != self.database.epoch:
                    self._refresh(cached)
            while not self.database.is_behind and (due := [one for one in group if one.has_changes]):
                if self._add([_NewRow(one, [], one.expires, is_halted_for_good(one.state)) for one in due]):
                    await asyncio.sleep(0)
                    break
                for cached in due:
                    self._refresh(cached)


class _CachedRun:
    """What this process knows of a run in the file."""

    def __init__(self, run_id: str) -> None:
        self.key = run_id.encode("utf-8", "surrogatepass")
        self.epoch, self.number = b"", 0  # Of the file, and of the last row that was seen in it.
        self.lease = 0  # The database's lease under which that row was last confirmed.
        self.forget()

    def forget(self) -> None:
        self.state, self.expires = RunState(), 0.0
        self.counts: dict[str, int] = {}
        self.unsaved: list[Raw] = []
        self.is_detached = True  # The file's rows do not lead here, so the next must hold a snapshot.
        self.is_ahead = False  # It has changes that only a snapshot can save.

    @property
    def has_changes(self) -> bool:
        return bool(self.unsaved) or self.is_ahead

    def saved_as(self, number: int, lease: int) -> None:
        self.number, self.lease = number, lease
        self.unsaved, self.is_detached, self.is_ahead = [], False, False

    def rely_on_a_snapshot(self) -> None:
        self.unsaved, self.is_detached, self.is_ahead = [], True, True

    def take(self, rows: Sequence[_Stored], now: float, *, starts_over: bool) -> None:
        self.number, expires, _ = rows[-1] if rows else (0, 0.0, b"")
        if self.is_ahead and (self.state.halts or expires <= now):
            return  # Two versions of a run cannot be merged, and a halt must hold.
        unsaved, own_expiry = [] if self.is_ahead else self.unsaved, self.expires
        if starts_over or expires <= now:
            self.forget()
        if expires > now:
            for row in (_decode_row(value) for _, _, value in rows):
                self.state, self.counts = row.snapshot or (self.state, self.counts)
                for change in row.changes:
                    self.apply(change)
            self.expires, self.is_detached = expires, False
        if unsaved:
            for stored in unsaved:
                self.apply(_decode_change(stored))
            self.unsaved, self.expires = unsaved, max(own_expiry, expires)

    def apply(self, change: _Change) -> None:
        for counter in change.counted:
            self.counts[counter] = self.counts.get(counter, 0) + 1
        if change.entry:
            self.state.apply(change.entry)


class _NewRow:
    """A run's unsaved changes, and these."""

    def __init__(self, run: _CachedRun, changes: list[Raw], expires: float, is_halted: bool) -> None:
        # A run begins at a random number, so that it is not taken for an expired one of the same id.
        self.number = (run.number or random.getrandbits(48)) + max(len(run.unsaved) + len(changes), 1)
        self.is_whole = run.is_detached or self.number // _SNAPSHOT_EVERY > run.number // _SNAPSHOT_EVERY
        value = _encode((changes, (run.state, run.counts)) if self.is_whole else (run.unsaved + changes,))
        self.run, self._columns = run, (run.key, self.number, expires, is_halted, value)

    def add_to(self, file: Connection) -> bool:
        """False if the file has rows that the run lacks."""
        key, last = self.run.key, self.run.number
        is_added = file.execute(_APPEND, (*self._columns, key, last)).rowcount > 0
        if is_added and self.is_whole and last:
            file.execute("DELETE FROM runs WHERE key = ? AND number < ?", (key, self.number))
        return is_added


def _can_wait(entry: Entry) -> bool:
    """Whether losing it to a kill costs no more than a step's place in the window."""
    is_weighty = entry.halts or entry.spend or entry.notes is not None or entry.ledger_update or entry.receipt
    return bool(entry.step or entry.conversation) and not (is_weighty or entry.counted or entry.advised)


def _must_be_exact(state: RunState, entry: Entry) -> bool:
    """Whether the entry should wait for the file, since two processes must not both make it."""
    return (
        bool(entry.intervention or entry.alerted or entry.counted) or state.halts_with(entry) != state.halts
    )
