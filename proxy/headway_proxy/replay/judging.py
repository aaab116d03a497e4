"""Play one recorded run to the judge."""

import json
import secrets
from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import Struct

from headway_detectors.admission import admission_verdict
from headway_detectors.calls import Call, Result
from headway_detectors.fingerprints import Fingerprinter
from headway_detectors.judge import judge_step
from headway_detectors.limits import Terms
from headway_detectors.observation import WIRE, Observer
from headway_detectors.outcomes import Classification
from headway_detectors.run import RunState
from headway_detectors.steering import note_user_message
from headway_detectors.steps import Grade
from headway_detectors.verdict import Decision, Verdict
from headway_proxy.config import CallPolicy, Config, Policies
from headway_proxy.replay.reading import RecordedRun, RecordedStep

DEFAULT_GAP = 5.0
CALL_DURATION = 0.1001  # Steps within 0.1 s of a batch's first begin before it is answered: one attempt.


class JudgedStep(Struct, frozen=True):
    number: int
    tool: str
    classification: Classification | None  # None if the call would have been refused.
    grade: Grade | None
    verdict: Verdict


class Summary(Struct, frozen=True):
    id: str | int
    warn_at: int | None
    replan_at: int | None
    halt_after: int | None
    reason: str | None


class Replayer:
    def __init__(self, config: Config) -> None:
        self._config, self._policies = config, Policies(config)
        self._secret = secrets.token_bytes(32)

    def play(self, run: RecordedRun) -> Iterator[JudgedStep]:
        """Each step up to the first halt. What a halted agent would have done next is not on record."""
        state, used = RunState(), Counter[str]()
        fingerprinter = Fingerprinter(self._secret, str(run.id))
        profile = self._config.profile_for(str(run.id), None)
        for number, (step, started) in enumerate(
            zip(run.steps, start_times(run.steps), strict=True), start=1
        ):
            policy = self._policy(profile, step.tool)
            terms = Terms(policy.limits, exempt=policy.exempt)
            call = Call(policy.tool_name or step.tool, step.args)
            observer = Observer(call, fingerprinter, started, rules=policy.rules)
            if step.user_turn:
                state.apply(note_user_message(state, WIRE, started))
            if (refusal := admission_verdict(state, observer.intent, terms)).halts:
                yield JudgedStep(number, call.tool, None, None, refusal)
                return
            used.update(budget.counter for budget in policy.limits.budgets)
            counts = [used[budget.counter] for budget in policy.limits.budgets]
            observation = observer.observe(recorded_result(step), started + CALL_DURATION)
            entry = judge_step(state, observation, terms, fingerprinter.of(str(number)), number, counts)
            state.apply(entry)
            grade = entry.step.grade if entry.step else None
            yield JudgedStep(number, call.tool, observation.classification, grade, entry.verdict)
            if entry.verdict.halts:
                return

    def _policy(self, profile: str | None, tool: str) -> CallPolicy:
        """A step names no upstream: it is the first with a pattern for its tool, or else the only one."""
        upstreams = list(self._config.upstreams)
        for upstream in upstreams:
            policy = self._policies.for_call(profile, upstream, [tool, tool.removeprefix(f"{upstream} ")])
            if len(upstreams) == 1 or policy is not self._policies.for_call(profile, upstream, []):
                return policy
        return self._policies.for_call(profile, "", [])


def start_times(steps: Sequence[RecordedStep]) -> Iterator[float]:
    at = -DEFAULT_GAP
    for step in steps:
        at = at + DEFAULT_GAP if step.at is None else step.at
        yield at


def summarise(run_id: str | int, steps: Sequence[JudgedStep]) -> Summary:
    def first(decision: Decision) -> JudgedStep | None:
        return next((step for step in steps if step.verdict.decision is decision), None)

    warned, told = first(Decision.WARN), first(Decision.REPLAN)
    halted = steps[-1] if steps and steps[-1].verdict.halts else None
    gravest = halted or told or warned
    return Summary(
        id=run_id,
        warn_at=warned.number if warned else None,
        replan_at=told.number if told else None,
        halt_after=halted.number - (halted.classification is None) if halted else None,
        reason=gravest.verdict.reason if gravest else None,
    )


def recorded_result(step: RecordedStep) -> Result:
    text = "" if step.result is None else step.result
    if not isinstance(text, str):
        text = json.dumps(text, ensure_ascii=False)
    headers = {name.lower(): str(value) for name, value in (step.headers or {}).items()}
    return Result(text, step.status, headers, step.is_error)
