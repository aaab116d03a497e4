"""Find the narrowest rule under which a halted run would have gone on, by judging its stored steps again.

Nobody knows how long the job had yet to go, so a rule must also bear the same calls going on far longer.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count, islice

from msgspec import Struct
from msgspec.structs import replace

from headway_detectors.features.sketches import FINGERPRINT_BYTES
from headway_detectors.grading.weights import Weight
from headway_detectors.judging.commands import CallPolicy, StoredStep
from headway_detectors.judging.local_run import LocalRun
from headway_detectors.limits import Limits
from headway_detectors.state.interventions import Grant, Grounds, HaltRecord, Rule
from headway_detectors.state.run import RunState
from headway_detectors.state.steps import Grade, Lane, Step

_ROOM = 10  # Times what the run had done when it was halted,
_FEWEST_CALLS, _SHORTEST_TIME = 400, 1800  # and at least one of these.
_MOST_CALLS = 1500
_COUNTS = (50, 100, 200, 500, 1000)  # The last is the largest window.
_PACED = 0.4  # Seconds a call, from which a job's length is a matter of time rather than of calls.
_MOST_TOOLS = 8
_LONGEST_ROUND = 48


class Remedy(Struct, frozen=True):
    rule: Rule
    stored: int  # The steps that were judged again,
    further: int  # and the like ones that were added.


class NoRemedyError(Exception):
    """The message says why, for the operator."""


class Trial:
    """It copies what it needs of the state, so `remedy` may run in a thread."""

    def __init__(self, state: RunState, record: HaltRecord, grounds: Grounds) -> None:
        self._grounds = grounds
        steps, later = _steps_around(state, record)
        self._stored = _weighed(record.lane, steps, grounds.limits)
        stretch = _stretch(steps, record)
        self._blamed = [one for one in stretch if not _is_harmless(one) or one.number == record.number]
        tools = tuple(dict.fromkeys((one.upstream, one.tool) for one in self._blamed))
        self._tools = tools if len(tools) <= _MOST_TOOLS else ()

        last, wait = steps[-1], grounds.wait
        calls = max(
            len(stretch), last.repeats + 1, last.failures, grounds.quiet_steps, wait.polls if wait else 0
        )
        calls += sum((one.upstream, one.tool) in tools and not _is_harmless(one) for one in later)
        self._pace = max((last.ended - stretch[0].started) / len(stretch), 0.001)
        least = min(_FEWEST_CALLS, _SHORTEST_TIME / self._pace)
        self._further = int(min(max(_ROOM * calls, least), _MOST_CALLS))
        self._played = [*self._stored, *islice(_going_on(self._stored, len(stretch)), self._further)]
        lasted = max(
            calls * self._pace,
            last.ended - wait.since if wait else 0,
            grounds.watch.spent if grounds.watch else 0,
        )
        needed = max(_ROOM * lasted, self._played[-1].step.ended - stretch[0].started)
        self._seconds = _SHORTEST_TIME * max(math.ceil(needed / _SHORTEST_TIME), 1)

    def remedy(self) -> Remedy:
        """A setting is kept only if it puts the halt off, so the rule has none that it does not need."""
        kept, reached = dict[str, int](), self._halted_at(Rule(self._tools))
        if reached is None:
            raise NoRemedyError(
                "its stored steps do not bring the halt about again, as a plug-in's or a reviewer's would not"
            )
        if any("*" in tool for _, tool in self._tools):
            raise NoRemedyError("a tool has * in its name, so a pattern for it would cover other tools too")
        for settings in 2 * [*self._loosenings()]:  # One limit may hide another that came before it.
            looser = kept | {name: max(value, kept.get(name, 0)) for name, value in settings.items()}
            if looser == kept:
                continue
            rule = Rule(self._tools, tuple(looser.items()))
            if (halted_at := self._halted_at(rule)) is None:
                return Remedy(rule, len(self._stored), self._further)
            if halted_at > reached:
                kept, reached = looser, halted_at
        rule = Rule(self._tools, exempt=True)
        if not self._tools or self._halted_at(rule) is not None:
            raise NoRemedyError(
                "no limit leaves its calls enough room, and they are to too many tools to exempt"
            )
        return Remedy(rule, len(self._stored), self._further)

    def _loosenings(self) -> Iterator[dict[str, int]]:
        """Narrowest first."""
        limits, watch = self._grounds.limits, {"watch": self._seconds}

        def counts(present: int, *names: str) -> Iterator[dict[str, int]]:
            for value in (one for one in _COUNTS if one > present):
                yield dict.fromkeys(names, value) | ({"window": value} if value > limits.window else {})

        if self._seconds > limits.max_wait:
            yield {"max_wait": self._seconds}
        yield {"max_quiet_steps": (_ROOM + 1) * max(limits.max_quiet_steps, _FEWEST_CALLS)}
        yield from counts(limits.credential_failures, "credential_failures")
        yield from counts(limits.most_like_failures, "failure_cap")
        if self._pace >= _PACED:
            yield watch
        # A threshold takes the benefit of the doubt from waits, keys and failures. Stored weights include it.
        if limits.halts_early or not any(one.waiting == 1 or one.is_a_keystroke for one in self._blamed):
            if any(one.classification.failed for one in self._blamed):
                present = max(limits.patience + 1, limits.most_like_failures)
                yield from counts(present, "repeat_threshold", "failure_cap")
            else:
                yield from counts(limits.patience + 1, "repeat_threshold")
        yield watch

    def _halted_at(self, rule: Rule) -> int | None:
        grounds, first, run = self._grounds, self._played[0], LocalRun()
        # The steps that have left the window are taken to have been like those in it.
        is_excused = rule.exempt or "watch" in dict(rule.limits)
        share = 0 if is_excused else grounds.limits.scale / rule.loosening(grounds.limits).scale
        waste = share * max(first.step.total - first.step.waste, 0)
        run.state.lanes[first.lane] = Lane(quiet_steps=grounds.quiet_steps, wait=grounds.wait, waste=waste)
        run.state.watch, run.state.operator.grant = grounds.watch, Grant(rules=(rule,))
        policy = CallPolicy(limits=grounds.limits)
        entries = (run.execute(command, policy) for command in self._played)
        return next((at for at, entry in enumerate(entries) if entry and entry.verdict.halts), None)


def _steps_around(state: RunState, record: HaltRecord) -> tuple[list[Step], list[Step]]:
    """Those since the lane's last halt, up to the one that brought this halt; and those after it."""
    operator = state.operator
    kept = [one.step for one in record.steps]
    kept += [step for lane, step in operator.cleared_steps if lane == record.lane]
    known = {step.number: step for step in (*kept, *state.lane(record.lane).steps) if not step.is_copy}
    halts = (one.number for one in operator.halt_records if one.lane == record.lane)
    since = max((number for number in halts if number < record.number), default=0)
    steps = sorted(
        (one for one in known.values() if one.number > since), key=lambda one: (one.attempt, one.ended)
    )
    end = steps.index(known[record.number]) + 1
    return steps[:end], steps[end:]


def _is_harmless(step: Step) -> bool:
    return step.grade in (Grade.PROGRESS, Grade.CHECK) and not (step.waste or step.classification.failed)


def _stretch(steps: Sequence[Step], record: HaltRecord) -> Sequence[Step]:
    """The end of the steps: since the last news, or since the first that the halt cites."""
    news = (at + 1 for at, step in enumerate(steps[:-1]) if step.is_news and _is_harmless(step))
    cited = (at for at, step in enumerate(steps) if step.number in record.verdict.evidence)
    return steps[min([max(news, default=0), *cited]) :]


def _weighed(lane: str, steps: Sequence[Step], limits: Limits) -> list[StoredStep]:
    """Each step's weight, worked back from what it did to the lane's waste."""
    point, before, weighed = Weight(Grade.REPEAT, 1).share_of_a_halt(limits), 0.0, []
    for step in steps:
        relief = max(1 - step.total / before, 0.0) if before and not step.waste else 0.0
        weight = Weight(step.grade, step.waste / point, relief, step.weak, step.is_news)
        weighed.append(StoredStep(lane, step, weight))
        before = step.total
    return weighed


def _going_on(stored: Sequence[StoredStep], length: int) -> Iterator[StoredStep]:
    """The last steps over and over, at their own pace. What was asked only once is new each time."""
    asked, last = Counter(one.step.question for one in stored), stored[-1].step
    firsts = {one.step.question: one for one in reversed(stored) if asked[one.step.question] > 1}
    tail = [one for one in stored[-min(length, _LONGEST_ROUND) :] if one is not firsts.get(one.step.question)]
    first = tail[0].step
    period = last.ended - next(
        (one.step.ended for one in stored[::-1] if one.step.ended < first.started), first.started
    )
    attempts, numbers = last.attempt - first.attempt + 1, count(last.number + 1)
    for turn in count(1):
        for one in tail:
            step, number = one.step, next(numbers)
            like = sum(other.step.call == step.call for other in tail)
            fresh = b"" if asked[step.question] > 1 else number.to_bytes(FINGERPRINT_BYTES)
            step = replace(
                step,
                number=number,
                attempt=step.attempt + turn * attempts,
                call=fresh or step.call,
                question=fresh or step.question,
                started=step.started + turn * period,
                ended=step.ended + turn * period,
                repeats=step.repeats and step.repeats + turn * like,
                failures=step.failures
                and step.failures + turn * sum(bool(other.step.failures) for other in tail),
            )
            yield replace(one, step=step)
