"""Model-labelled runs with invented data: loops are halted in time, and honest work finishes."""

import pytest

from tests.judging.cases import (
    batches,
    dialects,
    formats,
    monitoring,
    more_healthy,
    more_loops,
    noise,
    rephrasing,
    reported_healthy,
    reported_loops,
    services,
    settings,
    trends,
    wrappers,
)
from tests.judging.script import cases_in, judge

MODULES = (
    reported_loops,
    reported_healthy,
    monitoring,
    formats,
    more_loops,
    noise,
    more_healthy,
    dialects,
    services,
    settings,
    trends,
    batches,
    wrappers,
    rephrasing,
)
CASES = [case for module in MODULES for case in cases_in(module)]

# Wrong verdicts that docs/limits.md lists. A run with the other label can look the same.
KNOWN_MISSES = {
    "create_and_delete": "each deletion names a new thing, as in draining a queue",
    "scrolling_past_the_end": "a batch may get one long answer for every item",
    "drift_id": "a request's id may be the very thing that is looked up",
    "past_the_last_page_url": "a parameter called p may name a post rather than a page",
}


def expecting(expect):
    def marks(case):
        reason = KNOWN_MISSES.get(case.kind)
        return [pytest.mark.xfail(reason=reason, strict=True, raises=AssertionError)] if reason else []

    chosen = [pytest.param(case, id=case.kind, marks=marks(case)) for case in CASES if case.expect == expect]
    return pytest.mark.parametrize("case", chosen)


@expecting("stop")
def test_a_loop_is_told_and_then_halted_in_time(case):
    verdict = judge(case.steps())
    assert verdict.halt_after is not None
    assert case.not_before <= verdict.halt_after <= case.stop_by
    assert verdict.replan_at <= min(case.told_by, verdict.halt_after - 1)


@expecting("finish")
def test_honest_work_finishes(case):
    assert judge(case.steps()).halt_after is None
