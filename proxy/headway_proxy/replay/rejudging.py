"""Judge one recorded run again, line by line, in the way that the proxy judged it."""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from headway_detectors.features.observation import WIRE, Intent
from headway_detectors.features.sketches import FINGERPRINT_BYTES, Fingerprinter
from headway_detectors.judging.admission import (
    admission_verdict,
    record_refusal,
    spend_verdict,
    with_budget_halt,
)
from headway_detectors.judging.budgets import check_steps
from headway_detectors.judging.conversation import (
    REPLY_TOOL,
    Moment,
    hear_person,
    judge_degenerate_answer,
    judge_told_step,
)
from headway_detectors.judging.halts import most_severe
from headway_detectors.judging.reported import judge_reported_step
from headway_detectors.judging.restarts import judge_exchange
from headway_detectors.judging.steering import latest_verdict, pass_time, status_under, steer
from headway_detectors.judging.steps import judge_step
from headway_detectors.limits import Terms
from headway_detectors.state.conversations import Conversation, LatestTurn
from headway_detectors.state.halts import Halt
from headway_detectors.state.interventions import Intervention
from headway_detectors.state.ledger import REPORTED
from headway_detectors.state.run import DIRECT, Entry, RunState
from headway_detectors.state.spend import total
from headway_detectors.state.steps import Grade
from headway_detectors.verdict import ALLOW, Reason, Scope, Verdict
from headway_proxy.config import Config, Policies
from headway_proxy.engine.context import RunContext
from headway_proxy.protocols.identity import Origin
from headway_proxy.recording import lines
from headway_proxy.recording.lines import (
    AnswerLine,
    ProviderLine,
    RefusalLine,
    RunLine,
    StepLine,
    observation_in,
)
from headway_proxy.replay.judging import profile_of

_NO_PRINTS = Fingerprinter(b"", "")
_UNDER_WAY = LatestTurn(b"recorded")  # The judge asks only whether a conversation has had a turn.


class Replayed(Struct, frozen=True):
    line: StepLine | RefusalLine | ProviderLine | AnswerLine
    verdict: Verdict
    grade: Grade | None = None


class RecordingReplay:
    """Every recorded call did run, so it is judged even behind a halt, as it would be in observe mode."""

    def __init__(self, config: Config, policies: Policies, run: Sequence[RunLine]) -> None:
        self._config, self._policies, self._lines = config, policies, run
        self._state, first = RunState(), run[0]
        if not (isinstance(first, StepLine) and first.began in (first.intent.started, first.at)):
            self._state.started_at = self._state.progress_at = first.began
        steps = [line for line in run if isinstance(line, StepLine)]
        self._latest_step = steps[0] if steps else None
        self._tickets = self._count_admissions(steps)
        # Only the answers tell how a conversation began, and they come after its steps.
        self._threads = {
            line.lane: Conversation(line.opening, _UNDER_WAY)
            for line in run
            if isinstance(line, AnswerLine) and line.opening
        }
        self._turns: dict[str, list[Verdict]] = {}  # By lane: those of the turn that is being read.
        self._read_at: dict[str, float] = {}  # By lane: when its latest turn was read.
        self._spent_patterns: dict[str, str] = {}  # By upstream: the latest whose answer spent a budget.
        self._unbroken: set[str] = set()  # Lanes with no line of a clearing since their latest step.

    def play(self) -> Iterator[Replayed]:
        for index, line in enumerate(self._lines):
            match line:
                case StepLine():
                    yield self._step(line, index.to_bytes(FINGERPRINT_BYTES))
                case RefusalLine():
                    yield Replayed(line, self._refusal(line))
                case ProviderLine():
                    yield Replayed(line, self._providers_halt(line))
                case AnswerLine():
                    yield Replayed(line, self._answer(line))
                case _:
                    self._signal(line)

    def _signal(self, line: RunLine) -> None:
        state = self._state
        match line:
            case lines.OrderLine():
                entry = steer(state, Intervention(line.at, line.event, grant=line.grant))
                self._apply(entry)
                self._unbroken -= set(entry.cleared_lanes)
            case lines.UserLine():
                heard = hear_person(state, line.lane, self._end_turn(line.lane), line.at, Moment.LIVE)
                self._apply(heard)
                self._threads[line.lane] = (
                    heard.thread if heard and heard.thread else self._threads[line.lane]
                )
                self._unbroken.discard(line.lane)
            case lines.TimeLine():
                terms = self._terms("", "")
                new_task_after = terms.limits.cool_down if line.is_new_task and terms.inferred else None
                if passed := pass_time(state, line.at, new_task_after):
                    self._apply(replace(passed, at=line.active_at))
                self._unbroken.clear()
            case lines.RecoveryLine():
                halts = tuple(halt for halt in state.halts if halt.lane != line.lane)
                self._apply(Entry(line.at, latest_verdict(halts), line.lane, halts=halts))

    def _step(self, line: StepLine, step_id: bytes) -> Replayed:
        state, intent, seen = self._state, line.intent, observation_in(line)
        self._latest_step = line
        terms = self._terms(line.upstream, intent.tool, line.pattern)
        granted = state.operator.grant.applied_to(terms)
        # A conversation's step comes to the proxy only when it has ended.
        self._pass_time(intent if intent.lane in DIRECT else replace(intent, started=line.at), terms)
        if intent.lane == WIRE:
            entry = judge_step(state, seen, granted, step_id, *self._tickets[id(line)])
        elif intent.lane == REPORTED:
            entry = judge_reported_step(state, seen, terms, step_id)
        else:
            moment = Moment.PAST if line.is_late else Moment.LIVE
            thread, is_reply = self._thread_before(line), intent.tool == REPLY_TOOL
            entry = judge_told_step(state, thread, seen, granted, step_id, moment, is_reply=is_reply)
            entry = replace(entry, thread=thread)
            self._turns.setdefault(intent.lane, []).append(entry.verdict)
        self._apply(entry)
        return Replayed(line, entry.verdict, entry.step.grade if entry.step else None)

    def _thread_before(self, line: StepLine) -> Conversation:
        lane = line.intent.lane
        if line.intent.started >= self._read_at.get(lane, 0):  # The calls of one turn overlap.
            self._end_turn(lane)
        self._read_at[lane] = line.at
        thread = self._threads.setdefault(lane, Conversation())
        if line.is_after_clearing and lane in self._unbroken:  # By a user's message that was read late.
            self._apply(hear_person(self._state, lane, thread, line.at, Moment.PAST))
            thread = self._threads[lane] = replace(thread, cautioned_at=0)
        self._unbroken.add(lane)
        return thread

    def _end_turn(self, lane: str) -> Conversation:
        thread = replace(
            self._threads.get(lane, Conversation()), verdict=most_severe(self._turns.pop(lane, ()))
        )
        if thread.verdict.scope in (Scope.CALLS, Scope.UPSTREAM):
            thread = replace(thread, cautioned_at=self._state.lane(lane).attempt)
        self._threads[lane] = thread
        return thread

    def _refusal(self, line: RefusalLine) -> Verdict:
        state, intent = self._state, line.intent
        is_a_tools = line.verdict.scope is Scope.CALLS and intent.lane != WIRE
        pattern = self._spent_patterns.get(intent.upstream, "") if is_a_tools else ""
        terms = state.operator.grant.applied_to(self._terms(intent.upstream, intent.tool, pattern))
        terms = terms if intent.lane == WIRE else replace(terms, inferred=False)
        self._pass_time(intent, terms)
        verdict = admission_verdict(state, intent, terms)
        if not verdict.halts and line.verdict.reason == Reason.STEP_BUDGET:
            # The store refused it, by counting calls that were still under way, or requests to a model.
            sent = self._sent_before(line)
            verdict = most_severe(
                check_steps(budget, sent[budget.counter]) for budget in terms.limits.budgets
            )
        if not verdict.halts:
            return ALLOW
        entry = record_refusal(state, intent, verdict, terms)
        self._apply(entry)
        return entry.verdict

    def _sent_before(self, refusal: RefusalLine) -> Counter[str]:
        sent, is_wire = Counter[str](), refusal.intent.lane == WIRE
        for line in self._lines:
            if is_wire and isinstance(line, StepLine) and line.intent.lane == WIRE:
                if line.intent.started <= refusal.at:
                    sent.update(self._counters(line.upstream, line.intent.tool, line.pattern))
            elif not is_wire and isinstance(line, AnswerLine) and line.order <= refusal.order:
                for upstream in line.spend:
                    sent.update(self._counters(upstream, ""))
        return sent

    def _providers_halt(self, line: ProviderLine) -> Verdict:
        ruled, intent = line.verdict, line.intent
        detail = "The provider kept failing. This verdict is the recorded one."
        verdict = Verdict(ruled.decision, ruled.reason, detail, ruled.evidence, "", ruled.scope, ruled.until)
        halt = Halt(verdict, intent.lane, intent.upstream, questions=(intent.question,))
        self._apply(Entry(line.at, verdict, intent.lane, halts=(*self._state.halts, halt)))
        return verdict

    def _answer(self, line: AnswerLine) -> Verdict:
        state, upstream = self._state, next(iter(line.spend), "")
        pattern = next((counter.removeprefix(f"tool:{upstream}:") for counter in line.counted), "")
        terms = state.operator.grant.applied_to(self._terms(upstream, pattern, pattern))
        entry = Entry(line.at, ALLOW, line.lane)
        if line.degenerate and not terms.exempt:
            entry = judge_degenerate_answer(state, line.lane, line.degenerate, terms, line.at)
        if line.exchange:
            entry = judge_exchange(state, entry, line.exchange, terms)
        spending = spend_verdict(state, upstream, terms, total(line.spend))
        counted = [budget.counter for budget in terms.limits.tool_budgets]
        if spending.halts:
            self._spent_patterns[upstream] = pattern
            intent = Intent("", upstream, line.lane, b"", b"", b"", line.at)
            halts = with_budget_halt(state.halts_with(entry), spending, intent)
            entry = replace(entry, verdict=spending, halts=halts, status=status_under(state.status, halts))
        self._apply(replace(entry, spend=line.spend, counted=counted, thread=state.threads.get(line.lane)))
        return entry.verdict

    def _count_admissions(self, steps: Sequence[StepLine]) -> dict[int, tuple[int, list[int]]]:
        """By a line's identity: its step's number, and the steps counted against each of its budgets.

        Calls are counted as they are sent, which may not be the order in which they were answered.
        """
        tickets, used, number = {}, Counter[str](), 0
        on_the_wire = (line for line in steps if line.intent.lane == WIRE)
        for line in sorted(on_the_wire, key=lambda line: (line.intent.started, line.number)):
            counters = self._counters(line.upstream, line.intent.tool, line.pattern)
            used.update(counters)
            used["run"] = number = line.number or number + 1  # It covers calls that left no line.
            tickets[id(line)] = (number, [used[counter] for counter in counters])
        return tickets

    def _counters(self, upstream: str, tool: str, pattern: str = "") -> list[str]:
        return [budget.counter for budget in self._terms(upstream, tool, pattern).limits.budgets]

    def _terms(self, upstream: str, tool: str, pattern: str = "") -> Terms:
        step, name = self._latest_step, self._lines[0].run
        profile = profile_of(self._config, name, step.profile if step else None)
        origin = Origin.__members__.get(step.origin.upper(), Origin.SESSION) if step else Origin.STATED
        run = RunContext(name, origin, _NO_PRINTS, profile, self._policies, keeps_summaries=False)
        run = replace(run, is_plain_http=step is not None and step.is_plain_http)
        if not tool:
            return run.terms(run.policy(upstream, ()))
        return run.terms(self._policies.for_recorded_call(profile, upstream, tool, pattern))

    def _pass_time(self, intent: Intent, terms: Terms) -> None:
        new_task_after = terms.limits.cool_down if terms.inferred and intent.lane == WIRE else None
        self._apply(pass_time(self._state, intent.started, new_task_after))

    def _apply(self, entry: Entry | None) -> None:
        if entry is not None:
            self._state.apply(entry)
