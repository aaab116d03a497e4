"""The order of things for a model's answer, whole or streamed."""

from msgspec import Struct
from msgspec.structs import replace

from headway_detectors.calls import Classification, Outcome, Result, Transport
from headway_detectors.judging.commands import ModelAnswer
from headway_detectors.state.conversations import Awaited, Chain, Conversation, KeptHistory
from headway_detectors.state.run import RunState
from headway_detectors.state.spend import Spend, total
from headway_detectors.verdict import Verdict, most_severe
from headway_proxy.config import Config
from headway_proxy.engine.context import RunFinder
from headway_proxy.engine.llm.caps import Caps
from headway_proxy.engine.llm.context import RequestContext
from headway_proxy.engine.llm.failures import (
    classify_completion,
    has_been_failing,
    judge_provider,
    will_come_again,
)
from headway_proxy.engine.llm.matching import (
    KeptReplies,
    KeptReply,
    conversation_key,
    first_lane,
    match_history,
    reply_key,
)
from headway_proxy.engine.llm.metering import Meter
from headway_proxy.engine.llm.news import asks_to_act, read_exchange
from headway_proxy.engine.llm.note_store import NoteStore, notes_key
from headway_proxy.engine.llm.rejections import record_accepted_edits
from headway_proxy.engine.llm.turns import MOST_CALLS, observer_of
from headway_proxy.engine.plugin_threads import awaiting_plugins
from headway_proxy.engine.runs import RunService
from headway_proxy.protocols.base import StreamReader
from headway_proxy.protocols.encodings import decoded
from headway_proxy.protocols.identity import within
from headway_proxy.protocols.llm.base import Completion, Edits, Ending, Message, Role, UnreadableError
from headway_proxy.protocols.llm.completions import opened
from headway_proxy.protocols.llm.history import identity_of
from headway_proxy.protocols.llm.other_calls import read_answer
from headway_proxy.protocols.messages import (
    Annotation,
    Headers,
    Response,
    classification_headers,
    header_text,
    spend_headers,
    verdict_headers,
)
from headway_proxy.protocols.rest import plain_result
from headway_proxy.stores.base import Clock

_UNREAD = Classification(Transport.OK, Outcome.UNKNOWN)


class LlmServices(Struct, frozen=True):
    config: Config
    runs: RunFinder
    run_service: RunService
    clock: Clock
    meter: Meter
    replies: KeptReplies
    note_store: NoteStore
    caps: Caps


class PendingAnswer:
    def __init__(
        self,
        services: LlmServices,
        context: RequestContext,
        edits: Edits,
        wanted: Edits,
        verdict: Verdict,
        labels: Headers,
    ) -> None:
        """`wanted` are the edits of the first try, which the provider may have rejected."""
        self._services, self._context, self._edits, self._wanted = services, context, edits, wanted
        self._verdict, self._labels = verdict, labels
        self._response: Response  # Of a stream, the head.

    async def judge(self, response: Response) -> Annotation:
        config, dialect, self._response = self._services.config, self._context.call.dialect, response
        if not _is_accepted(response):
            return Annotation(await self._conclude(None, plain_result(response, config.inspect_limit)))
        plain = decoded(
            response.body, response.headers.get("Content-Encoding", ""), config.conversation_limit
        )
        try:
            completion = dialect.read_completion(plain.data)
        except UnreadableError:
            return Annotation(await self._conclude(None, None, read_answer(plain.data)))
        headers = await self._conclude(completion, None)
        is_wrapped = self._edits.wrap_up and _is_an_answer(completion)
        return Annotation(headers, dialect.wrapped_up(plain.data) if is_wrapped else None)

    def read_stream(self, head: Response) -> StreamReader[Completion] | None:
        call, content_type = self._context.call, head.headers.get("Content-Type", "")
        self._response = head
        if not (_is_accepted(head) and call.is_streamed_as(content_type)):
            return None
        return call.dialect.read_stream(content_type, self._edits, self._services.config.conversation_limit)

    async def judge_stream(self, answer: Completion) -> None:
        await self._conclude(answer, None)

    async def _conclude(
        self, completion: Completion | None, failure: Result | None, billed: Completion | None = None
    ) -> Headers:
        """`failure` is set unless the status was 2xx. With neither, only what is `billed` could be read."""
        now, reserved = self._services.clock(), self._context.reserved
        spend, state = self._spend(completion, billed, now), None
        try:
            headers, state = await self._record(completion, failure, spend, now)
        finally:
            if reserved:
                await reserved.settle(spend, state)
        return headers

    async def _record(
        self, completion: Completion | None, failure: Result | None, spend: Spend, now: float
    ) -> tuple[Headers, RunState | None]:
        services, answer, state = self._services, self._as_the_client_gets(completion), None
        if failure is None:
            if self._wanted.notes or self._context.had_notes:
                await self._record_notes(answer)
            await record_accepted_edits(
                services.run_service, services.meter.asks, self._context, self._wanted, self._edits
            )
        afresh = answer is not None and self._context.is_nameless and await self._name_the_run(answer)
        context, verdict = self._context, self._verdict
        kept = await self._keep(answer) if answer and answer.id else None
        if failure:
            classification = await awaiting_plugins(self._classify, failure, now)
        else:
            classification = classify_completion(completion, context, now) if completion else _UNREAD
        if not context.is_nameless:
            answered = _Answered(context, answer, spend, verdict, self._edits.wrap_up, afresh, now, kept)
            done = await services.run_service.execute(context.run.name, answered.command_in, context.policy)
            verdict, state = most_severe((done.entry.verdict, verdict)) if done.entry else verdict, done.state
            spend = total(state.spend)
            if classification.failed or has_been_failing(state, context):
                on_provider = await judge_provider(
                    services.run_service, context, failure, classification, now
                )
                verdict = most_severe((verdict, on_provider))
            if (
                context.is_counted
                and answer is None
                and will_come_again(context, completion, failure, classification)
            ):
                await services.run_service.refund(
                    context.run.name, context.policy, now, context.match.lane, context.series
                )
        return self._headers(verdict, classification, spend), state

    def _spend(self, completion: Completion | None, billed: Completion | None, now: float) -> Spend:
        call, meter, bill = self._context.call, self._services.meter, self._context.billed()
        spend = meter.spend(bill, self._response, completion or billed, now)
        if call.unjudged and (completion or billed):
            return spend + meter.unread(bill, f"a request to {call.tool} ({call.unjudged})")
        if billed and not (billed.usage or billed.is_pending):
            return spend + meter.unread(bill, f"an answer of {call.tool}")
        return spend

    async def _record_notes(self, answer: Completion | None) -> None:
        context, services = self._context, self._services
        if context.may_edit and (history := context.call.history) and (key := await self._notes_key(answer)):
            prints = await services.runs.prints_across_runs(context.run.team)
            await services.note_store.record(
                key, history, context.match.kept.length, self._edits.notes, prints
            )

    async def _notes_key(self, answer: Completion | None) -> bytes:
        """Empty if it is not known."""
        context, history = self._context, self._context.call.history
        if history is None or history.prompt.continues:
            return context.match.kept.notes_key
        if (first_reply := history.first_reply() or (answer.message if answer else None)) is None:
            return b""
        return notes_key(history, first_reply, await self._services.runs.prints_across_runs(context.run.team))

    async def _keep(self, answer: Completion) -> KeptHistory | None:
        """Remember an answer that a later request can go on from."""
        context, history = self._context, self._context.call.history
        if history is None or not history.prompt.can_be_continued:
            return None
        kept = KeptHistory(
            context.match.kept.length + len(history.prompt) + 1,
            await self._notes_key(answer) if context.call.dialect.ask_for_history() else b"",
            self._edits.wrap_up or (answer.ending is Ending.DEGENERATE and answer.is_usage_partial),
            answer.awaits_provider,
        )
        reply = KeptReply(answer.id, answer.message, context.run_key, kept, context.match.is_opening)
        upstream = within(context.run.team, context.upstream)
        self._services.replies.keep(upstream, context.call.stored_conversation or answer.id, reply)
        return kept

    def _as_the_client_gets(self, completion: Completion | None) -> Completion | None:
        if completion is None or not _is_an_answer(completion):
            return None
        if self._edits.wrap_up:
            return replace(
                completion,
                message=Message(Role.MODEL, opened(completion.message.text)),
                awaits_provider=False,
            )
        return completion

    async def _name_the_run(self, answer: Completion) -> bool:
        """The answer to an opening request gives its conversation an id, which starts afresh."""
        context, history = self._context, self._context.call.history
        if not history:
            return False
        conversation = conversation_key(history, answer.message)
        run = await self._services.runs.find(context.call.request, conversation=conversation)
        policy, match = (
            run.policy(context.upstream, context.call.names),
            match_history(RunState(), history, run.prints),
        )
        self._context = replace(context, run=run, policy=policy, match=match, run_key=conversation)
        self._labels = [*self._labels, ("Headway-Run", header_text(run.own_id))]
        return True

    def _classify(self, failure: Result, now: float) -> Classification:
        context = self._context
        return context.run.observe(context.observer(context.match.lane), failure, now).classification

    def _headers(self, verdict: Verdict, classification: Classification, spend: Spend) -> Headers:
        decision = [*verdict_headers(verdict), *classification_headers(classification)]
        return [*decision, *self._labels, *spend_headers(spend)]


def _is_accepted(response: Response) -> bool:
    return response.status is not None and 200 <= response.status < 300 and response.fault is None


def _is_an_answer(completion: Completion) -> bool:
    return completion.ending not in (Ending.FAILED, Ending.BROKEN)


class _Answered(Struct, frozen=True):
    context: RequestContext
    answer: Completion | None  # None if the provider gave none.
    spent: Spend
    verdict: Verdict  # At admission.
    is_wrap_up: bool
    afresh: bool
    at: float
    kept: KeptHistory | None  # Set if a later request can go on from the answer.

    def command_in(self, state: RunState) -> ModelAnswer:
        """With what its conversation's next request will need."""
        context, answer, state = self.context, self.answer, RunState() if self.afresh else state
        lane, prints = context.match.lane, context.run.prints
        conversation = state.conversations.get(lane, context.match.conversation)
        command = ModelAnswer(self.at, lane, context.upstream, context.call.tool, self.spent, self.verdict)
        if answer is None:
            if self.is_wrap_up:
                conversation = replace(conversation, wrap_up=replace(conversation.wrap_up, is_given=False))
            return replace(command, conversation=conversation)
        if context.match.is_opening and not self.is_wrap_up:
            lane = first_lane(state, conversation.opening, answer.message, prints)
            conversation = state.conversations.get(lane) or Conversation(
                conversation.opening, heard=conversation.heard
            )
        acts = asks_to_act(answer.message)
        conversation = replace(
            conversation,
            # A question on the side, asked while the tools run, does not start their time again.
            answered_at=self.at if acts or not conversation.answered else conversation.answered_at,
            reply=reply_key(answer.message, prints),
            chain=_chained(conversation.chain, context, answer, self.kept)
            if self.kept
            else conversation.chain,
        )
        degenerate = conversation.degenerate + 1 if answer.ending is Ending.DEGENERATE else 0
        command = replace(
            command,
            lane=lane,
            conversation=conversation,
            acts=acts,
            degenerate=degenerate,
            afresh=self.afresh,
        )
        if (history := context.call.history) is None:
            return command
        read = read_exchange(state, context, history, answer.message, self.at)
        return replace(command, exchange=read.exchange, recent=read.recent, learned=read.learned)


def _chained(chain: Chain, context: RequestContext, answer: Completion, kept: KeptHistory) -> Chain:
    prints, stored = context.run.prints, context.call.stored_conversation
    awaited = []
    for call in answer.message.calls[:MOST_CALLS]:
        intent = observer_of(call, context, context.at)[0].intent
        awaited.append(Awaited(prints.of(call.id), intent.tool, intent.call, intent.question))
    # A stored conversation has taken the request in, so the same one again would be a new turn.
    request = b"" if stored else chain.request
    link, said = prints.of(stored or answer.id), prints.of(identity_of(answer.message))
    return Chain(link, request, tuple(awaited), prints.of(answer.id), said, chain.before, kept)
