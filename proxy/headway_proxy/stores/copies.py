"""This proxy's copies of stored runs."""

import asyncio
import hashlib
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, Generic, Protocol, TypeVar

import msgspec

from headway_detectors.features.observation import WIRE
from headway_detectors.state.halts import Event, Halt
from headway_detectors.state.run import Entry, RunState
from headway_proxy.stores.base import StepCounter, StoreError

_decode_entry = msgspec.msgpack.Decoder(Entry).decode
_decode_state = msgspec.msgpack.Decoder(RunState).decode


class CachedRun:
    """Of a run in Redis."""

    def __init__(self, run_id: str) -> None:
        # Hashed, because a run id may hold braces and must give exactly one hash tag.
        tag = hashlib.sha256(run_id.encode("utf-8", "surrogatepass")).hexdigest()[:32]
        self.key = f"headway:run:{{{tag}}}".encode()
        self.lock = asyncio.Lock()  # Spares this proxy's own calls from conflicting with each other.
        self.is_followed = False  # Only for its halts, so it has no windows.
        self.forget()

    def forget(self) -> None:
        self.state, self.epoch, self.entries = RunState(), b"", 0
        self.mark = b""  # The epoch and a hash of the last entry, by which Redis tells what the copy lacks.
        self.counts: dict[str, int] = {}  # As they were last seen.
        self.has_a_limit = False  # On one of those.
        self.confirmed_at = 0.0
        self.kept_until = 0.0  # By the store's clock. If Redis lacks the run before then, it has lost it.

    def append(self, entry: Entry, stored: bytes, kept_until: float) -> None:
        self.state.apply(entry)
        self.entries, self.mark = self.entries + 1, self.epoch + _hash_of(stored)
        self.confirmed_at, self.kept_until = time.monotonic(), kept_until

    def catch_up(self, news: Sequence[Any] | None, now: float) -> None:
        """`news` is empty if the copy lacks nothing, and None if there is no such run."""
        if news is None:
            self.forget()
        elif news:
            epoch, entries, starts_over, snapshot, missed, lifetime_ms, counts = news
            self.mark = b""  # If this fails, the next exchange starts over, and writes nothing.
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
            self.mark, self.kept_until = (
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

    def halts_lost_in(self, later: "CachedRun") -> list[Halt]:
        """Those that the run as Redis now has it never had, unlike those that were lifted in it."""
        own, theirs = self.state, later.state
        has_fewer = theirs.started_at == own.started_at and (
            theirs.operator.finding_count < own.operator.finding_count
        )
        if later.epoch == self.epoch and not has_fewer:
            return []
        return [halt for halt in own.halts if halt not in theirs.halts]

    def can_do_without(self, entry: Entry) -> bool:
        """Whether the entry only keeps the books on the way to a refusal, so that nobody waits on it."""
        is_order = entry.intervention is not None and entry.intervention.event is not Event.LAPSE
        is_answer = bool(entry.spend or (entry.step_id and entry.lane == WIRE))
        lifts_a_halt = entry.halts is not None and any(
            halt not in entry.halts and not halt.has_lapsed(entry.at) for halt in self.state.halts
        )
        return not (is_order or is_answer or lifts_a_halt or entry.alerted or entry.afresh)


class _HasState(Protocol):
    state: RunState


_C = TypeVar("_C", bound=_HasState)


class RunCache(Generic[_C]):
    """The longest unused goes first. Halted runs get a second shelf, so a flood cannot push them out."""

    def __init__(self, capacity: int, blank: Callable[[str], _C]) -> None:
        self._capacity, self._blank = capacity, blank
        self._recent: OrderedDict[str, _C] = OrderedDict()
        self._halted: OrderedDict[str, _C] = OrderedDict()

    def all(self) -> list[_C]:
        return [*self._halted.values(), *self._recent.values()]

    def of(self, run_id: str) -> _C:
        if copy := self._recent.get(run_id):
            self._recent.move_to_end(run_id)
            return copy
        copy = self._recent[run_id] = self._halted.pop(run_id, None) or self._blank(run_id)
        if len(self._recent) > self._capacity:
            idle_id, idle = self._recent.popitem(last=False)
            if idle.state.halts:
                self._halted[idle_id] = idle
            if len(self._halted) > self._capacity:
                self._halted.popitem(last=False)
        return copy


def _hash_of(stored: bytes) -> bytes:
    return hashlib.sha1(stored, usedforsecurity=False).hexdigest().encode()  # The one hash that scripts have.
