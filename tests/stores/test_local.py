"""The local store's file: what it survives, what it costs a call, and how large it gets."""

import asyncio
import os
import sqlite3
import stat
import threading
from contextlib import closing, contextmanager

import pytest

from headway_detectors.state.run import Entry
from headway_detectors.state.spend import Spend
from headway_proxy.stores.base import StepCounter
from headway_proxy.stores.sqlite_file import OpenFile
from tests.harness import eventually
from tests.stores.entries import HALTED, IDLE, NOTES, RESUME, STEPS, STOP, numbers, put, step


@contextmanager
def locked(path):
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


def until(condition):
    async def probe():
        return condition()

    return eventually(probe)


def rows_in(path, table):
    with closing(sqlite3.connect(path)) as file:
        return file.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


async def test_only_its_owner_can_read_it(local):
    await put(local.open(), STOP)
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in local.path.parent.iterdir()}
    assert modes == {f"store.sqlite3{suffix}": 0o600 for suffix in ("", "-wal", "-shm", "-users", "-alone")}
    assert stat.S_IMODE(local.path.parent.stat().st_mode) == 0o700


async def test_the_secret_outlasts_its_users(local):
    secret = await local.open().secret()
    await local.close()
    assert await local.open().secret() == secret


@pytest.mark.parametrize("steps", [2, 300], ids=["a few changes", "more than are kept singly"])
async def test_what_a_locked_file_missed_is_written_later_after_one_warning(local, caplog, steps):
    store = local.open()
    await put(store, step(1))
    with locked(local.path):
        await put(store, *map(step, range(2, steps + 1)), STOP)
        await until(lambda: caplog.records)
        assert not (await store.admit("job", [StepCounter("steps", 5)])).reserved
    await local.close()
    state = await local.open().read("job")
    assert (state.steps, state.halts) == (steps, STOP.halts)
    assert ["database is locked" in record.message for record in caplog.records] == [True]


async def test_two_users_that_wrote_to_one_run_while_it_was_locked_lose_nothing(local):
    one, other = local.open(), local.open()
    await put(one, step(1))
    await other.admit("job", STEPS)
    with locked(local.path):
        for number, store in enumerate((one, other), start=2):
            await store.admit("job", STEPS)
            await put(store, step(number))
    await local.close()
    admission = await local.open().admit("job", STEPS)
    assert (sorted(numbers(admission.state)), list(admission.counts)) == ([1, 2, 3], [4])


async def test_runs_that_are_written_together_lose_nothing_if_another_user_came_first_to_some(local):
    one, other, runs = local.open(), local.open(), [f"job-{number}" for number in range(40)]
    await one.read("job"), await other.read("job")
    with locked(local.path):
        for store, number, own in ((one, 1, runs[:30]), (other, 2, runs[10:])):
            for run in own:
                await store.commit(run, lambda _, number=number: step(number))
    await local.close()
    store = local.open()
    found = [sorted(numbers(await store.read(run))) for run in runs]
    assert found == [[1]] * 10 + [[1, 2]] * 20 + [[2]] * 10


async def test_calls_go_on_while_the_disk_hangs(local, monkeypatch):
    store, is_syncing, is_over = local.open(), threading.Event(), threading.Event()
    monkeypatch.setattr(os, "fsync", lambda descriptor: (is_syncing.set(), is_over.wait()))
    try:
        await put(store, step(1))
        await until(is_syncing.is_set)
        await put(store, step(2), STOP)
        assert (await local.open().read("job")).halts == STOP.halts
    finally:
        is_over.set()


async def test_it_catches_up_while_a_long_sweep_goes_on(local, monkeypatch):
    has_begun, may_end = threading.Event(), threading.Event()
    monkeypatch.setattr(OpenFile, "sweep", lambda *_: (has_begun.set(), may_end.wait()))
    store = local.open()
    try:
        await store.check()
        await until(has_begun.is_set)
        with locked(local.path):
            await put(store, Entry(1.0, spend={"api": Spend(1)}))
        await until(lambda: rows_in(local.path, "runs"))
    finally:
        may_end.set()


async def test_alone_it_batches_steps_but_nothing_weightier_and_a_newcomer_misses_none(local):
    def rows_written():
        """A snapshot, which may come at any change, deletes the rows before it."""
        with closing(sqlite3.connect(local.path)) as file:
            return file.execute("SELECT max(rowid) FROM runs").fetchone()[0]

    await put(store := local.open(), step(1))
    await until(lambda: local.opened[0].database.lease)
    await put(store, step(2))
    rows = rows_written()
    await store.admit("job", STEPS)
    await put(store, step(3))
    assert rows_written() == rows
    await store.admit("job", [StepCounter("run", 5)])
    await put(store, Entry(4.0, lane="chat", spend={"llm": Spend(1)}), STOP, RESUME, step(4))
    assert rows_written() == rows + 4
    other = local.open()
    assert numbers(await other.read("job")) == [1, 2, 3, 4]
    await put(other, STOP)
    assert not (await store.admit("job", STEPS)).reserved


async def test_alone_again_it_sees_what_was_written_meanwhile(local):
    await put(store := local.open(), step(1))
    await until(lambda: local.opened[0].database.lease)
    await put(store, step(2))
    await put(local.open(), STOP)
    await local.opened.pop().close()
    await until(lambda: local.opened[0].database.lease)
    assert not (await store.admit("job", STEPS)).reserved


async def test_a_file_that_is_found_damaged_is_set_aside(local, caplog):
    local.path.parent.mkdir()
    local.path.write_bytes(b"not a database" * 400)
    await asyncio.gather(*(put(local.open(), step(number)) for number in (1, 2)))
    assert sorted(numbers(await local.open().read("job"))) == [1, 2]
    assert local.path.with_suffix(".damaged").read_bytes() == b"not a database" * 400
    assert ["was damaged" in record.message for record in caplog.records] == [True]


async def test_damage_past_the_header_is_found_too(local, caplog):
    await put(local.open(), *map(step, range(1, 60)))
    await local.close()
    sound = local.path.read_bytes()
    local.path.write_bytes(sound[:8192] + b"\xa5" * (len(sound) - 8192))
    await put(local.open(), STOP)
    await local.close()
    assert (await local.open().read("job")).halts == STOP.halts
    assert ["was damaged" in record.message for record in caplog.records] == [True]


async def test_a_file_that_is_deleted_under_its_users_gets_their_halts_and_secret_back(local):
    unaware, store = local.open(), local.open()
    await put(unaware, step(1))
    await put(store, STOP)
    secret, epoch = await store.secret(), local.opened[0].database.epoch
    for path in local.path.parent.iterdir():
        path.unlink()
    await until(lambda: all(each.database.epoch != epoch for each in local.opened))
    await local.close()
    later = local.open()
    assert ((await later.read("job")).halts, await later.secret()) == (STOP.halts, secret)


async def test_a_run_that_cannot_be_decoded_starts_afresh_alone(local, caplog):
    await put(store := local.open(), step(1))
    await put(store, STOP, run="other")
    with closing(sqlite3.connect(local.path, isolation_level=None)) as file:
        file.execute("UPDATE runs SET value = x'c1' WHERE key = ?", (b"job",))
    await put(later := local.open(), step(2))
    assert (numbers(await local.open().read("job")), (await later.read("other")).halts) == ([2], STOP.halts)
    assert ["starts afresh" in record.message for record in caplog.records] == [True]


async def test_a_file_of_a_later_format_is_left_alone(local, caplog):
    local.path.parent.mkdir()
    with closing(sqlite3.connect(local.path)) as file:
        file.execute("PRAGMA user_version = 2")
    before = local.path.read_bytes()
    await put(store := local.open(), STOP)
    assert not (await store.admit("job", STEPS)).reserved
    await local.close()
    assert local.path.read_bytes() == before
    assert ["in format 2" in record.message for record in caplog.records] == [True]


async def test_what_has_expired_is_deleted(local):
    await put(store := local.open(), step(1))
    await put(store, STOP, run="halted")
    await store.keep_notes(b"chat", {b"slot": b"note"})
    for seconds, left in ((IDLE, [1, 1]), (HALTED, [0, 1]), (NOTES, [0, 0])):
        local.skip(seconds)
        await local.open().check()
        await until(lambda left=left: [rows_in(local.path, table) for table in ("runs", "notes")] == left)


async def test_past_its_size_it_gives_up_the_longest_idle_runs_but_no_halt(local):
    await put(store := local.open(), STOP)
    for number in range(2000):
        await put(store, step(1), run=f"run-{number}")
    await local.close()
    assert local.path.stat().st_size > 400_000
    await local.open(most_bytes=100_000).check()
    await until(lambda: rows_in(local.path, "runs") < 2000)
    await local.close()
    assert local.path.stat().st_size < 150_000
    store = local.open()
    assert [bool(await store.read(run)) for run in ("job", "run-0", "run-1999")] == [True, False, True]


async def test_a_long_run_keeps_few_rows_and_the_log_is_emptied(local):
    await local.open().check()  # So that it is not alone.
    await put(local.open(), *map(step, range(1, 1000)))
    assert rows_in(local.path, "runs") <= 128
    log = local.path.with_name("store.sqlite3-wal")
    assert log.stat().st_size > 4_000_000
    await until(lambda: log.stat().st_size < 100_000)


async def test_a_run_that_is_forgotten_starts_afresh_for_all(local):
    await put(store := local.open(), step(1), STOP)
    await store.admit("job", STEPS, despite_halts=True)
    await local.open().forget("job")
    assert await store.read("job") is None
    admission = await store.admit("job", STEPS)
    assert (admission.reserved, list(admission.counts), admission.state.steps) == (True, [1], 0)
