"""Judge the calls that an application made in-process. They have run, so each is recorded, halt or not."""

import json
import secrets
import zlib
from collections.abc import Sequence

from msgspec.structs import replace

from headway_detectors.calls import CALL_DURATION, DEFAULT_GAP, FAILURES, Call, Outcome, Result
from headway_detectors.features.observation import REPORTED, Observation
from headway_detectors.judging import commands
from headway_detectors.judging.commands import CallPolicy, Progress, Start
from headway_detectors.judging.halts import standing_verdict
from headway_detectors.state.interventions import persons_note
from headway_detectors.state.ledger import Receipt
from headway_detectors.verdict import note_for
from headway_proxy.agent_api.bodies import ReportedStep
from headway_proxy.engine.context import CapturedCall, RunContext
from headway_proxy.engine.plugin_threads import awaiting_plugins
from headway_proxy.engine.runs import RunService
from headway_proxy.stores.base import StoreError

_LETTERS = str.maketrans("0123456789abcdef", "ghjklmnpqrstvwxz")

_Span = tuple[float, float]  # When a step began and ended.


class StepJudge:
    def __init__(self, run_service: RunService, run: RunContext, result_limit: int) -> None:
        self._run_service, self._run, self._result_limit = run_service, run, result_limit

    async def judge(self, steps: Sequence[ReportedStep], now: float) -> list[tuple[Receipt, bool]]:
        """Each step's answer, and whether it had been sent before."""
        state = await self._run_service.read(self._run.name, now)
        if state is None or state.started_at is None:
            await self._run_service.execute(self._run.name, Start(now))
        earlier = state.lane(REPORTED).latest if state else []
        spans = _spans(steps, earlier[-1].ended if earlier else None, now)
        return [await self._judge(step, span, now) for step, span in zip(steps, spans, strict=True)]

    async def _judge(self, step: ReportedStep, span: _Span, now: float) -> tuple[Receipt, bool]:
        run = self._run
        step_id = run.prints.of(f"reported\0{secrets.token_hex(8) if step.id is None else step.id}")
        policy = run.policy(step.upstream or "", [step.tool])
        result = self._result(step)
        # In-process tools share no service, so a dead credential of one must not halt the others.
        call = Call(policy.tool_name or step.tool, self._arguments(step), step.upstream or step.tool)
        observing = (step, policy, call, result, span)
        seen = await awaiting_plugins(self._observe, *observing, run=run.name, size=len(result.body))
        if step.user_turn:
            await self._run_service.execute(run.name, Progress(now, step_id, step_id))
        command = commands.ReportedStep(seen, step_id, CapturedCall(call, result, run, [step.tool]))
        done = await self._run_service.execute(run.name, command, policy)
        if done.entry and done.entry.receipt:
            return done.entry.receipt, False
        if done.proposed:  # A store that is down lets some entries of a halted run go.
            raise StoreError("the step was not recorded")
        state = done.state
        verdict = standing_verdict(state.halts, seen.intent, policy, now)
        forgotten = Receipt(seen.intent.tool, state.reported_steps, seen.classification, verdict)
        return state.ledger.receipts.get(step_id, forgotten), True

    def _arguments(self, step: ReportedStep) -> object:
        return {"fingerprint": self._as_a_word(step.args_fingerprint)} if step.args_fingerprint else step.args

    def _observe(
        self, step: ReportedStep, policy: CallPolicy, call: Call, result: Result, span: _Span
    ) -> Observation:
        run, (started, ended) = self._run, span
        seen = run.observe(policy.observer(call, run.prints, started, REPORTED), result, ended)
        if step.truncated:
            return replace(seen, classification=replace(seen.classification, truncated=True))
        return seen

    def _result(self, step: ReportedStep) -> Result:
        headers = {name.lower(): str(value) for name, value in (step.headers or {}).items()}
        result = Result("", step.status, headers, step.is_error, outcome_hint=step.outcome)
        if step.result_fingerprint:
            word = self._as_a_word(step.result_fingerprint)
            if step.is_error or step.outcome in FAILURES or (step.status or 200) >= 400:
                return replace(result, body=word)
            outcome = step.outcome or (Outcome.PENDING if step.status == 202 else Outcome.SUCCESS)
            return replace(result, unread_checksum=word, outcome_hint=outcome)
        text = "" if step.result is None else step.result
        if not isinstance(text, str):
            text = json.dumps(text, ensure_ascii=False)
        if len(text) <= self._result_limit:
            return replace(result, body=text)
        checksum = f"{len(text)}-{zlib.crc32(text.encode('utf-8', 'surrogatepass'))}"
        return replace(result, body=text[: self._result_limit], unread_checksum=checksum)

    def _as_a_word(self, fingerprint: str) -> str:
        """The judge masks what looks like a random id, which would make all fingerprints equal."""
        return self._run.prints.of(fingerprint).hex().translate(_LETTERS)


def advice_in(receipt: Receipt) -> str:
    return " ".join(filter(None, map(note_for, (receipt.verdict, persons_note(receipt.note)))))


def _spans(steps: Sequence[ReportedStep], last_ended: float | None, now: float) -> list[_Span]:
    """The last step has just ended. Without `at`, the others are spread since the last report."""
    floor = 0.0 if last_ended is None else min(last_ended, now)
    if all(step.at is not None for step in steps):
        stated = [(step.at or 0, _took(step)) for step in steps]
        last = max(at + took for at, took in stated)
        starts = [now - (last - at) for at, _ in stated]
    else:
        gap = min(DEFAULT_GAP, (now - floor - sum(step.duration or 0 for step in steps)) / len(steps))
        starts, ended = [], now
        for step in reversed(steps):
            starts.insert(0, ended - (step.duration or 0))
            ended = starts[0] - (gap if gap > CALL_DURATION else 0)
    starts = [max(started, floor) for started in starts]
    return [(started, min(started + _took(step), now)) for started, step in zip(starts, steps, strict=True)]


def _took(step: ReportedStep) -> float:
    return CALL_DURATION if step.duration is None else step.duration
