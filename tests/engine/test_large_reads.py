"""Runs take turns at the threads that read large results, and no result is kept."""

import asyncio
import gc
import json
import threading

from headway_detectors.features import sketches
from headway_proxy.engine.context import CapturedCall
from headway_proxy.engine.plugin_threads import READ_IN_PLACE, awaiting_plugins
from tests.harness import PATIENCE, Answer
from tests.judging.test_large_results import rows


async def test_a_burst_of_one_run_is_read_in_order_and_keeps_no_other_run_waiting():
    may_end, begun = threading.Event(), []

    def read(number):
        begun.append(number)
        may_end.wait()

    def large(run, *work):
        return asyncio.ensure_future(awaiting_plugins(*work, run=run, size=READ_IN_PLACE + 1))

    burst = [large("heavy", read, number) for number in range(50)]
    try:
        assert await asyncio.wait_for(large("other", str.upper, "read"), PATIENCE) == "READ"
    finally:
        may_end.set()
        await asyncio.gather(*burst)
    assert begun == list(range(50))
    assert gc.isenabled()


async def test_a_large_result_is_added_up_only_when_it_has_changed_and_never_on_the_event_loop(
    each_rig, monkeypatch
):
    threads, add_up = [], sketches.column_sums

    def watched(*arguments):
        threads.append(threading.current_thread())
        return add_up(*arguments)

    monkeypatch.setattr(sketches, "column_sums", watched)
    proxy = await each_rig.start()
    for load in (1, 1, 7, 3):
        await proxy.call(answer=Answer(json.dumps(rows(load=load)).encode()))
    assert len(threads) == 2
    assert threading.current_thread() not in threads


async def test_a_result_is_freed_once_the_outputs_have_had_it(rig):
    proxy = await rig.start()
    await proxy.call(answer=Answer(b"the first run's result"), run="first")
    await proxy.call(run="second")
    gc.collect()
    kept = [one.result.body for one in gc.get_objects() if type(one) is CapturedCall]
    assert b"the first run's result" not in kept
