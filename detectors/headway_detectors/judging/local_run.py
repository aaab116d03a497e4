"""A run that is held and judged in one place, as the library's and replay's are."""

from collections import Counter

from msgspec import Struct

from headway_detectors.calls import Classification, Result
from headway_detectors.features.observation import Intent, Observation, Observer
from headway_detectors.features.sketches import FINGERPRINT_BYTES
from headway_detectors.judging.budgets import counters_of
from headway_detectors.judging.commands import (
    DEFAULT_POLICY,
    Admit,
    CallPolicy,
    Command,
    RelayedStep,
    Reservation,
    Tick,
    UserMessage,
)
from headway_detectors.judging.decide import decide
from headway_detectors.state.run import Entry, RunState
from headway_detectors.state.steps import Grade
from headway_detectors.verdict import Verdict, note_for


class JudgedStep(Struct, frozen=True):
    number: int
    tool: str
    classification: Classification | None  # None if the call was refused, or would have been.
    grade: Grade | None
    verdict: Verdict

    @property
    def advice(self) -> str:
        """What to tell the model, or nothing."""
        return note_for(self.verdict)


class LocalRun:
    def __init__(self) -> None:
        self.state = RunState()
        self._sent, self._used = 0, Counter[str]()

    def execute(self, command: Command, policy: CallPolicy = DEFAULT_POLICY) -> Entry | None:
        if entry := decide(self.state, command, policy):
            self.state.apply(entry)
        return entry

    def admit(self, intent: Intent, policy: CallPolicy) -> Reservation | JudgedStep:
        """A reservation, or the call's refusal."""
        counters = counters_of(policy)
        self.execute(Tick.before(intent), policy)
        if refusal := self.execute(Admit(intent, [self._used[counter] for counter in counters]), policy):
            return JudgedStep(self._sent + 1, intent.tool, None, None, refusal.verdict)
        self._sent += 1
        self._used.update(set(counters))
        return Reservation(self._sent, [self._used[counter] for counter in counters])

    def judge(self, seen: Observation, policy: CallPolicy, reservation: Reservation) -> JudgedStep:
        number = reservation.number
        entry = self.execute(RelayedStep(seen, number.to_bytes(FINGERPRINT_BYTES), reservation), policy)
        assert entry
        grade = entry.step.grade if entry.step else None
        return JudgedStep(number, seen.intent.tool, seen.classification, grade, entry.verdict)

    def play(
        self, observer: Observer, result: Result, ended: float, policy: CallPolicy, *, user_turn: bool = False
    ) -> JudgedStep:
        """Judge a call that has already been made."""
        if user_turn:
            self.execute(UserMessage(observer.intent.started))
        admitted = self.admit(observer.intent, policy)
        if isinstance(admitted, JudgedStep):
            return admitted
        return self.judge(observer.observe(result, ended), policy, admitted)
