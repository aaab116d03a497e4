"""The record that logs, metrics, traces, alerts, recordings and the dashboard all consume."""

from collections.abc import Sequence
from enum import StrEnum

from msgspec import Struct

from headway_detectors.observing.observation import Intent, Observation
from headway_detectors.state.oversight import Finding
from headway_detectors.state.run import Entry
from headway_detectors.state.spend import Spend
from headway_detectors.state.states import Status
from headway_detectors.verdict import Reason, Verdict

# Any other verdict on a completion is that of its request's steps, which had events of their own.
_OF_COMPLETIONS = frozenset(
    {Reason.TOKEN_BUDGET, Reason.COST_BUDGET, Reason.UNCOUNTED_SPEND, Reason.DEGENERATE_OUTPUT}
)


class Kind(StrEnum):
    STEP = "step"  # A call was answered, or a conversation told of one.
    COMPLETION = "completion"  # A model answered, or failed to.
    REFUSAL = "refusal"
    SIGNAL = "signal"  # A person, the application or time changed the run.


class RunEvent(Struct, frozen=True):
    """One change to a run, published by the proxy that made it, and the run as it then stood."""

    kind: Kind
    run_id: str
    entry: Entry
    status: Status
    steps: int
    spend: Spend
    started_at: float
    observed: bool  # The run's verdicts are only reported.
    findings: Sequence[Finding]  # All that stand.
    raised: Sequence[Finding] = ()
    resolved: Sequence[Finding] = ()
    is_final: bool = False  # It stopped or completed the run.
    intent: Intent | None = None  # Of a step or a refused call.
    observation: Observation | None = None  # A `Sighting` holds content, which no output may keep unasked.

    @property
    def at(self) -> float:
        order = self.entry.intervention
        return order.at if order else self.entry.at

    @property
    def verdict(self) -> Verdict:
        return self.entry.silence or self.entry.verdict

    @property
    def decides(self) -> bool:
        """Whether its verdict was reached here, rather than carried over from an earlier event."""
        if self.kind is Kind.STEP or self.raised:
            return True
        return self.kind is Kind.COMPLETION and self.entry.verdict.reason in _OF_COMPLETIONS
