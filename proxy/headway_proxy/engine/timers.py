"""What time alone does to a run: a timed pause ends, or the run turns out to have gone silent.

Every proxy that has seen a run keeps an eye on it. The store lets only one of them commit the change.
"""

import asyncio
import logging
from collections.abc import Sequence
from math import inf

from msgspec import Struct

from headway_detectors.judging.commands import CheckSilence
from headway_detectors.state.halts import Status
from headway_detectors.state.interventions import Finding
from headway_proxy.config import Config, Policies
from headway_proxy.engine.core import Services
from headway_proxy.engine.events import RunEvent
from headway_proxy.stores.base import StoreError

_TICK = 0.2  # Real seconds between looks at the clock, which need not be the real one.
_AFTER_A_FAULT = 5.0

_log = logging.getLogger("headway")


class _Timer(Struct, gc=False):
    due: float
    limit: float  # How long the run may be silent.


class Timers:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._limits: dict[str | None, float] = {}
        self._timers: dict[str, _Timer] = {}  # The longest idle comes first.
        self._soonest = inf
        self._configure(services.config)
        services.on_reload.append(self._configure)

    def _configure(self, config: Config) -> None:
        self._config, policies = config, Policies(config)
        # A call in flight may have a profile that has gone, so those are kept.
        self._limits |= {name: _silence_limit(policies, name) for name in (None, *config.profiles)}
        self._minds_silence = min(self._limits.values()) < inf

    def __call__(self, events: Sequence[RunEvent]) -> None:
        for event in events:
            if (self._minds_silence or event.findings) and not event.entry.review:
                limit = self._limit_of(event)
                self._set(event.run_id, _next_look(event.status, event.findings, event.at + limit), limit)

    async def keep_time(self) -> None:
        while True:
            await asyncio.sleep(_TICK)
            now = self._services.clock()
            if now < self._soonest:
                continue
            for run_id, timer in [each for each in self._timers.items() if each[1].due <= now]:
                due = await self._look_at(run_id, timer.limit)
                if self._timers.get(run_id) is timer:  # Otherwise an event has brought later news.
                    self._set(run_id, due, timer.limit)
                await asyncio.sleep(0)
            self._soonest = min((timer.due for timer in self._timers.values()), default=inf)

    def _limit_of(self, event: RunEvent) -> float:
        if event.content:
            return self._limits[event.content.profile]
        if timer := self._timers.get(event.run_id):
            return timer.limit
        return self._limits[self._config.profile_for(event.run_id, None)]

    def _set(self, run_id: str, due: float, limit: float) -> None:
        """A timer that is never due still keeps the limit, which may have come by a request's header."""
        timers = self._timers
        timers.pop(run_id, None)
        timers[run_id] = _Timer(due, limit)
        if due < self._soonest:
            self._soonest = due
        if len(timers) > 2 * self._services.config.runs.max_in_memory:
            # Halved at once, so that the cost is spread. Those that are never due go first.
            ranked = sorted(timers, key=lambda name: timers[name].due < inf)
            for name in ranked[: len(ranked) // 2]:
                del timers[name]

    async def _look_at(self, run_id: str, limit: float) -> float:
        """Returns when to look again."""
        services = self._services
        try:
            state = await services.engine.read(run_id)
            if state is None:
                return inf
            check = CheckSilence(services.clock(), limit)
            if (await services.engine.run_service.execute(run_id, check)).entry:
                return inf
            return _next_look(state.status, state.operator.findings, state.last_heard + limit)
        except StoreError:
            return services.clock() + _AFTER_A_FAULT
        except Exception as error:
            _log.error("A run's timer failed with %s.", type(error).__name__)
            return inf


def _silence_limit(policies: Policies, profile: str | None) -> float:
    budgets = policies.for_call(profile, "", ()).limits.budgets
    return min((budget.max_time_without_progress or inf for budget in budgets), default=inf)


def _next_look(status: Status, findings: Sequence[Finding], silent_at: float) -> float:
    may_go_silent = status is Status.RUNNING and all(finding.observed for finding in findings)
    return min([silent_at if may_go_silent else inf, *(one.verdict.until or inf for one in findings)])
