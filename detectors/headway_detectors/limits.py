"""The settings that the judge reads. Durations are in seconds."""

from dataclasses import dataclass
from enum import StrEnum

from headway_detectors.verdict import Decision, Scope


class Sensitivity(StrEnum):
    PATIENT = "patient"
    BALANCED = "balanced"
    STRICT = "strict"


@dataclass(frozen=True, slots=True)
class Budget:
    """Caps on the whole run (scope `run`), on its use of one upstream, or of some tools (scope `calls`)."""

    scope: Scope = Scope.RUN
    counter: str = "run"  # Calls under budgets with the same counter are counted together.
    max_steps: int | None = None
    max_run_time: float | None = None
    max_time_without_progress: float | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    window: int = 100  # Steps that the detectors look back over.
    repeat_threshold: int = 6  # Identical fruitless calls that halt; the other loop limits scale with it.
    failure_cap: int = 7  # Times the same failure may come back before its tool is halted.
    credential_failures: int = 2  # Credential or credit failures in a row that stop an upstream.
    max_quiet_steps: int = 1000  # New actions in a row that may get only a familiar acknowledgement.
    max_wait: float = 3600.0  # How long a job that is polled often may stay pending with no change.
    cool_down: float = 300.0  # When a halt lapses if the run's id was inferred.
    on_stuck: Decision = Decision.STOP  # Or PAUSE.
    budgets: tuple[Budget, ...] = ()


PRESETS = {
    Sensitivity.PATIENT: Limits(repeat_threshold=9, failure_cap=11),
    Sensitivity.BALANCED: Limits(),
    Sensitivity.STRICT: Limits(repeat_threshold=4, failure_cap=5),
}
