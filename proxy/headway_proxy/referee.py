"""The judge applied to stored runs: each method is one or two exchanges with the store."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from headway_detectors.admission import admission_verdict, record_refusal
from headway_detectors.judge import judge_step
from headway_detectors.limits import Terms
from headway_detectors.observation import Intent, Observation
from headway_detectors.policy import gravest
from headway_detectors.run import Entry, RunState
from headway_detectors.signals.budget import check_steps
from headway_detectors.states import Event
from headway_detectors.steering import pass_time, steer
from headway_detectors.verdict import ALLOW, Verdict
from headway_proxy.events import StepEvent, log_step
from headway_proxy.stores.base import Admission, Proposal, Quota, Store

_STEP_NUMBERS = Quota("steps")


class Ticket(Struct, frozen=True):
    """The answer to a call that asks to be sent."""

    verdict: Verdict
    number: int = 0  # Of the step; when the call is refused, of the last that was sent.
    used: Sequence[int] = ()  # Steps counted against each budget.


class Referee:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def admit(self, run_id: str, intent: Intent, terms: Terms, *, enforce: bool) -> Ticket:
        """Unless enforcing, the call is counted as sent whatever the verdict."""
        quotas = [_STEP_NUMBERS, *_quotas(terms, "", enforce=enforce)]
        verdict, admission = await self._admit(run_id, intent, terms, quotas, enforce=enforce)
        return Ticket(verdict, admission.counts[0], admission.counts[1:])

    async def admit_turn(
        self, run_id: str, intent: Intent, terms: Terms, *, enforce: bool, counted: bool
    ) -> tuple[Verdict, RunState]:
        """For a request to a model. They are counted apart from the wire's calls, which they bring about."""
        quotas = _quotas(terms, "turns:", enforce=enforce) if counted else []
        verdict, admission = await self._admit(
            run_id, intent, replace(terms, inferred=False), quotas, enforce=enforce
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
            return judge_step(state, observation, terms, step_id, ticket.number, ticket.used)

        entry = await self.commit(run_id, propose, observation, enforced=enforce)
        return entry.verdict if entry else ALLOW

    async def commit(
        self, run_id: str, propose: Proposal, observation: Observation | None = None, *, enforced: bool = True
    ) -> Entry | None:
        entry = await self._store.commit(run_id, propose)
        if entry and observation:
            number, tool = entry.step.number if entry.step else 0, observation.intent.tool
            log_step(StepEvent(run_id, number, tool, observation.classification, entry.verdict, enforced))
        return entry

    async def signal(self, run_id: str, event: Event, now: float) -> RunState | None:
        """None for a run that the store does not know."""
        if await self.read(run_id, now) is None:
            return None
        await self._store.commit(run_id, lambda state: steer(state, event, now))
        return await self._store.read(run_id)

    async def read(self, run_id: str, now: float) -> RunState | None:
        state = await self._store.read(run_id)
        if state is not None and state.halts:
            await self._store.commit(run_id, lambda latest: pass_time(latest, now))
        return state

    async def _admit(
        self, run_id: str, intent: Intent, terms: Terms, quotas: Sequence[Quota], *, enforce: bool
    ) -> tuple[Verdict, Admission]:
        admission = await self._store.admit(run_id, quotas, despite_halts=not enforce)
        if admission.state.halts or terms.inferred:
            new_task_after = terms.limits.cool_down if terms.inferred else None
            await self._store.commit(run_id, lambda state: pass_time(state, intent.started, new_task_after))
        verdict = admission_verdict(admission.state, intent, terms)
        if not verdict.halts and not admission.reserved:
            admission = await self._store.admit(run_id, quotas, despite_halts=True)
            if not admission.reserved:
                budgets = terms.limits.budgets
                verdict = gravest(map(check_steps, budgets, admission.counts[-len(budgets) :]))
        if verdict.halts and enforce:
            entry = await self._store.commit(
                run_id, lambda state: record_refusal(state, intent, verdict, terms)
            )
            return entry.verdict if entry else verdict, admission
        return verdict, admission


def _quotas(terms: Terms, prefix: str, *, enforce: bool) -> list[Quota]:
    return [Quota(prefix + one.counter, one.max_steps if enforce else None) for one in terms.limits.budgets]
