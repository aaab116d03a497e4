"""Spend on requests that hold no conversation. Whether they are judged is not decided here."""

import secrets
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext

from msgspec import Struct
from msgspec.structs import replace

from headway_detectors.features.observation import Intent
from headway_detectors.judging.commands import ModelAnswer
from headway_detectors.state.run import RunState
from headway_detectors.state.spend import Spend, total
from headway_detectors.verdict import ALLOW
from headway_proxy.engine.forwarding import Forward, Pending
from headway_proxy.engine.llm.answers import LlmServices
from headway_proxy.engine.llm.caps import SpendReservation
from headway_proxy.engine.llm.metering import BilledCall, is_capped
from headway_proxy.engine.runs import Refused
from headway_proxy.protocols.base import Refusal
from headway_proxy.protocols.encodings import decoded
from headway_proxy.protocols.identity import MissingRunIdError
from headway_proxy.protocols.llm.base import Completion
from headway_proxy.protocols.llm.other_calls import Kind, OtherCall, read_answer
from headway_proxy.protocols.messages import (
    Annotation,
    Body,
    Headers,
    Response,
    call_headers,
    header_text,
    spend_headers,
)
from headway_proxy.protocols.refusals import http_refusal

_LANE = "other-calls"  # It holds no steps.
_WITHOUT_OUTPUT = (Kind.EMBEDDINGS, Kind.MEDIA)


async def admit_other_call(
    services: LlmServices,
    other: OtherCall,
    tool: str,
    names: Sequence[str],
    admit: Callable[[], Awaitable[Forward | Refused]],
    *,
    is_degraded: bool = False,
) -> Forward | Refused:
    """`admit` is what would become of the request if it cost nothing."""
    request, kind = other.request, other.kind
    try:
        run = await services.runs.find(request)
    except MissingRunIdError:
        if kind is Kind.FETCH:
            return await admit()
        raise
    policy, writes = run.policy(request.upstream, names), kind not in _WITHOUT_OUTPUT
    call = BilledCall(
        request,
        run,
        policy,
        tool,
        other.model,
        services.clock(),
        writes=writes,
        is_embedding=kind is Kind.EMBEDDINGS,
    )
    # A fetch adds nothing to the bill, and its result has been paid for.
    is_bound = kind not in (Kind.FETCH, Kind.POSSIBLE) and is_capped(policy)
    reserved = await _reserve(services, call, kind, is_degraded=is_degraded) if is_bound else None
    if reserved and reserved.is_refused:
        return _refused(reserved)
    call = reserved.call if reserved else call
    with reserved or nullcontext():
        forward = await admit()
    if reserved and (isinstance(forward, Refused) or kind is Kind.SOCKET):
        await reserved.release()
    if isinstance(forward, Refused):
        return forward
    if kind is Kind.SOCKET:
        unread = services.meter.unread(call, f"a WebSocket to {request.upstream}")
        return replace(forward, labels=[*forward.labels, *await _record(services, call, unread)])
    pending = PendingCharge(services, call, kind, forward.pending, forward.labels, reserved)
    if kind is Kind.POSSIBLE:
        return replace(forward, pending=pending)
    # A stream's headers leave before it is charged.
    said = [("Headway-Unread", header_text(tool))] if kind is Kind.UNKNOWN else []
    limit = services.config.conversation_limit  # Usage comes last, after any vectors or images.
    return replace(forward, labels=[*forward.labels, *said], pending=pending, body_limit=limit)


async def _reserve(
    services: LlmServices, call: BilledCall, kind: Kind, *, is_degraded: bool
) -> SpendReservation:
    await services.meter.prepare()
    dearest = services.meter.most_for(call)
    if is_degraded:
        return await services.caps.reserve(call, services.runs, None, dearest, None)
    state = await services.run_service.read(call.run.name, call.started) or RunState()
    intent = Intent(call.tool, call.request.upstream, _LANE, b"", b"", b"", call.started)
    return await services.caps.reserve(call, services.runs, state, dearest, intent)


def _refused(reserved: SpendReservation) -> Refused:
    call, run, policy, state, verdict = (
        reserved.call,
        reserved.call.run,
        reserved.call.policy,
        reserved.state,
        reserved.verdict,
    )
    labels = [
        *call_headers(run.own_id, call.tool, state.steps, observing=False),
        *spend_headers(total(state.spend)),
    ]
    reply = http_refusal(Refusal.of(run.own_id, verdict, labels, call.started, run.team))
    return Refused(reply, run.name, call.tool, verdict, policy.limits.hold)


class PendingCharge(Struct, frozen=True):
    services: LlmServices
    call: BilledCall
    kind: Kind
    step: Pending | None  # Set if the call is judged too.
    labels: Headers
    reserved: SpendReservation | None

    async def judge(self, response: Response) -> Annotation:
        spent = await self._charge(response)
        if self.step is None:
            return Annotation([*self.labels, *spent])
        if len(response.body.data) > (limit := self.services.config.inspect_limit):
            response = replace(response, body=Body(response.body.data[:limit], secrets.token_hex(12)))
        judged = await self.step.judge(response)
        return replace(judged, headers=[*judged.headers, *spent])

    def read_stream(self, head: Response) -> None:
        """A stream is read from its copy, once it has ended."""

    async def judge_stream(self, answer: object) -> None:
        """Never called, as there is no reader."""

    async def _charge(self, response: Response) -> Headers:
        services, call, kind, answer = self.services, self.call, self.kind, None
        if response.status is not None and 200 <= response.status < 300:
            encoding = response.headers.get("Content-Encoding", "")
            answer = read_answer(
                decoded(response.body, encoding, services.config.conversation_limit).data, kind
            )
        has_usage = answer is not None and answer.usage is not None
        if kind is Kind.FETCH:
            return await self._settle(response, answer) if answer and not answer.is_pending else []
        if kind is Kind.POSSIBLE and not has_usage:
            return []
        await services.meter.prepare()
        # Only a conversation's answer is known to be fetched later.
        spend = services.meter.spend(
            call, response, answer and replace(answer, is_pending=False), services.clock()
        )
        if answer and (kind in (Kind.UNKNOWN, Kind.POSSIBLE) or (kind is Kind.MEDIA and not has_usage)):
            spend += services.meter.unread(call, call.tool)
        if self.step is not None:
            spend = replace(spend, calls=0)  # It is counted as a step.
        if spend != Spend():
            return await _record(services, call, spend, self.reserved)
        if self.reserved:
            await self.reserved.release()
        return []

    async def _settle(self, response: Response, answer: Completion) -> Headers:
        """Charge a background response to the run that asked for it, unless some fetch has done so."""
        services, call = self.services, self.call
        call = services.meter.in_background.get((call.run.team, call.request.upstream, answer.id)) or call
        mark = call.run.prints.of(answer.id).hex()
        state = await services.run_service.read(call.run.name, services.clock())
        if state is None or mark not in total(state.spend).pending:
            return []
        await services.meter.prepare()
        spend = services.meter.spend(call, response, answer, services.clock())
        return await _record(services, call, replace(spend, calls=0, settles=mark))


async def _record(
    services: LlmServices, call: BilledCall, spend: Spend, reserved: SpendReservation | None = None
) -> Headers:
    now, upstream = services.clock(), call.request.upstream

    def command_in(state: RunState) -> ModelAnswer | None:
        if spend.settles and spend.settles not in state.spend.get(upstream, Spend()).pending:
            return None
        return ModelAnswer(now, _LANE, upstream, call.tool, spend, state.verdict if state.halts else ALLOW)

    state, is_due = None, True
    try:
        done = await services.run_service.execute(call.run.name, command_in, call.policy)
        state, is_due = done.state, done.command is not None
    finally:
        if reserved:
            await reserved.settle(spend, state)
        elif is_due and is_capped(call.policy):
            await services.caps.charge(call, services.runs, spend, state)
    return spend_headers(total(state.spend))
