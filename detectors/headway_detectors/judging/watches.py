"""A declared watch: for a stated time, asking the same thing again is waiting, whatever the pace."""

from msgspec.structs import replace

from headway_detectors.calls import Cause
from headway_detectors.grading.retries import PATIENT
from headway_detectors.judging.commands import CallPolicy
from headway_detectors.state.steps import FRESH, FRUITLESS, Grade, Lane, Step, Watch

_DEAD = (Cause.CREDENTIAL, Cause.CREDIT)
_LEFT_AFTER_NEWS = 0.5


def watched(watch: Watch | None, lane: Lane, step: Step, policy: CallPolicy) -> tuple[Step, Watch] | None:
    """The step as a fair wait, and the time that has then been used. None if no watch covers it."""
    watch, limits = watch or Watch(), policy.limits
    is_ruled = watch.spent < (limits.watch or 0)
    is_declared = watch.spent < policy.declared_watch and watch.declared < (limits.max_watch or 0)
    needs_no_excuse = step.grade is Grade.CHECK or (step.grade in FRESH and not step.waste)
    if not (is_ruled or is_declared) or needs_no_excuse or step.classification.cause in _DEAD:
        return None
    steps = lane.steps
    if not any(one.question == step.question for one in reversed(steps)):
        return None
    previous = next(one for one in reversed(steps) if one.question == step.question or _is_work(one))
    # By the clock, so that calls in parallel do not use it up any faster.
    seconds = max(step.ended - max(previous.ended, watch.until), 0.0)
    spent = min(watch.spent + seconds, max(limits.watch or 0, policy.declared_watch))
    used = Watch(spent, watch.declared + seconds * (not is_ruled), max(step.ended, watch.until))
    grade = Grade.WAIT if step.grade in FRUITLESS else step.grade
    fair = replace(step, grade=grade, waste=0.0, weak=False, total=lane.waste, waiting=PATIENT, repeats=0)
    return replace(fair, failures=min(step.failures, 1.0)), used


def relieved(watch: Watch | None, step: Step) -> Watch | None:
    """Real work between two watches gives the second its time. None if nothing changes."""
    if not (watch and watch.spent and _is_work(step)):
        return None
    return replace(watch, spent=float(int(watch.spent * _LEFT_AFTER_NEWS)))  # So that it reaches zero.


def _is_work(step: Step) -> bool:
    is_news = step.grade is Grade.PROGRESS and step.is_news and not step.classification.failed
    return is_news and not (step.waste or step.waiting)  # A watched answer's noise is not.
