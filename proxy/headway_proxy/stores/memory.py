"""Runs kept in this process."""

import secrets
from collections import OrderedDict
from collections.abc import Mapping, Sequence

from msgspec import Struct, field

from headway_detectors.state.run import Entry, RunState
from headway_proxy.stores.base import Admission, Clock, Expiry, Proposal, StepCounter, is_halted_for_good


class _Run(Struct):
    state: RunState = field(default_factory=RunState)
    counts: dict[str, int] = {}
    expires: float = 0.0


class _Shelf:
    """Runs with one lifetime, least recently used first, which is also the order in which they expire."""

    def __init__(self, lifetime: float, capacity: int) -> None:
        self.runs: OrderedDict[str, _Run] = OrderedDict()
        self._lifetime, self._capacity = lifetime, capacity

    def keep(self, run_id: str, run: _Run, now: float) -> None:
        run.expires = now + self._lifetime
        self.runs[run_id] = run
        self.runs.move_to_end(run_id)

    def evict(self, now: float) -> None:
        runs = self.runs
        while runs and (len(runs) > self._capacity or next(iter(runs.values())).expires <= now):
            runs.popitem(last=False)


class MemoryStore:
    is_local = True

    def __init__(self, expiry: Expiry, capacity: int, clock: Clock) -> None:
        # Apart, so that a flood of short runs cannot push a halt out.
        self._running, self._halted = _Shelf(expiry.idle, capacity), _Shelf(expiry.halted, capacity)
        self._clock, self._notes_expiry, self._capacity = clock, expiry.notes, capacity
        self._notes: OrderedDict[bytes, tuple[float, dict[bytes, bytes]]] = OrderedDict()  # With expiries.
        self._secret = secrets.token_bytes(32)

    async def start(self) -> None:
        """It is ready as soon as it is made."""

    def now(self) -> float:
        return self._clock()

    async def admit(
        self, run_id: str, quotas: Sequence[StepCounter], *, despite_halts: bool = False
    ) -> Admission:
        run = self._renewed(run_id)
        used, counts = run.counts, []
        reserved = despite_halts or not run.state.halts
        for quota in quotas:
            if quota.limit is not None and used.get(quota.counter, 0) >= quota.limit:
                reserved = False
        for quota in quotas:
            count = used[quota.counter] = used.get(quota.counter, 0) + reserved
            counts.append(count)
        return Admission(run.state, reserved, counts)

    async def commit(self, run_id: str, propose: Proposal) -> Entry | None:
        held = self._held(run_id)
        run = held or _Run()
        entry = propose(run.state)
        if entry is None or run.state.holds(entry):
            return None
        if held and not (run.state.halts or entry.halts):
            self._running.keep(run_id, run, self._clock())
        else:
            is_halted = is_halted_for_good(run.state, entry)
            (self._running if is_halted else self._halted).runs.pop(run_id, None)
            self._shelve(self._halted if is_halted else self._running, run_id, run)
        run.state.apply(entry)
        return entry

    async def read(self, run_id: str) -> RunState | None:
        run = self._held(run_id)
        return run.state if run else None

    async def notes(self, key: bytes) -> dict[bytes, bytes]:
        expires, notes = self._notes.pop(key, (0.0, {}))
        if expires <= self._clock():
            return {}
        self._notes[key] = self._clock() + self._notes_expiry, notes
        return dict(notes)

    async def keep_notes(self, key: bytes, notes: Mapping[bytes, bytes]) -> None:
        self._notes[key] = self._clock() + self._notes_expiry, {**await self.notes(key), **notes}
        if len(self._notes) > self._capacity:
            self._notes.popitem(last=False)

    async def secret(self) -> bytes:
        return self._secret

    async def check(self) -> None:
        """It is always there."""

    async def close(self) -> None:
        """It holds nothing but memory."""

    def _held(self, run_id: str) -> _Run | None:
        run = self._running.runs.get(run_id) or self._halted.runs.get(run_id)
        return run if run and run.expires > self._clock() else None

    def _renewed(self, run_id: str) -> _Run:
        now = self._clock()
        for shelf in (self._running, self._halted):
            if (run := shelf.runs.get(run_id)) and run.expires > now:
                shelf.keep(run_id, run, now)
                return run
        self._halted.evict(now)
        run = _Run()
        self._shelve(self._running, run_id, run)
        return run

    def _shelve(self, shelf: _Shelf, run_id: str, run: _Run) -> None:
        now = self._clock()
        shelf.keep(run_id, run, now)
        shelf.evict(now)
