"""The order of things for a call that is itself a step, as one over REST or MCP is."""

import asyncio
import random
from typing import cast

from msgspec import Struct
from msgspec.structs import replace

from headway_detectors.calls import Outcome, Result
from headway_detectors.features.observation import Observation, Observer
from headway_detectors.features.sketches import FINGERPRINT_BYTES
from headway_detectors.grading.novelty import read_ahead
from headway_detectors.judging.commands import CallPolicy, RelayedStep, Reservation
from headway_detectors.state.interventions import persons_note
from headway_detectors.state.run import RunState
from headway_detectors.verdict import ALLOW, Verdict, note_for
from headway_proxy.engine.context import CapturedCall, RunContext, RunFinder
from headway_proxy.engine.forwarding import Forward, doubt_about
from headway_proxy.engine.plugin_threads import awaiting_plugins
from headway_proxy.engine.runs import Refused, RunService
from headway_proxy.protocols.base import Advice, InputRequest, Protocol, Reading, Refusal, StreamReader
from headway_proxy.protocols.messages import (
    Annotation,
    Response,
    call_headers,
    classification_headers,
    verdict_headers,
)
from headway_proxy.stores.base import Clock


class ToolCalls:
    def __init__(self, runs: RunFinder, run_service: RunService, clock: Clock) -> None:
        self._runs, self.run_service, self.clock = runs, run_service, clock
        self._chance = random.Random()  # Step ids need only differ.

    async def admit(self, protocol: Protocol, reading: Reading) -> Forward | Refused:
        if not reading.parts:
            return await self._admit(protocol, reading, reading)
        admitted: list[Forward] = []
        for _, part in reading.parts:
            if isinstance(answer := await self._admit(protocol, part, reading), Refused):
                for unsent in admitted:
                    await cast(_PendingCall, unsent.pending).refund()
                return answer
            admitted.append(answer)
            await asyncio.sleep(0)  # A batch may be long.
        parts = {key: sent for (key, _), sent in zip(reading.parts, admitted, strict=True) if key is not None}
        return replace(admitted[-1], pending=None, parts=parts)

    async def _admit(self, protocol: Protocol, reading: Reading, whole: Reading) -> Forward | Refused:
        now, request = self.clock(), reading.request
        run = await self._runs.find(
            request, stated=reading.run_id, session=reading.session, is_plain_http=protocol.name == "rest"
        )
        policy = run.policy(request.upstream, reading.names)
        call = reading.call
        if policy.tool_name:
            call = replace(call, tool=policy.tool_name, full_name="")
        elif call.full_name:
            policy = replace(policy, full_name=call.full_name)
        observer = policy.observer(call, run.prints, now)
        reservation, state = await self.run_service.admit(run.name, observer.intent, policy)
        verdict = reservation.verdict
        labels = call_headers(run.own_id, call.tool, reservation.number, observing=not policy.enforce)
        if policy.enforce and verdict.halts:
            reply = protocol.refuse(whole, Refusal.of(run.own_id, verdict, labels, now, run.team))
            return Refused(reply, run.name, call.tool, verdict, policy.limits.hold)
        step_id = self._chance.randbytes(FINGERPRINT_BYTES)
        pending = _PendingCall(
            self, run, protocol, reading, policy, observer, step_id, reservation, labels, state
        )
        return Forward(request, verdict, labels, pending)


class _PendingCall(Struct, frozen=True):
    owner: ToolCalls
    run: RunContext
    protocol: Protocol
    reading: Reading
    policy: CallPolicy
    observer: Observer
    step_id: bytes
    reservation: Reservation
    labels: list[tuple[str, str]]
    state: RunState  # As of its admission, or later.

    async def judge(self, response: Response) -> Annotation:
        now = self.owner.clock()
        observed = await awaiting_plugins(
            self._read, response, now, run=self.run.name, size=_plain_size(response)
        )
        if isinstance(observed, InputRequest):
            await self.refund()
        if not isinstance(observed, tuple):
            return Annotation(Forward(self.reading.request, self.reservation.verdict, self.labels).headers)
        verdict, advice = await self._conclude(*observed)
        headers = verdict_headers(verdict) + classification_headers(observed[1].classification) + self.labels
        if advice is None:
            return Annotation(headers)
        advised = self.protocol.advise(self.reading, response, advice)
        return Annotation([*headers, *advised.headers], advised.body)

    def read_stream(self, head: Response) -> StreamReader[Result | None] | None:
        return self.protocol.read_stream(self.reading, head)

    async def judge_stream(self, answer: Result | None) -> Advice | None:
        if isinstance(answer, InputRequest):
            await self.refund()
        if answer is None or isinstance(answer, InputRequest):
            return None
        now = self.owner.clock()
        observed = await awaiting_plugins(
            self._observe, answer, now, run=self.run.name, size=len(answer.body)
        )
        return (await self._conclude(*observed))[1]

    async def refund(self) -> None:
        """For a call that was not sent after all, or whose next round will be counted instead."""
        await self.owner.run_service.refund(self.run.name, self.policy, self.owner.clock())

    def _read(self, response: Response, now: float) -> tuple[Result, Observation] | InputRequest | None:
        result = self.protocol.read_response(self.reading, response)
        if result is None or isinstance(result, InputRequest):
            return result
        return self._observe(result, now)

    def _observe(self, result: Result, now: float) -> tuple[Result, Observation]:
        result = _with_hints(result) if self.policy.trusted else result
        observation = self.run.observe(self.observer, result, now)
        if lane := self.state.lanes.get(observation.intent.lane):
            read_ahead(lane, observation)  # A large result is read in a thread, but graded on the loop.
        return result, observation

    async def _conclude(self, result: Result, observation: Observation) -> tuple[Verdict, Advice | None]:
        content = CapturedCall(self.observer.call, result, self.run, self.reading.names)
        step = RelayedStep(observation, self.step_id, self.reservation, content)
        entry = (await self.owner.run_service.execute(self.run.name, step, self.policy)).entry
        verdict, limits = entry.verdict if entry else ALLOW, self.policy.limits
        if not self.policy.enforce or not (verdict.advice or limits.mark_failures or self.reservation.note):
            return verdict, None
        notes = (verdict, persons_note(self.reservation.note))
        note = " ".join(filter(None, map(note_for, notes)))
        doubt = doubt_about("This result", observation.classification, limits, flagged=result.is_error)
        return verdict, Advice(note, doubt) if note or doubt else None


def _plain_size(response: Response) -> int:
    # Text shrinks about tenfold when it is compressed.
    return len(response.body.data) * (10 if "Content-Encoding" in response.headers else 1)


# What a trusted upstream may say about its own answer.

_OUTCOMES = {outcome.value: outcome for outcome in Outcome}
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def _with_hints(result: Result) -> Result:
    """A hint with a value that this release does not know is left out."""
    outcome = result.headers.get("headway-hint-outcome", "").strip().lower()
    progress = result.headers.get("headway-hint-progress", "").strip().lower()
    return replace(result, outcome_hint=_OUTCOMES.get(outcome), progress_hint=_FLAGS.get(progress))
