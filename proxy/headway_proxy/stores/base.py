"""The contract of a store."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from msgspec import Struct

from headway_detectors.state.run import Entry, Launch, RunState
from headway_proxy.stores.accounts import AccountChange, Balance

Clock = Callable[[], float]
Proposal = Callable[[RunState], Entry | None]
Applied = Callable[[Entry], None]


class StoreError(Exception):
    """The store could not be reached, or holds a value that this release cannot read."""


class StepCounter(Struct, frozen=True):
    counter: str
    limit: int | None = None


class Admission(Struct, frozen=True):
    state: RunState
    reserved: bool
    counts: Sequence[int]  # One for each counter; they include this call if it was reserved.


class Expiry(Struct, frozen=True):
    """Seconds that a run is kept after its latest call, and a conversation's notes after their last use."""

    idle: float
    halted: float
    notes: float = 0.0

    def of_a_run(self, launch: Launch | None, *, is_halted: bool) -> float:
        return max(self.halted if is_halted else self.idle, launch.kept_for if launch else 0.0)


def is_halted_for_good(state: RunState, entry: Entry | None = None) -> bool:
    """Whether the run, with this entry, waits for a person, and so must be kept much longer."""
    halts = state.halts_with(entry) if entry else state.halts
    return bool(halts) and any(halt.verdict.until is None for halt in halts)


class Store(Protocol):
    """A fault raises `StoreError`, but must not lift a halt that this process knows of.

    For such a run, `read` gives the state as last known, `admit` gives it with nothing reserved (unless
    `despite_halts`), and `commit` returns None for an entry that only keeps the books.
    """

    # It asks no server, so a healthy step is committed without a wait that could be cancelled.
    is_local: bool

    async def start(self) -> None:
        """Get ready for the first call. A store that cannot be reached goes on trying, and raises nothing."""

    def now(self) -> float:
        """The time, on which all users of this store agree whatever their own clocks say."""

    async def admit(
        self, run_id: str, counters: Sequence[StepCounter], *, despite_halts: bool = False
    ) -> Admission:
        """Count one call against all the counters, or against none if one is spent or the run has a halt."""

    async def commit(self, run_id: str, propose: Proposal, applied: Applied | None = None) -> Entry | None:
        """Append what `propose` makes of the latest state. It is asked again if another writer came first.

        Returns None if it proposed nothing, or a step that the run already holds; the run is then neither
        created nor renewed. That answer costs no round trip, so it is only as fresh as this process's last
        exchange about the run: `admit` or `read` first.

        A store that applies other callers' entries before it returns calls `applied` just after this one's.
        """

    async def read(self, run_id: str) -> RunState | None:
        """The latest state, without creating or renewing the run."""

    async def notes(self, key: bytes) -> dict[bytes, bytes]:
        """What is kept for a conversation apart from any run, by slot. Reading renews it."""

    async def keep_notes(self, key: bytes, notes: Mapping[bytes, bytes]) -> None:
        """Set these slots, and leave the others."""

    async def update_account(self, key: str, change: AccountChange, now: float) -> Balance:
        """Exact however many processes ask at once. An account that is not there starts empty."""

    async def secret(self) -> bytes:
        """A key for fingerprints that all users of this store share, for when none is configured."""

    async def check(self) -> None:
        """Raise `StoreError` unless the store takes writes."""

    async def close(self) -> None: ...
