"""The order of things for a request to a model. Its steps are in the request, so it is judged first."""

import asyncio
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from itertools import compress
from weakref import WeakValueDictionary

from msgspec.structs import replace

from headway_detectors.judging.budgets import granted
from headway_detectors.judging.commands import SaveConversation
from headway_detectors.judging.decide import decide
from headway_detectors.state.conversations import Note
from headway_detectors.state.run import RunState
from headway_detectors.state.spend import Spend, total
from headway_detectors.verdict import ALLOW, Reason, Scope, Verdict, most_severe
from headway_proxy.config import Config
from headway_proxy.engine.accounts import NoRoomError
from headway_proxy.engine.context import RunFinder
from headway_proxy.engine.forwarding import Forward
from headway_proxy.engine.llm.answers import LlmServices, PendingAnswer
from headway_proxy.engine.llm.caps import SpendReservation
from headway_proxy.engine.llm.context import RequestContext
from headway_proxy.engine.llm.matching import (
    UNREAD,
    KeptReply,
    conversation_key,
    has_unknown_calls,
    match_chain,
    match_history,
)
from headway_proxy.engine.llm.metering import Meter, is_capped
from headway_proxy.engine.llm.notes import texts_by_index, wrap_up_claim
from headway_proxy.engine.llm.other_calls import PendingCharge
from headway_proxy.engine.llm.rejections import REJECTIONS, earlier_notes, fewer_edits
from headway_proxy.engine.llm.turns import TurnReader
from headway_proxy.engine.runs import Refused
from headway_proxy.protocols.base import Refusal
from headway_proxy.protocols.identity import Origin, stated_run_id, within
from headway_proxy.protocols.llm.base import Edits
from headway_proxy.protocols.llm.calls import ModelCall
from headway_proxy.protocols.llm.history import History, abridged
from headway_proxy.protocols.llm.other_calls import Kind
from headway_proxy.protocols.messages import Headers, Reply, call_headers, spend_headers
from headway_proxy.protocols.refusals import http_refusal
from headway_proxy.stores.base import StoreError

_COMPACTIONS = "compaction"  # A lane that holds no steps, and so is never halted.


class _MeteredForward(Forward, frozen=True):
    spend: Spend = Spend()  # Before this request. Most answers are read, and report the spend after it.

    @property
    def headers(self) -> Headers:
        return [*super().headers, *spend_headers(self.spend)]


class ModelCalls:
    def __init__(self, services: LlmServices) -> None:
        self.services = services
        self._config, self._runs, self._run_service = services.config, services.runs, services.run_service
        self._locks: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()

    def reconfigure(self, config: Config, runs: RunFinder) -> "ModelCalls":
        """The successor, for requests from now on. Those under way end with the settings that they had."""
        successor = ModelCalls(replace(self.services, config=config, runs=runs, meter=Meter(config)))
        successor._locks = self._locks
        return successor

    async def admit(self, call: ModelCall) -> Forward | Refused | Reply:
        await self.services.meter.prepare()
        context = await self._context_of(call)
        run, policy = context.run, context.policy
        saved, state, verdict = SaveConversation(context.at, UNREAD.lane, UNREAD.conversation), None, ALLOW
        if context.is_nameless:
            state = await self._run_service.read(run.name, context.at) if is_capped(policy) else None
            return await self._send(context, state or RunState(), verdict, ())
        if call.history:
            async with self._turn_of(run.name, call.history):
                context, saved, state = await self._follow(context, call.history)
        # Only a halt or a budget can refuse a request, so the store is not asked again without one.
        if state is None or state.halts or state.observed_halts or policy.limits.budgets:
            verdict, state = await self._admit(context)
        if verdict.halts and policy.enforce:
            return await self._wrap_up_or_refuse(context, state, verdict, saved.notes)
        if policy.limits.budgets:
            context = replace(context, is_counted=True)
        if context.match.kept.is_altered and (ask := call.dialect.ask_for_history()):
            # The provider's copy may hold calls that the client never got, and wait for their results.
            await self._give_back_step(context)
            return replace(ask, headers=[*ask.headers, *_labels(context, state)])
        if not verdict.halts:
            verdict = most_severe((_still_standing(saved.conversation.verdict), verdict))
        return await self._send(context, state, verdict, saved.notes)

    async def unjudged(self, call: ModelCall, labels: Headers) -> Forward | Reply:
        """A request that cannot be judged still needs its earlier notes, and must still keep to its caps."""
        context = await self._context_of(call)
        edits = Edits(await self._recall(context) or {})
        forward = Forward(call.edited(edits), ALLOW, [*labels, *_modified(edits)])
        if not (reserved := await self._reserve(context, None)):
            return forward
        if reserved.is_refused:
            return _refusal(context, reserved.state, reserved.verdict)
        pending = PendingCharge(
            self.services, reserved.call, Kind.COMPLETIONS, None, forward.labels, reserved
        )
        return replace(forward, pending=pending, body_limit=self._config.conversation_limit)

    def _turn_of(self, run_id: str, history: History) -> AbstractAsyncContextManager[None]:
        """Forks that arrive together go one at a time, or they would all go on in their parent's lane."""
        if not (history.is_chained or history.turn(0)):
            return nullcontext()
        family = history.prompt.continues or abridged(history.opening.text)
        return self._locks.setdefault((run_id, family), asyncio.Lock())

    async def _context_of(self, call: ModelCall) -> RequestContext:
        kept, run_key = self._what_came_before(call)
        session = call.history.prompt.session if call.history else None
        run = await self._runs.find(call.request, session=session, conversation=run_key)
        policy = run.policy(call.request.upstream, call.names)
        return RequestContext(call, run, policy, UNREAD, run_key, self.services.clock(), kept)

    async def _send(
        self, context: RequestContext, state: RunState, verdict: Verdict, notes: Sequence[Note]
    ) -> Forward | Refused:
        """Unless a cap on spend refuses it."""
        try:
            reserved = await self._reserve(context, state)
        except (asyncio.CancelledError, NoRoomError):
            self.services.caps.in_background(self._give_back_step(context))
            raise
        if reserved:
            if reserved.is_refused:
                await self._give_back_step(context)
                return _refused(context, reserved.state, reserved.verdict)
            context, state = replace(context, reserved=reserved), reserved.state
            verdict = most_severe((verdict, reserved.verdict))
        return self._forward(context, state, verdict, self._edits(context, state, notes))

    async def _give_back_step(self, context: RequestContext) -> None:
        if context.is_counted:
            with suppress(StoreError):
                await self._run_service.refund(
                    context.run.name, context.policy, context.at, context.match.lane, context.series
                )

    async def _wrap_up_or_refuse(
        self, context: RequestContext, state: RunState, halt: Verdict, notes: tuple[Note, ...]
    ) -> Forward | Refused:
        claim = wrap_up_claim(context, notes, halt)
        if claim is None or decide(state, claim) is None:
            return _refused(context, state, halt)
        reserved = await self._reserve(context, state, is_halted=True)
        if reserved and reserved.is_refused:
            return _refused(context, state, halt)
        with reserved or nullcontext():
            last_turn = (await self._run_service.execute(context.run.name, claim)).entry
        if last_turn is None:  # Another request has taken it.
            if reserved:
                await reserved.release()
            return _refused(context, state, halt)
        edits = replace(self._edits(context, state, last_turn.notes or ()), wrap_up=True)
        return self._forward(replace(context, reserved=reserved), state, halt, edits)

    async def _reserve(
        self, context: RequestContext, state: RunState | None, *, is_halted: bool = False
    ) -> SpendReservation | None:
        if not is_capped(context.policy):
            return None
        services, call = self.services, context.billed()
        if state and context.run.origin is Origin.CONVERSATION and context.follows_its_opening:
            await self._take_over_opening(context, state)
        intent = None if is_halted or state is None else context.observer(context.match.lane).intent
        return await services.caps.reserve(call, self._runs, state, services.meter.most_for(call), intent)

    async def _take_over_opening(self, context: RequestContext, state: RunState) -> None:
        if (opening := total(state.spend)).calls == 1:  # Or it was never charged, or has been taken over.
            if context.continues:
                context.continues.answers_an_opening = False  # Or each of several forks would take it over.
            caller = await self._runs.find(context.call.request)
            await self.services.caps.move_from_caller(caller, context.policy, opening)

    def _what_came_before(self, call: ModelCall) -> tuple[KeptReply | None, str | None]:
        """The reply that a request goes on from without sending it, and what tells its conversation apart."""
        if (history := call.history) is None:
            return None, None
        if continues := history.prompt.continues:
            team = self._runs.teams.team_of(call.request.headers)
            kept = self.services.replies.get(within(team, call.request.upstream), continues)
            return kept, (kept and kept.run_key) or continues
        if history.prompt.session or stated_run_id(call.request):
            return None, None
        first_reply = history.first_reply()
        return None, conversation_key(history, first_reply) if first_reply else None

    async def _follow(
        self, context: RequestContext, history: History
    ) -> tuple[RequestContext, SaveConversation, RunState | None]:
        run = context.run
        state = await self._run_service.read(run.name, context.at) or RunState()
        if history.is_chained:
            match = match_chain(state, history, context.continues, run.prints)
        else:
            match = match_history(state, history, run.prints)
        is_unanswered = match.is_known and not (
            match.turns or match.is_opening or match.conversation.answered
        )
        context = replace(context, match=match, is_retry=is_unanswered or match.pace_lane in state.lanes)
        # A run has the notes of a conversation only if it has seen every request.
        was_chained = bool(match.conversation.chain.request) and not history.is_chained
        has_missed_some = was_chained or not match.is_known or len(match.turns) > 1
        recalled = await self._recall(context) if has_missed_some else None
        if state.notes or recalled is not None:
            context = replace(context, recalled=recalled or {}, had_notes=True)
        reader = TurnReader(self._run_service, context, history, state, self._config.inspect_limit)
        saved, latest = await reader.follow()
        return (
            replace(
                context, run_began=reader.state.started_at, steps=reader.steps, has_heard=reader.has_heard
            ),
            saved,
            latest,
        )

    async def _recall(self, context: RequestContext) -> dict[int, str] | None:
        if not context.may_edit or (history := context.call.history) is None:
            return None
        prints = await self._runs.prints_across_runs(context.run.team)
        return await self.services.note_store.recall(history, prints)

    async def _admit(self, context: RequestContext) -> tuple[Verdict, RunState]:
        run = context.run
        # A full history must be compacted before the message that lifts its stop can be sent. A compaction
        # that brings the stop is refused, or its agent would carry on with a history that nobody knows.
        is_aside = context.call.is_compaction and not context.match.turns
        lane = _COMPACTIONS if is_aside else context.match.lane
        intent = context.observer(lane).intent
        reservation, state = await self._run_service.admit(
            run.name, intent, context.policy, series=context.series
        )
        return reservation.verdict, state

    def _forward(
        self,
        context: RequestContext,
        state: RunState,
        verdict: Verdict,
        edits: Edits,
        wanted: Edits | None = None,
    ) -> Forward:
        def fallback(status: int) -> Forward | Reply | None:
            if fewer := fewer_edits(context, edits, status):
                forward = self._forward(context, state, verdict, fewer, wanted or edits)
                return replace(
                    forward, is_last_resort=bool(earlier_notes(context, edits)) and not fewer.notes
                )
            if not (edits.wrap_up and status in REJECTIONS):
                return None
            if context.reserved:
                self.services.caps.in_background(context.reserved.release())
            return _refusal(context, state, verdict)

        modified = _modified(edits)
        labels = [*_labels(context, state), *modified]
        return _MeteredForward(
            context.call.edited(edits),
            verdict,
            labels,
            PendingAnswer(self.services, context, edits, wanted or edits, verdict, labels),
            self._config.conversation_limit,
            rewrites_answer=edits.wrap_up,
            fallback=fallback if modified else None,
            spend=total(state.spend),
        )

    def _edits(self, context: RequestContext, state: RunState, notes: Sequence[Note]) -> Edits:
        history = context.call.history
        if history is None or not context.may_edit:
            return Edits()
        policy = context.policy
        ask_usage = (
            history.prompt.hides_usage
            and is_capped(policy)
            and self.services.meter.asks.may_ask(context.call)
        )
        texts = texts_by_index(notes, context.match.kept.length) if notes else {}
        return Edits(texts, ask_usage=ask_usage, end_degenerate=not granted(state, policy).exempt)


def _refused(context: RequestContext, state: RunState, verdict: Verdict) -> Refused:
    return Refused(
        _refusal(context, state, verdict),
        context.run.name,
        context.call.tool,
        verdict,
        context.policy.limits.hold,
    )


def _refusal(context: RequestContext, state: RunState, verdict: Verdict) -> Reply:
    labels = [*_labels(context, state), *spend_headers(total(state.spend))]
    refusal = Refusal.of(context.run.own_id, verdict, labels, context.at, context.run.team)
    dialect, reply = context.call.dialect, http_refusal(refusal)
    if verdict.reason == Reason.QUOTA and dialect.sleeps_through_pauses(context.call.request):
        # It would hang for up to a month, even if an operator added to the quota.
        reply = replace(reply, headers=[header for header in reply.headers if header[0] != "Retry-After"])
    return dialect.refusal(reply)


def _labels(context: RequestContext, state: RunState) -> Headers:
    call = context.call
    labels = call_headers(context.run.own_id, call.tool, state.steps, observing=not context.policy.enforce)
    if context.is_nameless and not state.halts:
        labels = [label for label in labels if label[0] != "Headway-Run"]
    unjudged = "unknown-history" if has_unknown_calls(context.match) else call.unjudged
    return [*labels, ("Headway-Unjudged", unjudged)] if unjudged else labels


def _still_standing(verdict: Verdict) -> Verdict:
    """For a request that was admitted: a halt of the conversation that its last turn brought has ended."""
    return ALLOW if verdict.scope in (Scope.CONVERSATION, Scope.RUN) else verdict


def _modified(edits: Edits) -> Headers:
    if not (edits.notes or edits.wrap_up or edits.ask_usage):
        return []
    made = compress(("note", "wrap-up", "usage"), (edits.notes, edits.wrap_up, edits.ask_usage))
    return [("Headway-Modified", ", ".join(made))]
