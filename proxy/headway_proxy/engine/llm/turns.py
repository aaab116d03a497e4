"""Judge the new turns of one request, in order, and store the record that they leave."""

from __future__ import annotations  # Or those of inner functions are evaluated on every call.

import asyncio
import re
import zlib
from collections.abc import Callable, Iterable
from itertools import islice, pairwise, starmap
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from headway_detectors.calls import Call, Cause, Result
from headway_detectors.features.observation import Observation, Observer
from headway_detectors.grading.novelty import read_ahead
from headway_detectors.judging.commands import (
    DEFAULT_POLICY,
    CallPolicy,
    Command,
    ConversationStep,
    Moment,
    SaveConversation,
    Start,
    UserMessage,
)
from headway_detectors.judging.conversations import REPLY_TOOL, after_a_turn, is_stopped
from headway_detectors.state.conversations import ROUNDS, Awaited, Conversation
from headway_detectors.state.run import RunState
from headway_detectors.state.steps import Lane
from headway_detectors.verdict import ALLOW, Verdict, most_severe
from headway_proxy.engine.context import CapturedCall
from headway_proxy.engine.forwarding import doubt_about
from headway_proxy.engine.llm.context import ReadStep, RequestContext
from headway_proxy.engine.llm.matching import NewTurn
from headway_proxy.engine.llm.news import SCHEDULED_PAUSE, asks_to_act, is_from_outside
from headway_proxy.engine.llm.notes import conversation_after
from headway_proxy.engine.llm.speech import (
    action_in,
    calls_written_in,
    heard_print,
    progress_of_talk,
    without_reminders,
)
from headway_proxy.engine.plugin_threads import awaiting_plugins
from headway_proxy.engine.runs import Execution, RunService
from headway_proxy.protocols.llm.base import ToolCall, ToolResult
from headway_proxy.protocols.llm.calls import readable_name
from headway_proxy.protocols.llm.history import History, Turn, abridged, canonical

_UNKNOWN_PAUSE = 15.0  # Seconds between turns whose times are lost: a fair pace for any retry or poll.
MOST_HEARD = 16
LONG_TALK = 30  # Turns.

_C = TypeVar("_C", bound=Command)


class TurnReader:
    def __init__(
        self,
        run_service: RunService,
        context: RequestContext,
        history: History,
        state: RunState,
        result_limit: int,
    ) -> None:
        self._run_service, self._context, self._history = run_service, context, history
        self.state, self._result_limit = state, result_limit
        self._lane, self._conversation = context.match.lane, context.match.conversation
        self._may_be_known = not context.match.is_known and state.may_have_forgotten
        self._doubts: list[str] = []
        self._saved: SaveConversation | None = None  # Set if the last step's entry has stored it.
        self.steps: list[ReadStep] = []
        self.has_heard = False

    async def follow(self) -> tuple[SaveConversation, RunState | None]:
        """With the run's state if the conversation was saved just now, so that the state is the latest."""
        turns, now = self._context.match.turns, self._context.at
        if len(turns) > 1 and self.state.started_at is None:
            await self._execute(Start(now, self._lane))
        for new, period, moment in self._timed():
            await self._judge_turn(new, period, moment)
            if moment is Moment.PAST:
                await asyncio.sleep(0)  # A long history must not hold up other calls.
        if not turns and is_stopped(self.state, self._lane) and (latest := self._history.turn(0)):
            # The user may have changed a message that was refused.
            await self._read_user_message(latest, Moment.LIVE)
        if self._saved:
            return self._saved, self.state
        done = await self._execute(lambda state: self._to_save(state, self._conversation))
        assert done.command
        return done.command, self.state if done.entry else None

    def _to_save(self, state: RunState, conversation: Conversation) -> SaveConversation:
        return conversation_after(state, self._context, self._history, conversation, self._doubts)

    def _timed(self) -> list[tuple[NewTurn, Period, Moment]]:
        turns, now, lane = self._context.match.turns, self._context.at, self.state.lane(self._lane)
        # Another proxy's clock may be ahead of this one's.
        since = min(max(self._conversation.answered_at, lane.attempt_answered), now)
        if len(turns) == 1:
            return [(turns[0], Period(since or now, now), Moment.LIVE)]
        ages = range(len(turns))[::-1]
        if since:  # What cannot be told apart goes to the tools, so that a wait is never taken for haste.
            ends = [now - (now - since) * age / len(turns) for age in ages]
            periods = list(starmap(Period, pairwise([since, *ends])))
        else:
            periods = [Period(at, at) for at in (now - age * _UNKNOWN_PAUSE for age in ages)]
        latest = Moment.LIVE if self._conversation.verdict.advice else Moment.JOINED
        return list(zip(turns, periods, (Moment.PAST if age else latest for age in ages), strict=True))

    async def _judge_turn(self, new: NewTurn, period: Period, moment: Moment) -> None:
        turn, self._doubts, self.has_heard = new.turn, [], False
        if self._may_have_been_counted(new, moment):
            self._pass_over(new)
            return
        steps, is_finished = calls_in(new), turn.is_finished
        verdicts: list[Verdict] = []

        async def judge(step: TurnStep, *, is_last: bool) -> None:
            is_closing = is_last and moment is not Moment.PAST and verdicts.count(ALLOW) == len(verdicts)
            verdicts.append(await self._judge_step(step, period, moment, new if is_closing else None))

        for step in steps:
            await judge(step, is_last=step is steps[-1] and not is_finished)
            if step is not steps[-1]:
                await asyncio.sleep(0)  # Nor must a wide turn.
        if verdicts:
            self._conversation = replace(self._conversation, after_calls=True)
        if is_finished:
            is_rested = moment is Moment.LIVE and period.ended - period.started >= SCHEDULED_PAUSE
            self.has_heard = await self._read_user_message(turn, moment, is_rested=is_rested)
            if not self.has_heard and new.has_reply:
                await judge(reply_in(new, self._earlier_talk(moment)), is_last=True)
        if self._saved is None:
            self._conversation = self._conversation_after(new, most_severe(verdicts))

    def _earlier_talk(self, moment: Moment) -> Iterable[Turn]:
        """Only a long talk can show that it has run out of things to say."""
        is_long = moment is not Moment.PAST and self.state.lane(self._lane).count >= LONG_TALK
        return islice(self._history.turns(), 1, 1 + LONG_TALK) if is_long else ()

    def _may_have_been_counted(self, new: NewTurn, moment: Moment) -> bool:
        """An unknown history may be a fork, or one whose record was dropped. Too few steps break no run."""
        forgotten = self.state.forgotten_turns
        return self._may_be_known and (
            moment is Moment.PAST or bool(forgotten and new.latest_turn.key in forgotten)
        )

    def _pass_over(self, new: NewTurn) -> None:
        if (heard := self._words_after(new.turn)) and heard not in self._conversation.heard:
            self._remember(heard)
        self._conversation = self._conversation_after(new, ALLOW)

    def _remember(self, heard: bytes) -> Conversation:
        self._conversation = replace(
            self._conversation, heard=(*self._conversation.heard[1 - MOST_HEARD :], heard)
        )
        return self._conversation

    def _conversation_after(self, new: NewTurn, verdict: Verdict) -> Conversation:
        conversation = after_a_turn(self._conversation, verdict, self.state.lane(self._lane))
        return replace(conversation, latest_turn=new.latest_turn, after_calls=not new.turn.is_finished)

    async def _judge_step(
        self, step: TurnStep, period: Period, moment: Moment, closes: NewTurn | None
    ) -> Verdict:
        """`closes`: the turn, if this is the request's last step and the turn's others were allowed."""
        run = self._context.run
        step_id = run.prints.of(step.name)
        if step_id in self.state.step_ids:
            return ALLOW
        seen = await observe(step, self._context, self.state.lane(self._lane), period, self._result_limit)
        self._doubts.append(seen.doubt)
        command = ConversationStep(
            seen.observation, step_id, self._conversation, moment, step.is_reply, seen.content
        )

        def with_closing(state: RunState) -> ConversationStep:
            if closes is None or state.halts or state.advice:
                return command
            # An allowed step changes nothing that the conversation depends on, so one write stores both.
            return replace(command, closing=self._to_save(state, self._conversation_after(closes, ALLOW)))

        done = await self._execute(with_closing, seen.policy)
        entry = done.entry
        self._saved = done.command.closing if done.command and entry and entry.conversation else None
        if entry and not step.is_talk:
            self.steps.append(
                ReadStep(seen.observation, entry.step.grade if entry.step else None, step.result.text)
            )
        return entry.verdict if entry else ALLOW

    def _words_after(self, turn: Turn) -> bytes:
        return heard_print(turn.heard.text, self._context.run.prints) if turn.is_finished else b""

    async def _read_user_message(self, turn: Turn, moment: Moment, *, is_rested: bool = False) -> bool:
        """Whether the message that followed a turn was taken as a person's, or a scheduler's."""
        if not (heard := self._words_after(turn)):
            return False
        state, is_new = self.state, heard not in self._conversation.heard
        conversation = self._remember(heard) if is_new else self._conversation
        if any(halt.lane == ROUNDS for halt in state.halts):
            # Each round of such a loop has messages that are new to its conversation.
            is_fresh = is_new and is_from_outside(state, turn.heard.text, self._context.run.prints)
        elif is_stopped(state, self._lane):
            is_fresh = is_new
        else:
            # Where no tool was just called, the message may be a text protocol's result, so it is a step.
            is_fresh = conversation.after_calls or (is_rested and not is_new and not asks_to_act(turn.said))
        if not is_fresh:
            return False
        entry = (await self._execute(UserMessage(self._context.at, self._lane, conversation, moment))).entry
        self._conversation = entry.conversation if entry and entry.conversation else conversation
        return entry is not None

    async def _execute(
        self, command: _C | Callable[[RunState], _C | None], policy: CallPolicy = DEFAULT_POLICY
    ) -> Execution[_C]:
        done = await self._run_service.execute(self._context.run.name, command, policy)
        self.state = done.state  # A store may replace its copy of a run, so the latest is kept.
        return done


# The steps that one turn tells of, and how each is observed.

MOST_CALLS = 256  # Of one turn.
_LONGEST_CALL = 64 * 1024  # Characters. A longer one is abridged.
_NEAR_THE_START = 200
_JUST_BEFORE = (
    0.001  # Seconds. So that the calls of one turn count as one attempt, even if they took no time.
)


class Period(Struct, frozen=True):
    """The tools' time in a turn: from the end of the model's answer to the request that has the results."""

    started: float
    ended: float

    def start_of(self, step: TurnStep) -> float:
        return self.started if step.is_first else min(self.started, self.ended - _JUST_BEFORE)


class TurnStep(Struct, frozen=True):
    name: str  # Tells it from every other step of the run.
    call: ToolCall
    result: ToolResult
    is_first: bool  # Of its turn.
    known: Awaited | None = None
    is_reply: bool = False
    is_talk: bool = False  # A reply that asks for no action.
    is_progress: bool | None = None  # Where the form of a reply decides it.


class SeenStep(Struct, frozen=True):
    observation: Observation
    content: CapturedCall
    policy: CallPolicy
    doubt: str  # Why the model should not take the result as evidence.


def calls_in(new: NewTurn) -> list[TurnStep]:
    return [
        TurnStep(f"{new.name} {position}", call, _own(result), not position, new.known_calls.get(call.id))
        for position, (call, result) in enumerate(new.turn.exchanges()[:MOST_CALLS])
    ]


def _own(result: ToolResult) -> ToolResult:
    text = without_reminders(result.text)
    return result if text is result.text else replace(result, text=text)


def reply_in(new: NewTurn, earlier: Iterable[Turn]) -> TurnStep:
    """A finished turn as a step: what the model said is the call, and the next message its result.

    `earlier` holds the turns that it may be going over again.
    """
    said, heard = new.turn.said.text, new.turn.heard.text
    if calls := calls_written_in(said)[:MOST_CALLS]:
        return _written_step(f"{new.name} reply", calls, heard)
    said = said if len(said) <= _LONGEST_CALL else abridged(said)
    action = action_in(said)
    is_progress = progress_of_talk(said, heard, earlier) if action is None else None
    call, is_first = ToolCall("", REPLY_TOOL, action or said), not new.turn.said.results
    return TurnStep(
        f"{new.name} reply",
        call,
        ToolResult("", heard),
        is_first,
        is_reply=True,
        is_talk=action is None,
        is_progress=is_progress,
    )


def _written_step(name: str, calls: list[ToolCall], heard: str) -> TurnStep:
    """One step, since one message holds all the results. The calls' ids say nothing about either."""
    if ids := "|".join(re.escape(call.id) for call in calls if call.id):
        heard = re.sub(rf"(?<!\w)(?:{ids})(?!\w)", "", heard[:_NEAR_THE_START]) + heard[_NEAR_THE_START:]
    together = ToolCall("", REPLY_TOOL, [[call.name, call.arguments] for call in calls])
    is_one = len(calls) == 1
    return TurnStep(name, calls[0] if is_one else together, ToolResult("", heard), True, is_reply=not is_one)


def observer_of(call: ToolCall, context: RequestContext, started: float) -> tuple[Observer, CallPolicy]:
    policy = context.run.policy(context.upstream, [call.name])
    return policy.observer(as_judged(call, policy), context.run.prints, started, context.match.lane), policy


def as_judged(call: ToolCall, policy: CallPolicy) -> Call:
    written = canonical(call.arguments)
    arguments = call.arguments if len(written) <= _LONGEST_CALL else abridged(written)
    return Call(policy.tool_name or readable_name(call.name) or "tool", arguments)


async def observe(
    step: TurnStep, context: RequestContext, lane: Lane, period: Period, limit: int
) -> SeenStep:
    """`limit` is how much of the result is read."""
    run, size = context.run.name, len(step.result.text)
    return await awaiting_plugins(_observe, step, context, lane, period, limit, run=run, size=size)


def _observe(step: TurnStep, context: RequestContext, lane: Lane, period: Period, limit: int) -> SeenStep:
    observer, policy = observer_of(step.call, context, period.start_of(step))
    if step.known:
        observer.intent = replace(observer.intent, call=step.known.call, question=step.known.question)
    result = result_of(step, limit, is_old=observer.intent.call in lane.seen)
    content = CapturedCall(observer.call, result, context.run)
    observation = context.run.observe(observer, result, period.ended)
    read_ahead(lane, observation)
    if step.is_reply:
        return SeenStep(as_a_reply(step, observation), content, policy, "")
    subject = f"A result of {observer.intent.tool} above"
    doubt = doubt_about(subject, observation.classification, policy.limits, flagged=result.is_error)
    return SeenStep(observation, content, policy, doubt)


def result_of(step: TurnStep, limit: int, *, is_old: bool) -> Result:
    """`is_old`: the conversation has made this call before."""
    result = _bounded(step.result, limit)
    return result if step.is_progress and is_old else replace(result, progress_hint=step.is_progress)


def as_a_reply(step: TurnStep, observation: Observation) -> Observation:
    if step.is_talk:  # Talk presses no key: a short answer to it hides no change.
        observation = replace(observation, is_a_keystroke=False)
    reading = observation.classification
    if not reading.failed:
        return observation
    # It may be a person who pastes an error to get help with it. So it gets the patience of any failure,
    # and its first line is not kept.
    cause = Cause.OTHER if reading.cause in (Cause.CREDENTIAL, Cause.CREDIT) else reading.cause
    summary = reading.summary and "a message that reads like an error"
    return replace(observation, classification=replace(reading, cause=cause, summary=summary))


def _bounded(result: ToolResult, limit: int) -> Result:
    text = result.text
    if len(text) <= limit:
        return Result(text, is_error=result.is_error)
    checksum = f"{len(text)}-{zlib.crc32(text.encode('utf-8', 'surrogatepass'))}"
    return Result(text[:limit], is_error=result.is_error, unread_checksum=checksum)
