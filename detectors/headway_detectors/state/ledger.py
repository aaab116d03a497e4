"""What a run has to show for itself, however often its window is cleared.

The completion gate and the report read it. It is stored: new fields go last, with defaults.
"""

from hashlib import blake2s
from typing import Any

from msgspec import Struct

from headway_detectors.calls import Classification, Outcome, Transport
from headway_detectors.state.steps import FRUITLESS, Grade, Step
from headway_detectors.verdict import Decision, Verdict

INCOMPLETE, HIDDEN_FAILURE = "incomplete", "hidden-failure"


class Requirement(Struct, frozen=True, array_like=True, gc=False):
    """What a run must have seen before it may complete."""

    tool: str  # A pattern.
    arguments: tuple[tuple[str, str], ...] = ()  # Names and globs, sorted.
    outcomes: tuple[Outcome, ...] = (Outcome.SUCCESS,)

    @property
    def key(self) -> str:
        """Equal for requirements that match the same calls."""
        return blake2s(ascii((self.tool, self.arguments)).encode(), digest_size=8).hexdigest()


def check_outcomes(outcomes: tuple[Outcome, ...]) -> tuple[Outcome, ...]:
    if Outcome.PENDING in outcomes or Outcome.UNKNOWN in outcomes:
        raise ValueError("a pending or unknown result shows nothing, so it cannot be evidence")
    return outcomes


def worth_of(classification: Classification) -> str:
    """The outcome that a result is evidence of, or why it is evidence of none."""
    if classification.cause is not None and classification.transport is Transport.OK:
        return HIDDEN_FAILURE
    if classification.truncated or classification.partial or classification.outcome is Outcome.UNKNOWN:
        return INCOMPLETE
    return classification.outcome


MOST_DECLARED = 32
MOST_RECEIPTS = 100

_MOST_RESULTS = 48
_MOST_FAILURES = 16
_MOST_JOBS = 64
_MOST_MILESTONES = 16


class Job(Struct, frozen=True, array_like=True, gc=False):
    tool: str
    upstream: str
    step: int
    question: bytes
    handles: tuple[bytes, ...] = ()  # Fingerprints of its ids.
    matched: tuple[str, ...] = ()  # Keys of the requirements that its end will be the result for.

    @property
    def key(self) -> bytes:
        """The same call may start a second job."""
        return self.question + b"".join(self.handles)


class LedgerUpdate(Struct, frozen=True, array_like=True, gc=False):
    """What a step's content meant for the ledger. An ordinary step has none."""

    tool: str
    number: int
    classification: Classification
    matched: tuple[str, ...] = ()  # Keys of requirements.
    closed: tuple[bytes, ...] = ()  # The keys of jobs.
    opened: Job | None = None
    excerpt: str = ""
    profile: str | None = None


class Receipt(Struct, frozen=True, array_like=True, gc=False):
    """The answer to a reported step, to be given again if it is resent."""

    tool: str
    number: int
    classification: Classification
    verdict: Verdict
    note: str = ""


class Milestone(Struct, frozen=True, array_like=True, gc=False):
    name: bytes  # A fingerprint.
    doubt: int  # What it adds to the run's.


class Tally(Struct, array_like=True, gc=False):
    """Like results of one tool."""

    tool: str
    classification: Classification
    excerpt: str
    first_step: int
    last_step: int = 0
    calls: int = 0
    new: int = 0  # Those that brought progress.


class ReplanRequest(Struct, frozen=True, array_like=True, gc=False):
    """A request to change course that no progress has followed yet."""

    at: float
    text: str


class Ledger(Struct, array_like=True):
    results: dict[str, Tally] = {}  # The longest unseen first, as are the failures.
    failures: dict[str, Tally] = {}
    dropped: int = 0  # Tallies that made room for others.
    declared: tuple[Requirement, ...] = ()
    proofs: dict[str, dict[str, int]] = {}  # By a requirement's key and a result's worth: the step.
    jobs: dict[bytes, Job] = {}  # Those still pending, by key.
    replan: ReplanRequest | None = None
    note: ReplanRequest | None = None
    idle_steps: int = 0  # Since the last that brought progress.
    wasted: bool = False  # A step was fruitless since then, and since the last milestone.
    doubt: int = 0  # Grows with each milestone that follows such steps.
    milestones: tuple[bytes, ...] = ()
    receipts: dict[bytes, Receipt] = {}  # By step id.
    profile: str | None = None  # One that requires evidence, which a later request cannot shed.
    declared_late: tuple[str, ...] = ()  # Keys of the requirements that came after the first step.

    def declare(self, requirements: tuple[Requirement, ...]) -> None:
        self.declared += requirements
        if self.results or self.failures:
            self.declared_late += tuple(one.key for one in requirements)

    def add_step(self, step: Step, verdict: Verdict, excerpt: str) -> None:
        classification, is_new = step.classification, step.grade is Grade.PROGRESS
        self._tally(step.tool, step.number, classification, excerpt, is_new)
        if is_new:
            self.idle_steps, self.wasted, self.doubt = 0, False, 0
            if (self.replan or self.note) and not classification.failed:
                self.settle(step.started)
        else:
            self.idle_steps += 1
            self.wasted = self.wasted or step.grade in FRUITLESS or step.grade is Grade.HASTY
        if verdict.advice and (verdict.decision is Decision.REPLAN or (verdict.halts and verdict.evidence)):
            self.replan = ReplanRequest(step.ended, verdict.detail)

    def add_unjudged_step(self, update: LedgerUpdate) -> None:
        self._tally(update.tool, update.number, update.classification, update.excerpt, False)

    def add_update(self, update: LedgerUpdate) -> None:
        for key in update.matched:
            self.proofs.setdefault(key, {})[worth_of(update.classification)] = update.number
        for job in update.closed:
            self.jobs.pop(job, None)
        if update.opened:
            self.jobs[update.opened.key] = update.opened
            _trim(self.jobs, _MOST_JOBS)
        self.profile = update.profile or self.profile

    def add_receipt(self, step_id: bytes, receipt: Receipt) -> None:
        self.receipts[step_id] = receipt
        _trim(self.receipts, MOST_RECEIPTS)

    def add_milestone(self, milestone: Milestone, *, note_was_passed_on: bool) -> None:
        self.milestones = (*self.milestones, milestone.name)[-_MOST_MILESTONES:]
        self.doubt, self.wasted, self.replan = self.doubt + milestone.doubt, False, None
        if note_was_passed_on:
            self.note = None

    def settle(self, began: float) -> None:
        """Progress answers only the demands that were made before it began."""
        if self.replan and self.replan.at <= began:
            self.replan = None
        if self.note and self.note.at <= began:
            self.note = None

    def _tally(self, tool: str, number: int, reading: Classification, excerpt: str, is_new: bool) -> None:
        failed = reading.cause is not None
        tallies = self.failures if failed else self.results
        # A result's shape varies with its data, so it does not tell results apart.
        text = reading.summary if failed else excerpt
        key = "\0".join((tool, reading.outcome if failed else worth_of(reading), text))
        tally = tallies.pop(key, None)
        if tally is None:
            tally = Tally(tool, reading, excerpt, number)
            self.dropped += _trim(tallies, (_MOST_FAILURES if failed else _MOST_RESULTS) - 1)
        tallies[key] = tally
        tally.classification, tally.last_step = reading, number
        tally.calls += 1
        tally.new += is_new


def ends_a_job(classification: Classification) -> bool:
    """A poll that was refused, malformed or lost says nothing of the job."""
    return not classification.transient and classification.outcome not in (
        Outcome.PENDING,
        Outcome.VALIDATION,
        Outcome.REJECTED,
    )


def _trim(items: dict[Any, Any], most: int) -> bool:
    if len(items) <= most:
        return False
    del items[next(iter(items))]
    return True
