"""Hands events to their consumers once the request that brought them has been answered."""

import asyncio
import logging
from collections.abc import Callable, Sequence

from headway_proxy.events.record import RunEvent

Consumer = Callable[[Sequence[RunEvent]], None]  # It must not wait; slow work goes to a task of its own.

_log = logging.getLogger("headway")


class EventBus:
    def __init__(self) -> None:
        self._consumers: list[Consumer] = []
        self._waiting: list[RunEvent] = []
        self._failed: set[Consumer] = set()

    def subscribe(self, consumer: Consumer) -> None:
        self._consumers.append(consumer)

    def publish(self, event: RunEvent) -> None:
        if not self._waiting:
            asyncio.get_running_loop().call_soon(self.flush)
        self._waiting.append(event)

    def flush(self) -> None:
        events, self._waiting = self._waiting, []
        for consume in self._consumers if events else ():
            try:
                consume(events)
            except Exception as error:
                if consume not in self._failed:  # Once, since it may fail on every call.
                    self._failed.add(consume)
                    _log.error("An output of events failed with %s: %r", type(error).__name__, consume)
