"""Runs kept in Redis, for a fleet.

Redis holds each run's latest entries and a snapshot. Each proxy caches the state and fetches only
the entries that it has missed, so an uncontended call takes two round trips and moves little data. The
cache also lets a proxy honour halts while Redis is down, and put back what Redis has lost.

A run has one exchange with Redis under way at a time. What comes meanwhile goes together in the next.

For the sake of managed services, each script declares its keys, has at least one and keeps them in one hash
slot, and no request has more than about 2,100 arguments.

The stored format. A run is the hash `headway:run:{<hash of its id>}`, with these fields:

    format, epoch               1, and random bytes that tell this run from an expired one of the same id
    entries, entry:<n>          The number of entries, and the latest of them as MessagePack arrays
    snapshot, snapshot_at       The whole state, and the number of entries that it covers
    has_halts, count:<budget>   What admission checks

A spend account is the hash `headway:account:v1:<hash of its key>`. `spent` and `added` are nanodollars and
tokens, each `held:<holder>` also has the time at which it lapses, and `orders` has the fingerprints of the
latest additions. A conversation's notes are the hash `headway:notes:v1:<key>`, with the same keys and slots
as in the local store.
"""

from __future__ import annotations

import asyncio
import hashlib
import heapq
import logging
import random
import secrets
import time
from collections.abc import Awaitable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import astuple
from redis.asyncio import Redis

from headway_detectors.features.observation import RELAYED
from headway_detectors.judging.commands import SetHalts
from headway_detectors.judging.decide import decide
from headway_detectors.state.halts import Event, Halt
from headway_detectors.state.run import Entry, RunState
from headway_proxy.stores.accounts import LEASE, NOTHING, AccountChange, Amount, Balance
from headway_proxy.stores.base import (
    Admission,
    Applied,
    Expiry,
    Proposal,
    StepCounter,
    StoreError,
    is_halted_for_good,
)
from headway_proxy.stores.cache import StateCache
from headway_proxy.stores.redis_clock import FleetClock
from headway_proxy.stores.redis_transport import Script, Servers, topology_of

FORMAT = 1

_SNAPSHOT_EVERY = 32  # Half of the entries that the scripts keep.
_MOST_CONFLICTS = 1000
_MOST_AT_ONCE = 64  # Entries that are judged without a pause for other runs.
_RENEW_EVERY = 1.0  # Seconds. It goes for the time, the secret and what is known of halted runs.
_MOST_POLLED = 200  # Halted runs, at once and in one renewal.
_EXPIRY_MARGIN = 1.0  # Seconds. A run that goes missing this close to its end has expired.
_WARN_EVERY = 30.0
_SHARED_MARGIN = 1200.0  # By which the time and the secret outlive every run that depends on them.
_SECRET_KEY, _CHECK_KEY = b"headway:secret", b"headway:check"
_NOTES_PREFIX = b"headway:notes:v1:"
_UNRESERVED, _RESERVED, _ASK_AGAIN = range(3)

_ADMIT, _COMMIT, _READ, _RESTORE = (
    Script("prelude", name) for name in ("admit", "commit", "read", "restore")
)
_SECRET, _CHECK, _NOTES, _ACCOUNT = map(Script, ("secret", "check", "notes", "account"))

_encode = msgspec.msgpack.Encoder().encode
_decode_entry = msgspec.msgpack.Decoder(Entry).decode
_decode_state = msgspec.msgpack.Decoder(RunState).decode
_log = logging.getLogger("headway")


class _Request(Struct, eq=False):
    """A caller's part in an exchange. It gets an answer or an error, unless the caller has left."""

    answer: asyncio.Future[Any]

    def resolve(self, value: object) -> None:
        if not self.answer.done():
            self.answer.set_result(value)

    def fail(self, error: Exception) -> None:
        if not self.answer.done():
            self.answer.set_exception(error)


class _Admit(_Request, eq=False):
    counters: Sequence[StepCounter]
    despite_halts: bool


class _Commit(_Request, eq=False):
    propose: Proposal
    applied: Applied | None


class _Read(_Request, eq=False):
    pass


class RedisStore:
    is_local = False

    def __init__(self, url: str, expiry: Expiry, capacity: int) -> None:
        self._topology = topology_of(url)
        self._servers, self._cache = Servers(self._topology), StateCache(capacity, _CachedRun)
        longest = max(expiry.idle, expiry.halted)
        self._idle_ms, self._halted_ms, self._notes_ms, self._shared_ms = (
            max(int(seconds * 1000), 1)
            for seconds in (*astuple(expiry), max(longest, expiry.notes) + _SHARED_MARGIN)
        )
        self._trusted_for = longest  # After this, Redis would have forgotten a halt too.
        self._clock = FleetClock(self._servers, self._shared_ms)
        self._unready = ""  # Why the fleet's time is not known yet. No call is judged by another.
        self._secret, self._warn_after = b"", 0.0
        self._random_bytes = random.Random().randbytes

    @property
    def client(self) -> Redis:
        """For what a fleet shares besides runs. No command may name keys of more than one hash tag.

        It follows Sentinel and Cluster, never retries, and fails with `RedisError` or `OSError`. For a
        Cluster it has no `connection_pool`. The store closes it.
        """
        return self._topology.client

    async def start(self) -> None:
        await self._renew()
        if self._unready:
            _log.warning("Starting without the store, and still trying it. %s", self._unready)
        self._servers.keep_running(self._keep_renewing())
        self._servers.keep_running(self._keep_following())

    def now(self) -> float:
        return self._clock.now()

    async def admit(
        self, run_id: str, counters: Sequence[StepCounter], *, despite_halts: bool = False
    ) -> Admission:
        cached = self._cache.of(run_id)
        try:
            admission: Admission = await self._ask(cached, _Admit(asyncio.Future(), counters, despite_halts))
        except StoreError:
            if despite_halts or not cached.knows_of_a_halt(self._trusted_for):
                raise
            return Admission(cached.state, False, [cached.counts.get(one.counter, 0) for one in counters])
        return admission

    async def commit(self, run_id: str, propose: Proposal, applied: Applied | None = None) -> Entry | None:
        request = _Commit(asyncio.Future(), propose, applied)
        entry: Entry | None = await self._ask(self._cache.of(run_id), request)
        return entry

    async def read(self, run_id: str) -> RunState | None:
        cached = self._cache.of(run_id)
        try:
            await self._ask(cached, _Read(asyncio.Future()))
        except StoreError:
            if not cached.knows_of_a_halt(self._trusted_for):
                raise
        return cached.state if cached.epoch else None

    async def follow(self, run_ids: Sequence[str]) -> None:
        """Keep up with these runs' halts, so that they hold here too if Redis fails."""
        for start in range(0, len(run_ids), _MOST_POLLED):
            await asyncio.gather(*map(self._poll, map(self._cache.of, run_ids[start : start + _MOST_POLLED])))

    async def notes(self, key: bytes) -> dict[bytes, bytes]:
        found = await self._servers.run(_NOTES, _NOTES_PREFIX + key.hex().encode(), self._notes_ms)
        return dict(zip(found[::2], found[1::2], strict=True))

    async def keep_notes(self, key: bytes, notes: Mapping[bytes, bytes]) -> None:
        slots = (part for pair in notes.items() for part in pair)
        await self._servers.run(_NOTES, _NOTES_PREFIX + key.hex().encode(), self._notes_ms, *slots)

    async def update_account(self, key: str, change: AccountChange, now: float) -> Balance:
        if self._unready:
            raise StoreError(self._unready)
        name = hashlib.sha256(key.encode("utf-8", "surrogatepass")).hexdigest()[:32]
        times = (now, now + LEASE, change.lifetime, change.unused_lifetime)
        amounts = (change.floor, change.charge, change.add, change.reserve or NOTHING, change.limit)
        found = await self._servers.run(
            _ACCOUNT,
            f"headway:account:v1:{name}".encode(),
            *(max(round(seconds * 1000), 1) if seconds else 0 for seconds in times),
            change.holder,
            int(change.reserve is not None),
            change.order,
            change.earlier_hops,
            *(number for amount in amounts for number in astuple(amount)),
        )
        return Balance(Amount(*found[:2]), Amount(*found[2:4]), Amount(*found[4:6]), *map(bool, found[6:]))

    async def secret(self) -> bytes:
        if not self._secret:
            await self._renew_secret()
        return self._secret

    async def check(self) -> None:
        if self._unready:
            raise StoreError(self._unready)
        await self._servers.run(_CHECK, _CHECK_KEY)

    async def close(self) -> None:
        await self._servers.close()

    async def _ask(self, cached: _CachedRun, request: _Request) -> Any:
        if not (cached.lock.locked() or cached.serving):
            async with cached.lock:
                await self._serve(cached, [request])
            return request.answer.result()
        cached.waiting.append(request)
        # In a task, so that one caller who leaves cannot cut the others' exchange short.
        cached.serving = cached.serving or asyncio.create_task(self._serve_waiting(cached))
        return await request.answer

    async def _serve_waiting(self, cached: _CachedRun) -> None:
        try:
            while cached.waiting:
                async with cached.lock:
                    kind = type(cached.waiting[0])
                    alike = [one for one in cached.waiting if type(one) is kind]
                    batch = alike[:_MOST_AT_ONCE] if kind is _Commit else alike
                    taken = set(batch)
                    cached.waiting = [one for one in cached.waiting if one not in taken]
                    if batch := [one for one in batch if not one.answer.done()]:
                        await self._serve(cached, batch)
                await asyncio.sleep(0)  # Its callers read the state as the exchange has left it.
        finally:
            cached.serving = None

    async def _serve(self, cached: _CachedRun, batch: list[Any]) -> None:
        """Requests of one kind."""
        cached.require_windows()
        try:
            if type(batch[0]) is _Admit:
                await self._admit_all(cached, batch)
            elif type(batch[0]) is _Commit:
                await self._commit_all(cached, batch)
            else:
                await self._refresh(cached)
                for request in batch:
                    request.resolve(None)
        except Exception as error:
            for request in batch:
                request.fail(error)

    async def _admit_all(self, cached: _CachedRun, batch: list[_Admit]) -> None:
        for _ in range(_MOST_CONFLICTS):
            asking = [self._run(_ADMIT, cached, self._idle_ms, *_arguments_of(one)) for one in batch]
            replies = await asyncio.gather(*asking) if len(asking) > 1 else [await asking[0]]
            # All were asked with one cursor, so the last has the news of them all.
            if not await self._catch_up(cached, replies[-1][0]):
                continue
            for request, (_, outcome, *counts) in zip(batch, replies, strict=True):
                if outcome != _ASK_AGAIN:
                    cached.note_counts(request.counters, counts)
                    request.resolve(Admission(cached.state, outcome == _RESERVED, counts))
            if not (batch := [one for one in batch if not one.answer.done()]):
                return
        raise _too_many_conflicts()

    async def _commit_all(self, cached: _CachedRun, batch: list[_Commit]) -> None:
        if not cached.epoch:  # Never fetched, or evicted: a proposal of nothing would go unchecked.
            await self._refresh(cached)
        for _ in range(_MOST_CONFLICTS):
            draft, proposed = _Draft(cached, is_shared=len(batch) > 1), []
            for request in batch:
                try:
                    proposed.append((request, draft.add(request.propose, request.applied)))
                except Exception as error:
                    request.fail(error)
            try:
                if not draft.entries or await self._append(cached, draft):
                    for request, entry in proposed:
                        request.resolve(entry)
                    return
            except StoreError:
                if cached.knows_of_a_halt(self._trusted_for):
                    _skip_what_can_be(cached, proposed)
                raise
            if not (batch := [one for one in batch if not one.answer.done()]):
                return
        raise _too_many_conflicts()

    async def _append(self, cached: _CachedRun, draft: _Draft) -> bool:
        """False if another writer came first. The cache then has that writer's entries."""
        lifetime = self._halted_ms if draft.is_halted_for_good else self._idle_ms
        written: tuple[bytes | int, ...] = int(draft.has_halts), *draft.snapshot, *draft.entries
        if news := await self._run(_COMMIT, cached, lifetime, *written):
            await self._catch_up(cached, news)
            return False
        cached.append(draft, self.now() + lifetime / 1000)
        return True

    async def _refresh(self, cached: _CachedRun) -> None:
        for _ in range(_MOST_CONFLICTS):
            if await self._catch_up(cached, await self._run(_READ, cached, self._idle_ms)):
                return
        raise _too_many_conflicts()

    async def _catch_up(self, cached: _CachedRun, news: Sequence[Any] | None) -> bool:
        """False if Redis had lost some of the run. That is put back, and Redis must be asked again."""
        now = self.now()
        entries, starts_over = (0, True) if news is None else news[1:3] if news else (0, False)
        if not (starts_over and cached.entries and now < cached.kept_until - _EXPIRY_MARGIN):
            cached.catch_up(news, now)
            return True
        if not entries and (cached.state.halts or cached.state.spend or cached.has_a_limit):
            self._warn_of_a_loss(cached)
            whole = cached.epoch, _encode(cached.state), int(bool(cached.state.halts))
            counts = (part for pair in cached.counts.items() for part in pair)
            await self._run(_RESTORE, cached, round((cached.kept_until - now) * 1000), *whole, *counts)
            return False
        later = copy(cached)  # If Redis fails meanwhile, the cache still has its halts.
        later.catch_up(news, now)
        lost = cached.halts_lost_in(later)
        if lost or later.epoch != cached.epoch:
            self._warn_of_a_loss(cached)
        if lost:
            restore, draft = SetHalts(later.state.updated_at, (*lost, *later.state.halts)), _Draft(later)
            draft.add(lambda state: decide(state, restore))
            if not await self._append(later, draft):
                return False
        vars(cached).update(vars(later), waiting=cached.waiting, serving=cached.serving)
        return not lost

    def _warn_of_a_loss(self, cached: _CachedRun) -> None:
        if time.monotonic() >= self._warn_after:
            self._warn_after = time.monotonic() + _WARN_EVERY
            _log.error(
                "Redis has lost data, such as %s. This proxy restores the halts and budgets that it knows."
                " Check that Redis has persistence, and that its maxmemory-policy is noeviction.",
                cached.key.decode(),
            )

    async def _poll(self, cached: _CachedRun) -> None:
        async with cached.lock:
            cached.is_followed |= not cached.epoch
            with suppress(StoreError):
                await self._refresh(cached)
                cached.is_followed &= bool(cached.epoch)
            if cached.is_followed:
                cached.state.lanes = {}

    async def _keep_following(self) -> None:
        """So that a resume is known before an outage, and a loss is mended before the next call."""
        while True:
            await asyncio.sleep(_RENEW_EVERY)
            followed = (
                one for one in self._cache.all() if one.state.halts or (one.is_followed and not one.epoch)
            )
            due = heapq.nsmallest(_MOST_POLLED, followed, key=lambda cached: cached.confirmed_at)
            await asyncio.gather(*map(self._poll, due))

    def _run(
        self, script: Script, cached: _CachedRun, lifetime_ms: int, *rest: bytes | str | int
    ) -> Awaitable[Any]:
        if self._unready:
            raise StoreError(self._unready)
        epoch = self._random_bytes(8)
        return self._servers.run(
            script, cached.key, FORMAT, cached.cursor, cached.entries, epoch, lifetime_ms, *rest
        )

    async def _keep_renewing(self) -> None:
        while True:
            await asyncio.sleep(_RENEW_EVERY / 10 if self._unready else _RENEW_EVERY)
            await self._renew()

    async def _renew(self) -> None:
        try:
            await self._clock.adjust()
            self._unready = ""
        except StoreError as error:
            self._unready = "" if self._clock.is_set else str(error)
        if self._secret:
            with suppress(StoreError):  # The one that is known goes on naming runs.
                await self._renew_secret()

    async def _renew_secret(self) -> None:
        candidate = self._secret or secrets.token_bytes(32)  # Put back, if Redis has lost it.
        self._secret = await self._servers.run(_SECRET, _SECRET_KEY, candidate, self._shared_ms)


class _CachedRun:
    """What this proxy knows of a run in Redis."""

    def __init__(self, run_id: str) -> None:
        # Hashed, because a run id may hold braces and must give exactly one hash tag.
        tag = hashlib.sha256(run_id.encode("utf-8", "surrogatepass")).hexdigest()[:32]
        self.key = f"headway:run:{{{tag}}}".encode()
        self.lock = asyncio.Lock()  # Spares this proxy's own calls from conflicting with each other.
        self.waiting: list[_Request] = []
        self.serving: asyncio.Task[None] | None = None
        self.is_followed = False  # Only for its halts, so it has no windows.
        self.forget()

    def forget(self) -> None:
        self.state, self.epoch, self.entries = RunState(), b"", 0
        self.cursor = b""  # The epoch and the last entry's hash, by which Redis tells what the cache lacks.
        self.counts: dict[str, int] = {}  # As they were last seen.
        self.has_a_limit = False  # On one of those.
        self.confirmed_at = 0.0
        self.kept_until = 0.0  # By the store's clock. If Redis lacks the run before then, it has lost it.

    def require_windows(self) -> None:
        """A run that was only followed is fetched whole by the next exchange."""
        if self.is_followed:
            self.is_followed, self.cursor = False, b""

    def append(self, draft: _Draft, kept_until: float) -> None:
        self.state = draft.final_state()
        self.entries, self.cursor = (
            self.entries + len(draft.entries),
            self.epoch + _hash_of(draft.entries[-1]),
        )
        self.confirmed_at, self.kept_until = time.monotonic(), kept_until

    def catch_up(self, news: Sequence[Any] | None, now: float) -> None:
        """`news` is empty if the cache lacks nothing, and None if there is no such run."""
        if news is None:
            self.forget()
        elif news:
            epoch, entries, starts_over, snapshot, missed, lifetime_ms, counts = news
            self.cursor = b""  # If this fails, the next exchange starts over, and writes nothing.
            try:
                decoded = [_decode_entry(entry) for entry in missed]
                state = (_decode_state(snapshot) if snapshot else RunState()) if starts_over else self.state
                for entry in decoded:
                    state.apply(entry)
                if starts_over:
                    self.counts = dict(zip(map(bytes.decode, counts[::2]), counts[1::2], strict=True))
            except (ValueError, LookupError) as error:
                raise StoreError(f"the value at {self.key.decode()} is corrupt: {error}") from error
            self.state, self.epoch, self.entries = state, epoch, entries
            self.cursor, self.kept_until = (
                epoch + _hash_of(missed[-1] if missed else b""),
                now + lifetime_ms / 1000,
            )
        self.confirmed_at = time.monotonic()

    def note_counts(self, counters: Sequence[StepCounter], counts: Sequence[int]) -> None:
        for one, count in zip(counters, counts, strict=True):
            self.counts[one.counter] = count
            self.has_a_limit |= one.limit is not None

    def knows_of_a_halt(self, within: float) -> bool:
        return bool(self.state.halts) and time.monotonic() - self.confirmed_at < within

    def halts_lost_in(self, later: _CachedRun) -> list[Halt]:
        """Those that the run as Redis now has it never had, unlike those that were lifted in it."""
        own, theirs = self.state, later.state
        has_fewer = theirs.started_at == own.started_at and (
            theirs.operator.finding_count < own.operator.finding_count
        )
        if later.epoch == self.epoch and not has_fewer:
            return []
        return [halt for halt in own.halts if halt not in theirs.halts]

    def can_skip(self, entry: Entry) -> bool:
        """Whether the entry only keeps the books on the way to a refusal, so that nobody waits on it."""
        is_order = entry.intervention is not None and entry.intervention.event is not Event.LAPSE
        is_answer = bool(entry.spend or (entry.step_id and entry.lane in RELAYED))
        lifts_a_halt = entry.halts is not None and any(
            halt not in entry.halts and not halt.has_lapsed(entry.at) for halt in self.state.halts
        )
        return not (is_order or is_answer or lifts_a_halt or entry.alerted or entry.afresh)


class _Draft:
    """Entries that Redis has yet to take. The cached state stays as it is until then."""

    def __init__(self, cached: _CachedRun, *, is_shared: bool = False) -> None:
        # Each of several entries is proposed on those before it, which takes a copy.
        self._state = _decode_state(_encode(cached.state)) if is_shared else cached.state
        self._is_a_copy, self._number = is_shared, cached.entries
        self._unapplied: Entry | None = None
        self.entries: list[bytes] = []
        self.snapshot: tuple[bytes, int] = b"", 0  # With the entries that it covers.
        self.has_halts = self.is_halted_for_good = False

    def add(self, propose: Proposal, applied: Applied | None = None) -> Entry | None:
        state = self._state
        if (entry := propose(state)) is None or state.holds(entry):
            return None
        stored = _encode(entry)
        if self._number and self._number % _SNAPSHOT_EVERY == 0:
            self.snapshot = _encode(state), self._number
        self.has_halts, self.is_halted_for_good = (
            bool(state.halts_with(entry)),
            is_halted_for_good(state, entry),
        )
        self.entries.append(stored)
        self._number += 1
        if self._is_a_copy:
            state.apply(entry)
            if applied:
                applied(entry)
        else:
            self._unapplied = entry
        return entry

    def final_state(self) -> RunState:
        if self._unapplied:
            self._state.apply(self._unapplied)
        return self._state


def _arguments_of(request: _Admit) -> list[str | int]:
    asked: list[str | int] = [int(request.despite_halts)]
    for one in request.counters:
        asked += one.counter, -1 if one.limit is None else one.limit
    return asked


def _skip_what_can_be(cached: _CachedRun, proposed: Sequence[tuple[_Commit, Entry | None]]) -> None:
    """Redis is down, and the run is halted. Its callers are shown the state as it was last stored."""
    for request, entry in proposed:
        if entry is None or cached.can_skip(entry):
            if len(proposed) > 1:
                entry = request.propose(cached.state)
            if entry is None or cached.can_skip(entry):
                request.resolve(None)


def _hash_of(stored: bytes) -> bytes:
    return hashlib.sha1(stored, usedforsecurity=False).hexdigest().encode()  # The one hash that scripts have.


def _too_many_conflicts() -> StoreError:
    return StoreError(f"other proxies wrote to the run first {_MOST_CONFLICTS} times in a row")
