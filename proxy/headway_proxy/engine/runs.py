"""The judge applied to stored runs. Every change to a run is committed here, and published as an event."""

from __future__ import annotations  # Or those of inner functions are evaluated on every call.

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from headway_detectors.features.observation import Intent, Observation
from headway_detectors.judging.admission import admission_verdict, record_refusal
from headway_detectors.judging.budgets import check_steps
from headway_detectors.judging.halts import most_severe
from headway_detectors.judging.steering import pass_time, steer
from headway_detectors.judging.steps import judge_step
from headway_detectors.limits import Terms
from headway_detectors.state.halts import Status
from headway_detectors.state.interventions import Finding, Intervention
from headway_detectors.state.run import Entry, RunState
from headway_detectors.state.spend import Spend, total
from headway_detectors.verdict import ALLOW, Decision, Scope, Verdict
from headway_proxy.engine.context import CapturedCall
from headway_proxy.engine.events import EventBus, Kind, RunEvent
from headway_proxy.engine.marking import marks_for
from headway_proxy.engine.plugin_threads import Answers, NotYetError, with_answers
from headway_proxy.protocols.messages import Reply
from headway_proxy.stores.base import Admission, Clock, Proposal, StepCounter, Store, StoreError

_STEP_NUMBERS = (StepCounter("steps"),)
_NO_SPEND = Spend()
_FINAL = (Status.STOPPED, Status.COMPLETED)


class Ticket(Struct, frozen=True):
    """The answer to a call that asks to be sent."""

    verdict: Verdict
    number: int = 0  # Of the step; when the call is refused, of the last that was sent.
    used: Sequence[int] = ()  # Steps counted against each budget.
    note: str = ""  # A person's, for the model.


class RunService:
    def __init__(self, store: Store, bus: EventBus) -> None:
        self._store, self._bus = store, bus

    async def admit(self, run_id: str, intent: Intent, terms: Terms, *, enforce: bool) -> Ticket:
        """Unless enforcing, the call is counted as sent whatever the verdict."""
        verdict, admission = await self._admit(run_id, intent, terms, _STEP_NUMBERS, "", enforce=enforce)
        counts = admission.counts
        return Ticket(verdict, counts[0], counts[1:], admission.state.operator.note_for_wire)

    async def admit_turn(
        self, run_id: str, intent: Intent, terms: Terms, *, enforce: bool, counted: bool
    ) -> tuple[Verdict, RunState]:
        """For a request to a model. They are counted apart from the wire's calls, which they bring about."""
        verdict, admission = await self._admit(
            run_id, intent, replace(terms, inferred=False), (), "turns:" if counted else None, enforce=enforce
        )
        return verdict, admission.state

    async def judge(
        self,
        run_id: str,
        observation: Observation,
        terms: Terms,
        step_id: bytes,
        ticket: Ticket,
        *,
        enforce: bool,
    ) -> Verdict:
        def propose(state: RunState) -> Entry:
            granted = state.operator.grant.applied_to(terms)
            entry = judge_step(state, observation, granted, step_id, ticket.number, ticket.used)
            return replace(entry, advised=True) if ticket.note else entry

        entry = await self.commit(run_id, propose, observation, enforced=enforce, number=ticket.number)
        return entry.verdict if entry else ALLOW

    async def refund(self, run_id: str, terms: Terms, now: float) -> None:
        """Give back the step that `admit` counted."""
        counters = [quota.counter for quota in _quotas(_STEP_NUMBERS, "", terms, enforce=False)]
        await self.commit(run_id, lambda state: Entry(now, state.verdict, refunded=counters))

    async def signal(self, run_id: str, intervention: Intervention) -> RunState | None:
        """None for a run that the store does not know."""
        if await self.read(run_id, intervention.at) is None:
            return None
        await self.commit(run_id, lambda state: steer(state, intervention))
        return await self._store.read(run_id)

    async def read(self, run_id: str, now: float) -> RunState | None:
        state = await self._store.read(run_id)
        if state is not None and state.halts:
            await self.commit(run_id, lambda latest: pass_time(latest, now))
        return state

    async def commit(
        self,
        run_id: str,
        propose: Proposal,
        observation: Observation | None = None,
        *,
        enforced: bool = True,
        refused: Intent | None = None,
        number: int = 0,
    ) -> Entry | None:
        """`number` is that of a step that is not judged, whose entry therefore does not hold it."""
        before: tuple[RunState, Status, tuple[Finding, ...]]
        answers: Answers = {}

        def watched(state: RunState) -> Entry | None:
            nonlocal before
            before, entry = (
                (state, state.status, state.operator.findings),
                with_answers(answers, propose, state),
            )
            if entry and entry.step_id and isinstance(observation, CapturedCall):
                step = entry.step or entry.receipt
                at_step = step.number if step else number or state.steps + 1
                if marks := marks_for(state.ledger, entry, observation, at_step):
                    entry = replace(entry, marks=marks)
            return entry if enforced or entry is None else replace(entry, observed=True)

        while True:
            try:
                entry = await self._store.commit(run_id, watched)
                break
            except NotYetError as slow:
                await slow.wait(answers)
        if entry and (event := _event_of(run_id, entry, *before, observation, refused)):
            self._bus.publish(event)
        return entry

    async def _admit(
        self,
        run_id: str,
        intent: Intent,
        terms: Terms,
        tallies: Sequence[StepCounter],
        prefix: str | None,
        *,
        enforce: bool,
    ) -> tuple[Verdict, Admission]:
        """`prefix` opens the names of the budgets' counters. With None, the call uses no budget."""
        quotas = _quotas(tallies, prefix, terms, enforce)
        admission = await self._store.admit(run_id, quotas, despite_halts=not enforce)
        state = admission.state
        if state.refunds:
            admission = _less_refunds(admission, quotas)
        if admission.reserved and not (state.halts or terms.inferred or terms.limits.budgets):
            return ALLOW, admission  # Nothing could refuse it.
        terms = state.operator.grant.applied_to(terms)
        quotas = _quotas(tallies, prefix, terms, enforce)  # A grant may have raised them.
        if state.halts or terms.inferred:
            new_task_after = terms.limits.cool_down if terms.inferred else None
            await self.commit(run_id, lambda state: pass_time(state, intent.started, new_task_after))
        verdict = admission_verdict(admission.state, intent, terms)
        if not verdict.halts and not admission.reserved:
            admission = await self._reserve(run_id, quotas, admission.state.refunds)
            if not admission.reserved:
                verdict = most_severe(
                    map(check_steps, terms.limits.budgets, admission.counts[len(tallies) :])
                )
        if verdict.halts and enforce:
            # Only the state shows that time has run out, and it comes back with the step already counted.
            refunded = [quota.counter for quota in quotas] if admission.reserved else []
            entry = await self.commit(
                run_id,
                lambda state: replace(record_refusal(state, intent, verdict, terms), refunded=refunded),
                refused=intent,
            )
            if entry is None:  # The store is down, but the outputs must hear of the refusal.
                state, unstored = admission.state, Entry(intent.started, verdict)
                if event := _event_of(
                    run_id, unstored, state, state.status, state.operator.findings, None, intent
                ):
                    self._bus.publish(event)
            if refunded:
                admission = replace(admission, counts=[count - 1 for count in admission.counts])
            return entry.verdict if entry else verdict, admission
        return verdict, admission

    async def _reserve(
        self, run_id: str, quotas: Sequence[StepCounter], refunds: Mapping[str, int]
    ) -> Admission:
        """The store's counters only go up, so refunds raise its limits and are taken off its counts."""
        if refunds:
            quotas = [
                StepCounter(one.counter, one.limit and one.limit + refunds.get(one.counter, 0))
                for one in quotas
            ]
        return _less_refunds(await self._store.admit(run_id, quotas, despite_halts=True), quotas)


def _quotas(
    tallies: Sequence[StepCounter], prefix: str | None, terms: Terms, enforce: bool
) -> Sequence[StepCounter]:
    if prefix is None or not (budgets := terms.limits.budgets):
        return tallies
    return [
        *tallies,
        *(StepCounter(prefix + one.counter, one.max_steps if enforce else None) for one in budgets),
    ]


def _less_refunds(admission: Admission, quotas: Sequence[StepCounter]) -> Admission:
    refunds, counts = admission.state.refunds, zip(quotas, admission.counts, strict=True)
    return replace(admission, counts=[count - refunds.get(one.counter, 0) for one, count in counts])


def _event_of(
    run_id: str,
    entry: Entry,
    state: RunState,
    former_status: Status,
    former_findings: tuple[Finding, ...],
    observation: Observation | None,
    refused: Intent | None,
) -> RunEvent | None:
    """`state` has the entry applied. None for an entry that only keeps the books."""
    findings = state.operator.findings
    raised: Sequence[Finding] = ()
    resolved: Sequence[Finding] = ()
    if findings is not former_findings:
        raised, resolved = _missing_from(former_findings, findings), _missing_from(findings, former_findings)
    if refused:
        kind = Kind.REFUSAL
    elif entry.step_id:
        kind = Kind.STEP
    elif entry.spend:
        kind = Kind.COMPLETION
    elif entry.intervention or entry.progressed or raised or resolved:
        kind = Kind.SIGNAL
    else:
        return None
    return RunEvent(
        kind,
        run_id,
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
        observation.intent if observation else refused,
        observation,
    )


def _missing_from(known: Sequence[Finding], findings: Sequence[Finding]) -> list[Finding]:
    numbers = {finding.number for finding in known}
    return [finding for finding in findings if finding.number not in numbers]


# Keep a call to a paused run waiting, so that its agent carries on by itself once a person approves.

_LOOK_EVERY = 0.25  # Seconds. The resume may come through another proxy, so only the store can tell of it.
_SEATS = 2048


class Refused(Struct, frozen=True):
    reply: Reply
    run_id: str
    verdict: Verdict
    hold: float | None  # Seconds that the call may wait for a pause to end.


class HeldCalls:
    def __init__(self, run_service: RunService, clock: Clock) -> None:
        self._run_service, self._clock = run_service, clock
        self._closed = asyncio.Event()
        self.free_seats = _SEATS

    def close(self) -> None:
        """Refuse the calls that are waiting, as the proxy shuts down."""
        self._closed.set()

    async def wait_out(self, refused: Refused, on_hold: Callable[[], object] | None = None) -> bool:
        """Whether the pause ended, or the run was stopped, while the call could still be held."""
        verdict = refused.verdict
        if refused.hold is None or verdict.decision is not Decision.PAUSE or not self.free_seats:
            return False
        deadline = self._clock() + refused.hold
        if verdict.until is not None and verdict.until > deadline:
            return False
        if on_hold:
            on_hold()
        self.free_seats -= 1
        try:
            return await self._wait_until(deadline, refused)
        finally:
            self.free_seats += 1

    async def _wait_until(self, deadline: float, refused: Refused) -> bool:
        while (now := self._clock()) < deadline and not self._closed.is_set():
            if await self._is_settled(refused, now):
                return True
            with suppress(TimeoutError):
                await asyncio.wait_for(self._closed.wait(), min(_LOOK_EVERY, deadline - now))
        return False

    async def _is_settled(self, refused: Refused, now: float) -> bool:
        try:
            state = await self._run_service.read(refused.run_id, now)
        except StoreError:
            return False  # Failing open here would send a call that is waiting for approval.
        standing = [halt.verdict for halt in state.halts] if state else []
        is_stopped = any(one.decision is Decision.STOP and one.scope is Scope.RUN for one in standing)
        return is_stopped or refused.verdict not in standing
