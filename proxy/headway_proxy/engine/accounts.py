"""Spend accounts as calls use them: waiting for room, and going on while the store fails."""

import asyncio
import logging
import random
from collections.abc import Callable
from contextlib import suppress
from weakref import WeakValueDictionary

from msgspec import Struct
from msgspec.structs import replace

from headway_proxy.protocols.messages import Reply
from headway_proxy.protocols.refusals import problem_reply
from headway_proxy.stores.accounts import NOTHING, Account, AccountChange, Amount, Balance
from headway_proxy.stores.base import Clock, Store, StoreError
from headway_proxy.stores.cache import Lru

_FIRST_POLL, _LAST_POLL = 0.01, 0.25  # Seconds. Room may come through another proxy, which says nothing.
_SAVE_EVERY = 1.0
_LONGEST_WAIT = 300.0  # The call that has the room may itself be waiting for this one.

_log = logging.getLogger("headway")


class NoRoomError(Exception):
    """A call cannot wait any longer for those in flight. No cap is spent, so its client should retry."""

    def reply(self) -> Reply:
        detail = f"Calls in flight have reserved what is left of a cap on spend, and {self}. Send it again."
        headers = [("Headway-Transport", "not-sent"), ("Retry-After", "1")]
        return problem_reply(503, "no-room", detail, proxy_error="proxy_internal_response", headers=headers)


class _Queue:
    """This process's calls that wait for room in one account, in the order of their coming."""

    def __init__(self) -> None:
        self.turn, self.has_news = asyncio.Lock(), asyncio.Event()


class _Unsaved(Struct):
    amount: Amount
    lifetime: float
    floor: Amount  # The store may come back empty.


class Accounts:
    def __init__(self, store: Store, clock: Clock, capacity: int, *, fail_closed: bool) -> None:
        self._store, self._clock, self._fail_closed = store, clock, fail_closed
        self._saved: Lru[str, Account] = Lru(capacity)  # As the store last had them.
        self._alone: Lru[str, Account] = Lru(capacity)  # As this process has kept them since it failed.
        self._unsaved: dict[str, _Unsaved] = {}
        self._queues: WeakValueDictionary[str, _Queue] = WeakValueDictionary()
        self._saving: asyncio.Task[None] | None = None
        self._is_closing = False

    def last_spent(self, key: str) -> Amount:
        """What this process has seen in the store, and can put back if the store loses it."""
        saved = self._saved.get(key)
        return saved.spent if saved and saved.expires > self._clock() else NOTHING

    async def reserve(self, key: str, next_try: Callable[[], AccountChange]) -> tuple[Balance, bool]:
        """Waits while only calls in flight take the room. Also returns whether it waited."""
        change = next_try()
        may_pass = key not in self._queues or change.limit == NOTHING or change.earlier_hops
        if may_pass and _is_final(balance := await self.update(key, change), change):
            return balance, False
        queue, pause = self._queues.setdefault(key, _Queue()), _FIRST_POLL
        deadline = self._clock() + _LONGEST_WAIT
        async with queue.turn:
            while True:
                queue.has_news.clear()
                if _is_final(balance := await self.update(key, next_try()), change):
                    return balance, True
                if self._is_closing:
                    raise NoRoomError("this proxy is shutting down, so this call was not sent")
                if self._clock() >= deadline:
                    raise NoRoomError(f"this call has waited {_LONGEST_WAIT:.0f} s, so it was not sent")
                with suppress(TimeoutError):
                    await asyncio.wait_for(queue.has_news.wait(), pause * random.uniform(0.5, 1))
                pause = min(2 * pause, _LAST_POLL)

    async def update(self, key: str, change: AccountChange) -> Balance:
        """While the store fails, this process keeps the account alone, and saves its charges later."""
        unsaved = self._unsaved.pop(key, None)
        whole = change
        if unsaved:
            whole = replace(
                change, charge=change.charge + unsaved.amount, floor=change.floor.at_least(unsaved.floor)
            )
        try:
            balance = await self._store.update_account(key, whole, self._clock())
        except StoreError:
            self._keep_unsaved(key, whole)
            if self._fail_closed and change.limit != NOTHING:
                raise
            alone = self._alone.get(key) or replace(self._saved.get(key) or Account())
            self._alone.put(key, alone)
            balance = alone.apply(change, self._clock())
        except asyncio.CancelledError:
            self._keep_unsaved(key, whole)  # Counted twice, at worst.
            raise
        else:
            self._saved.put(key, Account(balance.spent, balance.added, {}, self._clock() + change.lifetime))
            self._alone.pop(key)
        if change.reserve is None and (queue := self._queues.get(key)):
            queue.has_news.set()
        return balance

    def stop_waiting(self) -> None:
        self._is_closing = True

    async def close(self) -> None:
        if self._saving:
            self._saving.cancel()
            await asyncio.wait([self._saving])
        await self._save()
        if self._saving:
            self._saving.cancel()
        if self._unsaved:
            _log.error(
                "The store did not take the latest spend, so %d caps count too little.", len(self._unsaved)
            )

    def _keep_unsaved(self, key: str, change: AccountChange) -> None:
        if change.charge == NOTHING:
            return
        self._unsaved.setdefault(
            key, _Unsaved(NOTHING, change.lifetime, change.floor)
        ).amount += change.charge
        if self._saving is None or self._saving.done():
            self._saving = asyncio.create_task(self._keep_saving())

    async def _keep_saving(self) -> None:
        while self._unsaved:
            await asyncio.sleep(_SAVE_EVERY)
            await self._save()

    async def _save(self) -> None:
        for key, unsaved in list(self._unsaved.items()):
            await self.update(key, AccountChange(lifetime=unsaved.lifetime))


def _is_final(balance: Balance, change: AccountChange) -> bool:
    return balance.has_room or balance.spent.reaches(change.limit, balance.added)
