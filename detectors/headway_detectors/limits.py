"""The settings that the judge reads. Durations are in seconds."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import Literal

from headway_detectors.verdict import Decision, Scope


class Sensitivity(StrEnum):
    PATIENT = "patient"
    BALANCED = "balanced"
    STRICT = "strict"


# The least that each count in `Limits` and `Budget` may be, in the proxy's file and in the library alike.
MINIMUMS = {
    "window": 10,
    "repeat_threshold": 2,
    "failure_cap": 2,
    "credential_failures": 1,
    "max_quiet_steps": 1,
    "max_steps": 1,
    "max_tokens": 1,
}

_PATIENCE = {Sensitivity.PATIENT: 19, Sensitivity.BALANCED: 9, Sensitivity.STRICT: 3}
_LIKE_FAILURES = {Sensitivity.PATIENT: 40, Sensitivity.BALANCED: 20, Sensitivity.STRICT: 7}
_REFUSALS = {Sensitivity.PATIENT: 13, Sensitivity.BALANCED: 7, Sensitivity.STRICT: 7}


@dataclass(frozen=True, slots=True, kw_only=True)
class Budget:
    """Caps on the whole run (scope `run`), on its use of one upstream, or of some tools (scope `calls`).

    A run stores its budgets by these names.
    """

    scope: Scope = Scope.RUN
    counter: str = "run"  # Calls under budgets with the same counter are counted together.
    max_steps: int | None = None
    max_run_time: float | None = None
    max_time_without_progress: float | None = None
    max_tokens: int | None = None
    max_cost: float | None = None  # US dollars.


Period = Literal["hour", "day", "week", "month"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Quota:
    """A cap on what all runs spend in one period of the calendar, in UTC. A week starts on Monday."""

    per: Period
    each: Literal["team", "credential"] | None = None  # Unset, all traffic counts together.
    max_tokens: int | None = None
    max_cost: float | None = None  # US dollars.

    def period_at(self, now: float) -> tuple[float, float]:
        """Its start and its end."""
        start = datetime.fromtimestamp(now, UTC).replace(minute=0, second=0, microsecond=0)
        if self.per == "hour":
            return start.timestamp(), (start + timedelta(hours=1)).timestamp()
        start = start.replace(hour=0)
        if self.per == "month":
            start = start.replace(day=1)
            return start.timestamp(), (start + timedelta(days=31)).replace(day=1).timestamp()
        days = 7 if self.per == "week" else 1
        start -= timedelta(days=start.weekday() % days)
        return start.timestamp(), (start + timedelta(days=days)).timestamp()


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    sensitivity: Sensitivity = Sensitivity.BALANCED
    window: int = 100  # Steps that the detectors look back over.
    repeat_threshold: int | None = None  # Identical calls that halt. Unset, it follows sensitivity.
    failure_cap: int | None = None  # Like failures in a row that halt a tool. Unset, it follows sensitivity.
    credential_failures: int = 2  # Credential or credit failures in a row that stop an upstream.
    max_quiet_steps: int = 1000  # New actions in a row that may get only a familiar acknowledgement.
    max_wait: float = 3600.0  # How long a job that is polled often may stay pending with no change.
    watch: float | None = None  # For how long a call may be asked again without counting as a loop.
    max_watch: float | None = 4 * 3600.0  # The total of the watches that a run may declare for itself.
    cool_down: float = 300.0  # When a halt lapses if the run's id was inferred.
    on_stuck: Decision = Decision.STOP  # Or PAUSE.
    hold: float | None = None  # How long a call to a paused run waits for it to be resumed.
    wrap_up: bool = True  # Whether a stopped conversation gets one last turn without tools.
    mark_failures: bool = False  # Whether the model is told that a failed or cut result is not evidence.
    budgets: tuple[Budget, ...] = ()

    @property
    def tool_budgets(self) -> list[Budget]:
        return [budget for budget in self.budgets if budget.scope is Scope.CALLS]

    @property
    def beyond_window(self) -> dict[str, int]:
        """The thresholds that could never be reached, since they are counted in a smaller window."""
        thresholds = {
            "repeat_threshold": self.patience + 1,
            "failure_cap": self.most_failures,
            "credential_failures": self.credential_failures,
        }
        return {name: steps for name, steps in thresholds.items() if steps > self.window}

    @property
    def patience(self) -> int:
        """The plain repeats that halt."""
        return self.repeat_threshold - 1 if self.repeat_threshold else _PATIENCE[self.sensitivity]

    @property
    def spared_repeats(self) -> int:
        """Those that bring no note, because the threshold was raised for work that repeats."""
        return max(self.patience - _PATIENCE[Sensitivity.PATIENT], 0) // 2

    @property
    def spared_failures(self) -> int:
        return max(self.most_like_failures - _LIKE_FAILURES[Sensitivity.PATIENT], 0) // 2

    @property
    def scale(self) -> float:
        """Of the waste that halts. It falls faster than the patience, for those who want early halts."""
        ratio = self.patience / _PATIENCE[Sensitivity.BALANCED]
        return max(ratio if ratio > 1 else ratio**1.5, 0.03)

    @property
    def halts_early(self) -> bool:
        """Whether a repeat goes without the benefit of the doubt, unless it is surely a wait."""
        return self.repeat_threshold is not None or self.sensitivity is Sensitivity.STRICT

    @property
    def most_like_failures(self) -> int:
        return self.failure_cap or _LIKE_FAILURES[self.sensitivity]

    @property
    def most_failures(self) -> int:
        """For failures that say what to do: wait, or use another credential."""
        return self.failure_cap or _REFUSALS[self.sensitivity]
