"""The event loop that commands run on."""

import sys
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


def run_to_the_end(work: Coroutine[Any, Any, T]) -> T:
    if sys.platform == "win32":
        from asyncio import run
    else:
        from uvloop import run
    return run(work)
