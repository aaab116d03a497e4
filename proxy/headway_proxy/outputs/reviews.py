"""Put the questions that this proxy's entries call for, and bring the answers back to their runs."""

import asyncio
import logging
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from headway_detectors.judging.commands import SecondOpinion
from headway_detectors.judging.reviews import SHOWN_STEPS
from headway_detectors.state.reviews import FAILED
from headway_detectors.state.steps import Step
from headway_proxy.engine.core import Services
from headway_proxy.engine.events import RunEvent
from headway_proxy.outputs.reviewer import OWN_RUN, Reviewer, excerpt_of, stand_ins, transcript, wants_excerpt
from headway_proxy.stores.base import StoreError
from headway_proxy.stores.cache import Lru

_MOST_LANES = 2048

_Excerpts = dict[int, tuple[str, str]]  # By a step's number.

_log = logging.getLogger("headway")


class Reviews:
    def __init__(self, services: Services) -> None:
        self._services, self._reviewer = services, Reviewer(services.config)
        self._excerpts: Lru[tuple[str, float, str], _Excerpts] = Lru(_MOST_LANES)
        self._tasks: set[asyncio.Task[None]] = set()

    def __call__(self, events: Sequence[RunEvent]) -> None:
        for event in events:
            entry, step, content = event.entry, event.entry.step, event.content
            if not (wants_excerpt(entry) and step and content) or event.run_id == OWN_RUN:
                continue
            key, run = (event.run_id, event.started_at, entry.lane), content.run
            excerpts = self._excerpts.get(key) or {}
            redactor = run.redactor(content.call, stand_ins(run.prints))
            excerpts[step.number] = excerpt_of(content.call, content.result, redactor)
            if len(excerpts) > SHOWN_STEPS:
                del excerpts[next(iter(excerpts))]
            self._excerpts.put(key, excerpts)
            if entry.asks_for_review:
                task = asyncio.create_task(
                    self._ask(event.run_id, entry.lane, step, dict(excerpts), run.keeps_summaries)
                )
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)

    async def close(self) -> None:
        """The judge gives up a question that is never answered."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _ask(
        self, run_id: str, lane: str, step: Step, excerpts: Mapping[int, tuple[str, str]], keeps_why: bool
    ) -> None:
        services = self._services
        try:
            state = await services.store.read(run_id)
            earlier = [one for one in state.lane(lane).steps if one.number < step.number] if state else []
            review = await self._reviewer.ask(lane, step, transcript([*earlier, step], excerpts))
            why = review.why if keeps_why or review.verdict == FAILED else ""
            await services.engine.run_service.execute(
                run_id, SecondOpinion(replace(review, at=services.clock(), why=why))
            )
        except StoreError:
            _log.warning("A second opinion was lost, because the store failed.")
