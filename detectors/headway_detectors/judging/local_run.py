"""A run that is held and judged in one place, as the library's and replay's are. Time is an argument."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from headway_detectors.calls import Classification, Result
from headway_detectors.features.observation import WIRE, Intent, Observation, Observer
from headway_detectors.features.sketches import FINGERPRINT_BYTES
from headway_detectors.judging.admission import admission_verdict, record_refusal
from headway_detectors.judging.budgets import check_steps
from headway_detectors.judging.halts import most_severe
from headway_detectors.judging.steering import note_user_message, pass_time
from headway_detectors.judging.steps import judge_step
from headway_detectors.limits import Terms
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


class Pass(Struct, frozen=True):
    """Leave for one call to be sent."""

    number: int
    used: Sequence[int]  # Steps counted against each budget, with this one.


class LocalRun:
    def __init__(self) -> None:
        self.state = RunState()
        self._sent, self._used = 0, Counter[str]()

    def apply(self, entry: Entry | None) -> None:
        if entry is not None:
            self.state.apply(entry)

    def admit(self, intent: Intent, terms: Terms, *, enforce: bool = True) -> Pass | JudgedStep:
        """A pass, or the call's refusal."""
        state, budgets = self.state, terms.limits.budgets
        self.apply(pass_time(state, intent.started))
        verdict = admission_verdict(state, intent, terms)
        if not verdict.halts:  # Calls that are still under way may have taken the last steps.
            verdict = most_severe(check_steps(budget, self._used[budget.counter]) for budget in budgets)
        if verdict.halts and enforce:
            entry = record_refusal(state, intent, verdict, terms)
            self.apply(entry)
            return JudgedStep(self._sent + 1, intent.tool, None, None, entry.verdict)
        self._sent += 1
        self._used.update({budget.counter for budget in budgets})
        return Pass(self._sent, [self._used[budget.counter] for budget in budgets])

    def judge(self, observation: Observation, terms: Terms, leave: Pass) -> JudgedStep:
        step_id = leave.number.to_bytes(FINGERPRINT_BYTES)
        entry = judge_step(self.state, observation, terms, step_id, leave.number, leave.used)
        self.apply(entry)
        grade = entry.step.grade if entry.step else None
        return JudgedStep(
            leave.number, observation.intent.tool, observation.classification, grade, entry.verdict
        )

    def play(
        self,
        observer: Observer,
        result: Result,
        ended: float,
        terms: Terms,
        *,
        user_turn: bool = False,
        enforce: bool = True,
    ) -> JudgedStep:
        """Judge a call that has already been made."""
        if user_turn:
            self.apply(note_user_message(self.state, WIRE, observer.intent.started))
        leave = self.admit(observer.intent, terms, enforce=enforce)
        return self.judge(observer.observe(result, ended), terms, leave) if isinstance(leave, Pass) else leave
