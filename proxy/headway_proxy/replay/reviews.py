"""Second opinions on a run that is judged from a file. There, each answer comes before the next step."""

import asyncio
import sys
from collections import Counter
from collections.abc import Sequence

from msgspec import to_builtins
from msgspec.structs import replace

from headway_detectors.calls import Call, Result
from headway_detectors.classify.redaction import Redactor
from headway_detectors.features.sketches import Fingerprinter
from headway_detectors.judging.commands import CallPolicy, SecondOpinion
from headway_detectors.judging.local_run import LocalRun
from headway_detectors.judging.reviews import SHOWN_STEPS
from headway_detectors.state.reviews import FAILED, Review
from headway_detectors.state.spend import Spend, dollars
from headway_proxy.config import Config
from headway_proxy.engine.reports import report_review
from headway_proxy.outputs.reviewer import Reviewer, excerpt_of, stand_ins, transcript


class ReviewedRun:
    def __init__(self, run: LocalRun, config: Config, reviewer: Reviewer, prints: Fingerprinter) -> None:
        self._run, self._config, self._reviewer, self._prints = run, config, reviewer, prints
        self._lane, self._latest = "", dict[int, tuple[Call, Result]]()

    def after_step(self, name: str, call: Call, result: Result) -> Review | None:
        """Ask, if the lane's latest step calls for it."""
        lane = self._run.state.lane(name)
        if not lane.latest:
            return None
        if name != self._lane:
            self._lane, self._latest = name, {}
        step = lane.latest[-1]
        self._latest.setdefault(step.number, (call, result))  # An exempt call leaves no step.
        if len(self._latest) > SHOWN_STEPS:
            del self._latest[next(iter(self._latest))]
        if lane.doubt is None or lane.doubt.open_since is None:
            return None
        calls = transcript(lane.steps, {number: self._excerpt(*one) for number, one in self._latest.items()})
        review = asyncio.run(self._reviewer.ask(name, step, calls))
        self._run.execute(SecondOpinion(review))
        return review

    def _excerpt(self, call: Call, result: Result) -> tuple[str, str]:
        redactor = Redactor(self._config.redact_fields, stand_ins(self._prints))
        redactor.learn(call.arguments)
        return excerpt_of(call, result, redactor)


def review_fields(reviews: Sequence[Review]) -> dict[str, object]:
    """For a run's line of JSON."""
    return {"reviews": to_builtins(list(map(report_review, reviews)))} if reviews else {}


def review_totals(reviews: Sequence[Review]) -> str:
    spend = sum((one.spend for one in reviews), Spend())
    counts = ", ".join(
        f"{count} {verdict}" for verdict, count in Counter(one.verdict for one in reviews).items()
    )
    cause = next((f" The first failure: {one.why}" for one in reviews if one.verdict == FAILED), "")
    used = f"{'about ' * spend.is_estimate}{spend.tokens:,} tokens, {dollars(spend.cost)}"
    return f"Second opinions: {counts} ({used}).{cause}" if reviews else "Second opinions: none was needed."


def with_recorded_reviews(policy: CallPolicy) -> CallPolicy:
    """For a run whose answers are on record, whatever `review` now says."""
    return replace(policy, max_questions=sys.maxsize)


def repeat(run: LocalRun, review: Review) -> None:
    """Under other settings the open question may be an earlier one, and it gets the recorded answer."""
    doubt = run.state.lane(review.lane).doubt
    asked = min(review.asked or sys.maxsize, doubt.asked) if doubt else 0
    run.execute(SecondOpinion(replace(review, asked=asked)))
