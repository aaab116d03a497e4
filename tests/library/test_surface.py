"""The public names, and what they make of a user's mistakes."""

from typing import get_args, get_type_hints

import pytest

import headway_detectors
from headway_detectors import Budget, Guard, Limits, plugins
from headway_proxy import client


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: Budget(200), "positional"),
        (lambda: Guard(budget=200), "max_steps=200"),
        (lambda: Guard(Budget(max_steps=200)), "budget="),
        (lambda: Guard(budget=Budget(max_steps=0)), "max_steps"),
        (lambda: Guard(budget=Budget(max_steps="200")), "max_steps"),
        (lambda: Guard(budget=Budget(max_run_time=float("nan"))), "max_run_time"),
        (lambda: Guard(budget=Budget(max_time_without_progress=-1)), "max_time_without_progress"),
        (lambda: Guard(budget=Budget(max_cost=5)), "in the proxy"),
        (lambda: Guard(Limits(budgets=(Budget(max_tokens=5),))), "in the proxy"),
        (lambda: Guard(Limits(max_wait="1h")), "max_wait"),
        (lambda: Guard(Limits(max_quiet_steps=0)), "max_quiet_steps"),
        (lambda: Guard(Limits(window=None)), "window"),
        (lambda: Guard().resume(extra_steps=-1), "extra_steps"),
    ],
)
def test_a_setting_that_cannot_work_is_named(mistake, words):
    with pytest.raises((TypeError, ValueError), match=words):
        mistake()


def test_the_types_of_a_verdicts_fields_are_public():
    public = {getattr(headway_detectors, name) for name in headway_detectors.__all__}
    shown = (headway_detectors.JudgedStep, headway_detectors.Verdict, plugins.Classification)
    hints = [hint for kind in shown for hint in get_type_hints(kind).values()]
    named = {each for hint in hints for each in get_args(hint) or [hint] if isinstance(each, type)}
    assert {each for each in named if each.__module__.startswith("headway")} <= public


def test_answer_names_one_public_type():
    assert [module for module in (headway_detectors, plugins, client) if "Answer" in module.__all__] == [
        plugins
    ]
