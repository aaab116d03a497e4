"""The order of things for one request. The engine knows no wire format and no store."""

import asyncio
import itertools
import secrets
import socket
import time
from collections.abc import Sequence
from dataclasses import replace as with_settings

from msgspec import Struct
from msgspec.structs import replace

from headway_detectors.calls import Result
from headway_detectors.fingerprints import Fingerprinter
from headway_detectors.limits import Terms
from headway_detectors.observation import Observation, Observer
from headway_detectors.outcomes import Classification, Outcome, Transport
from headway_detectors.policy import gravest
from headway_detectors.run import RunState
from headway_detectors.states import Event
from headway_detectors.verdict import ALLOW, Verdict
from headway_proxy.config import CallPolicy, Config, Mode, Policies, UnknownProfileError
from headway_proxy.decision_headers import Headers, call_headers, classification_headers, verdict_headers
from headway_proxy.degradation import Degradation
from headway_proxy.events import StepEvent, log_step
from headway_proxy.hints import with_hints
from headway_proxy.messages import Annotation, Reply, Request, Response
from headway_proxy.problems import problem_reply
from headway_proxy.protocols.base import Protocol, Reading, Refusal
from headway_proxy.protocols.credentials import find_credential
from headway_proxy.protocols.rest import Rest
from headway_proxy.referee import Referee, Ticket
from headway_proxy.run_ids import InvalidRunIdError, Origin, RunId, inferred_run_id, stated_run_id
from headway_proxy.stores.base import Clock, Store

_READ_IN_PLACE = 64 * 1024  # A larger body is read in a thread, so that other calls go on meanwhile.
_JUST_BEFORE = 0.001
_NOT_SENT = classification_headers(Classification(Transport.NOT_SENT, Outcome.REJECTED))


class _Admitted(Struct, frozen=True):
    run_id: str
    protocol: Protocol
    reading: Reading
    policy: CallPolicy
    terms: Terms
    observer: Observer
    step_id: bytes
    ticket: Ticket


class Forward(Struct, frozen=True):
    """Leave to send a request on."""

    request: Request
    verdict: Verdict  # At admission.
    labels: Headers  # Headers that hold whatever the answer is.
    admitted: _Admitted | None = None  # None if the call goes unjudged.

    @property
    def headers(self) -> Headers:
        """For a response whose headers must go out before its body is read."""
        return [*verdict_headers(self.verdict), ("Headway-Outcome", Outcome.UNKNOWN), *self.labels]


class Engine:
    def __init__(
        self, config: Config, store: Store, clock: Clock = time.time, protocols: Sequence[Protocol] = ()
    ) -> None:
        """`protocols` are asked in turn about each request; one that none of them knows is plain HTTP."""
        self._config, self._store, self._clock = config, store, clock
        self._protocols, self._rest = protocols, Rest(config.inspect_limit)
        self._policies, self._referee = Policies(config), Referee(store)
        self._degradation = Degradation(fail_closed=config.on_error == "closed")
        self._secret = config.secret.get_secret_value().encode() if config.secret else b""
        self._identity = f"{socket.gethostname()} {config.listen}"
        self._call_ids = (
            f"{prefix}{number}" for prefix in [secrets.token_hex(8)] for number in itertools.count()
        )

    async def before(self, request: Request) -> Forward | Reply:
        try:
            return await self._admit(request)
        except (InvalidRunIdError, UnknownProfileError) as error:
            code = "invalid-run-id" if isinstance(error, InvalidRunIdError) else "unknown-profile"
            return problem_reply(400, code, str(error), proxy_error="http_request_error")
        except Exception as error:
            labels = self._degradation.headers_for(error)
            return self._degradation.refusal(labels) or Forward(request, ALLOW, labels)

    async def admit_unjudged(self, request: Request) -> Forward | Reply:
        """For a handshake: halts and budgets apply to it, but what follows is never read."""
        return await self.before(request)

    async def after(self, forward: Forward, response: Response) -> Annotation:
        admitted = forward.admitted
        if admitted is None:
            return Annotation(forward.headers)
        judging = self._judge(forward, admitted, response)
        if self._store.is_local and not _is_large(response):
            return await judging
        return await asyncio.shield(judging)  # A client that leaves must not cost the run its step.

    async def signal(self, run_id: str, event: Event) -> RunState | None:
        return await self._referee.signal(run_id, event, self._clock())

    async def read(self, run_id: str) -> RunState | None:
        return await self._referee.read(run_id, self._clock())

    async def _admit(self, request: Request) -> Forward | Reply:
        now = self._clock()
        stated = stated_run_id(request)
        protocol, reading = self._read(request)
        secret = self._secret or await self._store.secret()
        run = stated or self._infer_run(reading, secret)
        profile = self._config.profile_for(run.name, request.headers.get("Headway-Profile"))
        policy = self._policies.for_call(profile, request.upstream, reading.names)
        terms, enforce = _terms(policy, run), policy.mode is Mode.ENFORCE
        fingerprinter = Fingerprinter(secret, run.name)
        call = replace(reading.call, tool=policy.tool_name) if policy.tool_name else reading.call
        observer = Observer(call, fingerprinter, now, lane=reading.lane, rules=policy.rules)

        reported = (
            await self._judge_reported(run, profile, reading, fingerprinter, now) if reading.steps else ALLOW
        )
        ticket = await self._referee.admit(run.name, observer.intent, terms, enforce=enforce)
        verdict = gravest((ticket.verdict, reported)) if reading.steps else ticket.verdict
        labels = call_headers(run.name, call.tool, observing=not enforce)
        labels.append(("Headway-Step", str(ticket.number)))
        if enforce and ticket.verdict.halts:
            seconds_left = None if verdict.until is None else verdict.until - now
            headers = [*verdict_headers(verdict), *_NOT_SENT, *labels]
            answer = protocol.refuse(
                reading, Refusal(run.name, verdict, seconds_left, reported.halts, headers)
            )
            return answer if isinstance(answer, Reply) else Forward(answer, verdict, labels)
        if enforce and reading.steps:
            request = protocol.advise_in_request(reading, verdict)
        terms = replace(terms, exempt=True) if reading.carries_steps_only else terms
        step_id = fingerprinter.of(next(self._call_ids))
        admitted = _Admitted(run.name, protocol, reading, policy, terms, observer, step_id, ticket)
        return Forward(request, verdict, labels, admitted)

    def _read(self, request: Request) -> tuple[Protocol, Reading]:
        for protocol in self._protocols:
            allowed = self._config.upstreams[request.upstream].protocol in ("auto", protocol.name)
            if allowed and (reading := protocol.read_request(request)):
                return protocol, reading
        return self._rest, self._rest.read_request(request)

    def _infer_run(self, reading: Reading, secret: bytes) -> RunId:
        request = reading.request
        caller = f"{self._identity} {request.caller} {find_credential(request)}"
        return inferred_run_id(
            request, session=reading.session, conversation=reading.conversation, caller=caller, secret=secret
        )

    async def _judge_reported(
        self, run: RunId, profile: str | None, reading: Reading, fingerprinter: Fingerprinter, now: float
    ) -> Verdict:
        verdicts: list[Verdict] = []
        for step in reading.steps:
            policy = self._policies.for_call(profile, reading.request.upstream, [step.call.tool])
            started = now - _JUST_BEFORE if step.parallel else now
            observer = Observer(step.call, fingerprinter, started, lane=reading.lane, rules=policy.rules)
            verdict = await self._referee.judge_reported(
                run.name,
                self._observe(observer, step.result, now),
                _terms(policy, run),
                fingerprinter.of(f"{reading.lane}\0{step.id}"),
                after_user_message=step.after_user_message,
            )
            verdicts = [*verdicts, verdict] if step.parallel else [verdict]
        return gravest(verdicts)

    async def _judge(self, forward: Forward, admitted: _Admitted, response: Response) -> Annotation:
        now, protocol, reading = self._clock(), admitted.protocol, admitted.reading

        def observe() -> Observation:
            result = protocol.read_response(reading, response)
            return self._observe(
                admitted.observer, with_hints(result) if admitted.policy.trusted else result, now
            )

        labels = forward.labels
        try:
            observation = await asyncio.to_thread(observe) if _is_large(response) else observe()
            labels = [*classification_headers(observation.classification), *labels]
            verdict = await self._referee.judge(
                admitted.run_id, observation, admitted.terms, admitted.step_id, admitted.ticket
            )
            enforce = admitted.policy.mode is Mode.ENFORCE
            shown = gravest((verdict, forward.verdict)) if reading.steps else verdict
            tool, number = observation.intent.tool, admitted.ticket.number
            log_step(StepEvent(admitted.run_id, number, tool, observation.classification, shown, enforce))
            headers = verdict_headers(shown) + labels
            if not (enforce and verdict.advice):
                return Annotation(headers)
            advice = protocol.advise_in_response(reading, response, verdict)
            return Annotation([*headers, *advice.headers], advice.body)
        except Exception as error:
            # The call has been made, so its answer goes back even when failing closed.
            return Annotation(
                [*verdict_headers(forward.verdict), *labels, *self._degradation.headers_for(error)]
            )

    def _observe(self, observer: Observer, result: Result, now: float) -> Observation:
        observation = observer.observe(result, now)
        if self._config.summaries == "off":
            return replace(observation, classification=replace(observation.classification, summary=""))
        return observation


def _is_large(response: Response) -> bool:
    # Text shrinks about tenfold when it is compressed.
    return len(response.body.data) * (10 if "Content-Encoding" in response.headers else 1) > _READ_IN_PLACE


def _terms(policy: CallPolicy, run: RunId) -> Terms:
    limits = policy.limits
    if run.origin is Origin.CALLER and limits.budgets:
        # The id stands for every agent of one caller, for ever, so a lifetime budget would stop them all.
        budgets = (with_settings(budget, max_steps=None, max_run_time=None) for budget in limits.budgets)
        limits = with_settings(limits, budgets=tuple(budgets))
    return Terms(limits, run.origin is not Origin.STATED, policy.exempt)
