"""A run's states, and the halts in force. They are stored: new fields go last, with defaults."""

from collections.abc import Sequence
from enum import StrEnum

from msgspec import Struct

from headway_detectors.features.observation import Intent
from headway_detectors.verdict import ALLOW, Decision, Reason, Scope, Verdict

# A run's states. Every move between them is in this one table.


class Status(StrEnum):
    RUNNING = "running"
    PAUSED = "paused"
    STOPPED = "stopped"
    COMPLETED = "completed"


class Event(StrEnum):
    CALL = "call"
    PROGRESS = "progress"  # The application reports a milestone.
    PAUSE = "pause"
    STOP = "stop"
    LAPSE = "lapse"  # A timed pause has run out.
    RESUME = "resume"
    COMPLETE = "complete"


TRANSITIONS: dict[Status, dict[Event, Status]] = {
    Status.RUNNING: {
        Event.PAUSE: Status.PAUSED,
        Event.STOP: Status.STOPPED,
        Event.COMPLETE: Status.COMPLETED,
    },
    Status.PAUSED: {Event.STOP: Status.STOPPED, Event.LAPSE: Status.RUNNING, Event.RESUME: Status.RUNNING},
    Status.STOPPED: {Event.RESUME: Status.RUNNING},
    Status.COMPLETED: {Event.CALL: Status.RUNNING, Event.PAUSE: Status.PAUSED, Event.STOP: Status.STOPPED},
}


def move(status: Status, event: Event) -> Status:
    """An event that the table does not list for a state leaves the run in it."""
    return TRANSITIONS[status].get(event, status)


_SPENT = frozenset({Reason.STEP_BUDGET, Reason.TIME_BUDGET, Reason.TOKEN_BUDGET, Reason.COST_BUDGET})
_BINDING_REASONS = _SPENT | {Reason.OPERATOR}
_BUDGET_REASONS = _SPENT | {Reason.PROGRESS_BUDGET, Reason.QUOTA}


class Halt(Struct, frozen=True, array_like=True, gc=False):
    verdict: Verdict
    lane: str = ""
    upstream: str = ""
    tools: tuple[str, ...] = ()  # Scope `calls` refuses these tools of the upstream,
    questions: tuple[bytes, ...] = ()  # and these calls, however they are paged or commented.
    failed_credentials: tuple[bytes, ...] = ()  # If set, the halt lets other credentials try.

    @property
    def is_binding(self) -> bool:
        """Whether it holds after a user's message."""
        return self.verdict.reason in _BINDING_REASONS

    @property
    def binds_exempt_calls(self) -> bool:
        return self.is_binding or self.verdict.scope is Scope.RUN

    @property
    def is_budget(self) -> bool:
        return self.verdict.reason in _BUDGET_REASONS

    def stops_conversation(self, lane: str) -> bool:
        """Whether it is a loop's stop that covers this conversation: one that a wrap-up turn may follow."""
        verdict = self.verdict
        covers = verdict.scope is Scope.RUN or (verdict.scope is Scope.CONVERSATION and self.lane == lane)
        return covers and verdict.decision is Decision.STOP and not (self.is_binding or self.is_budget)

    def has_lapsed(self, now: float) -> bool:
        return self.verdict.until is not None and now >= self.verdict.until

    def refuses(self, intent: Intent, full_name: str = "") -> bool:
        match self.verdict.scope:
            case Scope.RUN:
                return not self.lets_try(intent)
            case Scope.CONVERSATION:
                return intent.lane == self.lane
            case Scope.UPSTREAM:
                return intent.upstream == self.upstream and not self.lets_try(intent)
            case _:
                is_named = intent.tool in self.tools or (bool(full_name) and full_name in self.tools)
                is_halted_tool = is_named and intent.upstream == self.upstream
                return (is_halted_tool or intent.question in self.questions) and not self.lets_try(intent)

    def lets_try(self, intent: Intent) -> bool:
        """Whether the call brings a new credential to an upstream that was stopped for its old ones."""
        failed = self.failed_credentials
        return (
            bool(failed)
            and intent.upstream == self.upstream
            and bool(intent.credential)
            and intent.credential not in failed
        )


def status_under(status: Status, halts: Sequence[Halt]) -> Status:
    """Only a halt of the whole run moves its state; under a narrower one it is still running."""
    for halt in halts:
        if halt.verdict.scope is Scope.RUN:
            status = move(status, Event.PAUSE if halt.verdict.decision is Decision.PAUSE else Event.STOP)
    return status


def latest_verdict(halts: Sequence[Halt]) -> Verdict:
    return halts[-1].verdict if halts else ALLOW
