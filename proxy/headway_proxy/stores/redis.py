"""Runs kept in Redis, for a fleet.

Redis holds each run's latest entries and a snapshot. Each proxy caches the state and fetches only
the entries that it has missed, so an uncontended call takes two round trips and moves little data. The
cache also lets a proxy honour halts while Redis is down, and put back what Redis has lost.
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
from msgspec.structs import astuple
from redis.asyncio import Redis

from headway_detectors.features.observation import RELAYED
from headway_detectors.judging.commands import SetHalts
from headway_detectors.judging.decide import decide
from headway_detectors.state.halts import Event, Halt
from headway_detectors.state.run import Entry, RunState
from headway_proxy.stores.accounts import LEASE, NOTHING, AccountChange, Amount, Balance
from headway_proxy.stores.base import Admission, Expiry, Proposal, StepCounter, StoreError, is_halted_for_good
from headway_proxy.stores.cache import StateCache
from headway_proxy.stores.redis_transport import Script, Servers, topology_of

FORMAT = 1

_SNAPSHOT_EVERY = 32  # Half of the entries that the scripts keep.
_MOST_CONFLICTS = 1000
_RENEW_EVERY = 1.0  # Seconds. It goes for the time, the secret and what is known of halted runs.
_MOST_POLLED = 200  # Halted runs, at once and in one renewal.
_FIRST_SAMPLES = 4  # Of the time.
_EXPIRY_MARGIN = 1.0  # Seconds. A run that goes missing this close to its end has expired.
_WARN_EVERY = 30.0
_SHARED_MARGIN = 1200.0  # By which the time and the secret outlive every run that depends on them.
_SECRET_KEY, _CHECK_KEY = b"headway:secret", b"headway:check"
_CLOCK_KEY = b"headway:clock:v1"  # One node of a Cluster holds it, so the nodes need not agree.
_NOTES_PREFIX = b"headway:notes:v1:"
_UNRESERVED, _RESERVED, _ASK_AGAIN = range(3)

_ADMIT, _COMMIT, _READ, _RESTORE = (
    Script("prelude", name) for name in ("admit", "commit", "read", "restore")
)
_SECRET, _CHECK, _NOTES, _CLOCK = map(Script, ("secret", "check", "notes", "clock"))
_ACCOUNT = Script("account")

_encode = msgspec.msgpack.Encoder().encode
_decode_entry = msgspec.msgpack.Decoder(Entry).decode
_decode_state = msgspec.msgpack.Decoder(RunState).decode
_log = logging.getLogger("headway")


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
        self._clock = _FleetClock(self._servers, self._shared_ms)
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
        self, run_id: str, quotas: Sequence[StepCounter], *, despite_halts: bool = False
    ) -> Admission:
        cached = self._cache.of(run_id)
        asked: list[str | int] = [int(despite_halts)]
        for quota in quotas:
            asked += quota.counter, -1 if quota.limit is None else quota.limit
        try:
            async with cached.lock:
                cached.require_windows()
                for _ in range(_MOST_CONFLICTS):
                    news, outcome, *counts = await self._run(_ADMIT, cached, self._idle_ms, *asked)
                    if await self._catch_up(cached, news) and outcome != _ASK_AGAIN:
                        cached.note_counts(quotas, counts)
                        return Admission(cached.state, outcome == _RESERVED, counts)
            raise _too_many_conflicts()
        except StoreError:
            if despite_halts or not cached.knows_of_a_halt(self._trusted_for):
                raise
            return Admission(cached.state, False, [cached.counts.get(quota.counter, 0) for quota in quotas])

    async def commit(self, run_id: str, propose: Proposal) -> Entry | None:
        cached = self._cache.of(run_id)
        async with cached.lock:
            cached.require_windows()
            if not cached.epoch:  # Never fetched, or evicted: a proposal of nothing would go unchecked.
                await self._refresh(cached)
            for _ in range(_MOST_CONFLICTS):
                entry = propose(cached.state)
                if entry is None or cached.state.holds(entry):
                    return None
                try:
                    if await self._append(cached, entry):
                        return entry
                except StoreError:
                    if cached.knows_of_a_halt(self._trusted_for) and cached.can_skip(entry):
                        return None
                    raise
        raise _too_many_conflicts()

    async def read(self, run_id: str) -> RunState | None:
        cached = self._cache.of(run_id)
        async with cached.lock:
            cached.require_windows()
            try:
                await self._refresh(cached)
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
        *found, has_room = await self._servers.run(
            _ACCOUNT,
            f"headway:account:v1:{name}".encode(),
            *(max(round(seconds * 1000), 1) for seconds in times),
            change.holder,
            int(change.reserve is not None),
            *(number for amount in amounts for number in astuple(amount)),
        )
        return Balance(Amount(*found[:2]), Amount(*found[2:4]), Amount(*found[4:]), bool(has_room))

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

    async def _append(self, cached: _CachedRun, entry: Entry) -> bool:
        """False if another writer came first. The cache then has that writer's entries."""
        state, stored = cached.state, _encode(entry)
        lifetime = self._halted_ms if is_halted_for_good(state, entry) else self._idle_ms
        has_halts = bool(state.halts_with(entry))
        snapshot = _encode(state) if cached.entries and cached.entries % _SNAPSHOT_EVERY == 0 else b""
        if news := await self._run(_COMMIT, cached, lifetime, stored, int(has_halts), snapshot):
            await self._catch_up(cached, news)
            return False
        cached.append(entry, stored, self.now() + lifetime / 1000)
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
            entry = decide(later.state, SetHalts(later.state.updated_at, (*lost, *later.state.halts)))
            if entry and not await self._append(later, entry):
                return False
        vars(cached).update(vars(later))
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

    def append(self, entry: Entry, stored: bytes, kept_until: float) -> None:
        self.state.apply(entry)
        self.entries, self.cursor = self.entries + 1, self.epoch + _hash_of(stored)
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

    def note_counts(self, quotas: Sequence[StepCounter], counts: Sequence[int]) -> None:
        for quota, count in zip(quotas, counts, strict=True):
            self.counts[quota.counter] = count
            self.has_a_limit |= quota.limit is not None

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


class _FleetClock:
    """The time of one Redis server, carried on by each proxy's monotonic clock."""

    def __init__(self, servers: Servers, lifetime_ms: int) -> None:
        self._servers, self._lifetime_ms = servers, lifetime_ms
        self._offset = time.time() - time.monotonic()
        self.is_set = False

    def now(self) -> float:
        return time.monotonic() + self._offset

    async def adjust(self) -> None:
        # The first sample includes connecting, so alone it could leave the time a good part of a second out.
        for _ in range(1 if self.is_set else _FIRST_SAMPLES):
            await self._adjust_once()

    async def _adjust_once(self) -> None:
        server_time, shift, successor, asked, answered = await self._sample()
        if successor:
            # After a failover the new server's clock may be minutes off. It is shifted to go on from ours.
            if self.is_set:
                shift = _nearest(0, asked + self._offset - server_time, answered + self._offset - server_time)
            server_time, shift, _, asked, answered = await self._sample(successor, round(shift * 1e6))
        # Redis read its clock between our two readings. Moving no further than that proves keeps the time
        # steady, however late a reply is.
        self._offset = _nearest(self._offset, server_time + shift - answered, server_time + shift - asked)
        self.is_set = True

    async def _sample(self, *handover: bytes | int) -> tuple[float, float, bytes, float, float]:
        asked = time.monotonic()
        seconds, micros, shift, successor = await self._servers.run(
            _CLOCK, _CLOCK_KEY, self._lifetime_ms, *handover
        )
        return int(seconds) + int(micros) / 1e6, int(shift) / 1e6, successor, asked, time.monotonic()


def _hash_of(stored: bytes) -> bytes:
    return hashlib.sha1(stored, usedforsecurity=False).hexdigest().encode()  # The one hash that scripts have.


def _too_many_conflicts() -> StoreError:
    return StoreError(f"other proxies wrote to the run first {_MOST_CONFLICTS} times in a row")


def _nearest(wanted: float, least: float, most: float) -> float:
    return min(max(wanted, least), most)
