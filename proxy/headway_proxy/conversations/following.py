"""Judge the new turns of one request, and bring the conversation's record up to date."""

import asyncio
import zlib
from collections.abc import Iterator

from msgspec.structs import replace

from headway_detectors.calls import Call, Result
from headway_detectors.conversation import Moment, hear_person, judge_told_step
from headway_detectors.observation import Observation, Observer
from headway_detectors.policy import gravest
from headway_detectors.run import Entry, RunState
from headway_detectors.threads import Note, Thread
from headway_detectors.verdict import ALLOW, Scope, Verdict
from headway_proxy.advice import doubt_about, note_for
from headway_proxy.config import CallPolicy, Mode
from headway_proxy.context import RunContext
from headway_proxy.conversations.notes import carried_notes, with_note, without_unanswered_wrap_up
from headway_proxy.conversations.placing import NewTurn, Place
from headway_proxy.conversations.speech import REPLY_TOOL, action_in, heard_print, is_long_prose
from headway_proxy.protocols.llm.base import ToolCall, ToolResult
from headway_proxy.protocols.llm.calls import readable_name
from headway_proxy.protocols.llm.history import History, Turn
from headway_proxy.referee import Referee
from headway_proxy.wire import READ_IN_PLACE

_JUST_BEFORE = 0.001  # So that the calls of one turn count as one attempt.
_UNKNOWN_PAUSE = 10.0  # Between turns that are read late: a fair pace, since the true one is not known.
_MOST_HEARD = 16
_MOST_CALLS = 256  # Of one turn.


def observer_of(
    call: ToolCall, run: RunContext, upstream: str, lane: str, at: float
) -> tuple[Observer, CallPolicy]:
    policy = run.policy(upstream, [call.name])
    tool = policy.tool_name or readable_name(call.name) or "tool"
    return Observer(Call(tool, call.arguments), run.prints, at, lane=lane, rules=policy.rules), policy


class Follower:
    def __init__(
        self,
        referee: Referee,
        run: RunContext,
        state: RunState,
        place: Place,
        upstream: str,
        result_limit: int,
    ) -> None:
        self._referee, self._run, self._state, self._place = referee, run, state, place
        self._upstream, self._result_limit = upstream, result_limit
        self._lane, self._thread = place.lane, place.thread
        self._doubts: list[str] = []

    async def follow(
        self, history: History, now: float, *, may_add_notes: bool
    ) -> tuple[Thread, tuple[Note, ...]]:
        """The conversation's record after this request, and the notes that belong in the request."""
        told_before, turns = self._thread.verdict, self._place.turns
        notes = carried_notes(self._state, self._place, history, self._run.prints)
        for new, at, moment in self._timed(now):
            await self._judge_turn(new, at, moment)
        if not turns and self._is_stopped() and (latest := history.turn(0)):
            await self._hear(latest, now)  # The user may have added to a turn that was refused.

        def conclude(state: RunState) -> Entry | None:
            thread, added, verdict = self._thread, notes, state.verdict
            if not any(halt.stops_conversation(self._lane) for halt in state.halts):
                thread, added = (
                    replace(thread, wrap_ups=0, wrapped_up=False),
                    without_unanswered_wrap_up(notes, history),
                )
            elif latest := state.threads.get(self._lane):
                thread = replace(thread, wrap_ups=latest.wrap_ups, wrapped_up=latest.wrapped_up)
            advice = state.advice if turns and may_add_notes else None
            if turns:
                own = gravest((thread.verdict, thread.advice, advice or ALLOW))
                thread = replace(thread, verdict=own, advice=ALLOW, answered=False)
                if may_add_notes:
                    added = with_note(added, self._words(own, told_before), history, self._run.prints)
            changed = None if added == state.notes.get(self._lane, ()) else added
            if changed is None and thread == state.threads.get(self._lane):
                return None
            return Entry(now, verdict, self._lane, thread=thread, notes=changed, advised=advice is not None)

        entry = await self._referee.commit(self._run.name, conclude)
        if entry is None or entry.thread is None:
            return self._thread, self._state.notes.get(self._lane, ())
        return entry.thread, self._state.notes.get(self._lane, ()) if entry.notes is None else entry.notes

    def _words(self, verdict: Verdict, told_before: Verdict) -> str:
        """A note that has just been given is still in the history, so it is not given again."""
        is_said = (verdict.decision, verdict.advice) == (told_before.decision, told_before.advice)
        is_refused = verdict.scope in (Scope.CONVERSATION, Scope.RUN)
        return " ".join(
            [*dict.fromkeys(self._doubts), "" if is_said or is_refused else note_for(verdict)]
        ).strip()

    def _timed(self, now: float) -> Iterator[tuple[NewTurn, float, Moment]]:
        turns, steps = self._place.turns, self._state.lane(self._lane).steps
        pause = (
            min(_UNKNOWN_PAUSE, max(now - steps[-1].ended, 0) / max(len(turns), 1))
            if steps
            else _UNKNOWN_PAUSE
        )
        for age, new in zip(reversed(range(len(turns))), turns, strict=True):
            moment = Moment.PAST if age else Moment.LIVE if len(turns) == 1 else Moment.JOINED
            yield new, now - age * pause, moment

    async def _judge_turn(self, new: NewTurn, at: float, moment: Moment) -> None:
        turn, self._doubts = new.turn, []
        steps = turn.exchanges()[:_MOST_CALLS]
        verdicts = []
        for position, (call, result) in enumerate(steps):
            started = at - _JUST_BEFORE if position else at
            observer, policy = observer_of(call, self._run, self._upstream, self._lane, started)
            if known := new.known_calls.get(call.id):
                observer.intent = replace(observer.intent, call=known[0], question=known[1])
            name = f"{new.name} {position}"
            verdicts.append(await self._judge_step(name, observer, self._bounded(result), policy, at, moment))
        if steps:
            self._thread = replace(self._thread, after_calls=True)
        if turn.is_finished and not await self._hear(turn, at):
            verdicts.append(await self._judge_reply(new, at - _JUST_BEFORE if steps else at, at, moment))
        verdict, thread = gravest(verdicts), self._thread
        if verdict.scope in (Scope.CALLS, Scope.UPSTREAM):
            thread = replace(thread, cautioned_at=self._state.lane(self._lane).attempt)
        self._thread = replace(thread, tip=new.tip, verdict=verdict, after_calls=not turn.is_finished)

    async def _judge_reply(self, new: NewTurn, started: float, at: float, moment: Moment) -> Verdict:
        said, heard = new.turn.said.text, new.turn.heard.text
        if not heard and not said:
            return ALLOW
        call = ToolCall("", REPLY_TOOL, action_in(said) or said)
        observer, policy = observer_of(call, self._run, self._upstream, self._lane, started)
        result = self._bounded(ToolResult("", heard))
        if is_long_prose(said) and observer.intent.call not in self._state.lane(self._lane).seen:
            result = replace(result, progress_hint=True)  # The writing is the work, whatever is said to it.
        return await self._judge_step(f"{new.name} reply", observer, result, policy, at, moment)

    async def _judge_step(
        self, name: str, observer: Observer, result: Result, policy: CallPolicy, at: float, moment: Moment
    ) -> Verdict:
        run, step_id = self._run, self._run.prints.of(name)
        if step_id in self._state.step_ids:
            return ALLOW
        if len(result.body) > READ_IN_PLACE:
            observation = await asyncio.to_thread(run.observe, observer, result, at)
        else:
            observation = run.observe(observer, result, at)
        self._note_doubt(observation, result, policy)
        terms = run.terms(policy)

        def judge(state: RunState) -> Entry:
            self._state = state
            return judge_told_step(state, self._thread, observation, terms, step_id, moment)

        entry = await self._referee.commit(run.name, judge, observation, enforced=policy.mode is Mode.ENFORCE)
        return entry.verdict if entry else ALLOW

    def _note_doubt(self, observation: Observation, result: Result, policy: CallPolicy) -> None:
        tool = observation.intent.tool
        subject = f"A result of {tool} above"
        doubt = doubt_about(subject, observation.classification, policy.limits, flagged=result.is_error)
        if doubt and tool != REPLY_TOOL:
            self._doubts.append(doubt)

    async def _hear(self, turn: Turn, at: float) -> bool:
        """Whether the message that followed a finished turn was taken as a person's."""
        thread, heard = self._thread, heard_print(turn.heard.text, self._run.prints)
        if not turn.is_finished or not heard or heard in thread.heard:
            return False
        thread = self._thread = replace(thread, heard=(*thread.heard[1 - _MOST_HEARD :], heard))
        # Where no tool was just called, the message may be a text protocol's result, so it is a step.
        if not (thread.after_calls or self._is_stopped()):
            return False
        entry = await self._referee.commit(
            self._run.name, lambda state: hear_person(state, self._lane, thread, at)
        )
        if entry is None or entry.thread is None:
            return False
        self._thread = replace(entry.thread, verdict=ALLOW)
        return True

    def _is_stopped(self) -> bool:
        return any(halt.stops_conversation(self._lane) for halt in self._state.halts)

    def _bounded(self, result: ToolResult) -> Result:
        text = result.text
        if len(text) <= self._result_limit:
            return Result(text, is_error=result.is_error)
        checksum = f"{len(text)}-{zlib.crc32(text.encode('utf-8', 'surrogatepass'))}"
        return Result(text[: self._result_limit], is_error=result.is_error, unread_checksum=checksum)
