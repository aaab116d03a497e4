"""The order of things for a request to a model. Its steps are in the request, so it is judged first."""

from msgspec.structs import replace

from headway_detectors.calls import Call
from headway_detectors.limits import Terms
from headway_detectors.observation import Observer
from headway_detectors.policy import gravest
from headway_detectors.run import Entry, RunState
from headway_detectors.spend import total
from headway_detectors.threads import Note, Thread
from headway_detectors.verdict import ALLOW, Scope, Verdict
from headway_proxy.advice import wrap_up_note
from headway_proxy.config import Config, Mode
from headway_proxy.context import RunContext, RunFinder
from headway_proxy.conversations.chains import KeptReplies, KeptReply, place_in_chain
from headway_proxy.conversations.completions import Ledger, PendingTurn, conversation_key
from headway_proxy.conversations.following import Follower
from headway_proxy.conversations.notes import texts_by_index, with_note
from headway_proxy.conversations.placing import Place, place_in
from headway_proxy.decision_headers import call_headers, spend_headers
from headway_proxy.forwarding import Forward
from headway_proxy.messages import Reply
from headway_proxy.protocols.base import Refusal, Unjudged
from headway_proxy.protocols.credentials import find_credential
from headway_proxy.protocols.llm.base import Edits
from headway_proxy.protocols.llm.calls import ModelCall
from headway_proxy.protocols.llm.history import History
from headway_proxy.protocols.llm.pricing import Pricing
from headway_proxy.protocols.refusals import http_refusal
from headway_proxy.referee import Referee
from headway_proxy.run_ids import Origin
from headway_proxy.stores.base import Clock

_MOST_WRAP_UPS = 3  # Tries, if the provider fails: as many as the SDKs make.
_NO_LANE = "opening"


class Turns:
    def __init__(self, config: Config, runs: RunFinder, referee: Referee, clock: Clock) -> None:
        self._config, self._runs, self._referee, self._clock = config, runs, referee, clock
        self._ledger = Ledger(config, runs, referee, clock, Pricing(config.prices), KeptReplies())

    async def admit(self, call: ModelCall) -> Forward | Reply:
        now, request = self._clock(), call.request
        history = call.history if isinstance(call.history, History) else None
        kept, conversation = self._what_came_before(request.upstream, history)
        session = history.prompt.session if history else None
        run = await self._runs.find(request, session=session, conversation=conversation)
        policy = run.policy(request.upstream, call.names)
        terms, enforce = run.terms(policy), policy.mode is Mode.ENFORCE
        may_edit = enforce and not call.is_signed
        # An opening request with no id belongs to no run until its answer names one.
        is_nameless = run.origin is Origin.CALLER

        state = RunState() if is_nameless else await self._referee.read(run.name, now) or RunState()
        place = self._place(state, history, kept, run)
        thread, notes = place.thread, tuple[Note, ...]()
        if history and place.lane:
            follower = Follower(
                self._referee, run, state, place, request.upstream, self._config.inspect_limit
            )
            thread, notes = await follower.follow(history, now, may_add_notes=may_edit)

        asked = Call(call.tool, place.lane, request.upstream, find_credential(request))
        observer = Observer(asked, run.prints, now, lane=place.lane or _NO_LANE)
        verdict = ALLOW
        if not is_nameless:
            is_retry = place.is_known and not place.turns and not thread.answered
            is_counted = not is_retry and run.origin is not Origin.CONVERSATION
            verdict, state = await self._referee.admit_turn(
                run.name, observer.intent, terms, enforce=enforce, counted=is_counted
            )
        labels = call_headers(run.name, call.tool, state.steps, observing=not enforce)
        if isinstance(call.history, Unjudged):
            labels.append(("Headway-Unjudged", call.history))
        spent = spend_headers(total(state.spend))

        edits = Edits()
        if enforce and verdict.halts:
            last = (
                may_edit and history and await self._claim_wrap_up(run, place, history, terms, verdict, notes)
            )
            if not last:
                return http_refusal(Refusal.of(run.name, verdict, [*labels, *spent], now))
            edits = Edits(texts_by_index(last), wrap_up=True)
        elif may_edit:
            edits = Edits(texts_by_index(notes))
        if may_edit and history:
            is_metered = any(budget.max_tokens or budget.max_cost for budget in terms.limits.budgets)
            ask_usage = is_metered and history.prompt.hides_usage
            edits = replace(edits, ask_usage=ask_usage, end_degenerate=not terms.exempt)
        labels += _modified(edits)
        verdict = verdict if verdict.halts else gravest((_still_standing(thread.verdict), verdict))
        place = replace(place, thread=thread)
        pending = PendingTurn(
            self._ledger, call, run, policy, place, conversation, edits, verdict, labels, now
        )
        limit = self._config.conversation_limit
        return Forward(call.edited(edits), verdict, [*labels, *spent], pending, limit, edits.wrap_up)

    def _what_came_before(
        self, upstream: str, history: History | None
    ) -> tuple[KeptReply | None, str | None]:
        """The reply that a request goes on from without sending it, and what tells its conversation apart."""
        if history is None:
            return None, None
        if continues := history.prompt.continues:
            kept = self._ledger.replies.get(upstream, continues)
            return kept, (kept and kept.conversation) or continues
        first_reply = history.first_reply()
        return None, conversation_key(history, first_reply) if first_reply else None

    def _place(
        self, state: RunState, history: History | None, kept: KeptReply | None, run: RunContext
    ) -> Place:
        if history is None:
            return Place("", Thread())
        if history.prompt.continues and history.turn(0) is None:
            return place_in_chain(state, history, history.prompt.continues, kept, run.prints)
        return place_in(state, history, run.prints)

    async def _claim_wrap_up(
        self,
        run: RunContext,
        place: Place,
        history: History,
        terms: Terms,
        verdict: Verdict,
        notes: tuple[Note, ...],
    ) -> tuple[Note, ...] | None:
        """The notes for the last turn, if this request is the one that gets it."""
        if not (place.lane and terms.limits.wrap_up) or history.prompt.needs_structure:
            return None

        def claim(state: RunState) -> Entry | None:
            thread = state.threads.get(place.lane, place.thread)
            is_a_loop = any(
                halt.verdict == verdict and halt.stops_conversation(place.lane) for halt in state.halts
            )
            is_bound = any(halt.is_binding and halt.verdict.scope is Scope.RUN for halt in state.halts)
            if not is_a_loop or is_bound or thread.wrapped_up or thread.wrap_ups >= _MOST_WRAP_UPS:
                return None
            thread = replace(thread, wrap_ups=thread.wrap_ups + 1, wrapped_up=True)
            last = with_note(notes, wrap_up_note(verdict), history, run.prints, is_wrap_up=True)
            return Entry(self._clock(), verdict, place.lane, thread=thread, notes=last)

        entry = await self._referee.commit(run.name, claim)
        return entry.notes if entry else None


def _still_standing(verdict: Verdict) -> Verdict:
    """For a request that was admitted: a halt of the conversation that its last turn brought has ended."""
    return ALLOW if verdict.scope in (Scope.CONVERSATION, Scope.RUN) else verdict


def _modified(edits: Edits) -> list[tuple[str, str]]:
    changes = {"note": bool(edits.notes), "wrap-up": edits.wrap_up, "usage": edits.ask_usage}
    made = ", ".join(name for name, is_made in changes.items() if is_made)
    return [("Headway-Modified", made)] if made else []
