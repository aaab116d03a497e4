"""What follows a model's answer: its spend is counted, and what the next request will need is noted."""

import hashlib

from msgspec import Struct
from msgspec.structs import replace

from headway_detectors.admission import spend_verdict, with_budget_halt
from headway_detectors.calls import Call, Result
from headway_detectors.conversation import judge_degenerate_answer, judge_provider
from headway_detectors.observation import Observer
from headway_detectors.outcomes import Cause, Classification, Outcome, Transport
from headway_detectors.policy import gravest
from headway_detectors.run import Entry, RunState
from headway_detectors.spend import Spend, total
from headway_detectors.steering import status_under
from headway_detectors.threads import Awaited, Chain, Thread
from headway_detectors.verdict import ALLOW, Verdict
from headway_proxy.config import CallPolicy, Config, Mode
from headway_proxy.context import RunContext, RunFinder
from headway_proxy.conversations.chains import KeptReplies, KeptReply
from headway_proxy.conversations.endings import classify_completion
from headway_proxy.conversations.following import observer_of
from headway_proxy.conversations.placing import Place, first_lane, opening_text
from headway_proxy.conversations.speech import heard_print
from headway_proxy.decision_headers import (
    Headers,
    classification_headers,
    header_text,
    spend_headers,
    verdict_headers,
)
from headway_proxy.messages import Annotation, Body, Response
from headway_proxy.protocols.base import StreamReader
from headway_proxy.protocols.credentials import find_credential
from headway_proxy.protocols.encodings import decoded
from headway_proxy.protocols.llm.base import Completion, Edits, Ending, Message, UnreadableError
from headway_proxy.protocols.llm.calls import ModelCall, readable_name
from headway_proxy.protocols.llm.history import History, identity_of
from headway_proxy.protocols.llm.pricing import Pricing
from headway_proxy.protocols.rest import plain_result
from headway_proxy.referee import Referee
from headway_proxy.run_ids import Origin
from headway_proxy.stores.base import Clock

_UNREAD = Classification(Transport.OK, Outcome.UNKNOWN)
_UNANSWERED = (Ending.FAILED, Ending.BROKEN)
_MOST_AWAITED = 64


def conversation_key(history: History, first_reply: Message) -> str:
    """The first reply holds call ids, so two runs of one prompt stay apart."""
    text = f"{opening_text(history)}\0{identity_of(first_reply)}"
    return hashlib.blake2s(text.encode("utf-8", "surrogatepass")).hexdigest()


class Ledger(Struct, frozen=True):
    config: Config
    runs: RunFinder
    referee: Referee
    clock: Clock
    pricing: Pricing
    replies: KeptReplies


class PendingTurn(Struct):
    ledger: Ledger
    call: ModelCall
    run: RunContext
    policy: CallPolicy
    place: Place
    conversation: str | None
    edits: Edits
    verdict: Verdict  # At admission.
    labels: Headers
    started: float

    async def judge(self, response: Response) -> Annotation:
        completion, plain = self._read(response)
        failure = None if _is_success(response) else plain_result(response, self.ledger.config.inspect_limit)
        classification, verdict, spend = await self._conclude(completion, failure)
        labels = [
            (name, header_text(self.run.name) if name == "Headway-Run" else text)
            for name, text in self.labels
        ]
        headers = [*verdict_headers(verdict), *classification_headers(classification), *labels]
        is_wrapped = self.edits.wrap_up and completion is not None and completion.ending not in _UNANSWERED
        body = self.call.dialect.wrapped_up(plain.data) if is_wrapped else None
        return Annotation([*headers, *spend_headers(spend)], body)

    def read_stream(self, head: Response) -> StreamReader[Completion] | None:
        if not _is_success(head) or not isinstance(self.call.history, History):
            return None
        content_type = head.headers.get("Content-Type", "")
        return self.call.dialect.read_stream(content_type, self.edits, self.ledger.config.conversation_limit)

    async def judge_stream(self, answer: Completion) -> None:
        await self._conclude(answer, None)

    def _read(self, response: Response) -> tuple[Completion | None, Body]:
        if not _is_success(response):
            return None, response.body
        encoding = response.headers.get("Content-Encoding", "")
        plain = decoded(response.body, encoding, self.ledger.config.conversation_limit)
        try:
            return self.call.dialect.read_completion(plain.data), plain
        except UnreadableError:
            return None, plain

    async def _conclude(
        self, completion: Completion | None, failure: Result | None
    ) -> tuple[Classification, Verdict, Spend]:
        now, request = self.ledger.clock(), self.call.request
        answer = completion if completion and completion.ending not in _UNANSWERED else None
        afresh = answer is not None and await self._name_the_run(answer)
        asked = Call(self.call.tool, self.place.lane, request.upstream, find_credential(request))
        observation = None
        if failure:
            observation = self.run.observe(Observer(asked, self.run.prints, self.started), failure, now)
            classification = observation.classification
        else:
            classification = classify_completion(completion, asked, now) if completion else _UNREAD
        if self.run.origin is Origin.CALLER:
            return classification, self.verdict, self._spend(completion, failure)

        verdicts, spent = [self.verdict], self._spend(completion, failure)
        totals, provider_failed = spent, False

        def record(state: RunState) -> Entry:
            nonlocal totals, provider_failed
            state = RunState() if afresh else state
            totals = total(state.spend) + spent
            provider_failed = any(name in state.lanes for name in self._provider_lanes())
            return replace(self._entry(state, answer, spent, now), afresh=afresh)

        enforced = self.policy.mode is Mode.ENFORCE
        entry = await self.ledger.referee.commit(self.run.name, record, enforced=enforced)
        verdicts.append(entry.verdict if entry and entry.verdict is not self.verdict else ALLOW)
        if provider_failed or classification.failed:
            verdicts.append(await self._judge_provider(asked, failure, classification, now))
        return classification, gravest(verdicts), totals

    async def _name_the_run(self, answer: Completion) -> bool:
        """The answer to an opening request gives its conversation an id, which starts afresh."""
        history = self.call.history
        if self.conversation is None and isinstance(history, History):
            self.conversation = conversation_key(history, answer.message)
            if self.run.origin is Origin.CALLER:
                self.run = await self.ledger.runs.find(self.call.request, conversation=self.conversation)
                self.policy = self.run.policy(self.call.request.upstream, self.call.names)
                opening = self.run.prints.of(opening_text(history))
                heard = heard_print(history.opening.text, self.run.prints)
                self.place = Place("", Thread(opening, heard=(heard,)))
                return True
        return False

    def _spend(self, completion: Completion | None, failure: Result | None) -> Spend:
        if completion is None or completion.usage is None:
            was_answered = failure is None and not (completion and completion.ending is Ending.FAILED)
            return Spend(1, unmetered=int(was_answered))
        usage, model = completion.usage, completion.model or self.call.model
        url = self.ledger.config.upstreams[self.call.request.upstream].url
        cost = self.ledger.pricing.cost(model, usage, url)
        if cost is None and model != self.call.model:
            cost = self.ledger.pricing.cost(self.call.model, usage, url)
        unpriced = (readable_name(model) or "a model with no name",) if cost is None else ()
        return Spend(1, usage.input_tokens, usage.output_tokens, cost or 0.0, unpriced)

    def _entry(self, state: RunState, answer: Completion | None, spent: Spend, now: float) -> Entry:
        place, upstream, terms = self.place, self.call.request.upstream, self.run.terms(self.policy)
        lane = place.lane or first_lane(
            state, place.thread.opening, (answer or _NO_ANSWER).message, self.run.prints
        )
        thread = state.threads.get(lane, place.thread)
        entry = Entry(now, self.verdict, lane)
        if answer is None:
            thread = replace(thread, wrapped_up=thread.wrapped_up and not self.edits.wrap_up)
        elif answer.ending is Ending.DEGENERATE and not terms.exempt:
            entry = judge_degenerate_answer(state, lane, thread.degenerate + 1, terms, now)
            thread = replace(thread, answered=True, degenerate=thread.degenerate + 1, advice=entry.verdict)
        else:
            thread = replace(thread, answered=True, degenerate=0)
        if answer and answer.id:
            thread = replace(thread, chain=self._chained(thread.chain, answer))
        # A request that opens a conversation may be all there is to it, and then leaves no record.
        is_followed = place.lane or thread.chain.completion or thread.degenerate
        entry = replace(entry, spend={upstream: spent}, thread=thread if is_followed else None)
        after = {**state.spend, upstream: state.spend.get(upstream, Spend()) + spent}
        spending = spend_verdict(after, upstream, terms)
        if not spending.halts:
            return replace(entry, verdict=gravest((entry.verdict, spending)))
        intent = Observer(Call(self.call.tool, None, upstream), self.run.prints, now, lane=lane).intent
        halts = with_budget_halt(state.halts if entry.halts is None else entry.halts, spending, intent)
        return replace(entry, verdict=spending, halts=halts, status=status_under(state.status, halts))

    def _chained(self, chain: Chain, answer: Completion) -> Chain:
        upstream, run = self.call.request.upstream, self.run
        name = self.call.stored_conversation or answer.id
        self.ledger.replies.keep(upstream, name, KeptReply(answer.message, self.conversation))
        awaited = []
        for call in answer.message.calls[:_MOST_AWAITED]:
            intent = observer_of(call, run, upstream, "", self.started)[0].intent
            awaited.append(Awaited(run.prints.of(call.id), intent.tool, intent.call, intent.question))
        return Chain(run.prints.of(name), chain.request, tuple(awaited))

    def _provider_lanes(self) -> tuple[str, str]:
        """A dead key is the whole upstream's. Pace is each conversation's own, as each backs off alone."""
        return (
            f"key {self.call.request.upstream}",
            f"pace {self.place.lane or self.place.thread.opening.hex()}",
        )

    async def _judge_provider(
        self, asked: Call, failure: Result | None, classification: Classification, now: float
    ) -> Verdict:
        run, terms, (key_lane, pace_lane) = self.run, self.run.terms(self.policy), self._provider_lanes()
        has_left = failure is None and classification.transport is Transport.TIMEOUT
        if classification.cause in (Cause.CREDENTIAL, Cause.CREDIT):
            lane = key_lane
        elif classification.transient and not has_left:
            lane = pace_lane
        elif classification.failed:
            return ALLOW
        else:
            lane = key_lane
        observer = Observer(asked, run.prints, self.started, lane=lane)
        observation = run.observe(observer, failure or Result(progress_hint=not classification.failed), now)
        observation = replace(observation, classification=classification)
        entry = await self.ledger.referee.commit(
            run.name,
            lambda state: judge_provider(state, observation, terms, (key_lane, pace_lane)),
            observation,
            enforced=self.policy.mode is Mode.ENFORCE,
        )
        return entry.verdict if entry else ALLOW


_NO_ANSWER = Completion(Ending.BROKEN)


def _is_success(response: Response) -> bool:
    return response.status is not None and 200 <= response.status < 300 and response.fault is None
