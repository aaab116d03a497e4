"""The record that logs, metrics, traces, alerts, recordings and the dashboard all consume."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import cast

from msgspec import Struct

from headway_detectors.features.observation import Intent, Observation
from headway_detectors.judging.commands import STEPS, Admit, CallPolicy, Command, ModelAnswer, ProviderResult
from headway_detectors.state.halts import Status
from headway_detectors.state.interventions import Finding
from headway_detectors.state.run import Entry, Launch, RunState
from headway_detectors.state.spend import Spend, total
from headway_detectors.verdict import Reason, Verdict
from headway_proxy.engine.context import CapturedCall

# Any other verdict on a completion is that of its request's steps, which had events of their own.
_OF_COMPLETIONS = frozenset(
    {Reason.TOKEN_BUDGET, Reason.COST_BUDGET, Reason.QUOTA, Reason.UNCOUNTED_SPEND, Reason.DEGENERATE_OUTPUT}
)
_NO_SPEND = Spend()
_FINAL = (Status.STOPPED, Status.COMPLETED)


class Kind(StrEnum):
    STEP = "step"  # A call was answered, or a conversation told of one.
    COMPLETION = "completion"  # A model answered, or failed to.
    REFUSAL = "refusal"
    REVIEW = "review"  # The reviewing model answered, or failed to.
    SIGNAL = "signal"  # A person, the application or time changed the run.


class RunEvent(Struct, frozen=True):
    """One change to a run, published by the proxy that made it, and the run as it then stood."""

    kind: Kind
    run_id: str
    command: Command
    policy: CallPolicy
    entry: Entry
    status: Status
    steps: int
    spend: Spend
    started_at: float
    observed: bool  # The run's verdicts are only reported.
    findings: Sequence[Finding]  # All that stand.
    raised: Sequence[Finding] = ()  # Halts and silences that began with it. Each is in one event only.
    resolved: Sequence[Finding] = ()
    is_final: bool = False  # It stopped or completed the run.
    intent: Intent | None = None  # Of a step or a refused call.
    observation: Observation | None = None  # Of a step, or of a provider's failure.
    content: CapturedCall | None = None  # Of a step.
    team: str = ""  # With client keys.
    launch: Launch | None = None

    @property
    def at(self) -> float:
        order = self.entry.intervention or self.entry.review
        return order.at if order else self.entry.at

    @property
    def verdict(self) -> Verdict:
        """A halt's comes again with each call that it covers."""
        return self.entry.silence or self.entry.verdict

    @property
    def is_only_reported(self) -> bool:
        """Whether its verdict is, as that of an observed run or upstream."""
        return self.observed or self.entry.upstream_observed

    @property
    def decides(self) -> bool:
        """Whether its verdict was reached here, rather than carried over from an earlier event."""
        if self.kind is Kind.STEP or self.raised:
            return True
        return self.kind is Kind.COMPLETION and self.entry.verdict.reason in _OF_COMPLETIONS


def event_of(
    run_id: str,
    command: Command,
    policy: CallPolicy,
    entry: Entry,
    state: RunState,
    former_status: Status,
    former_findings: tuple[Finding, ...],
) -> RunEvent | None:
    """`state` has the entry applied. None for an entry that only keeps the books."""
    findings = state.operator.findings
    raised: Sequence[Finding] = ()
    resolved: Sequence[Finding] = ()
    if findings is not former_findings:
        raised, resolved = _missing_from(former_findings, findings), _missing_from(findings, former_findings)
    intent = observation = content = None
    if isinstance(command, STEPS):
        kind, observation, content = Kind.STEP, command.observation, cast("CapturedCall", command.content)
    elif isinstance(command, Admit):
        kind, intent = Kind.REFUSAL, command.intent
    elif isinstance(command, ModelAnswer):
        kind = Kind.COMPLETION
    elif entry.review:
        kind = Kind.REVIEW
    elif entry.intervention or entry.progressed or entry.launch or raised or resolved:
        kind = Kind.SIGNAL
        if isinstance(command, ProviderResult) and command.observation.classification.failed:
            observation = command.observation
    else:
        return None
    return RunEvent(
        kind,
        run_id,
        command,
        policy,
        entry,
        state.status,
        state.steps,
        total(state.spend) if state.spend else _NO_SPEND,
        entry.at if state.started_at is None else state.started_at,
        state.operator.observed,
        findings,
        raised,
        resolved,
        state.status is not former_status and state.status in _FINAL,
        observation.intent if observation else intent,
        observation,
        content,
        launch=state.launch,
    )


def _missing_from(known: Sequence[Finding], findings: Sequence[Finding]) -> list[Finding]:
    numbers = {finding.number for finding in known}
    return [finding for finding in findings if finding.number not in numbers]


Consumer = Callable[[Sequence[RunEvent]], None]  # It must not wait; slow work goes to a task of its own.

_log = logging.getLogger("headway")


class EventBus:
    """Hands events to their consumers once the request that brought them has been answered."""

    def __init__(self) -> None:
        self._consumers: list[Consumer] = []
        self._waiting: list[RunEvent] = []
        self._failed: set[Consumer] = set()

    def subscribe(self, consumer: Consumer) -> None:
        self._consumers.append(consumer)

    def publish(self, event: RunEvent) -> None:
        if not self._waiting:
            asyncio.get_running_loop().call_soon(self.flush)
        self._waiting.append(event)

    def flush(self) -> None:
        events, self._waiting = self._waiting, []
        for consume in self._consumers if events else ():
            try:
                consume(events)
            except Exception as error:
                if consume not in self._failed:  # Once, since it may fail on every call.
                    self._failed.add(consume)
                    _log.error("An output of events failed with %s: %r", type(error).__name__, consume)
