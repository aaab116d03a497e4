"""Play one recorded run to the judge."""

import secrets
from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from headway_detectors.calls import Call, span_of
from headway_detectors.calls import result_of as recorded_result
from headway_detectors.features.observation import WIRE
from headway_detectors.features.sketches import Fingerprinter
from headway_detectors.judging.commands import CallPolicy
from headway_detectors.judging.local_run import JudgedStep, LocalRun
from headway_detectors.state.reviews import Review
from headway_detectors.verdict import Decision
from headway_proxy.config import Config, Policies, UnknownProfileError
from headway_proxy.outputs.reviewer import Reviewer
from headway_proxy.replay.reading import RecordedRun, RecordedStep
from headway_proxy.replay.reviews import ReviewedRun, repeat, with_recorded_reviews

__all__ = [
    "JudgedStep",
    "Replayer",
    "Summary",
    "profile_of",
    "recorded_result",
    "spans_of",
    "summarise",
]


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
        self._reviewer = Reviewer(config) if config.review else None

    def play(
        self, run: RecordedRun, on_review: Callable[[Review], object] = lambda _: None
    ) -> Iterator[JudgedStep]:
        """Each step up to the first halt. What a halted agent would have done next is not on record."""
        name, local = str(run.id), LocalRun()
        fingerprinter = Fingerprinter(self._secret, name)
        was_reviewed = any(step.headway and step.headway.review for step in run.steps)
        reviewed = None if was_reviewed else self.reviewed(local, fingerprinter)
        for step, (started, ended) in zip(run.steps, spans_of(run.steps), strict=True):
            call, result = Call(step.tool, step.args), recorded_result(step)
            profile = profile_of(self._config, name, step.headway.profile if step.headway else None)
            if known := step.headway:
                policy = self._policies.for_recorded_call(profile, known.settings, step.tool, known.pattern)
                policy = replace(policy, declared_watch=known.watch)
                call = Call(
                    step.tool, step.args, known.upstream, known.credential, known.read_only, known.account
                )
                ended = known.ended
                result = replace(
                    result,
                    fault=known.fault,
                    unread_checksum=known.unread,
                    outcome_hint=known.outcome_hint,
                    progress_hint=known.progress_hint,
                )
            else:
                policy = self.policy(profile, step.tool)
            call = replace(call, tool=policy.tool_name or step.tool)
            observer, policy = policy.observer(call, fingerprinter, started), replace(policy, enforce=True)
            policy = with_recorded_reviews(policy) if was_reviewed else policy
            judged = local.play(observer, result, ended, policy, user_turn=bool(step.user_turn))
            yield judged
            if judged.verdict.halts:
                return
            if known and known.review:
                repeat(local, Review(WIRE, 0, known.review))
            elif reviewed and (review := reviewed.after_step(WIRE, call, result)):
                on_review(review)

    def reviewed(self, run: LocalRun, prints: Fingerprinter) -> ReviewedRun | None:
        """None unless `review` is set."""
        return ReviewedRun(run, self._config, self._reviewer, prints) if self._reviewer else None

    def policy(self, profile: str | None, tool: str) -> CallPolicy:
        """A step names no upstream: it is the first with a pattern for its tool, or else the only one."""
        upstreams = list(self._config.upstreams)
        for upstream in upstreams:
            policy = self._policies.for_call(profile, upstream, [tool, tool.removeprefix(f"{upstream} ")])
            if len(upstreams) == 1 or policy is not self._policies.for_call(profile, upstream, []):
                return policy
        return self._policies.for_call(profile, "", [tool])


def profile_of(config: Config, run_id: str, recorded: str | None) -> str | None:
    """A profile that the run had by a header holds if clients may still ask for it."""
    try:
        return config.profile_for(run_id, recorded)
    except UnknownProfileError:
        return None


def spans_of(steps: Sequence[RecordedStep]) -> Iterator[tuple[float, float]]:
    """When each began and ended."""
    span = None
    for step in steps:
        span = span_of(step, span)
        yield span


def summarise(run_id: str | int, steps: Sequence[JudgedStep]) -> Summary:
    def first(decision: Decision) -> JudgedStep | None:
        return next((step for step in steps if step.verdict.decision is decision), None)

    warned, told = first(Decision.WARN), first(Decision.REPLAN)
    halted = steps[-1] if steps and steps[-1].verdict.halts else None
    most_severe = halted or told or warned
    return Summary(
        id=run_id,
        warn_at=warned.number if warned else None,
        replan_at=told.number if told else None,
        halt_after=halted.number - (halted.classification is None) if halted else None,
        reason=most_severe.verdict.reason if most_severe else None,
    )
