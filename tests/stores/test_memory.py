"""The memory store is bounded."""

from tests.stores.entries import STEPS, STOP, put


async def kept(store, runs):
    return "".join([run for run in runs if await store.read(run)])


async def test_the_run_that_was_idle_longest_is_evicted(memory):
    store = memory.open(capacity=3)
    for run in "abcad":
        await store.admit(run, STEPS)
    assert await kept(store, "abcd") == "acd"


async def test_halted_runs_are_bounded_too(memory):
    store = memory.open(capacity=3)
    for run in "abcad":
        await put(store, STOP, run=run)
    assert await kept(store, "abcd") == "acd"
