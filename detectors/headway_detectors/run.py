"""A run's state, and the entries that change it. Both are stored: new fields go last, with defaults.

The judge only proposes entries. Applying one involves no judgement, so every proxy that applies the same
entries holds the same state, whatever its own configuration.
"""

from collections.abc import Sequence

from msgspec import Struct, field

from headway_detectors.halts import Halt
from headway_detectors.memory import Memory
from headway_detectors.observation import WIRE
from headway_detectors.states import Status
from headway_detectors.steps import Grade, Lane, Step
from headway_detectors.verdict import ALLOW, Verdict

_MOST_LANES = 32
_ID_GENERATION = 256


class Refusals(Struct, frozen=True, array_like=True, gc=False):
    """Refused attempts since the run last got anything done."""

    count: float = 0.0
    last: float = 0.0


class Entry(Struct, frozen=True, array_like=True):
    at: float
    verdict: Verdict = ALLOW
    lane: str = WIRE
    step_id: bytes = b""  # Set when a call was answered.
    step: Step | None = None  # None for an exempt call.
    learned: Sequence[bytes] = ()
    window: int = 0
    cleared_lanes: Sequence[str] = ()  # Their windows start afresh.
    progressed: bool = False  # Progress that is not a step's, such as a user's message.
    status: Status | None = None  # None here and below means unchanged.
    halts: tuple[Halt, ...] | None = None
    refusals: Refusals | None = None


class RunState(Struct, array_like=True):
    status: Status = Status.RUNNING
    halts: tuple[Halt, ...] = ()
    verdict: Verdict = ALLOW  # The latest.
    steps: int = 0
    started_at: float | None = None
    progress_at: float = 0.0
    updated_at: float = 0.0
    refusals: Refusals = Refusals()
    lanes: dict[str, Lane] = {}
    step_ids: Memory = field(default_factory=lambda: Memory(_ID_GENERATION))

    def lane(self, name: str) -> Lane:
        """The named lane, or a blank one that is not yet part of the run."""
        return self.lanes.get(name) or Lane()

    def holds(self, entry: Entry) -> bool:
        """Whether the entry is for a step that was recorded lately, and so must not be applied again."""
        return bool(entry.step_id) and entry.step_id in self.step_ids

    def apply(self, entry: Entry) -> None:
        if self.started_at is None:
            self.started_at = self.progress_at = entry.step.started if entry.step else entry.at
        self.updated_at, self.verdict = max(self.updated_at, entry.at), entry.verdict
        for name in entry.cleared_lanes:
            self.lane(name).clear_window()
        if entry.progressed:
            self.progress_at = entry.at
        if entry.step_id:
            self.steps += 1
            self.step_ids.add((entry.step_id,))
        if entry.step:
            self._append(entry, entry.step)
        if entry.status is not None:
            self.status = entry.status
        if entry.halts is not None:
            self.halts = entry.halts
        if entry.refusals is not None:
            self.refusals = entry.refusals

    def _append(self, entry: Entry, step: Step) -> None:
        lane = self.lane(entry.lane)
        self.lanes.pop(entry.lane, None)  # To the end, so that the longest idle is dropped first.
        self.lanes[entry.lane] = lane
        if len(self.lanes) > _MOST_LANES:
            del self.lanes[next(iter(self.lanes))]
        lane.append(step, entry.window)
        lane.seen.add(entry.learned)
        if step.grade is Grade.PROGRESS:
            self.progress_at = max(self.progress_at, step.ended)
