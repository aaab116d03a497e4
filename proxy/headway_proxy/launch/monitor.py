"""Polls the run's state while its command lives."""

import time
from contextlib import suppress

from headway_detectors.features.observation import DIRECT
from headway_detectors.state.halts import Event, Halt, Status
from headway_detectors.state.run import RunState
from headway_detectors.state.spend import total
from headway_detectors.verdict import Decision, Reason, Scope
from headway_proxy.config import Config
from headway_proxy.engine.core import Engine
from headway_proxy.protocols.messages import Request
from headway_proxy.stores.base import StoreError

# Polls that find new refusals. A client's retries come in a burst, and a person soon gives up.
_MIN_REFUSAL_ROUNDS = 10
_MOST_HALTS = 50


class RunMonitor:
    def __init__(self, engine: Engine, config: Config, run_id: str) -> None:
        self.state: RunState | None = None  # The latest that could be read.
        self.is_stale = False  # The store failed at the last poll, or has lost the run.
        self.halts: dict[Halt, bool] = {}  # In order, with those since lifted. True if only observed.
        self._engine, self._run_id = engine, run_id
        self._renew_every = min(config.runs.idle_expiry, config.runs.halted_expiry, 180.0) / 3
        self._renewed = time.monotonic()
        self._work, self._refused_at = (0, 0), 0.0
        self._rounds, self._first_round, self._last_round = 0, 0.0, 0.0
        self.saw_unjudged_call = False  # Such as a listing of models, which leaves no trace in the run.
        engine.on_unjudged.append(self._note_unjudged)
        self.unread_sockets: set[str] = set()  # Their upstreams.
        engine.on_unread_socket.append(lambda handshake: self.unread_sockets.add(handshake.upstream))

    def _note_unjudged(self, request: Request) -> None:
        self.saw_unjudged_call |= request.run_id == self._run_id

    async def poll(self) -> None:
        try:
            state = await self._engine.read(self._run_id)
        except StoreError:
            self.is_stale = True
            return
        self.is_stale = state is None and self.state is not None
        if state is None:
            return
        self.state = state
        standing = dict.fromkeys(state.observed_halts, True) | dict.fromkeys(state.halts, False)
        self.halts |= list(standing.items())[-_MOST_HALTS:]  # Or the oldest would come back as new.
        for halt in list(self.halts)[:-_MOST_HALTS]:
            del self.halts[halt]
        self._count_refusals(state)

    async def keep_alive(self) -> None:
        """A run that expired during a long build would lose its budgets, its halts and its report."""
        if self.state is None or time.monotonic() - self._renewed < self._renew_every:
            return
        self._renewed = time.monotonic()
        unchanging = Event.COMPLETE if self.state.status is Status.COMPLETED else Event.CALL
        with suppress(StoreError):
            await self._engine.signal(self._run_id, unchanging)

    def is_retrying_a_stop(self, grace: float) -> bool:
        """Whether the agent has done nothing but run into a stop for this long."""
        return self._rounds >= _MIN_REFUSAL_ROUNDS and self._last_round - self._first_round >= grace

    @property
    def awaiting_a_person(self) -> list[Halt]:
        halts = self.state.halts if self.state else ()
        return [one for one in halts if one.verdict.decision is Decision.PAUSE and one.verdict.until is None]

    @property
    def ends_on_stop(self) -> bool:
        """Whether a stop cut the work short, unlike a sub-agent's, or a budget spent by the last answer."""
        state = self.state
        if state is None:
            return False
        latest = next((name for name in reversed(state.lanes) if name not in DIRECT), None)
        return any(
            (halt.verdict.scope is Scope.RUN or halt.lane == latest)
            and (not halt.is_budget or state.refusals.last > 0)
            for halt in _stops(state)
        )

    def _count_refusals(self, state: RunState) -> None:
        work = (state.wire_steps + state.conversation_steps, total(state.spend).tokens)
        if work != self._work or not _stops(state):
            self._rounds = 0
        elif state.refusals.last > self._refused_at:
            self._last_round = time.monotonic()
            self._first_round = self._first_round if self._rounds else self._last_round
            self._rounds += 1
        self._work, self._refused_at = work, state.refusals.last


def _stops(state: RunState) -> list[Halt]:
    """Those that an agent can neither work round nor wait out. A quota's pause may last for weeks."""
    return [
        halt
        for halt in state.halts
        if halt.verdict.scope in (Scope.RUN, Scope.CONVERSATION)
        if halt.verdict.reason == Reason.QUOTA
        or (halt.verdict.decision is Decision.STOP and halt.verdict.until is None)
    ]
