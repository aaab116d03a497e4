"""Runs take turns at the threads that read large results."""

import asyncio
import threading

from headway_proxy.engine.plugin_threads import READ_IN_PLACE, awaiting_plugins
from tests.harness import PATIENCE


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
