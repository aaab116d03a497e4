"""`decide` applied to stored runs. Every change to a run is committed here, and published as an event."""

import asyncio
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Generic, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from headway_detectors.features.observation import WIRE, Intent
from headway_detectors.judging.budgets import granted
from headway_detectors.judging.commands import (
    DEFAULT_POLICY,
    Admit,
    CallPolicy,
    Command,
    Hold,
    OperatorAction,
    Refund,
    Reservation,
    Tick,
)
from headway_detectors.judging.decide import admission_verdict, decide
from headway_detectors.state.interventions import HeldCall, Intervention
from headway_detectors.state.run import Entry, RunState
from headway_detectors.verdict import Decision, Scope, Verdict
from headway_proxy.engine.events import EventBus, RunEvent, event_of
from headway_proxy.engine.plugin_threads import Answers, NotYetError, with_answers
from headway_proxy.protocols.messages import Reply
from headway_proxy.stores.base import Admission, Clock, StepCounter, Store, StoreError

_STEP_NUMBERS = (StepCounter("steps"),)
_TURNS = "turns:"  # Requests to a model are counted apart from the wire's calls, which they bring about.
_POLL_INTERVAL = 0.25  # Seconds. The resume may come through another proxy, so only the store can tell of it.
_MOST_HELD = 2048

_C = TypeVar("_C", bound=Command)


class Execution(Generic[_C]):
    """A command put to a run. A store asks it for an entry again whenever another writer comes first."""

    state: RunState  # The latest, with the entry applied.
    command: _C | None
    proposed: Entry | None
    entry: Entry | None  # None unless it was stored.

    def __init__(
        self, run_id: str, command: _C | Callable[[RunState], _C | None], policy: CallPolicy
    ) -> None:
        self._run_id, self._asked, self._policy = run_id, command, policy
        self.answers: Answers = {}

    def __call__(self, state: RunState) -> Entry | None:
        self.state, self._before = state, (state.status, state.operator.findings)
        self._event: RunEvent | None = None
        self._has_event = False
        self.command = command = self._asked(state) if callable(self._asked) else self._asked
        if command is None:
            self.proposed = None
        elif self._policy.hooks:
            self.proposed = with_answers(self.answers, decide, state, command, self._policy)
        else:
            self.proposed = decide(state, command, self._policy)
        return self.proposed

    def applied(self, entry: Entry) -> None:
        """Its event shows the run as this entry left it."""
        if self.command and not self._has_event:
            self._event = event_of(self._run_id, self.command, self._policy, entry, self.state, *self._before)
            self._has_event = True

    def event(self) -> RunEvent | None:
        # The outputs must hear of a refusal even if the store is down.
        if (entry := self.entry or (self.proposed if type(self.command) is Admit else None)) is None:
            return None
        self.applied(entry)
        return self._event


class RunService:
    def __init__(self, store: Store, bus: EventBus, teams: Iterable[str] = ()) -> None:
        self._store, self._bus = store, bus
        self.teams = set(teams)  # Also those that a reload has removed, since their runs stay.

    async def execute(
        self, run_id: str, command: _C | Callable[[RunState], _C | None], policy: CallPolicy = DEFAULT_POLICY
    ) -> Execution[_C]:
        """A command that depends on the run's state is given as a function of it."""
        done = Execution(run_id, command, policy)
        while True:
            try:
                done.entry = await self._store.commit(run_id, done, done.applied)
                break
            except NotYetError as slow:
                await slow.wait(done.answers)
        if event := done.event():
            team = run_id.partition(":")[0] if self.teams else None
            self._bus.publish(replace(event, team=team) if team in self.teams else event)
        return done

    async def admit(
        self, run_id: str, intent: Intent, policy: CallPolicy, *, counted: bool = True, series: str = ""
    ) -> tuple[Reservation, RunState]:
        """Unless the policy is enforced, the call is counted as sent whatever the verdict.

        `series` sets apart the counts of requests to a model.
        """
        counters = _counters(intent.lane, policy, series) if counted else ()
        admission = await self._store.admit(run_id, counters, despite_halts=not policy.enforce)
        state = admission.state
        counts = _less_refunds(admission, counters) if state.refunds else admission.counts
        has_halts = state.halts or state.observed_halts
        if admission.reserved and not (has_halts or policy.inferred or policy.limits.budgets):
            return _reservation(intent, counts, state), state  # Nothing could refuse it.
        if has_halts or (policy.inferred and intent.lane == WIRE):
            state = (await self.execute(run_id, Tick.before(intent), policy)).state
        call = Admit(intent)
        verdict = admission_verdict(state, call, policy)
        if not (verdict.halts or admission.reserved):  # A halt has ended, or a grant has raised a limit.
            counters = (
                _counters(intent.lane, granted(state, policy), series, state.refunds) if counted else ()
            )
            admission = await self._store.admit(run_id, counters, despite_halts=True)
            state, counts = admission.state, _less_refunds(admission, counters)
            if not admission.reserved:
                call = Admit(intent, used=_reservation(intent, counts, state).used)
                verdict = admission_verdict(state, call, policy)
        if verdict.halts and policy.enforce:
            if admission.reserved:  # Only the state shows that time has run out, and it comes back too late.
                call = Admit(intent, reserved=[counter.counter for counter in counters])
            done = await self.execute(run_id, call, policy)
            if done.proposed:
                verdict, counts = done.proposed.verdict, [count - admission.reserved for count in counts]
            elif admission.reserved:
                verdict = admission_verdict(done.state, call, policy)
            else:  # It was resumed meanwhile.
                return await self.admit(run_id, intent, policy, counted=counted, series=series)
            state = done.state
        return replace(_reservation(intent, counts, state), verdict=verdict), state

    async def refund(
        self, run_id: str, policy: CallPolicy, now: float, lane: str = WIRE, series: str = ""
    ) -> None:
        """Give back the step that `admit` counted."""
        if counters := _counters(lane, policy, series):
            await self.execute(run_id, Refund(now, [counter.counter for counter in counters]))

    async def intervene(self, run_id: str, intervention: Intervention) -> RunState | None:
        """None for a run that the store does not know."""
        if await self.read(run_id, intervention.at) is None:
            return None
        await self.execute(run_id, OperatorAction(intervention))
        return await self._store.read(run_id)

    async def read(self, run_id: str, now: float, *, is_its_agent: bool = True) -> RunState | None:
        """The run, with its timed pauses ended if they have run out."""
        state = await self._store.read(run_id)
        if state is None or not (state.halts or state.observed_halts):
            return state
        lapse = await self.execute(
            run_id, lambda latest: Tick(now, active_at=None if is_its_agent else latest.updated_at)
        )
        return await self._store.read(run_id) if lapse.entry else state


def _counters(
    lane: str, policy: CallPolicy, series: str, refunds: Mapping[str, int] | None = None
) -> Sequence[StepCounter]:
    """The store's counters only go up, so refunds raise their limits and are taken off their counts."""
    prefix, counters = ("", _STEP_NUMBERS) if lane == WIRE else (_TURNS + series, ())
    if not policy.limits.budgets:
        return counters
    limits = (
        (prefix + one.counter, one.max_steps if policy.enforce else None) for one in policy.limits.budgets
    )
    raised = (StepCounter(name, most and most + (refunds or {}).get(name, 0)) for name, most in limits)
    return [*counters, *raised]


def _less_refunds(admission: Admission, counters: Sequence[StepCounter]) -> Sequence[int]:
    refunds = admission.state.refunds
    return [
        count - refunds.get(one.counter, 0) for one, count in zip(counters, admission.counts, strict=True)
    ]


def _reservation(intent: Intent, counts: Sequence[int], state: RunState) -> Reservation:
    if intent.lane != WIRE:
        return Reservation(used=counts)
    return Reservation(counts[0], counts[1:], note=state.operator.note_for_wire)


class Refused(Struct, frozen=True):
    reply: Reply
    run_id: str
    tool: str
    verdict: Verdict
    hold: float | None  # Seconds that the call may wait for a pause to end.


class HeldCalls:
    """Keeps a call to a paused run waiting, so that its agent carries on once a person approves."""

    def __init__(self, run_service: RunService, clock: Clock) -> None:
        self._run_service, self._clock = run_service, clock
        self._closed = asyncio.Event()
        self.free_slots = _MOST_HELD
        self.default_hold: float | None = None  # Where none is set, for a pause that awaits a person.

    def close(self) -> None:
        """Refuse the calls that are waiting, as the proxy shuts down."""
        self._closed.set()

    async def wait_out(self, refused: Refused, on_hold: Callable[[], object] | None = None) -> bool:
        """Whether the pause ended, or the run was stopped, while the call could still be held."""
        verdict = refused.verdict
        hold = refused.hold or (None if verdict.until else self.default_hold)
        if hold is None or verdict.decision is not Decision.PAUSE or not self.free_slots:
            return False
        deadline = self._clock() + hold
        if verdict.until is not None and verdict.until > deadline:
            return False
        if on_hold:
            on_hold()
        self.free_slots -= 1
        call, ending = HeldCall(secrets.token_bytes(6), refused.tool, self._clock(), deadline), "dropped"
        try:
            await self._record(refused.run_id, call)
            ending = "released" if await self._wait_until(deadline, refused) else "refused"
            return ending == "released"
        finally:
            self.free_slots += 1
            await self._record(refused.run_id, replace(call, until=self._clock(), ending=ending))

    async def _record(self, run_id: str, call: HeldCall) -> None:
        with suppress(StoreError):  # It is only for people to see.
            await self._run_service.execute(run_id, Hold(call))

    async def _wait_until(self, deadline: float, refused: Refused) -> bool:
        while (now := self._clock()) < deadline and not self._closed.is_set():
            if await self._is_settled(refused, now):
                return True
            with suppress(TimeoutError):
                await asyncio.wait_for(self._closed.wait(), min(_POLL_INTERVAL, deadline - now))
        return False

    async def _is_settled(self, refused: Refused, now: float) -> bool:
        try:
            state = await self._run_service.read(refused.run_id, now)
        except StoreError:
            return False  # Failing open here would send a call that is waiting for approval.
        standing = [halt.verdict for halt in state.halts] if state else []
        is_stopped = any(one.decision is Decision.STOP and one.scope is Scope.RUN for one in standing)
        return is_stopped or refused.verdict not in standing
