"""Decide whether a call may be sent, and keep count of those that were refused."""

from collections.abc import Sequence

from msgspec.structs import replace

from headway_detectors.features.observation import WIRE, Intent
from headway_detectors.judging.budgets import check_run_time, check_spend, check_steps
from headway_detectors.judging.halts import most_severe
from headway_detectors.judging.steering import status_under
from headway_detectors.limits import Budget, Terms
from headway_detectors.state.halts import Halt
from headway_detectors.state.run import Entry, Refusals, RunState
from headway_detectors.state.spend import Spend, total
from headway_detectors.verdict import Decision, Reason, Scope, Verdict

_BURST = 0.1  # Seconds. Refusals are instant, so calls this close together may have been sent in parallel.
_BURST_WEIGHT = 0.2
_FAIR_RETRY = 10.0  # Seconds between tries that may be a fair way to wait out a timed pause.
_SLACK_FOR_REFUSALS = 2
_SPEND_REASONS = (Reason.TOKEN_BUDGET, Reason.COST_BUDGET)
_NO_SPEND = Spend()


def standing_verdict(halts: Sequence[Halt], intent: Intent, terms: Terms, now: float) -> Verdict:
    """The verdict of the gravest, and then the latest, halt that refuses this call."""
    return most_severe(
        halt.verdict
        for halt in reversed(halts)
        if halt.refuses(intent, terms.full_name) and not halt.has_lapsed(now)
        if halt.binds_exempt_calls or not terms.exempt
        # Other patterns may lead to the same model, so a tool's spend is looked up for each request.
        if not (halt.verdict.scope is Scope.CALLS and halt.verdict.reason in _SPEND_REASONS)
    )


def admission_verdict(state: RunState, intent: Intent, terms: Terms) -> Verdict:
    """A verdict that halts if the call must be refused. Step budgets are reserved apart, in the store."""
    now, budgets = intent.started, terms.limits.budgets
    verdict = standing_verdict(state.halts, intent, terms, now)
    if verdict.halts or state.started_at is None or not budgets:
        return verdict
    elapsed = now - state.started_at
    verdicts = [check_run_time(budget, elapsed) for budget in budgets]
    if intent.lane != WIRE:
        verdicts += [check_steps(budget, state.told_steps) for budget in budgets if budget.scope is Scope.RUN]
        verdicts.append(spend_verdict(state, intent.upstream, terms))
    return most_severe(verdicts)


def spend_verdict(state: RunState, upstream: str, terms: Terms, more: Spend = _NO_SPEND) -> Verdict:
    """`more` is that of an answer which the state does not hold yet."""

    def spent(budget: Budget) -> Spend:
        if budget.scope is Scope.CALLS:
            return state.tool_spend.get(budget.counter, _NO_SPEND)
        return total(state.spend) if budget.scope is Scope.RUN else state.spend.get(upstream, _NO_SPEND)

    return most_severe(check_spend(budget, spent(budget) + more) for budget in terms.limits.budgets)


def record_refusal(state: RunState, intent: Intent, verdict: Verdict, terms: Terms) -> Entry:
    """An agent that does nothing but run into a narrow halt is stuck as a whole."""
    now, halts = intent.started, with_budget_halt(state.halts, verdict, intent)
    refusals = _counted(state.refusals, verdict, now)
    is_narrow = verdict.scope in (Scope.CALLS, Scope.UPSTREAM)
    if (
        is_narrow
        and not terms.inferred
        and refusals.count >= _SLACK_FOR_REFUSALS * terms.limits.most_failures
    ):
        # What would have ended the narrow halt, a new credential, ends the wide one too.
        is_dead = verdict.reason == Reason.PERMANENT_FAILURE
        cause = next((halt for halt in halts if is_dead and halt.verdict == verdict), None)
        verdict = Verdict(
            Decision.PAUSE if verdict.until else terms.limits.on_stuck,
            Reason.REFUSALS_IGNORED,
            f"The agent kept sending calls that were refused ({verdict.reason}) and did nothing else.",
            advice=verdict.advice,
            scope=Scope.RUN,
            until=verdict.until,
        )
        halts = (*halts, replace(cause, verdict=verdict) if cause else Halt(verdict))
    return Entry(now, verdict, status=status_under(state.status, halts), halts=halts, refusals=refusals)


def with_budget_halt(halts: tuple[Halt, ...], verdict: Verdict, intent: Intent) -> tuple[Halt, ...]:
    """The halts, with one for this verdict if it is a spent budget that none of them stands for yet."""
    if not (verdict.halts and Halt(verdict).is_budget):
        return halts
    if any(halt.verdict.reason == verdict.reason and halt.refuses(intent) for halt in halts):
        return halts
    return (*halts, Halt(verdict, intent.lane, intent.upstream, (intent.tool,)))


def _counted(refusals: Refusals, verdict: Verdict, now: float) -> Refusals:
    pause = now - refusals.last
    if refusals.count and pause < _BURST:
        return Refusals(refusals.count + _BURST_WEIGHT, refusals.last)
    return Refusals(1 if verdict.until and pause >= _FAIR_RETRY else refusals.count + 1, now)
