"""Announce each finding once, and then its end.

Only the proxy that raised a finding has its event, so that proxy delivers it. Afterwards it marks the finding
as alerted in the store, which hands it over: whichever proxy resolves a marked finding announces that. If the
finding is gone before it can be marked, the first proxy itself tells those whom it has reached.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from msgspec.structs import replace
from prometheus_client import Counter

from headway_detectors.judging.commands import MarkAlerted
from headway_detectors.state.halts import Event
from headway_detectors.state.interventions import Finding, Intervention
from headway_detectors.state.run import RunState
from headway_detectors.verdict import Reason
from headway_proxy.engine.accounts import NoRoomError
from headway_proxy.engine.core import Services
from headway_proxy.engine.events import Kind, RunEvent
from headway_proxy.outputs.public import Document, describe_event, signal_of
from headway_proxy.outputs.webhooks import GIVE_UP_AFTER, Alert, WebhookClient
from headway_proxy.relay.outbound import Egress
from headway_proxy.stores.accounts import NOTHING, AccountChange, Amount
from headway_proxy.stores.base import StoreError

_MOST_OPEN = 5000
_ABANDONED_AFTER = 3 * GIVE_UP_AFTER  # By then the proxy that raised a finding has stopped trying.
_STORE_RETRY = 2.0
_DELIVERY_GRACE = 1.5  # Seconds at shutdown, for the last deliveries.
_HAND_OVER_GRACE = 0.5  # And then for marking them in the store.
_ENDINGS = {
    Event.RESUME: "The run was resumed.",
    Event.PAUSE: "The run was paused.",
    Event.STOP: "The run was stopped.",
    Event.PROGRESS: "The run reported progress.",
    Event.COMPLETE: "The run was completed.",
}
_NO_LONGER = "The finding no longer stands."
_ONE_ALERT = Amount(tokens=1)

_log = logging.getLogger("headway")

T = TypeVar("T")


class _OpenAlert:
    """A finding that this proxy is announcing."""

    def __init__(self, alert: Alert) -> None:
        self.alert = alert
        self.ending = replace(alert, event=None, resolution=_NO_LONGER)
        self.ended = asyncio.Event()

    def find_in(self, state: RunState | None) -> Finding | None:
        own = self.alert.finding
        standing = state.operator.findings if state else ()
        found = next((each for each in standing if (each.number, each.at) == (own.number, own.at)), None)
        if found is None and not self.ended.is_set():
            actions = state.operator.interventions[-1:] if state else ()
            if actions and actions[0].at >= own.at:
                self.ending = replace(self.ending, resolution=_ending_by(actions[0]))
            self.ended.set()
        return found


class Alerts:
    def __init__(self, services: Services, results: Counter) -> None:
        self._services, settings = services, services.config.alerts
        self._delay, egress = settings.delay, Egress(services.config.outbound)
        self._webhooks = [
            WebhookClient(number, webhook, settings.dashboard_url, egress, results)
            for number, webhook in enumerate(settings.webhooks)
        ]
        self._open_alerts: dict[tuple[str, int, float], _OpenAlert] = {}
        self._jobs: set[asyncio.Task[Any]] = set()
        self._deliveries: set[asyncio.Task[Any]] = set()
        self._closing = asyncio.Event()

    def __call__(self, events: Sequence[RunEvent]) -> None:
        for event in events:
            for finding in event.resolved:
                self._end(event, finding)
            for finding in event.findings:
                if finding in event.raised:
                    self._open(_alert(event, finding, describe_event(event)))
                elif not finding.alerted and event.at - finding.at > self._delay + _ABANDONED_AFTER:
                    self._open(_alert(event, finding, None), abandoned=True)

    async def close(self) -> None:
        """Whatever is waiting gets one more attempt, at once."""
        self._closing.set()
        for seconds, overdue in ((_DELIVERY_GRACE, self._deliveries), (_HAND_OVER_GRACE, self._jobs)):
            if self._jobs:
                await asyncio.wait(self._jobs, timeout=seconds)
            for task in overdue:
                task.cancel()
        for task in self._deliveries:
            task.cancel()
        await asyncio.gather(*self._jobs, *self._deliveries, return_exceptions=True)
        for webhook in self._webhooks:
            await webhook.close()

    def _open(self, alert: Alert, *, abandoned: bool = False) -> None:
        key = (alert.run_id, alert.finding.number, alert.finding.at)
        if key not in self._open_alerts and self._has_room_for(alert):
            opened = self._open_alerts[key] = _OpenAlert(alert)
            job = _start(self._adopt(opened) if abandoned else self._announce(opened), self._jobs)
            job.add_done_callback(lambda _: self._open_alerts.pop(key))

    def _end(self, event: RunEvent, finding: Finding) -> None:
        ending = _alert(event, finding, describe_event(event), _ending_of(event))
        if opened := self._open_alerts.get((event.run_id, finding.number, finding.at)):
            opened.ending = ending
            opened.ended.set()
        if finding.alerted and self._has_room_for(ending):
            _start(self._deliver(ending, self._webhooks), self._jobs)

    def _has_room_for(self, alert: Alert) -> bool:
        if len(self._jobs) < _MOST_OPEN:
            return True
        for webhook in self._webhooks:
            webhook.give_up(alert, f"{_MOST_OPEN} others are waiting")
        return False

    async def _announce(self, opened: _OpenAlert) -> None:
        await _wait_for_any(self._delay, opened.ended, self._closing)
        reached = await self._once(opened, lambda: self._deliver(opened.alert, self._webhooks, opened))
        if not reached:
            return
        for _ in range(int(GIVE_UP_AFTER / _STORE_RETRY)):
            with suppress(StoreError):
                if await self._mark(opened):
                    return
                break
            if opened.ended.is_set() or self._closing.is_set():
                break
            await _wait_for_any(_STORE_RETRY, opened.ended, self._closing)
        if opened.ended.is_set():
            await self._deliver(opened.ending, reached)

    async def _adopt(self, opened: _OpenAlert) -> None:
        """Any proxy may come upon an abandoned finding, so here the mark comes first, as a claim."""

        async def claim_and_deliver() -> list[WebhookClient]:
            with suppress(StoreError):
                if await self._mark(opened):
                    return await self._deliver(opened.alert, self._webhooks, opened)
            return []

        await self._once(opened, claim_and_deliver)

    async def _once(
        self, opened: _OpenAlert, deliver: Callable[[], Awaitable[list[WebhookClient]]]
    ) -> list[WebhookClient]:
        """A spent quota pauses many runs with one verdict. They share an account that allows one alert."""
        verdict, accounts = opened.alert.finding.verdict, self._services.engine.caps.accounts
        if verdict.reason != Reason.QUOTA or verdict.until is None:
            return await deliver()
        key, lifetime = f"alert\0{verdict.detail}", max(verdict.until - self._services.clock(), 1)
        claim = AccountChange(lifetime=lifetime, holder=opened.alert.id.encode())
        try:
            balance, _ = await accounts.reserve(
                key, lambda: replace(claim, reserve=_ONE_ALERT, limit=_ONE_ALERT)
            )
        except NoRoomError:
            return []
        except StoreError:
            return await deliver()
        if not balance.has_room:
            return []
        reached = await deliver()
        await accounts.update(key, replace(claim, floor=_ONE_ALERT if reached else NOTHING))
        return reached

    async def _mark(self, opened: _OpenAlert) -> bool:
        def mark(state: RunState) -> MarkAlerted | None:
            return MarkAlerted(finding.number) if (finding := opened.find_in(state)) else None

        await self._services.store.read(opened.alert.run_id)  # A proposal of nothing is not checked.
        return (await self._services.engine.run_service.execute(opened.alert.run_id, mark)).entry is not None

    async def _deliver(
        self, alert: Alert, webhooks: Sequence[WebhookClient], opened: _OpenAlert | None = None
    ) -> list[WebhookClient]:
        """Returns those that it reached. An open alert is tried only while its finding stands."""
        ended = opened.ended if opened else asyncio.Event()

        async def is_wanted() -> bool:
            if opened and not ended.is_set():
                with suppress(StoreError):  # A stale alert is better than none.
                    opened.find_in(await self._services.engine.read(alert.run_id))
            return not ended.is_set()

        async def back_off(seconds: float) -> bool:
            if self._closing.is_set():
                return False
            await _wait_for_any(seconds, ended, self._closing)
            return True

        tasks = [_start(each.deliver(alert, is_wanted, back_off), self._deliveries) for each in webhooks]
        outcomes = await asyncio.gather(*tasks, return_exceptions=True)
        return [each for each, outcome in zip(webhooks, outcomes, strict=True) if outcome is True]


def _start(work: Coroutine[Any, Any, T], tasks: set[asyncio.Task[Any]]) -> asyncio.Task[T]:
    def finish(task: asyncio.Task[T]) -> None:
        tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            _log.error("An alert failed with %s.", type(error).__name__)

    task = asyncio.create_task(work)
    tasks.add(task)
    task.add_done_callback(finish)
    return task


async def _wait_for_any(seconds: float, *events: asyncio.Event) -> None:
    waits = [asyncio.create_task(event.wait()) for event in events]
    try:
        await asyncio.wait(waits, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()


def _alert(
    event: RunEvent, finding: Finding, described: Document | None, resolution: str | None = None
) -> Alert:
    return Alert(event.run_id, finding, event.observed or finding.observed, described, resolution, event.team)


def _ending_of(event: RunEvent) -> str:
    if event.entry.intervention:
        return _ending_by(event.entry.intervention)
    if event.kind is Kind.SIGNAL:
        return signal_of(event)[1] or _NO_LONGER
    return "A later finding has taken its place." if event.raised else "The run has made another call."


def _ending_by(action: Intervention) -> str:
    return f"{_ENDINGS.get(action.event, '')} {action.cause}".strip() or _NO_LONGER
