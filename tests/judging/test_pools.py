"""Pools of workers under one run id: those that behave finish, and their stuck twins are halted."""

import pytest

from headway_detectors.calls import Call
from tests.judging.pool import DOWN, EXPIRED, QUICK, THROTTLED, TIMED_OUT, Pool

BACK_OFFS = {
    "doubling": lambda pool, tries: min(0.5 * 2**tries, 8) * pool.uniform(0.75, 1),
    "full jitter": lambda pool, tries: pool.uniform(0, min(2**tries, 30)),
    "first retry at once": lambda pool, tries: tries and min(0.5 * 2**tries, 30),
}
BAD_ITEM = 422, {"error": "The document cannot be parsed."}, QUICK
NEXT_TASK = Call("next_task", {}, "api")


def at_once(pool, tries):
    return 0


def fetching(
    pool, width, pause, *, items=None, think=0.0, slowness=1.0, outage=DOWN, span=(0.6, 12), same=None
):
    """Each worker takes the next item, and retries it until it is answered."""
    queue = iter(range(1000, 1000 + (items or max(20, 5 * width))))

    def worker():
        yield pool.uniform(0, think)
        for item in queue:
            tries = 0
            while (yield same or pool.fetch(item)) != 200:
                yield pause(pool, tries)
                tries += 1
            yield think * pool.uniform(0.5, 1.5)

    def service(call):
        return outage if span[0] <= pool.now < span[1] else pool.found(slowness)

    pool.work([worker() for _ in range(width)], service)
    assert pool.statuses[outage[0]] >= min(width, 7)
    return pool


@pytest.mark.parametrize("back_off", BACK_OFFS)
@pytest.mark.parametrize("width", [1, 2, 8, 16, 64])
@pytest.mark.parametrize("same", [None, NEXT_TASK], ids=["distinct items", "one call"])
def test_a_pool_that_backs_off_outlasts_an_outage(width, back_off, same):
    assert fetching(Pool(width), width, BACK_OFFS[back_off], same=same).halt is None


@pytest.mark.parametrize(
    "shape",
    [
        {"outage": THROTTLED},
        {"outage": TIMED_OUT},
        {"span": (0, 5)},
        {"think": 3, "span": (6, 25)},
        {"slowness": 100, "span": (40, 80)},
        {"span": (0.6, 200)},
    ],
    ids=["throttle", "timeouts", "from the start", "seldom overlapping", "slow items", "long"],
)
@pytest.mark.parametrize("inferred", [False, True])
def test_it_does_so_whatever_the_failure_and_the_work(shape, inferred):
    assert fetching(Pool(inferred=inferred), 16, BACK_OFFS["doubling"], **shape).halt is None


def test_one_worker_may_stay_at_its_longest_pause_for_longer_than_the_window():
    assert fetching(Pool(), 1, BACK_OFFS["doubling"], span=(0.6, 1200)).halt is None


@pytest.mark.parametrize("failure", [DOWN, THROTTLED])
def test_first_tries_that_never_overlap_are_no_retries(failure):
    pool = Pool()

    def worker(item):
        yield 0.02 * item
        while (yield pool.fetch(item)) != 200:
            yield 2

    pool.work(map(worker, range(12)), lambda call: failure if pool.now < 5 else pool.found())
    assert {verdict.decision for verdict in pool.verdicts} == {"allow"}
    assert pool.statuses == {failure[0]: 36, 200: 12}


@pytest.mark.parametrize("width", [1, 2, 16, 150])
@pytest.mark.parametrize("same", [None, NEXT_TASK], ids=["distinct items", "one call"])
def test_a_pool_that_hammers_is_paused(width, same):
    pool = fetching(Pool(), width, at_once, same=same, span=(0.6, 3))
    assert (pool.halt.decision, pool.halt.reason) == ("pause", "transient-failure")
    assert pool.now < 1.5


def test_one_hammering_worker_is_found_among_those_that_back_off():
    pool = Pool()

    def worker(item):
        for tries in range(12):
            yield pool.fetch(item)
            yield 0.5 * 2**tries if item else 0.02

    pool.work(map(worker, range(8)), lambda call: DOWN)
    assert pool.halt.detail == "fetch was unavailable 10 times in a row and was retried too soon."


@pytest.mark.parametrize(("pause", "calls"), [(0, 25), (1, 10), (5, 10)])
def test_an_agent_that_races_down_a_list_is_paused(pause, calls):
    pool = Pool()

    def agent():
        for item in range(100):
            yield pool.fetch(item)
            yield pause

    pool.work([agent()], lambda call: DOWN)
    assert pool.halt.detail == f"fetch was unavailable {calls} times in a row and was called again too soon."


@pytest.mark.parametrize("width", [4, 32])
def test_a_few_bad_items_each_are_no_failure_cap(width):
    pool = Pool()
    workers = [(pool.fetch(item) for item in range(100 * n, 100 * n + 12)) for n in range(width)]
    pool.work(workers, lambda call: BAD_ITEM if pool.random() < 0.25 else pool.found())
    assert (pool.halt, pool.statuses.total()) == (None, 12 * width)


@pytest.mark.parametrize(("rounds", "halts"), [(1, False), (20, True)])
def test_agents_that_start_together_may_each_make_the_same_first_call(rounds, halts):
    pool, guide = Pool(), (200, {"text": "Name each part.\nThen count it. " * 9}, 0.05)

    def agent(number):
        yield 0.02 * number
        yield from (Call("guide", {}, "api") for _ in range(rounds))
        yield 2
        yield pool.fetch(number)

    pool.work(map(agent, range(16)), lambda call: guide if call.tool == "guide" else pool.found())
    assert (pool.halt is not None) is halts


def expiring(width, *, refresh, expiry=0.6, retries=False, own_tokens=False):
    """A refused worker asks for another, which takes `refresh`; or it `retries`; or it goes on."""
    pool, queue = Pool(), iter(range(max(40, 8 * width) if refresh else 1000))

    def worker(number):
        token = f"old {number}" if own_tokens else "old"
        for item in queue:
            while (yield pool.fetch(item, token)) == 401 and (refresh or retries):
                yield refresh or 0.1
                token = token if retries else "new"
            yield 0.05

    def service(call):
        return EXPIRED if pool.now >= expiry and "old" in call.credential else pool.found()

    return pool.work(map(worker, range(width)), service)


@pytest.mark.parametrize("width", [4, 16, 150])
@pytest.mark.parametrize("refresh", [0.1, 2])
@pytest.mark.parametrize("own_tokens", [False, True])
def test_each_worker_may_meet_an_expired_token(width, refresh, own_tokens):
    pool = expiring(width, refresh=refresh, own_tokens=own_tokens)
    assert (pool.halt, pool.statuses[401]) == (None, width)


@pytest.mark.parametrize(
    ("width", "shape", "by"),
    [(4, {"retries": True}, 1.2), (4, {}, 6), (4, {"expiry": 0}, 0.1), (1, {}, 1.1)],
    ids=["retried", "never replaced", "never worked", "one agent"],
)
def test_a_dead_token_still_stops_its_upstream(width, shape, by):
    pool = expiring(width, refresh=None, **shape)
    assert (pool.halt.decision, pool.halt.reason, pool.halt.scope) == (
        "stop",
        "permanent-failure",
        "upstream",
    )
    assert pool.now < by


def after_a_fan_out(width):
    pool = Pool()
    pool.work([(pool.fetch(-item) for _ in "1") for item in range(1, width + 1)], lambda call: pool.found())
    return pool


@pytest.mark.parametrize(("items", "refusals"), [([1] * 50, 2), (range(50), 3)], ids=["one call", "a list"])
def test_a_dead_token_is_not_hidden_by_another_operation_that_works(items, refusals):
    pool = after_a_fan_out(2)

    def agent():
        for item in items:
            for call in (pool.fetch(item), Call("news", {}, "api", "Bearer old")):
                yield call
                yield 2

    pool.work([agent()], lambda call: EXPIRED if call.tool == "fetch" else pool.found())
    assert (pool.statuses[401], pool.halt.reason) == (refusals, "permanent-failure")


@pytest.mark.parametrize(("items", "allowed"), [([1] * 999, 6), (range(999), 8)], ids=["one call", "a list"])
@pytest.mark.parametrize("width", [20, 64])
def test_hammering_is_paused_though_the_pool_was_wider_than_the_window_can_show(width, items, allowed):
    pool = after_a_fan_out(width)
    agent, twin = (pool.fetch(item) for item in items), (pool.fetch(item) for item in items[:1] if item)
    pool.work([agent, twin], lambda call: THROTTLED)
    assert pool.halt.reason == "throttle-ignored"
    assert allowed * width < pool.statuses[429] < allowed * width + 13
