"""Announce each finding once, and then its end.

Only the proxy that raised a finding has its event, so that proxy delivers it. Afterwards it marks the finding
as alerted in the store, which hands it over: whichever proxy resolves a marked finding announces that. If the
finding is gone before it can be marked, the first proxy itself tells those whom it has reached.
"""

import asyncio
import logging
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from msgspec.structs import replace

from headway_detectors.state.halts import Event
from headway_detectors.state.interventions import Finding, Intervention
from headway_detectors.state.run import Entry, RunState
from headway_proxy.engine.core import Services
from headway_proxy.engine.events import Kind, RunEvent
from headway_proxy.engine.timers import read_up_to_date
from headway_proxy.outputs.metrics import Tally
from headway_proxy.outputs.public import describe_event, signal_of
from headway_proxy.outputs.webhooks import GIVE_UP_AFTER, Notice, Receiver, wait_for_any
from headway_proxy.relay.outbound import Egress
from headway_proxy.stores.base import StoreError

_MOST_OPEN = 5000
_ABANDONED_AFTER = 3 * GIVE_UP_AFTER  # By then the proxy that raised a finding has stopped trying.
_STORE_RETRY = 2.0
_LAST_CHANCE = 1.5  # Seconds, at shutdown.
_HAND_OVER = 0.5
_ENDINGS = {
    Event.RESUME: "The run was resumed.",
    Event.PAUSE: "The run was paused.",
    Event.STOP: "The run was stopped.",
    Event.PROGRESS: "The run reported progress.",
    Event.COMPLETE: "The run was completed.",
}
_NO_LONGER = "The finding no longer stands."

_log = logging.getLogger("headway")

T = TypeVar("T")


class _Case:
    """A finding that this proxy is announcing."""

    def __init__(self, notice: Notice) -> None:
        self.notice = notice
        self.ending = replace(notice, event=None, resolution=_NO_LONGER)
        self.ended = asyncio.Event()

    def find_in(self, state: RunState | None) -> Finding | None:
        own = self.notice.finding
        standing = state.operator.findings if state else ()
        found = next((each for each in standing if (each.number, each.at) == (own.number, own.at)), None)
        if found is None and not self.ended.is_set():
            orders = state.operator.interventions[-1:] if state else ()
            if orders and orders[0].at >= own.at:
                self.ending = replace(self.ending, resolution=_ending_by(orders[0]))
            self.ended.set()
        return found


class Alerts:
    def __init__(self, services: Services, results: Tally) -> None:
        self._services, settings = services, services.config.alerts
        self._delay, egress = settings.delay, Egress(services.config.outbound)
        self._receivers = [
            Receiver(number, webhook, settings.dashboard_url, egress, results)
            for number, webhook in enumerate(settings.webhooks)
        ]
        self._cases: dict[tuple[str, int, float], _Case] = {}
        self._jobs: set[asyncio.Task[Any]] = set()
        self._deliveries: set[asyncio.Task[Any]] = set()
        self._closing = asyncio.Event()

    def __call__(self, events: Sequence[RunEvent]) -> None:
        for event in events:
            for finding in event.resolved:
                self._end(event, finding)
            for finding in event.findings:
                if finding in event.raised:
                    self._open(Notice(event.run_id, finding, event.observed, describe_event(event)))
                elif not finding.alerted and event.at - finding.at > self._delay + _ABANDONED_AFTER:
                    self._open(Notice(event.run_id, finding, event.observed, None), abandoned=True)

    async def close(self) -> None:
        """Whatever is waiting gets one more attempt, at once."""
        self._closing.set()
        for seconds, overdue in ((_LAST_CHANCE, self._deliveries), (_HAND_OVER, self._jobs)):
            if self._jobs:
                await asyncio.wait(self._jobs, timeout=seconds)
            for task in overdue:
                task.cancel()
        for task in self._deliveries:
            task.cancel()
        await asyncio.gather(*self._jobs, *self._deliveries, return_exceptions=True)
        for receiver in self._receivers:
            await receiver.close()

    def _open(self, notice: Notice, *, abandoned: bool = False) -> None:
        key = (notice.run_id, notice.finding.number, notice.finding.at)
        if key not in self._cases and self._has_room_for(notice):
            case = self._cases[key] = _Case(notice)
            job = _start(self._adopt(case) if abandoned else self._announce(case), self._jobs)
            job.add_done_callback(lambda _: self._cases.pop(key))

    def _end(self, event: RunEvent, finding: Finding) -> None:
        ending = Notice(event.run_id, finding, event.observed, describe_event(event), _ending_of(event))
        if case := self._cases.get((event.run_id, finding.number, finding.at)):
            case.ending = ending
            case.ended.set()
        if finding.alerted and self._has_room_for(ending):
            _start(self._deliver(ending, self._receivers), self._jobs)

    def _has_room_for(self, notice: Notice) -> bool:
        if len(self._jobs) < _MOST_OPEN:
            return True
        for receiver in self._receivers:
            receiver.give_up(notice, f"{_MOST_OPEN} others are waiting")
        return False

    async def _announce(self, case: _Case) -> None:
        await wait_for_any(self._delay, case.ended, self._closing)
        reached = await self._deliver(case.notice, self._receivers, case)
        if not reached:
            return
        for _ in range(int(GIVE_UP_AFTER / _STORE_RETRY)):
            with suppress(StoreError):
                if await self._mark(case):
                    return
                break
            if case.ended.is_set() or self._closing.is_set():
                break
            await wait_for_any(_STORE_RETRY, case.ended, self._closing)
        if case.ended.is_set():
            await self._deliver(case.ending, reached)

    async def _adopt(self, case: _Case) -> None:
        """Any proxy may come upon an abandoned finding, so here the mark comes first, as a claim."""
        with suppress(StoreError):
            if await self._mark(case):
                await self._deliver(case.notice, self._receivers, case)

    async def _mark(self, case: _Case) -> bool:
        def propose(state: RunState) -> Entry | None:
            finding = case.find_in(state)
            if finding is None or finding.alerted:
                return None
            return Entry(state.updated_at, state.verdict, alerted=finding.number)

        await self._services.store.read(case.notice.run_id)  # A proposal of nothing is not checked.
        return await self._services.engine.run_service.commit(case.notice.run_id, propose) is not None

    async def _deliver(
        self, notice: Notice, receivers: Sequence[Receiver], case: _Case | None = None
    ) -> list[Receiver]:
        """Returns those that it reached. With a case, it tries only while that stands."""
        ended = case.ended if case else asyncio.Event()

        async def is_wanted() -> bool:
            if case and not ended.is_set():
                with suppress(StoreError):  # A stale alert is better than none.
                    case.find_in(await read_up_to_date(self._services, notice.run_id))
            return not ended.is_set()

        async def rest(seconds: float) -> bool:
            if self._closing.is_set():
                return False
            await wait_for_any(seconds, ended, self._closing)
            return True

        tasks = [_start(each.deliver(notice, is_wanted, rest), self._deliveries) for each in receivers]
        outcomes = await asyncio.gather(*tasks, return_exceptions=True)
        return [each for each, outcome in zip(receivers, outcomes, strict=True) if outcome is True]


def _start(work: Coroutine[Any, Any, T], tasks: set[asyncio.Task[Any]]) -> asyncio.Task[T]:
    def finish(task: asyncio.Task[T]) -> None:
        tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            _log.error("An alert failed with %s.", type(error).__name__)

    task = asyncio.create_task(work)
    tasks.add(task)
    task.add_done_callback(finish)
    return task


def _ending_of(event: RunEvent) -> str:
    if event.entry.intervention:
        return _ending_by(event.entry.intervention)
    if event.kind is Kind.SIGNAL:
        return signal_of(event)[1] or _NO_LONGER
    return "A later finding has taken its place." if event.raised else "The run has made another call."


def _ending_by(order: Intervention) -> str:
    return f"{_ENDINGS.get(order.event, '')} {order.cause}".strip() or _NO_LONGER
