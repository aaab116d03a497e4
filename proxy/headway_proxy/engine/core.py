"""Where a front end hands over each request and its answer."""

import asyncio
import logging
import time
import traceback
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from functools import partial

from aiohttp import web
from multidict import MultiMapping

from headway_detectors.state.halts import Event
from headway_detectors.state.interventions import Grant, Intervention
from headway_detectors.state.run import RunState
from headway_detectors.verdict import ALLOW
from headway_proxy.build import build_name
from headway_proxy.config import Config, UnknownProfileError
from headway_proxy.engine.accounts import Accounts, NoRoomError
from headway_proxy.engine.context import InvalidWatchError, RunFinder, UnknownKeyError
from headway_proxy.engine.events import EventBus
from headway_proxy.engine.forwarding import Forward, Tap
from headway_proxy.engine.llm.answers import LlmServices
from headway_proxy.engine.llm.caps import Caps
from headway_proxy.engine.llm.matching import KeptReplies
from headway_proxy.engine.llm.metering import Meter
from headway_proxy.engine.llm.note_store import NoteStore
from headway_proxy.engine.llm.other_calls import admit_other_call
from headway_proxy.engine.llm.requests import ModelCalls
from headway_proxy.engine.quotas import Quotas
from headway_proxy.engine.runs import HeldCalls, Refused, RunService
from headway_proxy.engine.tool_calls import ToolCalls
from headway_proxy.protocols.base import Protocol, Reading, Unjudged
from headway_proxy.protocols.encodings import StreamDecoder
from headway_proxy.protocols.identity import InvalidRunIdError, stated_run_id
from headway_proxy.protocols.llm.calls import Llm, ModelCall, is_model_socket
from headway_proxy.protocols.llm.other_calls import OtherCall, read_side_call, read_tool_call
from headway_proxy.protocols.messages import Annotation, Headers, Reply, Request, Response, unjudged_headers
from headway_proxy.protocols.refusals import problem_reply
from headway_proxy.protocols.rest import Rest
from headway_proxy.stores.base import Clock, Store, StoreError


class Engine:
    def __init__(
        self, config: Config, store: Store, bus: EventBus, clock: Clock, protocols: Sequence[Protocol] = ()
    ) -> None:
        """`protocols` are asked in turn about each request; one that none of them knows is plain HTTP."""
        self._config, self._store, self._clock = config, store, clock
        self._protocols, self._rest = protocols, Rest(config.inspect_limit)
        self._llm = Llm(config.conversation_limit)
        self.runs, self.run_service = RunFinder(config, store), RunService(store, bus, config.client_keys)
        self.held_calls = HeldCalls(self.run_service, clock)
        self._tool_calls = ToolCalls(self.runs, self.run_service, clock)
        capacity = config.runs.max_in_memory
        accounts = Accounts(store, clock, capacity, fail_closed=config.on_error == "closed")
        self.quotas = Quotas(config, store, clock)
        self.caps = Caps(self.run_service, accounts, self.quotas, clock, config.runs)
        kept = KeptReplies(), NoteStore(store, capacity)
        self._model_calls = ModelCalls(
            LlmServices(config, self.runs, self.run_service, clock, Meter(config), *kept, self.caps)
        )
        self._providers: set[str] = set()  # Upstreams that have had a request to a model.
        self.degradation = Degradation(fail_closed=config.on_error == "closed")
        # Told of each request that is sent on unjudged, since it leaves no event and no trace in its run.
        self.on_unjudged: list[Callable[[Request], None]] = []
        # Told of the handshake of each WebSocket whose messages will pass unread.
        self.on_unread_socket: list[Callable[[Request], None]] = []

    def reconfigure(self, config: Config) -> None:
        """For calls from now on. Runs are in the store, so they carry on."""
        # A call that is still uploading, or waiting out a pause, may be for an upstream that has gone.
        config = config.model_copy(update={"upstreams": {**self._config.upstreams, **config.upstreams}})
        runs = RunFinder(config, self._store)
        self.run_service.teams.update(config.client_keys)
        self.quotas.config = config
        if config.prices != self._config.prices:
            self.caps.forget_costs()
        self._config, self.runs, self._model_calls = config, runs, self._model_calls.reconfigure(config, runs)
        self._tool_calls, self._llm = (
            ToolCalls(runs, self.run_service, self._clock),
            Llm(config.conversation_limit),
        )

    def request_limit(self, upstream: str, path: str, query: str, headers: MultiMapping[str]) -> int:
        """How much of a request's body the front end should read before it calls `before`."""
        config = self._config
        declared = config.upstreams[upstream].protocol
        is_read_whole = (declared in ("auto", "llm") and self._llm.serves(path)) or any(
            declared == each.name or (declared == "auto" and each.is_announced(headers, query))
            for each in self._protocols
        )
        return config.conversation_limit if is_read_whole else config.inspect_limit

    def reads_socket(self, handshake: Request) -> bool:
        """Whether its messages go through a `ModelSocket`."""
        return self._config.upstreams[handshake.upstream].protocol in ("auto", "llm") and is_model_socket(
            handshake
        )

    async def before(self, request: Request, on_hold: Callable[[], object] | None = None) -> Forward | Reply:
        """`on_hold` is called if the request starts to wait out a pause."""
        try:
            answer = await self._admit(request)
            if isinstance(answer, Refused) and await self.held_calls.wait_out(answer, on_hold):
                answer = await self._admit(request)
            if isinstance(answer, Forward) and answer.pending is None and not answer.parts:
                return self._announced(answer)
            return answer.reply if isinstance(answer, Refused) else answer
        except (UnknownKeyError, NoRoomError) as error:
            return error.reply()
        except (InvalidRunIdError, InvalidWatchError, UnknownProfileError) as error:
            code = "unknown-profile" if isinstance(error, UnknownProfileError) else error.code
            return problem_reply(400, code, str(error), proxy_error="http_request_error")
        except Exception as error:
            labels = self.degradation.headers_for(error)
            return self.degradation.refusal(labels) or await self._degraded(request, labels)

    async def after(self, forward: Forward, response: Response) -> Annotation:
        if forward.pending is None:
            return Annotation(forward.headers)
        try:
            # A client that leaves must not cost the run its step.
            return await asyncio.shield(forward.pending.judge(response))
        except Exception as error:
            # The call has been made, so its answer goes back even when failing closed.
            return Annotation([*forward.headers, *self.degradation.headers_for(error)])

    def tap(self, forward: Forward, head: Response) -> Tap | None:
        """For an answer whose body will be streamed. A tap judges it, so `after` is then not called."""
        pending, encoding = forward.pending, head.headers.get("Content-Encoding", "")
        if pending is None:
            return None
        try:
            reader = pending.read_stream(head)
            if reader is None:
                return None
            decoder = StreamDecoder.for_encoding(encoding, forward.body_limit or self._config.inspect_limit)
        except LookupError:
            return None
        except Exception as error:
            self.degradation.headers_for(error)
            return None
        return Tap(reader, pending, decoder, self.degradation.headers_for)

    async def signal(
        self, run_id: str, event: Event, cause: str = "", note: str = "", grant: Grant | None = None
    ) -> RunState | None:
        """None for a run that the store does not know."""
        return await self.run_service.intervene(
            run_id, Intervention(self._clock(), event, cause, note, grant)
        )

    async def read(self, run_id: str) -> RunState | None:
        """For an onlooker, whose reading is no sign of life from the run's agent."""
        return await self.run_service.read(run_id, self._clock(), is_its_agent=False)

    def _announced(self, unjudged: Forward) -> Forward:
        for tell in self.on_unjudged:
            tell(unjudged.request)
        return unjudged

    async def _degraded(self, request: Request, labels: Headers) -> Forward | Reply:
        answer: Forward | Reply = Forward(request, ALLOW, labels)
        with suppress(Exception):  # Whatever failed may fail again.
            try:
                answer = await self._within_caps(Forward(request, ALLOW, labels))
            except NoRoomError as error:
                answer = error.reply()
        return answer if isinstance(answer, Reply) else self._announced(answer)

    async def _within_caps(self, unjudged: Forward) -> Forward | Reply:
        request = unjudged.request
        if (declared := self._config.upstreams[request.upstream].protocol) not in ("auto", "llm"):
            return unjudged
        found = self._llm.read_request(request, declared=declared == "llm")
        if isinstance(found, ModelCall):
            return await self._model_calls.unjudged(found, unjudged.labels)
        is_provider = declared == "llm" or request.upstream in self._providers
        other = read_side_call(request) or read_tool_call(request, is_to_a_provider=is_provider)
        answer = await self._admit_unjudged(other, unjudged, is_degraded=True) if other else unjudged
        return answer.reply if isinstance(answer, Refused) else answer

    async def _admit(self, request: Request) -> Forward | Refused | Reply:
        self.runs.teams.team_of(request.headers)  # First, since some calls are never given a run.
        declared = self._config.upstreams[request.upstream].protocol
        if declared in ("auto", "llm"):
            found = self._llm.read_request(request, declared=declared == "llm")
            if isinstance(found, ModelCall):
                self._providers.add(request.upstream)
                return await self._model_calls.admit(found)
            if found is not None:
                return found if isinstance(found, Reply) else await self._admit_side_call(request, found)
        for protocol in self._protocols:
            if declared in ("auto", protocol.name):
                reading = protocol.read_request(request, declared=declared == protocol.name)
                if isinstance(reading, Reading):
                    return await self._tool_calls.admit(protocol, reading)
                if reading is not None:
                    return _untouched(request, reading)
        reading = self._rest.read_request(request)
        if declared in ("auto", "llm"):
            is_provider = declared == "llm" or request.upstream in self._providers
            if other := read_tool_call(request, is_to_a_provider=is_provider):
                admit = partial(self._tool_calls.admit, self._rest, reading)
                return await admit_other_call(
                    self._model_calls.services, other, reading.call.tool, reading.names, admit
                )
        return await self._tool_calls.admit(self._rest, reading)

    async def _admit_side_call(self, request: Request, why: Unjudged) -> Forward | Refused:
        if (other := read_side_call(request)) is None:
            return _untouched(request, why)
        return await self._admit_unjudged(other, _untouched(request, why))

    def _admit_unjudged(
        self, other: OtherCall, unjudged: Forward, *, is_degraded: bool = False
    ) -> Awaitable[Forward | Refused]:
        async def admit() -> Forward:
            return self._announced(unjudged)

        request, services = other.request, self._model_calls.services
        names = [other.name.partition(" ")[0], other.name, f"{request.method} {request.path}"]
        tool = f"{request.upstream} {other.name}"
        return admit_other_call(services, other, tool, names, admit, is_degraded=is_degraded)


def _untouched(request: Request, why: Unjudged) -> Forward:
    run = stated_run_id(request)
    return Forward(request, ALLOW, unjudged_headers(run.name if run else None, why))


# What happens to a call when the store or the judge fails.

_LOG_EVERY = 30.0  # Seconds; a dead store fails every call.

_log = logging.getLogger("headway")


class Degradation:
    def __init__(self, *, fail_closed: bool) -> None:
        self._fail_closed = fail_closed
        self._quiet_until: dict[str, float] = {}
        self.counts = {"store": 0, "judge": 0}  # Calls that went unjudged, by the part that failed.

    def headers_for(self, error: Exception) -> Headers:
        part = "store" if isinstance(error, StoreError) else "judge"
        self.counts[part] += 1
        if time.monotonic() >= self._quiet_until.get(part, 0.0):
            self._quiet_until[part] = time.monotonic() + _LOG_EVERY
            _log.error("Calls are not being judged, because the %s failed: %s", part, _describe(error))
        return [("Headway-Degraded", part)]

    def refusal(self, headers: Headers) -> Reply | None:
        if not self._fail_closed:
            return None
        return problem_reply(
            503,
            "degraded",
            "Headway cannot judge calls right now and is set to fail closed. The call was not sent.",
            proxy_error="proxy_internal_error",
            headers=[*headers, ("Headway-Transport", "not-sent"), ("Retry-After", "5")],
        )


def _describe(error: Exception) -> str:
    if isinstance(error, StoreError):
        return str(error)
    # Without the error's message, which may quote a call or a result.
    return (
        f"{type(error).__name__} in build {build_name()}\n{''.join(traceback.format_tb(error.__traceback__))}"
    )


@dataclass(frozen=True)
class Services:
    """What the parts of a running proxy share."""

    config: Config  # As it was at the start.
    clock: Clock
    store: Store
    bus: EventBus
    engine: Engine
    stack: AsyncExitStack  # Unwound at shutdown, once calls have drained.
    admin_routes: list[web.AbstractRouteDef] = field(default_factory=list)  # Served behind the token.
    on_reload: list[Callable[[Config], None]] = field(default_factory=list)  # Given each new configuration.
