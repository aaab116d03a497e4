"""Budgets. Unlike the detectors, they read the whole run rather than a window.

Steps are counted where they cannot be counted twice or missed: a call that is yet to be sent in the store's
counters, and one that has already run in its own entry.
"""

import dataclasses
from collections.abc import Sequence
from datetime import UTC, datetime

from msgspec.structs import replace

from headway_detectors.features.observation import WIRE, Intent, Observation
from headway_detectors.judging.commands import Admit, CallPolicy
from headway_detectors.judging.halts import lapsing_if_inferred
from headway_detectors.limits import Budget, Quota
from headway_detectors.state.halts import Halt
from headway_detectors.state.interventions import NO_GRANT
from headway_detectors.state.run import Entry, RunState
from headway_detectors.state.spend import Spend, dollars, total
from headway_detectors.state.steps import Grade, Step
from headway_detectors.verdict import ALLOW, Decision, Reason, Scope, Verdict, most_severe

_WARN_AT = 0.9
_ROUNDING = 1e-12
_SPENDER = {Scope.RUN: "The run", Scope.UPSTREAM: "This upstream", Scope.CALLS: "This tool"}
_NO_SPEND = Spend()


def granted(state: RunState, policy: CallPolicy) -> CallPolicy:
    """The policy, with what a person has allowed this run beyond it."""
    if (grant := state.operator.grant) == NO_GRANT:
        return policy
    limits = dataclasses.replace(policy.limits, budgets=tuple(map(grant.raising, policy.limits.budgets)))
    return replace(policy, limits=limits, exempt=policy.exempt or grant.left_alone)


def with_budgets_met(state: RunState, entry: Entry, policy: CallPolicy) -> Entry:
    """The entry, with the run's budgets if this call has met any that people could not see yet."""
    known, met = state.operator.budgets, policy.limits.budgets
    if known == met:
        return entry
    # Every call meets the run's own, so one that this call did not meet has been removed.
    kept = {one.counter: one for one in known if one.scope is not Scope.RUN or one in met}
    budgets = tuple((kept | {one.counter: one for one in met}).values())
    return entry if budgets == known else replace(entry, budgets=budgets)


def counters_of(policy: CallPolicy) -> list[str]:
    return [budget.counter for budget in policy.limits.budgets]


def budget_at_admission(state: RunState, call: Admit, policy: CallPolicy) -> Verdict:
    intent, budgets, verdicts = call.intent, policy.limits.budgets, []
    if budgets and state.started_at is not None:
        verdicts = [check_run_time(budget, intent.started - state.started_at) for budget in budgets]
        if intent.lane != WIRE:
            verdicts += [
                check_steps(one, state.conversation_steps) for one in budgets if one.scope is Scope.RUN
            ]
            verdicts.append(spend_verdict(state, intent.upstream, policy))
    verdict = most_severe((*verdicts, call.spending))
    # Calls that are still under way may have taken the last steps.
    return most_severe(map(check_steps, budgets, call.used)) if call.used and not verdict.halts else verdict


def budget_after_step(
    state: RunState, observation: Observation, step: Step | None, policy: CallPolicy, used: Sequence[int]
) -> Verdict:
    """`used` holds, for each budget in turn, the steps counted against it with this one."""
    now, limits = observation.ended, policy.limits
    started_at = observation.intent.started if state.started_at is None else state.started_at
    is_idle = step is not None and step.grade is not Grade.PROGRESS
    idle = now - max(state.progress_at, started_at) if is_idle else 0.0
    verdicts = [check_steps(budget, count) for budget, count in zip(limits.budgets, used, strict=False)]
    for budget in limits.budgets:
        verdicts += [check_run_time(budget, now - started_at), check_progress(budget, idle, limits.on_stuck)]
    verdict = most_severe(verdicts)
    if verdict.halts and verdict.reason == Reason.PROGRESS_BUDGET:
        return lapsing_if_inferred(verdict, policy, now)
    return verdict


def spend_verdict(state: RunState, upstream: str, policy: CallPolicy, more: Spend = _NO_SPEND) -> Verdict:
    """`more` is that of an answer which the state does not hold yet."""
    budgets = policy.limits.budgets
    return most_severe(
        check_spend(budget, spent_against(budget, state, upstream) + more) for budget in budgets
    )


def spent_against(budget: Budget, state: RunState, upstream: str) -> Spend:
    if budget.scope is Scope.CALLS:
        return state.tool_spend.get(budget.counter, _NO_SPEND)
    return total(state.spend) if budget.scope is Scope.RUN else state.spend.get(upstream, _NO_SPEND)


def with_budget_halt(halts: tuple[Halt, ...], verdict: Verdict, intent: Intent) -> tuple[Halt, ...]:
    """The halts, with one for this verdict if it is a spent budget that none of them stands for yet."""
    if not (verdict.halts and Halt(verdict).is_budget):
        return halts
    if any(halt.verdict.reason == verdict.reason and halt.refuses(intent) for halt in halts):
        return halts
    return (*halts, Halt(verdict, intent.lane, intent.upstream, (intent.tool,)))


def check_steps(budget: Budget, used: int) -> Verdict:
    if budget.max_steps is None or used < _WARN_AT * budget.max_steps:
        return ALLOW
    detail = f"{_SPENDER[budget.scope]} has used {used} of its {budget.max_steps} steps."
    return _verdict(budget, Reason.STEP_BUDGET, detail, Decision.STOP if used >= budget.max_steps else None)


def check_run_time(budget: Budget, elapsed: float) -> Verdict:
    limit = budget.max_run_time
    if limit is None or elapsed < _WARN_AT * limit:
        return ALLOW
    detail = f"The run has lasted {elapsed:.0f} s; its limit is {limit:g} s."
    return _verdict(budget, Reason.TIME_BUDGET, detail, Decision.STOP if elapsed >= limit else None)


def check_progress(budget: Budget, idle: float, on_stuck: Decision) -> Verdict:
    limit = budget.max_time_without_progress
    if limit is None or idle < _WARN_AT * limit:
        return ALLOW
    detail = f"The run has made no progress for {idle:.0f} s; its limit is {limit:g} s."
    return _verdict(budget, Reason.PROGRESS_BUDGET, detail, on_stuck if idle >= limit else None)


def check_spend(budget: Budget, spend: Spend) -> Verdict:
    who, tokens, cost = _SPENDER[budget.scope], budget.max_tokens, budget.max_cost
    verdicts = []
    if tokens is not None and spend.tokens >= _WARN_AT * tokens:
        about = "an estimated " if spend.estimated_tokens else ""
        detail = f"{who} has used {about}{spend.tokens} of its {tokens} tokens."
        halt = Decision.STOP if spend.tokens >= tokens else None
        verdicts.append(_verdict(budget, Reason.TOKEN_BUDGET, detail, halt))
    if cost is not None and spend.cost >= _WARN_AT * cost:
        about = "an estimated " if spend.estimated_cost else ""
        detail = f"{who} has spent {about}{dollars(spend.cost)} of its {dollars(cost)}."
        halt = Decision.STOP if spend.cost + _ROUNDING >= cost else None
        verdicts.append(_verdict(budget, Reason.COST_BUDGET, detail, halt))
    if (tokens or cost) and spend.unread:
        detail = f"The budget may not count all of what Headway could not read: {', '.join(spend.unread)}."
        verdicts.append(Verdict(Decision.WARN, Reason.UNCOUNTED_SPEND, detail))
    if cost is not None and spend.unpriced:
        detail = f"The cost budget counts {', '.join(spend.unpriced)} at the fallback price."
        verdicts.append(Verdict(Decision.WARN, Reason.UNCOUNTED_SPEND, detail))
    if (tokens or cost) and spend.unmetered:
        detail = f"The budget counts estimates for calls that reported no usage: {spend.unmetered} so far."
        verdicts.append(Verdict(Decision.WARN, Reason.UNCOUNTED_SPEND, detail))
    return max(verdicts, key=lambda verdict: verdict.halts, default=ALLOW)


def check_quota(quota: Quota, spend: Spend, now: float) -> Verdict:
    """`quota` includes what an operator has added. Once it is spent, every run gets the same verdict."""
    who = {None: "All runs have", "team": "This team has", "credential": "This credential has"}[quota.each]
    cost, tokens = quota.max_cost, quota.max_tokens
    uses = [(spend.cost / cost, dollars(spend.cost), dollars(cost))] if cost else []
    uses += [(spend.tokens / tokens, str(spend.tokens), f"{tokens} tokens")] if tokens else []
    share, used, most = max(uses, default=(0.0, "", ""))
    if share < _WARN_AT:
        return ALLOW
    until, is_spent = quota.period_at(now)[1], share + _ROUNDING >= 1
    use = f"spent the {most}" if is_spent else f"spent {used} of the {most}"
    ends = f"{datetime.fromtimestamp(until, UTC):%Y-%m-%d %H:%M} UTC"
    detail = f"{who} {use} that the quota allows in one {quota.per}. The {quota.per} ends at {ends}."
    if not is_spent:
        return Verdict(Decision.WARN, Reason.QUOTA, detail)
    return Verdict(Decision.PAUSE, Reason.QUOTA, detail, (), "Finish with what you have.", Scope.RUN, until)


def _verdict(budget: Budget, reason: Reason, detail: str, halt: Decision | None) -> Verdict:
    if halt is None:
        return Verdict(Decision.WARN, reason, detail)
    return Verdict(halt, reason, detail, advice="Finish with what you have.", scope=budget.scope)
