"""Judge the new turns of one request, in order."""

import asyncio
from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from headway_detectors.conversation import Moment, hear_person, is_stopped, judge_told_step
from headway_detectors.observation import Observation
from headway_detectors.policy import gravest
from headway_detectors.run import Entry, RunState
from headway_detectors.threads import Thread
from headway_detectors.verdict import ALLOW, Scope, Verdict
from headway_proxy.config import Mode
from headway_proxy.conversations.asking import Asking, terms_in
from headway_proxy.conversations.placing import NewTurn
from headway_proxy.conversations.speech import heard_print
from headway_proxy.conversations.steps import ToldStep, calls_in, observe, reply_in
from headway_proxy.protocols.llm.history import History, Turn
from headway_proxy.referee import Referee
from headway_proxy.stores.base import Proposal

_UNKNOWN_PAUSE = 15.0  # Seconds between turns that are read late: a patient pace, as the true one is lost.
_MOST_HEARD = 16


class Findings(Struct, frozen=True):
    thread: Thread  # As the new turns leave it.
    doubts: Sequence[str]  # About the results of the latest turn.


class Follower:
    def __init__(self, referee: Referee, asking: Asking, state: RunState, result_limit: int) -> None:
        self._referee, self._asking, self._state, self._result_limit = referee, asking, state, result_limit
        self._lane, self._thread = asking.place.lane, asking.place.thread
        self._doubts: list[str] = []

    async def follow(self, history: History) -> Findings:
        turns, now = self._asking.place.turns, self._asking.at
        if len(turns) > 1 and self._state.started_at is None:
            # The times of turns that are read late are guesses, which must not use up a time budget.
            await self._commit(lambda state: Entry(now, state.verdict, self._lane))
        for new, at, moment in self._timed():
            await self._judge_turn(new, at, moment)
            if moment is Moment.PAST:
                await asyncio.sleep(0)  # A long history must not hold up other calls.
        if not turns and is_stopped(self._state, self._lane) and (latest := history.turn(0)):
            # The user may have changed a message that was refused.
            await self._hear(self._words_after(latest), Moment.LIVE)
        return Findings(self._thread, self._doubts)

    def _timed(self) -> Iterator[tuple[NewTurn, float, Moment]]:
        turns, now, steps = self._asking.place.turns, self._asking.at, self._state.lane(self._lane).steps
        pause = max(now - steps[-1].ended, 0) / max(len(turns), 1) if steps else _UNKNOWN_PAUSE
        latest = Moment.LIVE if len(turns) == 1 or self._thread.verdict.advice else Moment.JOINED
        for age, new in zip(reversed(range(len(turns))), turns, strict=True):
            yield new, now - age * pause, Moment.PAST if age else latest

    async def _judge_turn(self, new: NewTurn, at: float, moment: Moment) -> None:
        turn, self._doubts = new.turn, []
        verdicts = [await self._judge_step(step, at, moment) for step in calls_in(new)]
        if verdicts:
            self._thread = replace(self._thread, after_calls=True)
        heard = self._words_after(turn)
        is_nudged = heard in self._thread.heard and not self._thread.after_calls
        if turn.is_finished and not await self._hear(heard, moment) and new.has_reply:
            verdicts.append(await self._judge_step(reply_in(new, is_nudged=is_nudged), at, moment))
        verdict, thread = gravest(verdicts), self._thread
        if verdict.scope in (Scope.CALLS, Scope.UPSTREAM):
            thread = replace(thread, cautioned_at=self._state.lane(self._lane).attempt)
        self._thread = replace(thread, tip=new.tip, verdict=verdict, after_calls=not turn.is_finished)

    async def _judge_step(self, step: ToldStep, at: float, moment: Moment) -> Verdict:
        run = self._asking.run
        step_id = run.prints.of(step.name)
        if step_id in self._state.step_ids:
            return ALLOW
        seen = await observe(step, self._asking, self._state.lane(self._lane), at, self._result_limit)
        self._doubts.append(seen.doubt)

        def judge(state: RunState) -> Entry:
            terms = terms_in(state, run, seen.policy)
            return judge_told_step(
                state, self._thread, seen.observation, terms, step_id, moment, is_reply=step.is_reply
            )

        entry = await self._commit(judge, seen.observation, enforced=seen.policy.mode is Mode.ENFORCE)
        return entry.verdict if entry else ALLOW

    def _words_after(self, turn: Turn) -> bytes:
        return heard_print(turn.heard.text, self._asking.run.prints) if turn.is_finished else b""

    async def _hear(self, heard: bytes, moment: Moment) -> bool:
        """Whether the message that followed a turn was taken as a person's."""
        if not heard or heard in self._thread.heard:
            return False
        thread = self._thread = replace(self._thread, heard=(*self._thread.heard[1 - _MOST_HEARD :], heard))
        # Where no tool was just called, the message may be a text protocol's result, so it is a step.
        if not (thread.after_calls or is_stopped(self._state, self._lane)):
            return False
        entry = await self._commit(
            lambda state: hear_person(state, self._lane, thread, self._asking.at, moment)
        )
        self._thread = entry.thread if entry and entry.thread else thread
        return entry is not None

    async def _commit(
        self, propose: Proposal, observation: Observation | None = None, *, enforced: bool = True
    ) -> Entry | None:
        def watched(state: RunState) -> Entry | None:
            self._state = state  # A store may replace its copy of a run, so the latest is kept.
            return propose(state)

        return await self._referee.commit(self._asking.run.name, watched, observation, enforced=enforced)
