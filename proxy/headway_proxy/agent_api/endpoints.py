"""Headway's own HTTP endpoints: the agent's, under `/_headway/`, and the operator's, on the admin port."""

from collections.abc import Callable, Mapping
from http import HTTPStatus
from urllib.parse import unquote

from aiohttp import web

from headway_detectors.states import Event
from headway_proxy.engine import Engine
from headway_proxy.messages import HeaderList, Reply
from headway_proxy.problems import json_reply, problem_reply
from headway_proxy.reports import describe_run
from headway_proxy.services import Services
from headway_proxy.stores.base import StoreError

# Nothing that an agent can reach lifts a halt.
_AGENT_EVENTS = {"progress": Event.PROGRESS}
_OPERATOR_EVENTS = {"pause": Event.PAUSE, "resume": Event.RESUME, "stop": Event.STOP}
_READING = ("GET", "HEAD")


class AgentEndpoints:
    def __init__(self, services: Services, is_draining: Callable[[], bool]) -> None:
        self._engine, self._store = services.engine, services.store
        self._is_draining, self._needs_store = is_draining, services.config.on_error == "closed"

    async def __call__(self, request: web.BaseRequest) -> Reply:
        match _segments(request)[1:]:
            case ["health" | "ready"] if request.method not in _READING:
                return _wrong_method("GET")
            case ["health"]:
                return json_reply({"status": "ok"})
            case ["ready"]:
                return await self._readiness()
            case ["runs", run_id, *action]:
                return await _run_endpoint(self._engine, request.method, run_id, action, _AGENT_EVENTS)
        return _problem(404, "not-found", "Headway's endpoints are /_headway/health, /ready and /runs/<run>.")

    async def _readiness(self) -> Reply:
        if self._is_draining():
            return json_reply({"status": "draining"}, 503)
        try:
            await self._store.check()
        except StoreError:
            # A proxy that fails open still relays, so it must stay in its load balancer.
            return json_reply({"status": "degraded"}, 503 if self._needs_store else 200)
        return json_reply({"status": "ok"})


async def _run_endpoint(
    engine: Engine, method: str, run_id: str, action: list[str], events: Mapping[str, Event]
) -> Reply:
    event = events.get("/".join(action))
    if action and event is None:
        return _problem(404, "not-found", f"Below a run there is only: {', '.join(events)}.")
    if method not in (("POST",) if event else _READING):
        return _wrong_method("POST" if event else "GET")
    try:
        state = await (engine.signal(run_id, event) if event else engine.read(run_id))
    except StoreError:
        return _problem(503, "store-unavailable", "The store of runs did not answer. Try again shortly.")
    if state is None:
        return _problem(404, "unknown-run", "No call has come with this run id, or the run has expired.")
    return json_reply(describe_run(run_id, state))


def _segments(request: web.BaseRequest) -> list[str]:
    return [unquote(segment) for segment in request.rel_url.raw_path.strip("/").split("/")]


def _wrong_method(allowed: str) -> Reply:
    return _problem(
        HTTPStatus.METHOD_NOT_ALLOWED, "method-not-allowed", f"Use {allowed}.", [("Allow", allowed)]
    )


def _problem(status: int, code: str, detail: str, headers: HeaderList = ()) -> Reply:
    return problem_reply(status, code, detail, proxy_error="proxy_internal_response", headers=headers)
