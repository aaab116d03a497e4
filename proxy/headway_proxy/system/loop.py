"""The event loop that commands run on, and the interpreter's settings that keep it responsive."""

import gc
import sys
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:  # asyncio is imported late, so that --help does not wait for it.
    from asyncio import Task

# Net new containers between collections. Higher saves little more CPU, and makes each pause longer.
_YOUNG_OBJECTS = 2000
# The loop gives up the GIL at each system call. While a thread judges a large result, it waits this long.
_SWITCH_SECONDS = 0.0002
# Once a block this large has been freed, glibc keeps up to twice as much free memory (mallopt(3)). Otherwise
# it returns each large body's to the system, and faulting that in again is a fifth of the next one's cost.
_FREED_BLOCK = 8_000_000

T = TypeVar("T")


def run_to_the_end(work: Coroutine[Any, Any, T]) -> T:
    if sys.platform == "win32":
        from asyncio import run
    else:
        from uvloop import run
    return run(work)


async def cancel_and_wait(*tasks: "Task[Any]") -> None:
    from asyncio import wait

    for task in tasks:
        while task.cancel():  # A library's own timeout can swallow a cancellation.
            await wait([task], timeout=0.1)


def tune_for_serving() -> None:
    """Call it once everything is loaded: what exists by then is never searched for garbage again."""
    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS)
    sys.setswitchinterval(_SWITCH_SECONDS)
    bytes(_FREED_BLOCK)
