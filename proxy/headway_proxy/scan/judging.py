"""Judge a log's sessions turn by turn, with the commands that the proxy gives for a conversation.

Nothing halted the agent, so its log goes on. Each halt is therefore noted and lifted, which shows how long
the loop lasted and whether another came.
"""

import secrets
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator
from hashlib import blake2b

from msgspec import Struct, field
from msgspec.structs import replace

from headway_detectors.calls import CALL_DURATION, DEFAULT_GAP, Call
from headway_detectors.classify.redaction import Redactor
from headway_detectors.features.sketches import FINGERPRINT_BYTES, Fingerprinter
from headway_detectors.judging.commands import (
    CallPolicy,
    ConversationStep,
    ModelAnswer,
    SetHalts,
    UserMessage,
)
from headway_detectors.judging.conversations import after_a_turn
from headway_detectors.judging.local_run import JudgedStep, LocalRun
from headway_detectors.state.conversations import Conversation, LatestTurn
from headway_detectors.state.reviews import Review
from headway_detectors.state.spend import Spend
from headway_detectors.state.steps import FRESH
from headway_detectors.verdict import SEVERITY, Decision, Verdict, most_severe
from headway_proxy.config import Config
from headway_proxy.engine.llm import turns
from headway_proxy.engine.llm.matching import NewTurn
from headway_proxy.engine.llm.news import SCHEDULED_PAUSE, asks_to_act
from headway_proxy.engine.llm.speech import heard_print, without_insertions
from headway_proxy.engine.llm.turns import Period, TurnStep
from headway_proxy.protocols.llm.base import Message, Role, Usage, merged
from headway_proxy.protocols.llm.calls import readable_name
from headway_proxy.protocols.llm.history import Turn, abridged, identity_of
from headway_proxy.protocols.llm.parsing import written
from headway_proxy.protocols.llm.pricing import Pricing, Server
from headway_proxy.replay.judging import Replayer, profile_of
from headway_proxy.scan.formats.base import UNCOUNTED, Item, Session

_MOST_OPEN = 100  # Sessions whose items one file may mix.
_MOST_PARTS = 4 * turns.MOST_CALLS  # Of one turn.
_REDACTED_START, _EXCERPT = 2000, 100  # Characters. A secret must be whole to be found.
_UNKNOWN_SERVER = Server("")


class ShownStep(Struct, frozen=True):
    judged: JudgedStep
    arguments: str  # Their start, without secrets.


class JudgedTurn(Struct, gc=False):
    origin: bytes  # Equal in a fork's copy of it. Empty if it cannot have one.
    calls: int = 0
    cost: float = 0.0  # Of the answer that made its calls.
    uncounted: int = 0  # Answers in it that the cost leaves out.
    is_looping: bool = False  # It is in a stretch without progress that was told or halted.
    is_past_halt: bool = False  # And a halt in that stretch would have spared it.
    steps: tuple[ShownStep, ...] = ()


class JudgedSession(Struct):
    session: Session
    started: float | None = None
    task: str = ""  # Its first words, without secrets.
    turns: list[JudgedTurn] = []
    unpriced: set[str] = set()  # Models that are left out of the costs.
    has_usage: bool = False  # Some logs record none.
    reviews: list[Review] = []


class SessionJudge:
    def __init__(self, config: Config, *, every_step: bool = False) -> None:
        """Without `every_step`, only the first step to bring each decision in a stretch is kept."""
        self.config, self.every_step = config, every_step
        self.replayer, self.pricing = Replayer(config), Pricing(config.prices)

    def sessions(self, items: Iterable[Item]) -> Iterator[JudgedSession]:
        under_way: OrderedDict[str, _Conversation] = OrderedDict()
        try:
            for item in items:
                if item.session.id not in under_way:
                    under_way[item.session.id] = _Conversation(self, item.session)
                under_way.move_to_end(item.session.id)
                under_way[item.session.id].add(item)
                if len(under_way) > _MOST_OPEN:
                    yield under_way.popitem(last=False)[1].end()
        except Exception:
            yield from (each.end() for each in under_way.values())  # What came before the damage counts.
            raise
        yield from (each.end() for each in under_way.values())

    def excerpt(self, value: object) -> str:
        redactor = Redactor(self.config.redact_fields)
        value = redactor.value(value)
        if isinstance(value, dict):
            value = " ".join(map(written, value.values()))
        return " ".join(redactor.text(written(value)[:_REDACTED_START], strict=True).split())[:_EXCERPT]


class _Draft(Struct):
    """A turn whose items are still coming."""

    answer: str = ""
    origin: str = ""
    said: list[Message] = []
    heard: list[Message] = []
    started: float | None = None
    ended: float | None = None
    charges: dict[object, tuple[str, Usage]] = field(default_factory=dict)  # With each model's name.

    def takes(self, item: Item) -> bool:
        """Whether a model's message is part of this answer. Some results are logged before its last call."""
        if not self.said or item.answer != self.answer or len(self.said) >= _MOST_PARTS:
            return False
        if not (self.heard and item.answer):
            return not self.heard
        used = {call.id for part in self.said for call in part.calls}
        is_repeat = any(call.id in used for call in item.message.calls)
        return not (is_repeat or any(part.text for part in self.heard))


class _Conversation:
    def __init__(self, judge: SessionJudge, session: Session) -> None:
        self._judge, self._judged = judge, JudgedSession(session)
        self._profile = profile_of(judge.config, session.id, None)
        self._prints = Fingerprinter(secrets.token_bytes(32), "")
        self._run, self._record, self._lane = LocalRun(), Conversation(), "conversation"
        self._reviewed = judge.replayer.reviewed(self._run, self._prints)
        self._draft, self._restarts = _Draft(), False
        self._steps, self._clock = 0, 0.0
        self._prompt = ""  # What the user said last.
        self._heard: deque[bytes] = deque(maxlen=turns.MOST_HEARD)
        self._talk: deque[Turn] = deque(maxlen=turns.LONG_TALK)
        self._idle: list[JudgedTurn] = []  # Since the last progress, while nothing was said about them.
        self._decisions: set[Decision] = set()  # Since the last progress.
        self._budget_policy: CallPolicy | None = self._policy("")

    def add(self, item: Item) -> None:
        judged, message = self._judged, item.message
        judged.started = judged.started or item.at
        if message.role is Role.MODEL:
            if not self._draft.takes(item):
                self._end_turn()
                self._draft.answer, self._draft.origin = item.answer, item.origin
            self._draft.said.append(message)
            if not self._draft.heard:
                self._draft.started = item.at or self._draft.started
        elif message.role is Role.USER:
            if not judged.task and (words := without_insertions(message.text)).strip():
                judged.task = self._judge.excerpt(words[:_REDACTED_START])
            if not item.restarts and len(self._draft.heard) < _MOST_PARTS:
                self._draft.heard.append(message)
                self._draft.ended = item.at or self._draft.ended
        if item.usage:
            judged.has_usage = True
            self._draft.charges[item.answer or len(self._draft.charges)] = item.model, item.usage
        self._restarts = self._restarts or item.restarts

    def end(self) -> JudgedSession:
        self._end_turn()
        return self._judged

    def _end_turn(self) -> None:
        draft, self._draft = self._draft, _Draft()
        turn = Turn(0, merged(Role.MODEL, draft.said, "\n"), merged(Role.USER, draft.heard, "\n"))
        spend = sum((self._spend(*charge) for charge in draft.charges.values()), Spend(1))
        if draft.said or draft.charges:
            identity = f"{draft.origin}\0{abridged(self._prompt)}\0{identity_of(turn.said)}"
            origin = blake2b(identity.encode(errors="replace"), digest_size=8).digest()
            uncounted = sum(usage is UNCOUNTED for _, usage in draft.charges.values())
            self._judged.turns.append(JudgedTurn(origin if draft.origin else b"", 0, spend.cost, uncounted))
        if draft.said:
            self._judge_turn(turn, self._period_of(draft), spend)
        else:
            self._heard.append(heard_print(turn.heard.text, self._prints))
        self._prompt = turn.heard.text
        if self._restarts:  # The proxy would not know the new history.
            self._lane, self._record, self._restarts = f"conversation {self._steps}", Conversation(), False

    def _spend(self, model: str, usage: Usage) -> Spend:
        spend = Spend()
        for part in (usage, *usage.extra):
            if part.input_tokens or part.output_tokens or part.cost:
                charge = self._judge.pricing.charge([part.model or model], part, _UNKNOWN_SERVER)
                spend += Spend(
                    0, part.input_tokens, part.output_tokens, 0 if charge.fallback else charge.dollars
                )
                if charge.fallback and len(self._judged.unpriced) < _MOST_OPEN:
                    self._judged.unpriced.add(readable_name(part.model or model) or "a model with no name")
        return spend

    def _period_of(self, draft: _Draft) -> Period:
        """A time that is missing is taken as a replay file's would be."""
        started = max(draft.started or self._clock + DEFAULT_GAP, self._clock)
        self._clock = max(draft.ended or started + CALL_DURATION, started)
        return Period(started, self._clock)

    def _policy(self, tool: str) -> CallPolicy:
        return self._judge.replayer.policy(self._profile, tool)

    def _judge_turn(self, turn: Turn, period: Period, spend: Spend) -> None:
        self._check_budgets(period.started)
        new = NewTurn(turn, LatestTurn(), "")
        judged = [(step, self._judge_step(step, period)) for step in turns.calls_in(new)]
        after_calls = self._record.after_calls or bool(judged)
        if turn.is_finished and turn.heard.text and not self._hears(turn, period, after_calls=after_calls):
            is_long = self._run.state.lane(self._lane).count >= turns.LONG_TALK
            reply = turns.reply_in(new, reversed(self._talk) if is_long else ())
            judged.append((reply, self._judge_step(reply, period)))
        verdict = most_severe(step.verdict for _, (step, _) in judged)
        record = after_a_turn(self._record, verdict, self._run.state.lane(self._lane))
        self._record = replace(record, after_calls=not turn.is_finished)
        self._talk.append(Turn(0, Message(Role.MODEL, turn.said.text), Message(Role.USER, turn.heard.text)))
        self._account([(told, step if is_halt else _as_advice(step)) for told, (step, is_halt) in judged])
        if self._budget_policy:
            self._run.execute(ModelAnswer(period.started, self._lane, "", "", spend), self._budget_policy)

    def _hears(self, turn: Turn, period: Period, *, after_calls: bool) -> bool:
        """Whether the message after a finished turn starts the count afresh."""
        if not (words := heard_print(turn.heard.text, self._prints)):
            return False
        is_scheduled = words in self._heard and period.ended - period.started >= SCHEDULED_PAUSE
        if words not in self._heard:
            self._heard.append(words)
        if not (after_calls or (is_scheduled and not asks_to_act(turn.said))):
            return False
        self._record = Conversation()
        return self._run.execute(UserMessage(period.ended, self._lane, self._record)) is not None

    def _judge_step(self, step: TurnStep, period: Period) -> tuple[JudgedStep, bool]:
        """With whether it halts the conversation."""
        self._steps += 1
        policy, lane = self._policy(step.call.name), self._run.state.lane(self._lane)
        call = turns.as_judged(step.call, policy)
        observer = policy.observer(call, self._prints, period.start_of(step), self._lane)
        result = turns.result_of(
            step, self._judge.config.inspect_limit, is_old=observer.intent.call in lane.seen
        )
        seen = observer.observe(result, period.ended)
        seen = turns.as_a_reply(step, seen) if step.is_reply else seen
        command = ConversationStep(
            seen, self._steps.to_bytes(FINGERPRINT_BYTES), self._record, is_reply=step.is_reply
        )
        entry = self._run.execute(command, policy)
        assert entry
        if self._reviewed and (review := self._reviewed.after_step(self._lane, call, result)):
            self._judged.reviews.append(replace(review, step=self._steps))
        grade = entry.step.grade if entry.step else None
        return JudgedStep(self._steps, call.tool, seen.classification, grade, entry.verdict), self._lift(
            period.ended
        )

    def _lift(self, now: float) -> bool:
        return bool(self._run.state.halts and self._run.execute(SetHalts(now, ())))

    def _check_budgets(self, now: float) -> None:
        """A spent budget refuses the next request, and is noted once."""
        policy = self._budget_policy
        if policy is None or not policy.limits.budgets:
            self._budget_policy = None
            return
        intent = policy.observer(Call("model request"), self._prints, now, self._lane).intent
        if isinstance(refusal := self._run.admit(intent, replace(policy, enforce=True)), JudgedStep):
            self._judged.turns[-1].steps = (ShownStep(replace(refusal, number=self._steps + 1), ""),)
            self._budget_policy = None
            self._lift(now)

    def _account(self, steps: list[tuple[TurnStep, JudgedStep]]) -> None:
        """Keep the turn's steps, and mark the stretch that it is in once that is told or halted."""
        turn = self._judged.turns[-1]
        is_told = any(_is_about_a_loop(step.verdict) for _, step in steps)
        if not is_told and (not steps or any(step.grade in (None, *FRESH) for _, step in steps)):
            self._idle, self._decisions = [], set()
        else:
            self._idle.append(turn)
            turn.is_past_halt = bool(self._decisions & {Decision.PAUSE, Decision.STOP})
            if is_told or self._decisions - {Decision.ALLOW, Decision.WARN}:
                while self._idle:
                    self._idle.pop().is_looping = True
        turn.calls = len(steps)
        for told, step in steps:
            decision = step.verdict.decision
            if self._judge.every_step or decision not in (Decision.ALLOW, *self._decisions):
                turn.steps += (ShownStep(step, self._judge.excerpt(told.call.arguments)),)
            self._decisions.add(decision)


def _as_advice(step: JudgedStep) -> JudgedStep:
    """What would refuse one tool on the wire is at first only said to a conversation's model."""
    if not step.verdict.halts:
        return step
    return replace(step, verdict=replace(step.verdict, decision=Decision.REPLAN, scope=None, until=None))


def _is_about_a_loop(verdict: Verdict) -> bool:
    return SEVERITY[verdict.decision] >= SEVERITY[Decision.REPLAN] and not verdict.reason.endswith("-budget")
