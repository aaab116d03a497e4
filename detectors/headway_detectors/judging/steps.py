"""Judge one step: grade it, run the detectors, check the budgets, and make the entry that records it."""

import dataclasses
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from headway_detectors.calls import Outcome
from headway_detectors.features.observation import DIRECT, OBSERVED, RELAYED, WIRE, Intent, Observation
from headway_detectors.grading.detectors import detectors_for
from headway_detectors.grading.grade import weigh
from headway_detectors.grading.novelty import boilerplate_in, exchange_without_boilerplate
from headway_detectors.grading.retries import (
    Attribution,
    attribute_failures,
    mark_of_a_try,
    with_watched_tries,
)
from headway_detectors.grading.signals import Signal, Window
from headway_detectors.grading.weights import Weight, waste_that_is_told
from headway_detectors.judging.budgets import budget_after_step, counters_of, with_budget_halt
from headway_detectors.judging.commands import CallPolicy, Content, RelayedStep, ReportedStep, StoredStep
from headway_detectors.judging.halts import (
    Judgement,
    after_a_new_credential,
    judgement_of,
    standing_verdict,
    status_after_lifting,
    with_halt,
)
from headway_detectors.judging.reviews import doubted
from headway_detectors.judging.watches import relieved, watched
from headway_detectors.limits import Limits
from headway_detectors.state.halts import Event, Halt, Status, move, status_under
from headway_detectors.state.interventions import Grounds
from headway_detectors.state.ledger import Job, Ledger, LedgerUpdate, Receipt, ends_a_job
from headway_detectors.state.reviews import Doubt
from headway_detectors.state.run import Entry, Refusals, RunState
from headway_detectors.state.steps import FRESH, Grade, Lane, Step, Watch
from headway_detectors.verdict import ALLOW, Reason, Verdict, most_severe

# Bound once, since looking up a member of an enum is slow.
_RUNNING, _PENDING = Status.RUNNING, Outcome.PENDING


class Graded(Struct, frozen=True):
    """A step and what the detectors make of it, before anything is decided."""

    observation: Observation
    id: bytes
    step: Step | None  # None if the call is exempt.
    learned: Sequence[bytes]
    halts: tuple[Halt, ...]  # Those that still stand.
    standing: Verdict  # Of the one that covers this call.
    signal: Signal | None  # The gravest.
    watch: Watch | None = None  # Set if it changes.
    doubt: Doubt | None = None  # If it has changed.
    asks_for_review: bool = False


def relayed_step(state: RunState, call: RelayedStep, policy: CallPolicy) -> Entry:
    reservation = call.reservation
    graded = grade(state, call.observation, policy, call.id, reservation.number)
    entry = entry_for(state, graded, judge(graded, policy), policy, reservation.used)
    entry = with_ledger_update(state, entry, graded, call.content, reservation.number)
    if OBSERVED in state.lanes or policy.observes_upstream:
        entry = replace(entry, copied=_copy_of_progress(state, graded, policy))
    # If another note has come while the call was under way, the next call carries both.
    is_delivered = reservation.note and reservation.note == state.operator.note_for_wire
    return replace(entry, advised=True) if is_delivered else entry


def reported_step(state: RunState, call: ReportedStep, policy: CallPolicy) -> Entry | None:
    """None for one that is sent again."""
    if call.id in state.step_ids:
        return None
    seen, counters = call.observation, tuple(counters_of(policy))
    number, note = state.reported_steps + 1, state.operator.note_for_wire
    used = [state.reported_use.get(counter, 0) + 1 for counter in counters]
    graded = grade(state, seen, policy, call.id, number)
    entry = entry_for(state, graded, judge(graded, policy), policy, used)
    receipt = Receipt(seen.intent.tool, number, seen.classification, entry.verdict, note)
    entry = replace(entry, receipt=receipt, counted=counters, advised=bool(note))
    return with_ledger_update(state, entry, graded, call.content, number)


def stored_step(state: RunState, call: StoredStep, policy: CallPolicy) -> Entry | None:
    """Only the detectors are asked, as for a relayed call."""
    if policy.exempt:
        return None
    old, lane, limits = call.step, state.lane(call.lane), policy.limits
    intent = Intent(old.tool, old.upstream, call.lane, old.call, old.question, old.credential, old.started)
    waste = call.weight.share_of_a_halt(limits)
    step = replace(old, waste=waste, total=_waste_after(lane, call.weight, waste, old.attempt, limits))
    step, signals, watch = _examined(state, lane, step, intent, policy, True, None)
    signal = max(signals, key=lambda one: one.level) if signals else None
    judgement = judgement_of(signal, intent, policy, step.ended) if signal else Judgement(ALLOW)
    step = replace(step, told=judgement.is_told)
    return Entry(step.ended, judgement.verdict, call.lane, step=step, window=limits.window, watch=watch)


def grade(
    state: RunState, observation: Observation, policy: CallPolicy, step_id: bytes, number: int
) -> Graded:
    """A provider's failure has no id. It is no step, so plug-ins are not asked about it."""
    intent, lane, attribution = observation.intent, state.lane(observation.intent.lane), None
    if observation.classification.cause is not None:
        lane = with_watched_tries(state, lane, intent)
        attribution = attribute_failures(state, lane, observation, is_a_step=bool(step_id))
    step, learned = (None, []) if policy.exempt else _step(lane, observation, policy, number, attribution)
    halts = after_a_new_credential(state.halts, observation, policy.limits) if state.halts else ()
    standing = standing_verdict(halts, intent, policy, observation.ended) if halts else ALLOW
    signal = watch = None
    doubt, asks = None, False
    if step and not standing.halts:
        step, signals, watch = _examined(state, lane, step, intent, policy, bool(step_id), attribution)
        if policy.max_questions and step_id:
            signals, doubt, asks = doubted(state, lane, step, signals, policy)
        signal = max(signals, key=lambda one: one.level) if signals else None
    return Graded(observation, step_id, step, learned, halts, standing, signal, watch, doubt, asks)


def _examined(
    state: RunState,
    lane: Lane,
    step: Step,
    intent: Intent,
    policy: CallPolicy,
    is_a_step: bool,
    attribution: Attribution | None,
) -> tuple[Step, Sequence[Signal], Watch | None]:
    """The step under any watch, its signals, and the watch if that changes."""
    may_be_watched = is_a_step and (policy.limits.watch or policy.declared_watch)
    excused = watched(state.watch, lane, step, policy) if may_be_watched else None
    step, watch = excused or (step, state.watch and relieved(state.watch, step))
    signals = _signals(lane, step, intent, policy, is_a_step, attribution)
    if excused:
        signals = [one for one in signals if one.reason != Reason.ENDLESS_WAIT]
    return step, signals, watch


def judge(graded: Graded, policy: CallPolicy) -> Judgement:
    if graded.signal is None:
        return Judgement(graded.standing)
    return judgement_of(graded.signal, graded.observation.intent, policy, graded.observation.ended)


def entry_for(
    state: RunState, graded: Graded, judgement: Judgement, policy: CallPolicy, used: Sequence[int] | None
) -> Entry:
    """`used` holds the steps counted against each budget with this one. With None, no budget applies."""
    observation, step, verdict = graded.observation, graded.step, judgement.verdict
    intent, lane = observation.intent, state.lane(observation.intent.lane)
    halts = with_halt(graded.halts, judgement.halt) if judgement.halt else graded.halts
    if policy.limits.budgets and used is not None:
        spending = budget_after_step(state, observation, step, policy, used)
        halts = with_budget_halt(halts, spending, intent)
        verdict = most_severe((spending, verdict) if spending.halts else (verdict, spending))
    ends_refusals = state.refusals.count and step is not None and step.grade in FRESH
    status = state.status
    if halts or status is not _RUNNING:
        status = status_under(move(status_after_lifting(state, halts), Event.CALL), halts)
    return Entry(
        at=observation.ended,
        verdict=verdict,
        lane=intent.lane,
        step_id=graded.id,
        step=replace(step, told=True) if step and judgement.is_told else step,
        learned=graded.learned,
        window=policy.limits.window,
        # It changes nothing, but tells a recording of a window that was cleared with no event of its own.
        cleared_lanes=(intent.lane,) if lane.count and not lane.latest and intent.lane not in RELAYED else (),
        status=status if status is not state.status else None,
        halts=halts if halts != state.halts else None,
        refusals=Refusals() if ends_refusals else None,
        watch=graded.watch,
        grounds=_grounds(state, lane, policy) if judgement.halt and graded.id else None,
        doubt=graded.doubt,
        asks_for_review=graded.asks_for_review,
    )


def _grounds(state: RunState, lane: Lane, policy: CallPolicy) -> Grounds:
    limits, pattern = (
        dataclasses.replace(policy.limits, budgets=()),
        policy.section[1] if policy.section else "",
    )
    return Grounds(limits, pattern, lane.quiet_steps, lane.wait, state.watch)


def with_ledger_update(
    state: RunState, entry: Entry, graded: Graded, content: Content | None, number: int
) -> Entry:
    """An ordinary step needs none, so its content is not looked at."""
    ledger, seen = state.ledger, graded.observation
    is_pending = seen.classification.outcome is _PENDING
    if content is None or (
        entry.step
        and not (content.required or ledger.declared or ledger.jobs or is_pending or content.keeps_excerpts)
    ):
        return entry
    return replace(entry, ledger_update=_ledger_update(ledger, seen, content, number, is_pending=is_pending))


def _copy_of_progress(state: RunState, graded: Graded, policy: CallPolicy) -> Step | None:
    """Observed and enforced upstreams share their progress, so that neither looks stuck, but not waste."""
    step, seen = graded.step, graded.observation
    other = state.lanes.get(OBSERVED if seen.intent.lane == WIRE else WIRE)
    if other is None or step is None or step.grade not in FRESH or seen.classification.failed:
        return None
    copy, _ = _step(other, seen, policy, step.number, None)
    total = min(copy.total, other.waste)
    return replace(copy, waste=0.0, total=total, is_copy=True) if copy.grade in FRESH else None


def _ledger_update(
    ledger: Ledger, seen: Observation, content: Content, number: int, *, is_pending: bool
) -> LedgerUpdate:
    intent, classification = seen.intent, seen.classification
    matched = tuple(one.key for one in (*content.required, *ledger.declared) if content.meets(one))
    closed: list[Job] = []
    opened = None
    if is_pending or (ledger.jobs and ends_a_job(classification)):
        clues = content.job_clues(pending=is_pending)
        may_start_one = is_pending and clues.handles and not content.read_only
        closed = [
            job
            for job in ledger.jobs.values()
            if not clues.mentions.isdisjoint(job.handles)
            or (job.question == intent.question and not (may_start_one and job.handles))
            or (not job.handles and clues.says_ended and job.upstream == intent.upstream)
        ]
        # The end of a job is also the result of the call that started it.
        matched = tuple(dict.fromkeys([*matched, *(key for job in closed for key in job.matched)]))
        if is_pending:
            handles = clues.handles or (closed[0].handles if closed else ())
            opened = Job(intent.tool, intent.upstream, number, intent.question, handles, matched)
    return LedgerUpdate(
        intent.tool,
        number,
        classification,
        matched,
        tuple(job.key for job in closed),
        opened,
        content.excerpt() if content.keeps_excerpts else "",
        content.profile if content.required else None,
    )


def _step(
    lane: Lane, observation: Observation, policy: CallPolicy, number: int, attribution: Attribution | None
) -> tuple[Step, list[bytes]]:
    intent, weighing = observation.intent, weigh(lane, observation, policy.limits, attribution)
    weight, attempt = weighing.weight, lane.attempt_of(intent.started)
    waste = weight.share_of_a_halt(policy.limits) if weight.points else 0.0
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
        total=_waste_after(lane, weight, waste, attempt, policy.limits),
        shape=observation.shape,
        edges=tuple(observation.edges.values()),
        is_news=weight.is_news,
        is_a_keystroke=observation.is_a_keystroke,
        is_under_way=observation.under_way > 0,
        awaited_for=weighing.awaited_for,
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
            None, [*boilerplate_in(lane, observation), exchange_without_boilerplate(lane, observation)]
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
    lane: Lane, step: Step, intent: Intent, policy: CallPolicy, hooked: bool, attribution: Attribution | None
) -> Sequence[Signal]:
    limits = policy.limits
    hooks = policy.hooks if hooked else None
    detectors = detectors_for(step)
    if not (detectors or (hooks and hooks.detects)):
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
    signals = [signal for detect in detectors if (signal := detect(window))]
    return hooks.review(signals, window) if hooks else signals
