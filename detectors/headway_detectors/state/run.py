"""A run's state, and the entries that change it. Both are stored: new fields go last, with defaults.

The judge only proposes entries. Applying one involves no judgement, so every proxy that applies the same
entries holds the same state, whatever its own configuration.
"""

from collections.abc import Sequence

from msgspec import Struct, field
from msgspec.structs import replace

from headway_detectors.features.observation import DIRECT, OBSERVED, RELAYED, WIRE
from headway_detectors.limits import Budget
from headway_detectors.state.conversations import Conversation, Note, Rounds
from headway_detectors.state.eviction import (
    KEPT_CONVERSATIONS,
    WHOLE_LANES,
    conversations_to_forget,
    evict_lanes,
)
from headway_detectors.state.halts import Event, Halt, Status, latest_verdict
from headway_detectors.state.interventions import (
    Grounds,
    HeldCall,
    Intervention,
    KeptVerdict,
    OperatorState,
    UnjudgedStep,
    persons_note,
    queued_note,
)
from headway_detectors.state.ledger import (
    Ledger,
    LedgerUpdate,
    Milestone,
    Receipt,
    ReplanRequest,
    Requirement,
)
from headway_detectors.state.reviews import Doubt, Review, Reviews
from headway_detectors.state.spend import Spend
from headway_detectors.state.steps import Concurrency, FingerprintSet, Grade, Lane, Step, Watch
from headway_detectors.verdict import ALLOW, Decision, Reason, Verdict

_ID_GENERATION = 256
_TURN_GENERATION = 4096
_SEEN_GENERATION = 4096
_PROGRESS = Grade.PROGRESS  # Bound once, since looking up a member of an enum is slow.


class Refusals(Struct, frozen=True, array_like=True, gc=False):
    """Refused attempts since the run last got anything done."""

    count: float = 0.0
    last: float = 0.0


class Launch(Struct, frozen=True, array_like=True, gc=False):
    """The command that a run was started for. Its arguments are left out: they may hold prompts and keys."""

    program: str
    folder: str
    kept_for: float = 0.0  # The least seconds for which the run is kept, by whichever process changes it.
    ended_at: float | None = None
    exit_status: int | None = None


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
    conversation: Conversation | None = None  # That of the lane, as are the notes.
    notes: tuple[Note, ...] | None = None
    spend: dict[str, Spend] | None = None  # To add, by upstream.
    advised: bool = False  # The run's waiting advice has been passed to a model.
    dropped_lanes: Sequence[str] = ()
    afresh: bool = False  # A new run has come by this id.
    observed: bool = False  # The verdict is only reported.
    intervention: Intervention | None = None
    silence: Verdict | None = None  # The run has gone silent past its progress limit.
    alerted: int = 0  # The number of a finding that a proxy has taken on to announce.
    ledger_update: LedgerUpdate | None = None
    receipt: Receipt | None = None  # Of a reported step.
    counted: Sequence[str] = ()  # The budgets that it used. In a conversation, only those of tools.
    refunded: Sequence[str] = ()  # The store's counters that a refused call had been counted against.
    milestone: Milestone | None = None
    declared: tuple[Requirement, ...] = ()
    detached: Sequence[bytes] = ()  # Jobs that nobody waits for.
    rounds: Rounds | None = None  # With a model's answer, what is `learned` is the whole run's.
    refused: str | None = None  # The tool of a call that was not sent.
    held: HeldCall | None = None
    upstream_observed: bool = False  # It is `observed` for one upstream alone: the run is enforced.
    observed_halts: tuple[Halt, ...] | None = None
    copied: Step | None = None  # For the other relayed lane.
    launch: Launch | None = None
    budgets: tuple[Budget, ...] | None = None
    watch: Watch | None = None
    grounds: Grounds | None = None  # Of the halt that its step brings.
    doubt: Doubt | None = None  # That of the step's lane, or of the review's.
    asks_for_review: bool = False  # Whoever stored the entry is to ask.
    review: Review | None = None


class RunState(Struct, array_like=True):
    status: Status = Status.RUNNING
    halts: tuple[Halt, ...] = ()
    verdict: Verdict = ALLOW  # The latest.
    wire_steps: int = 0
    started_at: float | None = None
    progress_at: float = 0.0  # From which its budget counts, which a resume resets too.
    updated_at: float = 0.0
    refusals: Refusals = Refusals()
    lanes: dict[str, Lane] = {}
    step_ids: FingerprintSet = field(default_factory=lambda: FingerprintSet(_ID_GENERATION))
    conversation_steps: int = 0  # Those of all its conversations.
    conversations: dict[str, Conversation] = {}  # By lane, as are the notes.
    notes: dict[str, tuple[Note, ...]] = {}
    spend: dict[str, Spend] = {}  # By upstream.
    advice: Verdict | None = None  # On a call on the wire, waiting for the run's next LLM request.
    operator: OperatorState = field(default_factory=OperatorState)
    ledger: Ledger = field(default_factory=Ledger)
    reported_steps: int = 0
    reported_use: dict[str, int] = {}  # By a budget's counter.
    refunds: dict[str, int] = {}  # To take off the store's counters.
    conversation_use: dict[
        str, int
    ] = {}  # Steps of all its conversations, by the counter of a tool's budget,
    tool_spend: dict[str, Spend] = {}  # and likewise what models' answers used.
    concurrency: Concurrency = field(default_factory=Concurrency)
    forgotten_turns: FingerprintSet | None = (
        None  # The latest turns of conversations whose records were dropped.
    )
    rounds: Rounds = Rounds()
    seen: FingerprintSet | None = None  # What all its conversations have said and heard.
    progress_before_reset: tuple[float, float] | None = None  # The reset's time, and the real progress's.
    observed_halts: tuple[Halt, ...] = ()  # Those of upstreams that are only observed. They refuse nothing.
    launch: Launch | None = None
    watch: Watch | None = None
    reviews: Reviews = Reviews()

    @property
    def steps(self) -> int:
        """A call may be seen on the wire, in a conversation and in a report: counts are never added."""
        return max(self.wire_steps, self.conversation_steps, self.reported_steps)

    @property
    def last_heard(self) -> float:
        """From its agent, or from a person."""
        return max([self.updated_at, *(order.at for order in self.operator.interventions[-1:])])

    @property
    def last_progress(self) -> float:
        reset_at, before = self.progress_before_reset or (None, 0.0)
        return before if reset_at == self.progress_at else self.progress_at

    @property
    def note_for_model(self) -> str:
        """A person's, waiting for the run's next LLM request."""
        return self.advice.advice if self.advice and self._has_a_persons_note() else ""

    @property
    def undelivered_note(self) -> str:
        """What neither a call on the wire nor a request to a model has carried."""
        return min(self.operator.note_for_wire, self.note_for_model, key=len)

    @property
    def may_have_forgotten(self) -> bool:
        """Whether a step that it does not know may have been counted all the same."""
        steps = self.wire_steps + self.conversation_steps + self.reported_steps
        return steps >= 2 * _ID_GENERATION or self.forgotten_turns is not None

    def lane(self, name: str) -> Lane:
        """The named lane, or a blank one that is not yet part of the run."""
        return self.lanes.get(name) or Lane()

    def holds(self, entry: Entry) -> bool:
        """Whether the entry is for a step that was recorded lately, and so must not be applied again."""
        return bool(entry.step_id) and entry.step_id in self.step_ids

    def halts_with(self, entry: Entry) -> tuple[Halt, ...]:
        """Those that stand once the entry is applied."""
        return self.halts if entry.halts is None else entry.halts

    def apply(self, entry: Entry) -> None:
        if entry.afresh:
            self._forget_all()
        if self.started_at is None:
            self.started_at = self.progress_at = entry.step.started if entry.step else entry.at
        self.updated_at = entry.at if entry.at > self.updated_at else self.updated_at
        self.verdict = latest_verdict(self.halts_with(entry)) if entry.upstream_observed else entry.verdict
        for name in entry.cleared_lanes:
            self._clear_window(name)
        if entry.progressed:
            is_a_reset = entry.intervention and entry.intervention.event is not Event.PROGRESS
            self.progress_before_reset = (entry.at, self.last_progress) if is_a_reset else None
            self.progress_at = entry.at
        if entry.step_id:
            self.wire_steps += entry.lane in RELAYED
            self.conversation_steps += entry.lane not in DIRECT
            self.step_ids.add((entry.step_id,))
        if entry.step:
            self._append(entry, entry.step)
        self.status = entry.status or self.status
        self.halts = self.halts_with(entry)
        self.refusals = entry.refusals or self.refusals
        self.launch, self.watch = entry.launch or self.launch, entry.watch or self.watch
        self.operator.budgets = self.operator.budgets if entry.budgets is None else entry.budgets
        if entry.lane not in DIRECT:
            self._apply_to_conversation(entry)
        elif (entry.step or entry.cleared_lanes) and self._may_replace_advice(entry):
            self.advice = entry.verdict if entry.step and entry.verdict.advice else None
        self._apply_to_rounds(entry)
        self._apply_to_operator(entry)
        if entry.step_id:
            self._enter_step(entry)
        else:
            self._enter_signal(entry)

    def _apply_to_rounds(self, entry: Entry) -> None:
        if (rounds := entry.rounds) is None:
            return
        self.rounds = rounds
        if entry.learned:
            self.seen = self.seen or FingerprintSet(_SEEN_GENERATION)
            self.seen.add(entry.learned)
        if rounds.verdict.decision is Decision.REPLAN and self._may_replace_advice(entry):
            self.advice = rounds.verdict

    def _clear_window(self, name: str) -> None:
        self.operator.keep_cleared(name, self.lane(name).steps)
        self.lane(name).clear_window()
        if name in DIRECT:
            self.concurrency.forget_tries()

    def _enter_step(self, entry: Entry) -> None:
        ledger, update = self.ledger, entry.ledger_update
        if entry.step:
            verdict = ALLOW if entry.upstream_observed else entry.verdict  # The gate must not ask about it.
            ledger.add_step(entry.step, verdict, update.excerpt if update else "")
        elif update:
            ledger.add_unjudged_step(update)
            self.operator.keep_unjudged(
                UnjudgedStep(entry.lane, update.number, update.tool, entry.at, update.classification)
            )
            if self.operator.grant.left_alone and not update.classification.failed:
                ledger.settle(entry.at)  # No step of such a run is graded, so any answer must do.
        if update:
            ledger.add_update(update)
        if entry.receipt:
            self.reported_steps += 1
            ledger.add_receipt(entry.step_id, entry.receipt)
            _count(self.reported_use, entry.counted)

    def _enter_signal(self, entry: Entry) -> None:
        ledger = self.ledger
        if entry.refused is not None:
            self.operator.keep_refusal(entry.refused, entry.verdict.reason, entry.at, self.steps)
        if entry.held:
            self.operator.keep_held(entry.held)
        _count(self.refunds, entry.refunded)
        ledger.declare(entry.declared)
        if entry.review:
            lane, self.reviews = self.lane(entry.review.lane), self.reviews.with_answer(entry.review)
            lane.doubt = entry.doubt or lane.doubt
        for job in entry.detached:
            ledger.jobs.pop(job, None)
        if entry.milestone:
            passed_on = not (self.operator.note_for_wire and self._has_a_persons_note())
            ledger.add_milestone(entry.milestone, note_was_passed_on=passed_on)
        elif entry.intervention and entry.intervention.note:
            ledger.note = ReplanRequest(entry.at, self.undelivered_note)
        elif entry.progressed and not entry.intervention:
            ledger.replan = None  # The user has spoken, or a new task has begun.

    def _may_replace_advice(self, entry: Entry) -> bool:
        return not (entry.upstream_observed or (self.advice and self._has_a_persons_note()))

    def _has_a_persons_note(self) -> bool:
        return self.advice is not None and self.advice.reason == Reason.OPERATOR

    def _apply_to_operator(self, entry: Entry) -> None:
        operator, verdict = self.operator, entry.verdict
        if entry.step_id or entry.spend:
            operator.observed = entry.observed and not entry.upstream_observed
        if verdict is not ALLOW and entry.step and verdict.decision is not Decision.ALLOW:
            operator.keep_verdict(
                KeptVerdict(entry.lane, entry.step.number, verdict, entry.upstream_observed)
            )
        if entry.ledger_update and entry.ledger_update.excerpt:
            operator.keep_excerpt(entry.lane, entry.ledger_update.number, entry.ledger_update.excerpt)
        if entry.advised and entry.lane in DIRECT:
            operator.note_for_wire = ""
        if entry.intervention:
            operator.record(entry.intervention)
            if note := entry.intervention.note:
                self.advice = persons_note(queued_note(self.note_for_model, note))
        if entry.alerted:
            operator.mark_alerted(entry.alerted)
        was_silent = operator.silence is not None
        if entry.silence or entry.step_id or entry.spend or entry.intervention:
            operator.silence = entry.silence
        if entry.halts is not None or entry.observed_halts is not None or entry.silence or was_silent:
            self._update_findings(entry)

    def _update_findings(self, entry: Entry) -> None:
        operator, known = self.operator, self.operator.finding_count
        if entry.observed_halts is not None:
            self.observed_halts = entry.observed_halts
        observed = [halt.verdict for halt in self.observed_halts]
        operator.update_findings([halt.verdict for halt in self.halts], observed, entry.at)
        for finding in operator.findings:
            if entry.step and finding.number > known:
                window = [*self.concurrency.watched * (entry.lane in DIRECT), *self.lane(entry.lane).steps]
                operator.keep_evidence(finding.verdict, entry.lane, entry.step, window, entry.grounds)

    def _forget_all(self) -> None:
        blank = RunState()
        for name in self.__struct_fields__:
            setattr(self, name, getattr(blank, name))

    def _apply_to_conversation(self, entry: Entry) -> None:
        for upstream, spend in (entry.spend or {}).items():
            self.spend[upstream] = self.spend.get(upstream, Spend()) + spend
            for counter in entry.counted:
                self.tool_spend[counter] = self.tool_spend.get(counter, Spend()) + spend
        if entry.counted and entry.step_id:
            _count(self.conversation_use, entry.counted)
        for name in entry.dropped_lanes:
            self.lanes.pop(name, None)
        if entry.advised or WIRE in entry.cleared_lanes:
            self.advice = None
        if entry.notes is not None:
            self.notes[entry.lane] = entry.notes
        if entry.conversation is None:
            return
        is_new = self.conversations.pop(entry.lane, None) is None
        self.conversations[entry.lane] = entry.conversation
        if is_new and len(self.conversations) > KEPT_CONVERSATIONS:
            for name in conversations_to_forget(self.conversations, self.lanes, self.notes, self.halts):
                self._forget_conversation(name)

    def _forget_conversation(self, name: str) -> None:
        self.lanes.pop(name, None)
        self.notes.pop(name, None)
        if key := self.conversations.pop(name).latest_turn.key:
            self.forgotten_turns = self.forgotten_turns or FingerprintSet(_TURN_GENERATION)
            self.forgotten_turns.add((key,))

    def _append(self, entry: Entry, step: Step) -> None:
        known = self.lanes.pop(entry.lane, None)  # To the end: the longest idle comes first.
        lane = self.lanes[entry.lane] = known or Lane()
        if len(self.lanes) > WHOLE_LANES:
            evict_lanes(self.lanes, self.conversations, entry.at, has_grown=known is None)
        lane.append(step, entry.window)
        if entry.doubt:
            lane.doubt = entry.doubt
            if entry.asks_for_review:
                self.reviews = replace(self.reviews, questions=self.reviews.questions + 1)
        concurrency = self.concurrency
        is_telling = (
            lane.attempt_size > concurrency.widest or step.classification.cause or concurrency.watched
        )
        if is_telling and entry.lane in DIRECT:
            concurrency.note(lane, step, is_new=not all(known in lane.seen for known in entry.learned))
        lane.seen.add(entry.learned)
        if entry.copied and (other := self.lanes.get(OBSERVED if entry.lane == WIRE else WIRE)):
            other.append(entry.copied, entry.window)
            other.seen.add(entry.learned)
        if step.grade is _PROGRESS and step.ended > self.progress_at:
            self.progress_at = step.ended


def _count(counts: dict[str, int], names: Sequence[str]) -> None:
    for name in names:
        counts[name] = counts.get(name, 0) + 1
