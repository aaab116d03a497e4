"""Check a guard's settings, which no schema has seen."""

from dataclasses import replace

from headway_detectors.limits import Budget, Limits, Sensitivity
from headway_detectors.verdict import Decision, Scope

_LEAST = {
    "window": 10,
    "repeat_threshold": 2,
    "failure_cap": 2,
    "credential_failures": 1,
    "max_quiet_steps": 1,
}


def checked_limits(limits: Limits | None, budget: Budget | None) -> Limits:
    """The limits, with the budget among them."""
    limits = Limits() if limits is None else limits
    if not isinstance(limits, Limits):
        raise TypeError(f"limits must be a Limits, not {limits!r}. A budget goes in budget=.")
    for name, least in _LEAST.items():
        if (value := getattr(limits, name)) is not None or getattr(Limits(), name) is not None:
            check_count(name, value, least)
    _check_seconds("max_wait", limits.max_wait)
    _check_seconds("cool_down", limits.cool_down)
    if limits.on_stuck not in (Decision.STOP, Decision.PAUSE):
        raise ValueError(f"on_stuck must be 'stop' or 'pause', not {limits.on_stuck!r}.")
    if limits.sensitivity not in set(Sensitivity):
        raise ValueError(f"sensitivity must be one of {', '.join(Sensitivity)}, not {limits.sensitivity!r}.")
    if max(limits.patience + 1, limits.most_failures, limits.credential_failures) > limits.window:
        raise ValueError(f"A window of {limits.window} steps is too small for these limits.")
    budgets = tuple(limits.budgets) if budget is None else (*limits.budgets, budget)
    for each in budgets:
        _check_budget(each)
    return replace(
        limits,
        on_stuck=Decision(limits.on_stuck),
        sensitivity=Sensitivity(limits.sensitivity),
        budgets=budgets,
    )


def check_count(name: str, value: object, least: int) -> None:
    if not isinstance(value, int) or isinstance(value, bool) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def _check_seconds(name: str, value: object) -> None:
    if not (isinstance(value, int | float) and not isinstance(value, bool) and value > 0):
        raise ValueError(f"{name} must be a number of seconds above 0, not {value!r}.")


def _check_budget(budget: Budget) -> None:
    if not isinstance(budget, Budget) or budget.scope is not Scope.RUN:
        raise TypeError(f"A budget must be for the whole run, as in Budget(max_steps=200), not {budget!r}.")
    if budget.max_tokens is not None or budget.max_cost is not None:
        raise ValueError("max_tokens and max_cost must be set in the proxy: a guard sees no model's usage.")
    if budget.max_steps is not None:
        check_count("max_steps", budget.max_steps, 1)
    for name in ("max_run_time", "max_time_without_progress"):
        if (seconds := getattr(budget, name)) is not None:
            _check_seconds(name, seconds)
