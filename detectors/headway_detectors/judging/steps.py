"""Judge one answered call: weigh it, run the detectors, and propose the entry that records the verdict."""

from collections.abc import Sequence

from msgspec.structs import replace

from headway_detectors.calls import Cause
from headway_detectors.features.observation import WIRE, Intent, Observation
from headway_detectors.grading.detectors import (
    detect_dead_credential,
    detect_endless_batch,
    detect_endless_wait,
    detect_failure_cap,
    detect_hammering,
    detect_impatient_polling,
    detect_repeat,
    detect_stall,
)
from headway_detectors.grading.grade import weigh
from headway_detectors.grading.novelty import exchange_without_wrapping, wrapping_in
from headway_detectors.grading.retries import (
    Attribution,
    attribute_failures,
    awaited_for,
    mark_of_a_try,
    with_watched_tries,
)
from headway_detectors.grading.signals import Detector, Signal, Window
from headway_detectors.grading.weights import Weight, waste_that_is_told
from headway_detectors.judging.admission import standing_verdict, with_budget_halt
from headway_detectors.judging.budgets import check_progress, check_run_time, check_steps
from headway_detectors.judging.halts import (
    lapsing_if_inferred,
    most_severe,
    verdict_for,
    with_failed_credentials,
    with_halt,
)
from headway_detectors.judging.steering import status_after_lifting, status_under
from headway_detectors.limits import HookedLimits, Limits, Terms
from headway_detectors.state.halts import Event, Halt, Status, move
from headway_detectors.state.run import DIRECT, Entry, Refusals, RunState
from headway_detectors.state.steps import FRESH, Grade, Lane, Step
from headway_detectors.verdict import ALLOW, Decision, Reason, Verdict

DETECTORS: tuple[Detector, ...] = (
    detect_dead_credential,
    detect_hammering,
    detect_impatient_polling,
    detect_repeat,
    detect_failure_cap,
    detect_endless_wait,
    detect_stall,
    detect_endless_batch,
)

# Bound once, since looking up a member of an enum is slow.
_PROGRESS, _RUNNING = Grade.PROGRESS, Status.RUNNING
_REFUSALS = (Cause.CREDENTIAL, Cause.CREDIT)


def judge_step(
    state: RunState,
    observation: Observation,
    terms: Terms,
    step_id: bytes,
    number: int,
    used: Sequence[int] = (),
) -> Entry:
    """`used` holds, for each budget in turn, the steps counted against it with this one."""
    intent, now = observation.intent, observation.ended
    lane = state.lane(intent.lane)
    attribution = None
    if observation.classification.cause is not None:
        lane = with_watched_tries(state, lane, intent)
        attribution = attribute_failures(state, lane, observation, is_a_step=bool(step_id))
    step, learned = (None, []) if terms.exempt else _step(lane, observation, terms, number, attribution)
    halts = _after_a_new_credential(state.halts, observation, terms.limits) if state.halts else ()
    verdict = standing_verdict(halts, intent, terms, now) if halts else ALLOW
    # A provider's failure has no id. It is no step, so plug-ins are not asked about it.
    if (
        step
        and not verdict.halts
        and (signals := _signals(lane, step, intent, terms, bool(step_id), attribution))
    ):
        verdict, halt = verdict_for(signals, intent, terms, now)
        step = replace(step, told=verdict.decision is Decision.REPLAN)
        halts = with_halt(halts, halt) if halt else halts
    if terms.limits.budgets:
        spending = _check_budgets(state, observation, step, terms, used)
        halts = with_budget_halt(halts, spending, intent)
        verdict = most_severe((spending, verdict) if spending.halts else (verdict, spending))
    ends_refusals = state.refusals.count and step is not None and step.grade in FRESH
    status = state.status
    if halts or status is not _RUNNING:
        status = status_under(move(status_after_lifting(state, halts), Event.CALL), halts)
    return Entry(
        at=now,
        verdict=verdict,
        lane=intent.lane,
        step_id=step_id,
        step=step,
        learned=learned,
        window=terms.limits.window,
        # It changes nothing, but tells a recording of a window that was cleared with no event of its own.
        cleared_lanes=(intent.lane,) if lane.count and not lane.latest and intent.lane != WIRE else (),
        status=status if status is not state.status else None,
        halts=halts if halts != state.halts else None,
        refusals=Refusals() if ends_refusals else None,
    )


def _step(
    lane: Lane, observation: Observation, terms: Terms, number: int, attribution: Attribution | None
) -> tuple[Step, list[bytes]]:
    intent, weighing = observation.intent, weigh(lane, observation, terms.limits, attribution)
    weight, attempt = weighing.weight, lane.attempt_of(intent.started)
    waste = weight.share_of_a_halt(terms.limits) if weight.points else 0.0
    step = Step(
        number=number,
        attempt=attempt,
        upstream=intent.upstream,
        tool=intent.tool,
        call=intent.call,
        question=weighing.topic or intent.question,
        result=observation.result,
        credential=intent.credential,
        started=intent.started,
        ended=observation.ended,
        classification=observation.classification,
        grade=weight.grade,
        waste=waste,
        weak=weight.weak,
        wording=weighing.wording,
        total=_waste_after(lane, weight, waste, attempt, terms.limits),
        shape=observation.shape,
        edges=tuple(observation.edges.values()),
        is_news=weight.is_news,
        is_a_keystroke=observation.is_a_keystroke,
        is_under_way=observation.under_way > 0,
        awaited_for=awaited_for(lane, observation),
        is_advancing=weighing.is_advancing,
        waiting=weighing.waiting,
        repeats=weighing.repeats,
        failures=weighing.failures,
        asks_for_the_next=observation.asks_for_the_next,
        tokens=weighing.tokens,
        sketch=weighing.sketch,
    )
    if attribution and observation.classification.transient:  # The question is still unanswered.
        return step, [mark_of_a_try(intent.call)]
    learned = [intent.call, intent.question, observation.exchange, observation.shape]
    learned += [*observation.pieces, *weighing.learned]
    if observation.edges:
        learned += filter(
            None, [*wrapping_in(lane, observation), exchange_without_wrapping(lane, observation)]
        )
    if observation.echo_free_pieces is not observation.pieces:
        learned += set(observation.echo_free_pieces).difference(observation.pieces)
    return step, learned


def _waste_after(lane: Lane, weight: Weight, waste: float, attempt: int, limits: Limits) -> float:
    if not waste:
        return lane.waste * (1 - weight.relief)
    if attempt == lane.attempt:  # Parallel calls are one attempt, which wastes as much as the worst of them.
        waste = max(waste - max(step.waste for step in lane.steps if step.attempt == attempt), 0)
    if weight.weak:  # It draws the waste to the point of telling, from either side.
        told = waste_that_is_told(limits)
        return (
            min(lane.waste + waste, told)
            if lane.waste < told
            else max(lane.waste - waste * weight.is_news, told)
        )
    return min(lane.waste + waste, 1.0)  # A wait may outlast the limit, and must leave no debt behind.


def _signals(
    lane: Lane, step: Step, intent: Intent, terms: Terms, hooked: bool, attribution: Attribution | None
) -> Sequence[Signal]:
    limits = terms.limits
    hooks = limits.hooks if hooked and isinstance(limits, HookedLimits) else None
    # No built-in detector could object to plain news, which nearly every step of a healthy run is.
    is_plain_news = step.grade is _PROGRESS and not (step.waste or step.failures or step.classification.cause)
    if is_plain_news and not (hooks and hooks.detects):
        return ()
    window = Window(
        step,
        [*lane.steps[1 - limits.window :], step],
        lane.quiet_steps + (step.grade is Grade.QUIET),
        lane.wait_after(step),
        limits,
        in_a_pool=attribution is Attribution.OWN,
        in_a_conversation=intent.lane not in DIRECT,
    )
    signals = [signal for detect in DETECTORS if (signal := detect(window))]
    return hooks.review(signals, window) if hooks else signals


def _after_a_new_credential(
    halts: tuple[Halt, ...], observation: Observation, limits: Limits
) -> tuple[Halt, ...]:
    """A new credential has had its one try: it joins those that failed, or ends their halt."""
    intent, classification = observation.intent, observation.classification
    kept = []
    for halt in halts:
        if not halt.lets_try(intent) or classification.transient:
            kept.append(halt)
        elif classification.cause in _REFUSALS:
            kept.append(with_failed_credentials(halt, [*halt.failed_credentials, intent.credential], limits))
    return tuple(kept)


def _check_budgets(
    state: RunState, observation: Observation, step: Step | None, terms: Terms, used: Sequence[int]
) -> Verdict:
    now, limits = observation.ended, terms.limits
    started_at = observation.intent.started if state.started_at is None else state.started_at
    is_idle = step is not None and step.grade is not Grade.PROGRESS
    idle = now - max(state.progress_at, started_at) if is_idle else 0.0
    verdicts = [check_steps(budget, count) for budget, count in zip(limits.budgets, used, strict=False)]
    for budget in limits.budgets:
        verdicts += [check_run_time(budget, now - started_at), check_progress(budget, idle, limits.on_stuck)]
    verdict = most_severe(verdicts)
    if verdict.halts and verdict.reason == Reason.PROGRESS_BUDGET:
        return lapsing_if_inferred(verdict, terms, now)
    return verdict
