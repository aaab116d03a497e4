"""What the judge answers. The enums' values are public: they appear in headers and refusals."""

from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct


class Decision(StrEnum):
    ALLOW = "allow"
    WARN = "warn"
    REPLAN = "replan"
    PAUSE = "pause"
    STOP = "stop"


SEVERITY = {decision: rank for rank, decision in enumerate(Decision)}


class Scope(StrEnum):
    CALLS = "calls"
    UPSTREAM = "upstream"
    CONVERSATION = "conversation"
    RUN = "run"


class Reason(StrEnum):
    """Each has its code, for headers and metrics, and what the dashboard calls it."""

    label: str

    def __new__(cls, code: str, label: str = "") -> "Reason":
        reason = str.__new__(cls, code)
        reason._value_, reason.label = code, label
        return reason

    REPEAT = "repeat", "Repeating one call"
    CYCLE = "cycle", "Going round in a cycle"
    STALL = "stall", "Learning nothing new"
    REWORDING = "rewording", "Rewording one question"
    PERMANENT_FAILURE = "permanent-failure", "A failure that will not pass"
    TRANSIENT_FAILURE = "transient-failure", "Hammering an outage"
    THROTTLE_IGNORED = "throttle-ignored", "Ignoring a throttle"
    FAILURE_CAP = "failure-cap", "Too many failures"
    IMPATIENT_POLLING = "impatient-polling", "Polling too fast"
    ENDLESS_WAIT = "endless-wait", "Waiting without end"
    STEP_BUDGET = "step-budget", "Step budget"
    TIME_BUDGET = "time-budget", "Time budget"
    PROGRESS_BUDGET = "progress-budget", "Too long without progress"
    TOKEN_BUDGET = "token-budget", "Token budget"
    COST_BUDGET = "cost-budget", "Cost budget"
    QUOTA = "quota", "Quota"
    UNCOUNTED_SPEND = "uncounted-spend", "Spend that is not counted"
    DEGENERATE_OUTPUT = "degenerate-output", "Degenerate output"
    REFUSALS_IGNORED = "refusals-ignored", "Ignoring refusals"
    SILENCE = "silence", "Gone silent"
    OPERATOR = "operator", "By a person"


class Verdict(Struct, frozen=True, array_like=True, gc=False):
    """A decision with its grounds. It is stored, so new fields go last and have defaults."""

    decision: Decision = Decision.ALLOW
    reason: str = ""  # A `Reason`, unless the decision is allow.
    detail: str = ""  # One sentence: what repeated and how often. It never quotes a call or a result.
    evidence: tuple[int, ...] = ()  # The numbers of the steps that show it.
    advice: str = ""  # What the agent should do instead.
    scope: Scope | None = None  # What a halt refuses.
    until: float | None = None  # When a timed pause ends.

    @property
    def halts(self) -> bool:
        return self.scope is not None


ALLOW = Verdict()


def most_severe(verdicts: Iterable[Verdict]) -> Verdict:
    """Of equals, the first."""
    found = None
    for verdict in verdicts:  # Nearly all are `ALLOW`, and need no ranking.
        if found is None or (verdict is not ALLOW and SEVERITY[verdict.decision] > SEVERITY[found.decision]):
            found = verdict
    return found or ALLOW


def note_for(verdict: Verdict) -> str:
    return f"{verdict.detail} {verdict.advice}" if verdict.advice else ""
