"""Runs kept in this process."""

import secrets
from collections.abc import Mapping, Sequence

from msgspec import Struct, field

from headway_detectors.state.run import Entry, RunState
from headway_proxy.stores.accounts import Account, AccountChange, Balance
from headway_proxy.stores.base import (
    Admission,
    Applied,
    Clock,
    Expiry,
    Proposal,
    StepCounter,
    is_halted_for_good,
)
from headway_proxy.stores.cache import Lru, RunCache


class _Run(Struct):
    state: RunState = field(default_factory=RunState)
    counts: dict[str, int] = {}
    expires: float = 0.0
    is_halted: bool = False  # For good, so that it is kept longer.


class MemoryStore:
    is_local = True

    def __init__(self, expiry: Expiry, capacity: int, clock: Clock) -> None:
        self._expiry, self._clock = expiry, clock
        self._runs: RunCache[_Run] = RunCache(capacity)
        self._notes: Lru[bytes, tuple[float, dict[bytes, bytes]]] = Lru(capacity)  # With expiries.
        self._accounts: dict[str, Account] = {}  # No LRU, or a flood of runs would reset a quiet quota.
        self._sweep_above = 0
        self._secret = secrets.token_bytes(32)

    async def start(self) -> None:
        """It is ready as soon as it is made."""

    def now(self) -> float:
        return self._clock()

    async def admit(
        self, run_id: str, counters: Sequence[StepCounter], *, despite_halts: bool = False
    ) -> Admission:
        run = self._held(run_id) or _Run()
        self._renew(run_id, run)
        used, counts = run.counts, []
        reserved = despite_halts or not run.state.halts
        for one in counters:
            if one.limit is not None and used.get(one.counter, 0) >= one.limit:
                reserved = False
        for one in counters:
            count = used[one.counter] = used.get(one.counter, 0) + reserved
            counts.append(count)
        return Admission(run.state, reserved, counts)

    async def commit(self, run_id: str, propose: Proposal, applied: Applied | None = None) -> Entry | None:
        run = self._held(run_id) or _Run()
        entry = propose(run.state)
        if entry is None or run.state.holds(entry):
            return None
        if run.state.halts or entry.halts:
            run.is_halted = is_halted_for_good(run.state, entry)
        self._renew(run_id, run)
        run.state.apply(entry)
        return entry

    async def read(self, run_id: str) -> RunState | None:
        run = self._held(run_id)
        return run.state if run else None

    async def notes(self, key: bytes) -> dict[bytes, bytes]:
        expires, notes = self._notes.pop(key) or (0.0, {})
        if expires <= self._clock():
            return {}
        self._notes.put(key, (self._clock() + self._expiry.notes, notes))
        return dict(notes)

    async def keep_notes(self, key: bytes, notes: Mapping[bytes, bytes]) -> None:
        self._notes.put(key, (self._clock() + self._expiry.notes, {**await self.notes(key), **notes}))

    async def update_account(self, key: str, change: AccountChange, now: float) -> Balance:
        account = self._accounts.get(key)
        account = account if account and account.expires > now else Account()
        if len(self._accounts) > self._sweep_above:
            self._accounts = {name: one for name, one in self._accounts.items() if one.expires > now}
            self._sweep_above = 2 * len(self._accounts)
        self._accounts[key] = account
        return account.apply(change, now)

    async def secret(self) -> bytes:
        return self._secret

    async def check(self) -> None:
        """It is always there."""

    async def close(self) -> None:
        """It holds nothing but memory."""

    def _held(self, run_id: str) -> _Run | None:
        run = self._runs.get(run_id)
        return run if run and run.expires > self._clock() else None

    def _renew(self, run_id: str, run: _Run) -> None:
        now = self._clock()
        if not run.expires:  # Only a new run takes more memory.
            self._runs.evict_while(lambda oldest: oldest.expires <= now)
        run.expires = now + (self._expiry.halted if run.is_halted else self._expiry.idle)
        self._runs.put(run_id, run, is_halted=run.is_halted)
