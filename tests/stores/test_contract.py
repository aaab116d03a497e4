"""What every store must do. Each test runs on memory, on a file, and on Redis in each arrangement."""

import asyncio
import random

import pytest
from msgspec.msgpack import encode

from headway_detectors.state.run import RunState
from headway_proxy.stores.accounts import LEASE, NOTHING, READ, Account, AccountChange, Amount
from headway_proxy.stores.base import StepCounter
from tests.harness import Clock
from tests.stores.entries import (
    HALTED,
    IDLE,
    NOTES,
    RESUME,
    STEPS,
    STOP,
    TIMED_PAUSE,
    WINDOW,
    numbers,
    put,
    step,
)

NOW = Clock().now  # By any earlier time, the local store's sweep would find an account expired.


async def test_a_run_begins_with_its_first_admission_and_not_with_a_read(store):
    assert [await store.read("job"), await store.read("job")] == [None, None]
    admission = await store.admit("job", STEPS)
    assert (admission.state, admission.reserved, list(admission.counts)) == (RunState(), True, [1])
    assert await store.read("job") == RunState()


async def test_what_one_user_commits_another_reads_and_is_admitted_with(backend):
    await put(backend.open(), step(1), step(2))
    assert numbers(await backend.open().read("job")) == [1, 2]
    assert numbers((await backend.open().admit("job", STEPS)).state) == [1, 2]


async def test_runs_stay_apart_whatever_their_ids_hold(store):
    ids = ["job", "Job", "job ", "{job}", "{}", "job:entry:1", "*", "caf\u00e9", "cafe\u0301", "x" * 200]
    for number, run in enumerate(ids, start=1):
        await put(store, step(number), run=run)
    assert [numbers(await store.read(run)) for run in ids] == [[n + 1] for n in range(len(ids))]


async def test_a_step_is_recorded_once_whoever_commits_it_again(backend):
    first = backend.open()
    await put(first, step(1), step(2))
    for store in (first, backend.open()):
        assert await store.commit("job", lambda state: step(1)) is None
        assert (await store.read("job")).steps == 2


async def test_proposing_nothing_creates_nothing(store):
    assert await store.commit("job", lambda state: None) is None
    assert await store.read("job") is None


async def test_a_newcomer_is_shown_the_run_before_it_declines_to_write(backend):
    await put(backend.open(), STOP)
    assert await backend.open().commit("job", lambda state: RESUME if state.halts else None) == RESUME


async def test_a_proposal_that_fails_changes_nothing_and_blocks_nobody(store):
    await put(store, step(1))
    with pytest.raises(ZeroDivisionError):
        await store.commit("job", lambda state: 1 / 0)
    await put(store, step(2))
    assert numbers(await store.read("job")) == [1, 2]


async def test_a_call_counts_against_all_of_its_quotas_or_none(store):
    both = [StepCounter("run", 3), StepCounter("tool", 1)]
    asked = [both, both, both[:1], both[:1], both[:1]]
    admissions = [await store.admit("job", quotas) for quotas in asked]
    assert [(one.reserved, list(one.counts)) for one in admissions] == [
        (True, [1, 1]),
        (False, [1, 1]),
        (True, [2]),
        (True, [3]),
        (False, [3]),
    ]


async def test_a_halt_withholds_a_reservation_unless_the_caller_insists(store):
    await put(store, STOP, step(1))
    refused = await store.admit("job", STEPS)
    assert (refused.reserved, list(refused.counts), refused.state.halts) == (False, [0], STOP.halts)
    assert (await store.admit("job", STEPS, despite_halts=True)).reserved
    assert not (await store.admit("job", [StepCounter("steps", 1)], despite_halts=True)).reserved
    await put(store, RESUME)
    assert list((await store.admit("job", STEPS)).counts) == [2]


async def test_of_a_hundred_callers_exactly_the_quota_is_admitted(backend):
    stores = [backend.open() for _ in range(10)] * 10
    admissions = await asyncio.gather(*(store.admit("job", [StepCounter("run", 5)]) for store in stores))
    assert sorted(one.counts[0] for one in admissions if one.reserved) == [1, 2, 3, 4, 5]


async def test_each_of_a_hundred_writers_builds_on_all_before_it(backend):
    stores = [backend.open() for _ in range(5)] * 20
    entries = await asyncio.gather(
        *(
            store.commit("job", lambda state, writer=writer: step(state.steps + 1, f"writer {writer}"))
            for writer, store in enumerate(stores)
        )
    )
    assert sorted(entry.step.number for entry in entries) == list(range(1, 101))
    assert numbers(await stores[0].read("job")) == list(range(101 - WINDOW, 101))


@pytest.mark.parametrize("known", [0, 1, 32])
@pytest.mark.parametrize("missed", [1, 32, 33, 63, 64, 65, 130])
async def test_a_user_that_fell_behind_catches_up_exactly(backend, known, missed):
    writer, laggard = backend.open(), backend.open()
    entries = [step(number) for number in range(1, known + missed + 2)]
    await put(laggard, *entries[:known])
    await put(writer, *entries[known:-1])
    await put(laggard, entries[-1])
    expected = RunState()
    for entry in entries:
        expected.apply(entry)
    for store in (writer, laggard, backend.open()):
        assert encode(await store.read("job")) == encode(expected)


async def test_an_idle_run_expires_whole_and_its_id_starts_afresh(backend, store):
    await store.admit("job", STEPS)
    await put(store, step(1), step(2))
    backend.skip(IDLE + 1)
    assert await store.read("job") is None
    admission = await store.admit("job", STEPS)
    assert (admission.state, list(admission.counts)) == (RunState(), [1])
    await put(store, step(1))


async def test_a_new_run_is_not_mistaken_for_an_expired_one_of_the_same_length(backend, store):
    await put(store, step(1))
    backend.skip(IDLE + 1)
    await put(backend.open(), step(7))
    await put(store, step(8))
    assert numbers(await store.read("job")) == [7, 8]


@pytest.mark.parametrize(("touch", "renews"), [("admit", 1), ("commit", 1), ("read", 0), ("decline", 0)])
async def test_calls_renew_a_run_and_onlookers_do_not(backend, store, touch, renews):
    await put(store, step(1))
    backend.skip(IDLE - 100)
    await {
        "admit": lambda: store.admit("job", STEPS),
        "commit": lambda: put(store, step(2)),
        "read": lambda: store.read("job"),
        "decline": lambda: store.commit("job", lambda state: None),
    }[touch]()
    backend.skip(200)
    assert (await store.read("job") is not None) == renews


@pytest.mark.parametrize(
    ("entries", "lifetime"),
    [([STOP], HALTED), ([STOP, step(1)], HALTED), ([STOP, RESUME], IDLE), ([TIMED_PAUSE], IDLE)],
)
async def test_only_a_run_that_waits_for_a_person_is_kept_longer(backend, store, entries, lifetime):
    await put(store, *entries)
    await store.admit("job", STEPS)
    backend.skip(lifetime - 100)
    assert await store.read("job") is not None
    backend.skip(200)
    assert await store.read("job") is None


async def test_a_flood_of_runs_does_not_push_out_a_halt(backend):
    store = backend.open(capacity=3)
    await put(store, STOP)
    for number in range(20):
        await store.admit(f"short-{number}", STEPS)
    assert not (await store.admit("job", STEPS)).reserved


async def test_notes_are_shared_by_slot_and_last_while_they_are_used(backend, store):
    await store.keep_notes(b"one", {b"a": b"first", b"b": b"second"})
    await backend.open().keep_notes(b"one", {b"b": b"changed", b"c": b""})
    assert await store.notes(b"other") == {}
    for _ in range(2):
        backend.skip(NOTES - 100)
        assert await backend.open().notes(b"one") == {b"a": b"first", b"b": b"changed", b"c": b""}
    backend.skip(NOTES + 1)
    assert await store.notes(b"one") == {}


async def test_all_users_share_one_secret(backend):
    [secret] = set(await asyncio.gather(*(backend.open().secret() for _ in range(5))))
    assert len(secret) == 32


async def test_accounts_agree_with_their_model_on_every_store(store):
    chance, model, now = random.Random(7), Account(), NOW

    def amount(least=0):
        return Amount(chance.randint(least, 3) * 10**14, chance.randint(least, 3))

    for _ in range(300):
        now += chance.choice([0, 1, LEASE / 2])
        change = AccountChange(
            lifetime=3600,
            floor=amount(),
            charge=amount(-3),
            add=amount() if chance.random() < 0.03 else NOTHING,
            order=chance.choice([b"", b"", b"%024d" % chance.randrange(120)]),
            holder=chance.choice([b"aaaaaaa1", b"aaaaaaa2", b"bbbbbbb1"]),
            earlier_hops=chance.choice([b"", b"", b"ccccccc aaaaaaa", b"ccccccc"]),
            reserve=chance.choice([None, amount()]),
            limit=amount() + amount() + amount(),
        )
        assert await store.update_account("day", change, now) == model.apply(change, now)
        if chance.random() < 0.1:
            assert await store.update_account("day", READ, now) == model.apply(READ, now)


async def test_racing_reservations_take_only_the_room_that_there_is(backend):
    stores, limit = [backend.open() for _ in range(3)], Amount(tokens=50)
    changes = (
        AccountChange(lifetime=60, holder=b"%d" % n, reserve=Amount(tokens=10), limit=limit)
        for n in range(60)
    )
    balances = await asyncio.gather(
        *(stores[n % 3].update_account("day", change, NOW) for n, change in enumerate(changes))
    )
    assert sum(balance.has_room for balance in balances) == 5


async def test_a_crowd_of_commits_is_stored_whole_and_each_is_proposed_on_those_before_it(backend):
    stores = [backend.open(), backend.open()]

    def propose(state):
        return step(state.wire_steps + 1)

    def refuse(state):
        raise LookupError

    proposals = [refuse if n == 7 else propose for n in range(201)]
    done = await asyncio.gather(
        *(stores[n % 2].commit("job", one) for n, one in enumerate(proposals)), return_exceptions=True
    )
    assert isinstance(done.pop(7), LookupError)
    assert sorted(entry.step.number for entry in done) == list(range(1, 201))
    assert numbers(await backend.open().read("job")) == list(range(201 - WINDOW, 201))
