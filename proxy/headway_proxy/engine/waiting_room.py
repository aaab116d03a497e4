"""Keep a call to a paused run waiting, so that its agent carries on by itself once a person approves."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from msgspec import Struct

from headway_detectors.verdict import Decision, Scope, Verdict
from headway_proxy.engine.referee import Referee
from headway_proxy.messages import Reply
from headway_proxy.stores.base import Clock, StoreError

_LOOK_EVERY = 0.25  # Seconds. The resume may come through another proxy, so only the store can tell of it.
_SEATS = 2048


class Refused(Struct, frozen=True):
    reply: Reply
    run_id: str
    verdict: Verdict
    hold: float | None  # Seconds that the call may wait for a pause to end.


class WaitingRoom:
    def __init__(self, referee: Referee, clock: Clock) -> None:
        self._referee, self._clock = referee, clock
        self._closed = asyncio.Event()
        self.free_seats = _SEATS

    def close(self) -> None:
        """Refuse the calls that are waiting, as the proxy shuts down."""
        self._closed.set()

    async def wait_out(self, refused: Refused, on_hold: Callable[[], object] | None = None) -> bool:
        """Whether the pause ended, or the run was stopped, while the call could still be held."""
        verdict = refused.verdict
        if refused.hold is None or verdict.decision is not Decision.PAUSE or not self.free_seats:
            return False
        deadline = self._clock() + refused.hold
        if verdict.until is not None and verdict.until > deadline:
            return False
        if on_hold:
            on_hold()
        self.free_seats -= 1
        try:
            return await self._wait_until(deadline, refused)
        finally:
            self.free_seats += 1

    async def _wait_until(self, deadline: float, refused: Refused) -> bool:
        while (now := self._clock()) < deadline and not self._closed.is_set():
            if await self._is_settled(refused, now):
                return True
            with suppress(TimeoutError):
                await asyncio.wait_for(self._closed.wait(), min(_LOOK_EVERY, deadline - now))
        return False

    async def _is_settled(self, refused: Refused, now: float) -> bool:
        try:
            state = await self._referee.read(refused.run_id, now)
        except StoreError:
            return False  # Failing open here would send a call that is waiting for approval.
        standing = [halt.verdict for halt in state.halts] if state else []
        is_stopped = any(one.decision is Decision.STOP and one.scope is Scope.RUN for one in standing)
        return is_stopped or refused.verdict not in standing
