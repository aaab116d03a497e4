"""Plug-ins run in threads of their own, so that a slow one holds up only the calls that it is asked about.

The judge is synchronous. So a hook that does not answer at once abandons the work that asked it, which is
done again when the answer is there. Large results are read in threads too.
"""

import asyncio
import gc
import logging
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import ContextVar
from functools import cache
from queue import SimpleQueue
from typing import Any, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")
Answers = dict[Hashable, Any]

TIME_LIMIT = 5.0  # Seconds, as are the next three.
_AT_ONCE = 0.001
_FOR_THE_RECORD = 0.1  # For work that cannot be done again, which keeps the event loop waiting.
_REST = 30.0  # How long a hook that ran out of time is left out.
_THREADS = 16  # For each hook.
READ_IN_PLACE = 16 * 1024  # A larger result is read in a thread, so that other calls go on meanwhile.

# They share the GIL with the event loop, so more would only hold it up.
_readers = ThreadPoolExecutor(2, "reader")
_turns: WeakValueDictionary[tuple[asyncio.AbstractEventLoop, str], asyncio.Lock] = WeakValueDictionary()

_answers: ContextVar[Answers | None] = ContextVar("answers", default=None)
_log = logging.getLogger("headway")


class NotYetError(Exception):
    def __init__(self, threads: "_Threads", key: Hashable, future: Future[Any]) -> None:
        self._threads, self._key, self._future = threads, key, future

    async def wait(self, answers: Answers) -> None:
        try:
            answers[self._key] = await asyncio.wait_for(asyncio.wrap_future(self._future), TIME_LIMIT)
        except TimeoutError:
            answers[self._key] = None
            self._threads.give_up()


def with_answers(answers: Answers, work: Callable[..., T], *arguments: object) -> T:
    """Raises `NotYetError` if the work needs an answer that is not among them, and does not come at once."""
    token = _answers.set(answers)
    try:
        return work(*arguments)
    finally:
        _answers.reset(token)


async def awaiting_plugins(work: Callable[..., T], *arguments: object, run: str = "", size: int = 0) -> T:
    """For work that may ask plug-ins, and changes nothing. `size` is that of the result that it reads."""
    answers: Answers = {}
    while True:
        try:
            if size <= READ_IN_PLACE:
                return with_answers(answers, work, *arguments)
            loop = asyncio.get_running_loop()
            # A run has one place in the threads' queue, so its burst never stands before another run.
            async with _turns.setdefault((loop, run), asyncio.Lock()):
                return await loop.run_in_executor(
                    _readers, _without_gc, with_answers, answers, work, *arguments
                )
        except NotYetError as slow:
            await slow.wait(answers)


def _without_gc(work: Callable[..., T], *arguments: object) -> T:
    """Decoded JSON has no cycles and is soon freed. Searching it for garbage can double the cost."""
    gc.disable()
    try:
        return work(*arguments)
    finally:
        gc.enable()


class _Threads:
    """Daemons, unlike an executor's, so that a hook that never returns lets the process exit."""

    def __init__(self, hook: str) -> None:
        self._hook = hook
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = SimpleQueue()
        self._rests_until = self._holds_nothing_up_until = 0.0
        for _ in range(_THREADS):
            threading.Thread(target=self._work, daemon=True).start()

    def ask(self, subject: str, job: Callable[[], T]) -> T | None:
        answers, key, now = _answers.get(), (self._hook, subject), time.monotonic()
        if answers and key in answers:
            known: T | None = answers[key]
            return known
        if now < self._rests_until or (answers is None and now < self._holds_nothing_up_until):
            return None
        future: Future[T] = Future()
        self._jobs.put((job, future))
        if wait([future], _FOR_THE_RECORD if answers is None else _AT_ONCE).done:
            return future.result()
        if answers is not None:
            raise NotYetError(self, key, future)
        future.cancel()
        self._holds_nothing_up_until = now + _REST
        return None

    def give_up(self) -> None:
        if time.monotonic() >= self._rests_until:
            self._rests_until = time.monotonic() + _REST
            _log.error("%s gave no answer in %g s, and is left out for %g s.", self._hook, TIME_LIMIT, _REST)

    def _work(self) -> None:
        while True:
            job, future = self._jobs.get()
            if future.set_running_or_notify_cancel():
                future.set_result(job())  # A hook's own faults never get this far.


_threads_of = cache(_Threads)


def in_threads(hook: str, subject: str, job: Callable[[], T]) -> T | None:
    return _threads_of(hook).ask(subject, job)
