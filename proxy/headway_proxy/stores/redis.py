"""Runs kept in Redis, for a fleet.

Redis holds each run's latest entries and a snapshot. Each proxy keeps a copy of the state and fetches only
the entries that it has missed, so an uncontended call takes two round trips and moves little data.
"""

import asyncio
import hashlib
import secrets
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Sequence
from importlib.resources import files
from typing import Any

import msgspec
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.commands.core import AsyncScript
from redis.exceptions import RedisError, ResponseError

from headway_detectors.run import Entry, RunState
from headway_proxy.stores.base import Admission, Expiry, Proposal, Quota, StoreError, is_halted_for_good

FORMAT = 1

_SNAPSHOT_EVERY = 32  # Half of the entries that the scripts keep.
_TIMEOUT = 1.0
_REST_AFTER_FAULT = 1.0  # Calls fail at once for this long, rather than each waiting on a dead server.
_MOST_CONFLICTS = 1000
_SECRET_KEY = "headway:secret"
_SECRET_RENEWAL = 600.0

_encode = msgspec.msgpack.Encoder().encode
_decode_entry = msgspec.msgpack.Decoder(Entry).decode
_decode_state = msgspec.msgpack.Decoder(RunState).decode


class _Copy:
    """This proxy's copy of one run."""

    def __init__(self, run_id: str) -> None:
        # Hashed, because a run id may hold braces and must give exactly one hash tag.
        tag = hashlib.sha256(run_id.encode("utf-8", "surrogatepass")).hexdigest()[:32]
        self.key = f"headway:run:{{{tag}}}"
        self.lock = asyncio.Lock()  # Spares this proxy's own calls from conflicting with each other.
        self.forget()

    def forget(self) -> None:
        self.state, self.epoch, self.entries = RunState(), b"", 0
        self.last_entry_hash = _hash_of(b"")

    def append(self, entry: Entry, stored: bytes) -> None:
        self.state.apply(entry)
        self.entries, self.last_entry_hash = self.entries + 1, _hash_of(stored)

    def catch_up(self, news: Sequence[Any]) -> None:
        epoch, entries, starts_over, snapshot, missed = news
        try:
            decoded = [_decode_entry(entry) for entry in missed]
            if starts_over:
                self.state = _decode_state(snapshot) if snapshot else RunState()
        except msgspec.DecodeError as error:
            raise StoreError(f"the value at {self.key} is corrupt: {error}") from error
        for entry in decoded:
            self.state.apply(entry)
        self.epoch, self.entries = epoch, entries
        if missed or starts_over:
            self.last_entry_hash = _hash_of(missed[-1] if missed else b"")


def _hash_of(stored: bytes) -> bytes:
    return hashlib.sha1(stored, usedforsecurity=False).hexdigest().encode()  # The one hash that scripts have.


class RedisStore:
    is_local = False

    def __init__(self, url: str, expiry: Expiry, capacity: int) -> None:
        # No retries: after a lost reply a second run of a script would count one call twice.
        pool = BlockingConnectionPool.from_url(url, timeout=_TIMEOUT, retry=Retry(NoBackoff(), 0))
        self._redis = Redis.from_pool(pool)
        self._admit, self._commit, self._read = map(self._script, ("admit", "commit", "read"))
        self._expiry, self._capacity = expiry, capacity
        self._copies: OrderedDict[str, _Copy] = OrderedDict()
        self._resting_until, self._fault = 0.0, ""
        self._secret, self._secret_renewal = b"", 0.0

    @property
    def client(self) -> Redis:
        """For what a fleet shares besides runs. No command may name keys of more than one hash tag."""
        return self._redis

    async def start(self) -> None:
        """It connects on first use."""

    def now(self) -> float:
        return time.time()

    async def admit(self, run_id: str, quotas: Sequence[Quota], *, despite_halts: bool = False) -> Admission:
        copy = self._copy(run_id)
        limits = [
            part for quota in quotas for part in (quota.counter, -1 if quota.limit is None else quota.limit)
        ]
        async with copy.lock:
            news, reserved, counts = await self._run(
                self._admit, copy, self._expiry.idle, int(despite_halts), *limits
            )
            copy.catch_up(news)
        return Admission(copy.state, bool(reserved), counts)

    async def commit(self, run_id: str, propose: Proposal) -> Entry | None:
        copy = self._copy(run_id)
        async with copy.lock:
            if not copy.epoch:  # Never fetched, or evicted: a proposal of nothing would go unchecked.
                await self._refresh(copy)
            for _ in range(_MOST_CONFLICTS):
                state = copy.state
                entry = propose(state)
                if entry is None or state.holds(entry):
                    return None
                lifetime = self._expiry.halted if is_halted_for_good(state, entry) else self._expiry.idle
                has_halts = bool(state.halts if entry.halts is None else entry.halts)
                snapshot = _encode(state) if copy.entries and copy.entries % _SNAPSHOT_EVERY == 0 else b""
                stored = _encode(entry)
                news = await self._run(self._commit, copy, lifetime, stored, int(has_halts), snapshot)
                if not news:
                    copy.append(entry, stored)
                    return entry
                copy.catch_up(news)
        raise StoreError(f"other proxies wrote to the run first {_MOST_CONFLICTS} times in a row")

    async def read(self, run_id: str) -> RunState | None:
        copy = self._copy(run_id)
        async with copy.lock:
            await self._refresh(copy)
        return copy.state if copy.epoch else None

    async def secret(self) -> bytes:
        if time.monotonic() >= self._secret_renewal:
            self._secret = await self._guarded(self._renew_secret)
            self._secret_renewal = time.monotonic() + _SECRET_RENEWAL
        return self._secret

    async def check(self) -> None:
        await self._guarded(self._redis.ping)

    async def close(self) -> None:
        await self._redis.aclose()

    async def _refresh(self, copy: _Copy) -> None:
        if news := await self._run(self._read, copy, self._expiry.idle):
            copy.catch_up(news)
        else:
            copy.forget()

    async def _renew_secret(self) -> bytes:
        # It outlives every run that was keyed with it, and is put back if Redis has lost it.
        lifetime = int(max(self._expiry.idle, self._expiry.halted) + 2 * _SECRET_RENEWAL)
        await self._redis.set(_SECRET_KEY, self._secret or secrets.token_bytes(32), nx=True, ex=lifetime)
        secret = await self._redis.getex(_SECRET_KEY, ex=lifetime)
        if not isinstance(secret, bytes):
            raise StoreError("Redis dropped the fingerprint secret as soon as it was written")
        return secret

    def _script(self, name: str) -> AsyncScript:
        folder = files("headway_proxy.stores") / "lua"
        parts = (folder.joinpath(f"{part}.lua").read_text("utf-8") for part in ("prelude", name))
        return self._redis.register_script("".join(parts))

    def _copy(self, run_id: str) -> _Copy:
        copy = self._copies.get(run_id)
        if copy is None:
            copy = self._copies[run_id] = _Copy(run_id)
            if len(self._copies) > self._capacity:
                self._copies.popitem(last=False)
        else:
            self._copies.move_to_end(run_id)
        return copy

    async def _run(self, script: AsyncScript, copy: _Copy, lifetime: float, *rest: bytes | str | int) -> Any:
        mark = copy.epoch + copy.last_entry_hash
        opening = (FORMAT, mark, copy.entries, secrets.token_bytes(8), max(int(lifetime * 1000), 1))
        return await self._guarded(lambda: script([copy.key], (*opening, *rest)))

    async def _guarded(self, command: Callable[[], Awaitable[Any]]) -> Any:
        if time.monotonic() < self._resting_until:
            raise StoreError(self._fault)
        try:
            async with asyncio.timeout(_TIMEOUT):
                return await command()
        except ResponseError as error:
            raise StoreError(f"Redis refused a command: {error}") from error
        except (RedisError, OSError) as error:
            self._fault = f"Redis is unavailable: {str(error) or 'it did not answer in time'}"
            self._resting_until = time.monotonic() + _REST_AFTER_FAULT
            raise StoreError(self._fault) from error
