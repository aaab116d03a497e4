"""A request to a model, with the run and the conversation that it belongs to."""

from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from headway_detectors.calls import Call
from headway_detectors.features.observation import Observation, Observer
from headway_detectors.judging.commands import CallPolicy
from headway_detectors.state.run import RunState
from headway_detectors.state.steps import Grade
from headway_detectors.verdict import Scope
from headway_proxy.engine.context import RunContext
from headway_proxy.engine.llm.caps import SpendReservation
from headway_proxy.engine.llm.matching import KeptReply, Match
from headway_proxy.engine.llm.metering import BilledCall
from headway_proxy.protocols.identity import Origin, find_credential
from headway_proxy.protocols.llm.calls import ModelCall
from headway_proxy.protocols.llm.other_calls import model_of


class ReadStep(Struct, frozen=True):
    """A call of the request's new turns, once it has been judged."""

    observation: Observation
    grade: Grade | None  # None if the call is exempt.
    text: str  # Of its result.


class RequestContext(Struct, frozen=True):
    call: ModelCall
    run: RunContext
    policy: CallPolicy
    match: Match
    run_key: str | None  # What its run's id would be inferred from.
    at: float
    continues: KeptReply | None = None  # The reply that it goes on from without sending it.
    run_began: float | None = None
    reserved: SpendReservation | None = None  # Under a cap on spend.
    is_counted: bool = False  # Against the budgets of steps.
    is_retry: bool = False  # It was sent before, and got no answer.
    steps: Sequence[ReadStep] = ()
    has_heard: bool = False  # Its latest turn ends with a message that starts the count afresh.
    recalled: Mapping[int, str] = {}  # Notes from the note store, by index.
    had_notes: bool = False  # It or another conversation of its run had.

    @property
    def upstream(self) -> str:
        return self.call.request.upstream

    @property
    def is_nameless(self) -> bool:
        """An opening request with no id belongs to no run until its answer names one."""
        return self.run.origin is Origin.CALLER

    @property
    def follows_its_opening(self) -> bool:
        """Whether it is its conversation's second request, and not a retry."""
        if not (self.match.turns and (history := self.call.history)):
            return False
        if history.prompt.continues:
            return self.continues is not None and self.continues.answers_an_opening
        return history.turn(1) is None

    @property
    def may_edit(self) -> bool:
        return self.policy.enforce and self.call.is_editable

    @property
    def may_add_note(self) -> bool:
        history = self.call.history
        return (
            self.may_edit
            and history is not None
            and history.takes_note
            and not self.match.kept.awaits_provider
        )

    def is_halted_in(self, state: RunState) -> bool:
        return any(
            halt.verdict.scope is Scope.CONVERSATION and halt.lane == self.match.lane for halt in state.halts
        )

    @property
    def series(self) -> str:
        """A run that is named by its conversation may start afresh, and then needs new counters."""
        return f"{self.run_began}:" if self.run.origin is Origin.CONVERSATION else ""

    def billed(self) -> BilledCall:
        call, history = self.call, self.call.history
        model, continues = (
            (call.model, history.prompt.continues) if history else (model_of(call.request), None)
        )
        sent = self.reserved.call.started if self.reserved else self.at
        bill = BilledCall(call.request, self.run, self.policy, call.tool, model, sent, continues)
        return replace(bill, priced_as=call.dialect.model_at(call.request.path))

    def as_call(self) -> Call:
        """The request itself, as the provider's failures are judged and as a halt refuses it."""
        credential = find_credential(self.call.request)
        return Call(self.call.tool, self.match.request.hex(), self.upstream, credential)

    def observer(self, lane: str) -> Observer:
        return Observer(self.as_call(), self.run.prints, self.at, lane=lane)
