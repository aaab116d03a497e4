"""Runs kept in Redis, for a fleet.

Redis holds each run's latest entries and a snapshot. Each proxy keeps a copy of the state and fetches only
the entries that it has missed, so an uncontended call takes two round trips and moves little data. The
copies also let a proxy honour halts while Redis is down, and put back what Redis has lost.
"""

import asyncio
import heapq
import logging
import random
import secrets
import time
from collections.abc import Awaitable, Mapping, Sequence
from contextlib import suppress
from copy import copy as shallow_copy
from typing import Any

import msgspec
from msgspec.structs import astuple, replace
from redis.asyncio import Redis

from headway_detectors.judging.steering import latest_verdict, status_under
from headway_detectors.state.run import Entry, RunState
from headway_proxy.stores.base import Admission, Expiry, Proposal, StepCounter, StoreError, is_halted_for_good
from headway_proxy.stores.copies import CachedRun, RunCache
from headway_proxy.stores.redis_transport import Script, Servers, topology_of

FORMAT = 1

_SNAPSHOT_EVERY = 32  # Half of the entries that the scripts keep.
_MOST_CONFLICTS = 1000
_BEAT = 1.0  # Seconds between renewals of the time and the secret.
_MOST_LOOKS = 200  # At halted runs, at once and in one beat.
_EXPIRY_MARGIN = 1.0  # Seconds. A run that goes missing this close to its end has expired.
_WARN_EVERY = 30.0
_SHARED_MARGIN = 1200.0  # By which those two outlive every run that depends on them.
_SECRET_KEY, _CHECK_KEY = b"headway:secret", b"headway:check"
_NOTES_PREFIX = b"headway:notes:v1:"
_UNRESERVED, _RESERVED, _ASK_AGAIN = range(3)

_ADMIT, _COMMIT, _READ, _RESTORE = (
    Script("prelude", name) for name in ("admit", "commit", "read", "restore")
)
_SECRET, _CHECK, _NOTES = Script("secret"), Script("check"), Script("notes")

_encode = msgspec.msgpack.Encoder().encode
_log = logging.getLogger("headway")


class RedisStore:
    is_local = False

    def __init__(self, url: str, expiry: Expiry, capacity: int) -> None:
        self._topology = topology_of(url)
        self._servers, self._copies = Servers(self._topology), RunCache(capacity, CachedRun)
        longest = max(expiry.idle, expiry.halted)
        self._idle_ms, self._halted_ms, self._notes_ms, self._shared_ms = (
            max(int(seconds * 1000), 1)
            for seconds in (*astuple(expiry), max(longest, expiry.notes) + _SHARED_MARGIN)
        )
        self._trusted_for = longest  # After this, Redis would have forgotten a halt too.
        self._clock = FleetClock(self._servers, self._shared_ms)
        self._unready = ""  # Why the fleet's time is not known yet. No call is judged by another.
        self._secret, self._quiet_until = b"", 0.0
        self._random_bytes = random.Random().randbytes

    @property
    def client(self) -> Redis:
        """For what a fleet shares besides runs. No command may name keys of more than one hash tag.

        It follows Sentinel and Cluster, never retries, and fails with `RedisError` or `OSError`. For a
        Cluster it has no `connection_pool`. The store closes it.
        """
        return self._topology.client

    async def start(self) -> None:
        await self._beat()
        if self._unready:
            _log.warning("Starting without the store, and still trying it. %s", self._unready)
        self._servers.keep_running(self._keep_beating())
        self._servers.keep_running(self._keep_following())

    def now(self) -> float:
        return self._clock.now()

    async def admit(
        self, run_id: str, quotas: Sequence[StepCounter], *, despite_halts: bool = False
    ) -> Admission:
        copy = self._copies.of(run_id)
        asked: list[str | int] = [int(despite_halts)]
        for quota in quotas:
            asked += quota.counter, -1 if quota.limit is None else quota.limit
        try:
            async with copy.lock:
                _make_whole(copy)
                for _ in range(_MOST_CONFLICTS):
                    news, outcome, *counts = await self._run(_ADMIT, copy, self._idle_ms, *asked)
                    if await self._catch_up(copy, news) and outcome != _ASK_AGAIN:
                        copy.note_counts(quotas, counts)
                        return Admission(copy.state, outcome == _RESERVED, counts)
            raise _outrun()
        except StoreError:
            if despite_halts or not copy.knows_of_a_halt(self._trusted_for):
                raise
            return Admission(copy.state, False, [copy.counts.get(quota.counter, 0) for quota in quotas])

    async def commit(self, run_id: str, propose: Proposal) -> Entry | None:
        copy = self._copies.of(run_id)
        async with copy.lock:
            _make_whole(copy)
            if not copy.epoch:  # Never fetched, or evicted: a proposal of nothing would go unchecked.
                await self._refresh(copy)
            for _ in range(_MOST_CONFLICTS):
                entry = propose(copy.state)
                if entry is None or copy.state.holds(entry):
                    return None
                try:
                    if await self._append(copy, entry):
                        return entry
                except StoreError:
                    if copy.knows_of_a_halt(self._trusted_for) and copy.can_do_without(entry):
                        return None
                    raise
        raise _outrun()

    async def read(self, run_id: str) -> RunState | None:
        copy = self._copies.of(run_id)
        async with copy.lock:
            _make_whole(copy)
            try:
                await self._refresh(copy)
            except StoreError:
                if not copy.knows_of_a_halt(self._trusted_for):
                    raise
        return copy.state if copy.epoch else None

    async def follow(self, run_ids: Sequence[str]) -> None:
        """Keep up with these runs' halts, so that they hold here too if Redis fails."""
        for start in range(0, len(run_ids), _MOST_LOOKS):
            await asyncio.gather(
                *map(self._look_at, map(self._copies.of, run_ids[start : start + _MOST_LOOKS]))
            )

    async def notes(self, key: bytes) -> dict[bytes, bytes]:
        found = await self._servers.run(_NOTES, _NOTES_PREFIX + key.hex().encode(), self._notes_ms)
        return dict(zip(found[::2], found[1::2], strict=True))

    async def keep_notes(self, key: bytes, notes: Mapping[bytes, bytes]) -> None:
        slots = (part for pair in notes.items() for part in pair)
        await self._servers.run(_NOTES, _NOTES_PREFIX + key.hex().encode(), self._notes_ms, *slots)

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

    async def _append(self, copy: CachedRun, entry: Entry) -> bool:
        """False if another writer came first. The copy then has that writer's entries."""
        state, stored = copy.state, _encode(entry)
        lifetime = self._halted_ms if is_halted_for_good(state, entry) else self._idle_ms
        has_halts = bool(state.halts_with(entry))
        snapshot = _encode(state) if copy.entries and copy.entries % _SNAPSHOT_EVERY == 0 else b""
        if news := await self._run(_COMMIT, copy, lifetime, stored, int(has_halts), snapshot):
            await self._catch_up(copy, news)
            return False
        copy.append(entry, stored, self.now() + lifetime / 1000)
        return True

    async def _refresh(self, copy: CachedRun) -> None:
        for _ in range(_MOST_CONFLICTS):
            if await self._catch_up(copy, await self._run(_READ, copy, self._idle_ms)):
                return
        raise _outrun()

    async def _catch_up(self, copy: CachedRun, news: Sequence[Any] | None) -> bool:
        """False if Redis had lost some of the run. That is put back, and Redis must be asked again."""
        now = self.now()
        entries, starts_over = (0, True) if news is None else news[1:3] if news else (0, False)
        if not (starts_over and copy.entries and now < copy.kept_until - _EXPIRY_MARGIN):
            copy.catch_up(news, now)
            return True
        if not entries and (copy.state.halts or copy.state.spend or copy.has_a_limit):
            self._warn_of_a_loss(copy)
            whole = copy.epoch, _encode(copy.state), int(bool(copy.state.halts))
            counts = (part for pair in copy.counts.items() for part in pair)
            await self._run(_RESTORE, copy, round((copy.kept_until - now) * 1000), *whole, *counts)
            return False
        later = shallow_copy(copy)  # If Redis fails meanwhile, the copy still has its halts.
        later.catch_up(news, now)
        lost = copy.halts_lost_in(later)
        if lost or later.epoch != copy.epoch:
            self._warn_of_a_loss(copy)
        if lost:
            halts, state = (*lost, *later.state.halts), later.state
            entry = Entry(state.updated_at, latest_verdict(halts), status=status_under(state.status, halts))
            if not await self._append(later, replace(entry, halts=halts)):
                return False
        vars(copy).update(vars(later))
        return not lost

    def _warn_of_a_loss(self, copy: CachedRun) -> None:
        if time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + _WARN_EVERY
            _log.error(
                "Redis has lost data, such as %s. This proxy restores the halts and budgets that it knows."
                " Check that Redis has persistence, and that its maxmemory-policy is noeviction.",
                copy.key.decode(),
            )

    async def _look_at(self, copy: CachedRun) -> None:
        async with copy.lock:
            copy.is_followed |= not copy.epoch
            with suppress(StoreError):
                await self._refresh(copy)
                copy.is_followed &= bool(copy.epoch)
            if copy.is_followed:
                copy.state.lanes = {}

    async def _keep_following(self) -> None:
        """So that a resume is known before an outage, and a loss is mended before the next call."""
        while True:
            await asyncio.sleep(_BEAT)
            copies = (
                one for one in self._copies.all() if one.state.halts or (one.is_followed and not one.epoch)
            )
            due = heapq.nsmallest(_MOST_LOOKS, copies, key=lambda copy: copy.confirmed_at)
            await asyncio.gather(*map(self._look_at, due))

    def _run(
        self, script: Script, copy: CachedRun, lifetime_ms: int, *rest: bytes | str | int
    ) -> Awaitable[Any]:
        if self._unready:
            raise StoreError(self._unready)
        epoch = self._random_bytes(8)
        return self._servers.run(script, copy.key, FORMAT, copy.mark, copy.entries, epoch, lifetime_ms, *rest)

    async def _keep_beating(self) -> None:
        while True:
            await asyncio.sleep(_BEAT / 10 if self._unready else _BEAT)
            await self._beat()

    async def _beat(self) -> None:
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


def _make_whole(copy: CachedRun) -> None:
    if copy.is_followed:
        copy.is_followed, copy.mark = False, b""


def _outrun() -> StoreError:
    return StoreError(f"other proxies wrote to the run first {_MOST_CONFLICTS} times in a row")


# The time of a fleet: that of one Redis server, carried on by each proxy's monotonic clock.

# In a Cluster one node holds this key, so it does not matter whether the nodes agree.
_KEY = b"headway:clock:v1"
_FIRST_SAMPLES = 4


class FleetClock:
    def __init__(self, servers: Servers, lifetime_ms: int) -> None:
        self._servers, self._lifetime_ms, self._script = servers, lifetime_ms, Script("clock")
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
            self._script, _KEY, self._lifetime_ms, *handover
        )
        return int(seconds) + int(micros) / 1e6, int(shift) / 1e6, successor, asked, time.monotonic()


def _nearest(wanted: float, least: float, most: float) -> float:
    return min(max(wanted, least), most)
