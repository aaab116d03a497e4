"""The list of runs. It is built from events, so no call waits for it."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING

from msgspec.structs import replace

from headway_detectors.judging.commands import Tick
from headway_proxy.admin.rows import BATCH, Listed, LocalRows, Rows, listed_from
from headway_proxy.engine.core import Services
from headway_proxy.engine.events import RunEvent
from headway_proxy.stores.base import Expiry, StoreError
from headway_proxy.stores.local import LocalStore

if TYPE_CHECKING:
    from headway_proxy.admin.redis_rows import RedisRows

_MOST_UNLISTED = 256
_NO_COMMAND = Tick(0.0)


class RunList:
    def __init__(self, services: Services) -> None:
        runs = services.config.runs
        self._bus, self._clock = services.bus, services.clock
        self._expiry, self._capacity = Expiry(runs.idle_expiry, runs.halted_expiry), runs.max_in_memory
        self._rows = Rows(self._capacity)
        self._unlisted: dict[str, RunEvent] = {}  # Each run's latest, while it has no findings.
        self._tools: defaultdict[str, set[str]] = defaultdict(set)  # Called since those became rows.
        self._unshared: dict[str, Listed] = {}
        self._fleet, self._epoch = self._join_fleet(services), b""
        self._writing, self._reading = asyncio.Lock(), asyncio.Lock()
        self._closing = asyncio.Event()
        services.bus.subscribe(self._consume)
        if self._fleet:
            services.stack.push_async_callback(
                self._close, asyncio.create_task(self._keep_sharing(self._fleet.share_every))
            )

    async def snapshot(self) -> tuple[list[Listed], bool]:
        """The rows, and whether they may be stale because the store did not answer."""
        self._catch_up()
        is_stale = not await self._read()
        return self._rows.all(), is_stale

    def forget(self, run_id: str) -> None:
        """For a run that the store turns out to have lost."""
        self._unlisted.pop(run_id, None)
        self._rows.pop(run_id)

    async def share(self) -> None:
        """Tell the fleet what has changed here. What the store does not take is kept for the next time."""
        if self._fleet is None:
            return
        self._catch_up()
        if self._epoch and self._epoch != self._fleet.epoch:  # The store has lost its list.
            self._unshared = {one.row.run: one for one in self._rows.all() if one.row.halts} | self._unshared
        self._epoch = self._fleet.epoch
        with suppress(StoreError):
            async with self._writing:
                waiting = iter(list(self._unshared.values()))
                while batch := list(islice(waiting, BATCH)):
                    await self._fleet.write(batch, self._clock())
                    for listed in batch:
                        if self._unshared.get(listed.row.run) is listed:
                            del self._unshared[listed.row.run]

    async def _read(self) -> bool:
        """Whether the store answered. A halt that the list shows must hold here if the store fails."""
        if self._fleet is None:
            return True
        async with self._reading:
            changed = []
            try:
                async for listed in self._fleet.changes():
                    known = self._rows.get(listed.row.run)
                    if listed.row.halts != (known.row.halts if known else []):
                        changed.append(listed.row.run)
                    merged = self._rows.merge(listed, self._clock())
                    if merged.row.tools != listed.row.tools:  # Redis keeps one proxy's row, whole.
                        self._share_later(Listed(merged.row, None))
            except StoreError:
                return False
            finally:
                await self._fleet.follow(changed)
        return True

    def _consume(self, events: Sequence[RunEvent]) -> None:
        """Most events are outdated by the run's next before anyone looks, so they never become rows."""
        for event in events:
            # Without the three fields that hold content.
            self._unlisted[event.run_id] = replace(event, command=_NO_COMMAND, observation=None, content=None)
            if event.intent:
                self._tools[event.run_id].add(event.intent.tool)
            if event.findings or len(self._unlisted) > _MOST_UNLISTED:
                self._list_the_rest()

    def _catch_up(self) -> None:
        self._bus.flush()
        self._list_the_rest()

    def _list_the_rest(self) -> None:
        now, events, tools = self._clock(), self._unlisted, self._tools
        self._unlisted, self._tools = {}, defaultdict(set)
        for run_id, event in events.items():
            listed = listed_from(event, tools[run_id], self._expiry)
            merged = self._rows.merge(listed, now)
            # Without an older mark, which in Redis would replace another proxy's later one.
            self._share_later(Listed(merged.row, listed.mark))

    def _share_later(self, listed: Listed) -> None:
        run_id, unshared = listed.row.run, self._unshared
        if self._fleet and (len(unshared) < self._capacity or run_id in unshared):
            unshared[run_id] = listed.merged_with(unshared.get(run_id))

    def _join_fleet(self, services: Services) -> "RedisRows | LocalRows | None":
        if isinstance(services.store, LocalStore):
            return LocalRows(services.store.database)
        if services.store.is_local:
            return None
        # Late, so that the other stores start without the Redis client.
        from headway_proxy.admin.redis_rows import RedisRows
        from headway_proxy.stores.redis import RedisStore

        assert isinstance(services.store, RedisStore)
        return RedisRows(services.store, self._expiry, 2 * self._capacity)

    async def _keep_sharing(self, every: float) -> None:
        is_last = False
        while not is_last:
            with suppress(TimeoutError):
                is_last = await asyncio.wait_for(self._closing.wait(), every)
            await self.share()
            if not (is_last or isinstance(self._fleet, LocalRows)):
                await self._read()  # For the halts, whether or not anyone looks at the list.

    async def _close(self, sharing: asyncio.Task[None]) -> None:
        self._closing.set()  # A cancellation could be swallowed by one of the client's own timeouts.
        await asyncio.wait([sharing])
