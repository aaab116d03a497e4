"""Budgets. Unlike the other detectors, they read the whole run rather than a window."""

from headway_detectors.limits import Budget
from headway_detectors.state.spend import Spend
from headway_detectors.verdict import ALLOW, Decision, Reason, Scope, Verdict

_WARN_AT = 0.9
_ROUNDING = 1e-12
_SPENDER = {Scope.RUN: "The run", Scope.UPSTREAM: "This upstream", Scope.CALLS: "This tool"}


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
        detail = f"{who} has used {spend.tokens} of its {tokens} tokens."
        halt = Decision.STOP if spend.tokens >= tokens else None
        verdicts.append(_verdict(budget, Reason.TOKEN_BUDGET, detail, halt))
    if cost is not None and spend.cost >= _WARN_AT * cost:
        detail = f"{who} has spent ${spend.cost:.4f} of its ${cost:g}."
        halt = Decision.STOP if spend.cost + _ROUNDING >= cost else None
        verdicts.append(_verdict(budget, Reason.COST_BUDGET, detail, halt))
    if cost is not None and spend.unpriced:
        detail = f"The cost budget leaves out {', '.join(spend.unpriced)}, which has no price."
        verdicts.append(Verdict(Decision.WARN, Reason.UNCOUNTED_SPEND, detail))
    if (tokens or cost) and spend.unmetered:
        detail = f"The budget leaves out answers that reported no usage: {spend.unmetered} so far."
        verdicts.append(Verdict(Decision.WARN, Reason.UNCOUNTED_SPEND, detail))
    return max(verdicts, key=lambda verdict: verdict.halts, default=ALLOW)


def _verdict(budget: Budget, reason: Reason, detail: str, halt: Decision | None) -> Verdict:
    if halt is None:
        return Verdict(Decision.WARN, reason, detail)
    return Verdict(halt, reason, detail, advice="Finish with what you have.", scope=budget.scope)
