"""All that `decide` can be asked, and the policy under which it answers.

A command that bears on verdicts also needs a line in the proxy's `recording/`, so that replay can repeat it.
"""

from collections.abc import Collection, Sequence
from enum import Enum, auto
from typing import Protocol

from msgspec import Struct

from headway_detectors.calls import Call
from headway_detectors.classify import NO_RULES, ToolRules
from headway_detectors.features.jobs import JobClues
from headway_detectors.features.observation import WIRE, Intent, Observation, Observer
from headway_detectors.features.sketches import Fingerprinter
from headway_detectors.grading.weights import Weight
from headway_detectors.limits import Limits, Quota
from headway_detectors.plugins.hooks import Hooks
from headway_detectors.state.conversations import Conversation, Exchange, Note, RecentExchanges
from headway_detectors.state.halts import Halt
from headway_detectors.state.interventions import HeldCall, Intervention
from headway_detectors.state.ledger import Requirement
from headway_detectors.state.reviews import Review
from headway_detectors.state.run import Launch
from headway_detectors.state.spend import Spend
from headway_detectors.state.steps import Step
from headway_detectors.verdict import ALLOW, Verdict


class Halting(Enum):
    """What a loop's halt may refuse. Where others may be calling under the same id, that is less."""

    ANYTHING = auto()
    REPEATED_CALLS = auto()
    NOTHING = auto()


class CallPolicy(Struct, frozen=True, kw_only=True):
    """The settings that apply to one call."""

    limits: Limits = Limits()
    quotas: tuple[Quota, ...] = ()
    rules: ToolRules = NO_RULES
    hooks: Hooks | None = None
    enforce: bool = True  # Otherwise verdicts are only reported.
    observes_upstream: bool = False  # They are for this upstream alone: the rest of the run is enforced.
    exempt: bool = False  # Never judged for loops. Budgets still count.
    trusted: bool = False  # Its upstream's hints are believed.
    tool_name: str | None = None  # Replaces the name that the protocol gave the call.
    section: tuple[str, str] | None = None  # The upstream and the tool pattern that it was configured under.
    inferred: bool = False  # Nobody stated the run's id, so it may span many tasks and agents.
    halting: Halting = Halting.ANYTHING
    full_name: str = ""  # The call's, since a stored halt may know its tool by that.
    declared_watch: float = 0.0  # Seconds that its request asks for.
    max_questions: int = 0  # To a reviewer, for the whole run.

    def observer(self, call: Call, prints: Fingerprinter, started: float, lane: str = WIRE) -> Observer:
        return Observer(call, prints, started, lane=lane, rules=self.rules, hooks=self.hooks)


DEFAULT_POLICY = CallPolicy()


class Reservation(Struct, frozen=True):
    """The answer to a call that asks to be sent."""

    number: int = 0  # Of the step; when the call is refused, of the last that was sent.
    used: Sequence[int] = ()  # Steps counted against each budget, with this one.
    verdict: Verdict = ALLOW
    note: str = ""  # A person's, for the model.


class Content(Protocol):
    """What the ledger may ask about a step's arguments and result, which the judge does not see."""

    @property
    def required(self) -> Sequence[Requirement]:
        """The evidence that the configuration asks of the run."""

    @property
    def profile(self) -> str | None: ...

    @property
    def keeps_excerpts(self) -> bool: ...

    @property
    def read_only(self) -> bool: ...

    def meets(self, requirement: Requirement) -> bool: ...

    def job_clues(self, *, pending: bool) -> JobClues: ...

    def excerpt(self) -> str: ...


class Moment(Enum):
    """When a conversation's step is read, which decides what may follow from it."""

    LIVE = auto()  # The agent has heard every verdict before this one.
    JOINED = auto()  # The latest step of a history that is read late, so the agent was never told.
    PAST = auto()  # The agent has gone on since.


class Command(Struct, frozen=True):
    """Something that happened to a run, or is asked of it."""


class Admit(Command, frozen=True):
    """A call asks to be sent. Only a refusal leaves an entry."""

    intent: Intent
    used: Sequence[int] = ()  # Steps counted against each budget before it, unless it holds a reservation.
    reserved: Sequence[str] = ()  # The store's counters that it has been counted against already.
    spending: Verdict = ALLOW  # On the spend that the run's state does not hold, such as a quota's.


class QuotaRenewed(Command, frozen=True):
    """A run that was paused for a quota has found room in it before the period's end."""

    at: float
    upstream: str


class Hold(Command, frozen=True):
    """A refused call begins or ends a wait for its pause to be lifted."""

    call: HeldCall


class Refund(Command, frozen=True):
    """An admitted call was not sent after all."""

    at: float
    counters: Sequence[str]


class RelayedStep(Command, frozen=True):
    """An admitted call was answered."""

    observation: Observation
    id: bytes
    reservation: Reservation
    content: Content | None = None


class ReportedStep(Command, frozen=True):
    """An application tells of a call that it made in-process."""

    observation: Observation
    id: bytes
    content: Content | None = None


class SaveConversation(Command, frozen=True):
    """Where a conversation stands once a request's turns were judged."""

    at: float
    lane: str
    conversation: Conversation
    notes: tuple[Note, ...] = ()  # Those that belong in the request.
    took_advice: bool = False  # One of them passes on the run's waiting advice.
    is_opening: bool = False  # The model has not spoken yet.


class ConversationStep(Command, frozen=True):
    """A request to a model tells of a call that has already run."""

    observation: Observation
    id: bytes
    conversation: Conversation
    moment: Moment = Moment.LIVE
    is_reply: bool = False  # The call is the model's text, and the result the message after it.
    content: Content | None = None
    closing: SaveConversation | None = None  # Stored in the same entry if the step is allowed.


STEPS = (RelayedStep, ReportedStep, ConversationStep)


class StoredStep(Command, frozen=True):
    """A step that was graded before is judged again. Its content is gone, so it keeps its weight."""

    lane: str
    step: Step
    weight: Weight


class UserMessage(Command, frozen=True):
    at: float
    lane: str = WIRE
    conversation: Conversation | None = None
    moment: Moment = Moment.LIVE


class ClaimWrapUp(Command, frozen=True):
    """A stopped conversation asks for its last turn. Only the request that gets it leaves an entry."""

    request: SaveConversation  # With the note that asks for the wrap-up.
    halt: Verdict


class WithdrawNotes(Command, frozen=True):
    """A provider rejected the notes at these indexes."""

    at: float
    lane: str
    indexes: Collection[int]


class ModelAnswer(Command, frozen=True):
    """A model answered, or failed to."""

    at: float
    lane: str
    upstream: str
    tool: str
    spend: Spend
    verdict: Verdict = ALLOW  # At admission.
    conversation: Conversation | None = None
    acts: bool = False  # The answer asks for something to be done.
    degenerate: int | None = None  # Answers in a row that were one phrase over and over. None if none came.
    exchange: Exchange | None = None
    recent: RecentExchanges | None = None
    learned: Sequence[bytes] = ()
    afresh: bool = False  # It names a new run.


class ProviderResult(Command, frozen=True):
    """A model's provider failed, or answered after it had. This is no step."""

    observation: Observation
    pace_lane: str  # Where the failures of this one request are kept.


class SecondOpinion(Command, frozen=True):
    """The reviewer answered the question that a step's entry asked for, or failed to."""

    review: Review


class OperatorAction(Command, frozen=True):
    intervention: Intervention


class Progress(Command, frozen=True):
    """The application reports a milestone."""

    at: float
    name: bytes  # A fingerprint.
    step_id: bytes = b""  # Of the step that it came with, which may be sent twice.


class Declare(Command, frozen=True):
    """The application adds to the evidence that its run needs."""

    at: float
    requirements: Sequence[Requirement]


class Complete(Command, frozen=True):
    """The application asks the completion gate."""

    at: float
    is_met: bool


class Tick(Command, frozen=True):
    """Time has passed."""

    at: float
    may_start_a_task: bool = False  # A call on the wire has come.
    active_at: float | None = None  # The latest sign of the agent, if this is none.

    @classmethod
    def before(cls, intent: Intent) -> "Tick":
        return cls(intent.started, intent.lane == WIRE)


class CheckSilence(Command, frozen=True):
    at: float
    limit: float


class Start(Command, frozen=True):
    """The run's time budget starts now, not at the guessed times of steps that are read late."""

    at: float
    lane: str = WIRE


class SetLaunch(Command, frozen=True):
    """The command that the run was started for is under way, or has ended."""

    launch: Launch


class MarkAlerted(Command, frozen=True):
    """A proxy takes on announcing a finding. Only the first to ask gets an entry."""

    number: int


class SetHalts(Command, frozen=True):
    """Halts that are known from elsewhere: a recording, or a copy of what a store has lost."""

    at: float
    halts: tuple[Halt, ...]
