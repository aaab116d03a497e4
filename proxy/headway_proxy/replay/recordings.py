"""Judge a recorded run again: each line becomes the command that the proxy had given."""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from headway_detectors.features.observation import DIRECT, REPORTED, WIRE
from headway_detectors.features.sketches import FINGERPRINT_BYTES
from headway_detectors.judging import commands
from headway_detectors.judging.budgets import counters_of, granted
from headway_detectors.judging.commands import CallPolicy, Moment, Reservation
from headway_detectors.judging.conversations import REPLY_TOOL, after_a_turn
from headway_detectors.judging.local_run import LocalRun
from headway_detectors.state.conversations import Conversation, LatestTurn
from headway_detectors.state.halts import Halt
from headway_detectors.state.interventions import Intervention
from headway_detectors.state.reviews import Review
from headway_detectors.state.spend import total
from headway_detectors.state.steps import Grade
from headway_detectors.verdict import ALLOW, Reason, Scope, Verdict, most_severe
from headway_proxy.config import Config, Policies
from headway_proxy.recording import lines
from headway_proxy.recording.encoding import own_verdict
from headway_proxy.recording.lines import (
    AnswerLine,
    ProviderLine,
    RefusalLine,
    RunLine,
    StepLine,
    observation_in,
)
from headway_proxy.replay import reviews
from headway_proxy.replay.judging import profile_of

_UNDER_WAY = LatestTurn(b"recorded")  # The judge asks only whether a conversation has had a turn.


def _as_recorded(ruled: lines.RecordedVerdict, what: str) -> Verdict:
    detail = f"{what} This verdict is the recorded one."
    return Verdict(ruled.decision, ruled.reason, detail, ruled.evidence, "", ruled.scope, ruled.until)


class Replayed(Struct, frozen=True):
    line: StepLine | RefusalLine | ProviderLine | AnswerLine
    verdict: Verdict
    grade: Grade | None = None


class RecordingReplay:
    """Every recorded call did run, so it is judged even behind a halt, as it would be in observe mode."""

    def __init__(self, config: Config, policies: Policies, run: Sequence[RunLine]) -> None:
        self._config, self._policies, self._lines = config, policies, run
        self._was_reviewed = any(isinstance(line, lines.ReviewLine) for line in run)
        self._run, first = LocalRun(), run[0]
        if not (isinstance(first, StepLine) and first.began in (first.intent.started, first.at)):
            self._run.execute(commands.Start(first.began))
        steps = [line for line in run if isinstance(line, StepLine)]
        self._latest_step = steps[0] if steps else None
        self._reservations = self._count_admissions(steps)
        # Only the answers tell how a conversation began, and they come after its steps.
        self._conversations = {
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
        execute = self._run.execute
        match line:
            case lines.OrderLine():
                entry = execute(commands.OperatorAction(Intervention(line.at, line.event, grant=line.grant)))
                self._unbroken -= set(entry.cleared_lanes if entry else ())
            case lines.UserLine():
                self._read_user_message(commands.UserMessage(line.at, line.lane, self._end_turn(line.lane)))
                self._unbroken.discard(line.lane)
            case lines.TimeLine():
                execute(commands.Tick(line.at, line.is_new_task, line.active_at), self._policy("", ""))
                self._unbroken.clear()
            case lines.ReviewLine():
                reviews.repeat(self._run, Review(line.lane, line.asked, line.answer))
            case lines.RecoveryLine():
                halts = tuple(halt for halt in self._run.state.halts if halt.lane != line.lane)
                execute(commands.SetHalts(line.at, halts))

    def _read_user_message(self, message: commands.UserMessage) -> None:
        if (entry := self._run.execute(message)) and entry.conversation:
            self._conversations[message.lane] = entry.conversation

    def _step(self, line: StepLine, step_id: bytes) -> Replayed:
        intent, seen, self._latest_step = line.intent, observation_in(line), line
        policy = replace(self._policy(line.upstream, intent.tool, line.pattern), declared_watch=line.watch)
        # A conversation's step comes to the proxy only when it has ended.
        tick = commands.Tick.before(intent) if intent.lane in DIRECT else commands.Tick(line.at)
        self._run.execute(tick, policy)
        command: commands.Command
        if intent.lane == WIRE:
            command = commands.RelayedStep(seen, step_id, self._reservations[id(line)])
        elif intent.lane == REPORTED:
            command = commands.ReportedStep(seen, step_id)
        else:
            conversation, moment = (
                self._conversation_before(line),
                Moment.PAST if line.is_late else Moment.LIVE,
            )
            command = commands.ConversationStep(
                seen, step_id, conversation, moment, intent.tool == REPLY_TOOL
            )
        entry = self._run.execute(command, policy)
        if entry is None:
            return Replayed(line, ALLOW)
        if isinstance(command, commands.ConversationStep):
            self._run.execute(commands.SaveConversation(line.at, intent.lane, command.conversation))
            self._turns.setdefault(intent.lane, []).append(entry.verdict)
        return Replayed(line, entry.verdict, entry.step.grade if entry.step else None)

    def _conversation_before(self, line: StepLine) -> Conversation:
        lane = line.intent.lane
        if line.intent.started >= self._read_at.get(lane, 0):  # The calls of one turn overlap.
            self._end_turn(lane)
        self._read_at[lane] = line.at
        conversation = self._conversations.setdefault(lane, Conversation())
        if line.is_after_clearing and lane in self._unbroken:  # By a user's message that was read late.
            self._read_user_message(commands.UserMessage(line.at, lane, conversation, Moment.PAST))
        self._unbroken.add(lane)
        return self._conversations[lane]

    def _end_turn(self, lane: str) -> Conversation:
        conversation, verdict = (
            self._conversations.get(lane, Conversation()),
            most_severe(self._turns.pop(lane, ())),
        )
        self._conversations[lane] = after_a_turn(conversation, verdict, self._run.state.lane(lane))
        return self._conversations[lane]

    def _refusal(self, line: RefusalLine) -> Verdict:
        intent, used = line.intent, []
        is_a_tools = line.verdict.scope is Scope.CALLS and intent.lane != WIRE
        pattern = self._spent_patterns.get(intent.upstream, "") if is_a_tools else ""
        policy = self._policy(intent.upstream, intent.tool, pattern)
        if line.verdict.reason == Reason.STEP_BUDGET:
            # The store refused it, by counting calls that were still under way, or requests to a model.
            sent = self._sent_before(line)
            used = [sent[counter] for counter in counters_of(policy)]
        self._run.execute(commands.Tick.before(intent), policy)
        refusal = self._run.execute(commands.Admit(intent, used, spending=self._on_accounts(line)), policy)
        return refusal.verdict if refusal else ALLOW

    def _on_accounts(self, line: RefusalLine) -> Verdict:
        """What other runs spent is in no line of this one, so such a refusal stands as it is."""
        ruled = line.verdict
        is_shared = line.intent.lane != WIRE and line.run.rpartition(":")[2].startswith("caller-")
        if ruled.reason != Reason.QUOTA and not is_shared:
            return ALLOW
        return _as_recorded(ruled, "A cap that runs share was spent.")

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
        verdict, intent = _as_recorded(line.verdict, "The provider kept failing."), line.intent
        halt = Halt(verdict, intent.lane, intent.upstream, questions=(intent.question,))
        self._run.execute(commands.SetHalts(line.at, (*self._run.state.halts, halt)))
        return verdict

    def _answer(self, line: AnswerLine) -> Verdict:
        state, upstream = self._run.state, next(iter(line.spend), "")
        pattern = next((counter.removeprefix(f"tool:{upstream}:") for counter in line.counted), "")
        policy = self._policy(upstream, pattern, pattern)
        answer = commands.ModelAnswer(
            line.at,
            line.lane,
            upstream,
            "",
            total(line.spend),
            conversation=state.conversations.get(line.lane),
            degenerate=line.degenerate,
            exchange=line.exchange,
        )
        entry = self._run.execute(answer, policy)
        verdict = own_verdict(answer, entry, exempt=granted(state, policy).exempt) if entry else ALLOW
        if verdict.halts and Halt(verdict).is_budget:
            self._spent_patterns[upstream] = pattern
        return verdict

    def _count_admissions(self, steps: Sequence[StepLine]) -> dict[int, Reservation]:
        """By a line's identity: what the store had answered when the call was sent.

        Calls are counted as they are sent, which may not be the order in which they were answered.
        """
        reservations, used, number = {}, Counter[str](), 0
        on_the_wire = (line for line in steps if line.intent.lane == WIRE)
        for line in sorted(on_the_wire, key=lambda line: (line.intent.started, line.number)):
            counters = self._counters(line.upstream, line.intent.tool, line.pattern)
            used.update(counters)
            used["run"] = number = line.number or number + 1  # It covers calls that left no line.
            reservations[id(line)] = Reservation(number, [used[counter] for counter in counters])
        return reservations

    def _counters(self, upstream: str, tool: str, pattern: str = "") -> list[str]:
        return counters_of(self._policy(upstream, tool, pattern))

    def _policy(self, upstream: str, tool: str, pattern: str = "") -> CallPolicy:
        step, policies = self._latest_step, self._policies
        profile = profile_of(self._config, self._lines[0].run, step.profile if step else None)
        if tool:
            policy = policies.for_recorded_call(profile, upstream, tool, pattern)
        else:
            policy = policies.for_call(profile, upstream, ())
        if step and step.origin != "stated":
            policy = policies.without_a_stated_id(
                policy, is_shared=step.origin == "caller", is_plain_http=step.is_plain_http
            )
        policy = reviews.with_recorded_reviews(policy) if self._was_reviewed else policy
        return replace(policy, enforce=True)
