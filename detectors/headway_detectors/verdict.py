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
    REPEAT = "repeat"
    CYCLE = "cycle"
    STALL = "stall"
    REWORDING = "rewording"
    PERMANENT_FAILURE = "permanent-failure"
    TRANSIENT_FAILURE = "transient-failure"
    THROTTLE_IGNORED = "throttle-ignored"
    FAILURE_CAP = "failure-cap"
    IMPATIENT_POLLING = "impatient-polling"
    ENDLESS_WAIT = "endless-wait"
    STEP_BUDGET = "step-budget"
    TIME_BUDGET = "time-budget"
    PROGRESS_BUDGET = "progress-budget"
    TOKEN_BUDGET = "token-budget"
    COST_BUDGET = "cost-budget"
    QUOTA = "quota"
    UNCOUNTED_SPEND = "uncounted-spend"
    DEGENERATE_OUTPUT = "degenerate-output"
    REFUSALS_IGNORED = "refusals-ignored"
    SILENCE = "silence"
    OPERATOR = "operator"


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
