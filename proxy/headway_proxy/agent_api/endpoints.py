"""Route the requests under `/_headway/`."""

from collections.abc import Callable
from urllib.parse import unquote

from aiohttp import web

from headway_proxy.agent_api.bodies import RequestError, read_object
from headway_proxy.agent_api.runs import RunActions
from headway_proxy.config import UnknownProfileError
from headway_proxy.engine.teams import UnknownKeyError
from headway_proxy.messages import HeaderList, Reply
from headway_proxy.problems import json_reply, problem_reply
from headway_proxy.protocols.run_ids import InvalidRunIdError, checked_run_id
from headway_proxy.services import Services
from headway_proxy.stores.base import StoreError

_READING = ("GET", "HEAD")
_ROUTES = (
    "Headway's endpoints are /_headway/health, /ready, /runs/<run> and its /progress, /steps and /complete."
)


class AgentEndpoints:
    def __init__(self, services: Services, is_draining: Callable[[], bool]) -> None:
        self._runs, self._store = services.engine.runs, services.store
        self._is_draining, self._needs_store = is_draining, services.config.on_error == "closed"
        self._actions = actions = RunActions(services)
        self._posts = {"progress": actions.progress, "steps": actions.steps, "complete": actions.complete}

    async def __call__(self, request: web.BaseRequest) -> Reply:
        segments = request.rel_url.raw_path.strip("/").split("/")[1:]
        match [unquote(segment, errors="surrogateescape") for segment in segments]:
            case ["health" | "ready"] | ["runs", _] if request.method not in _READING:
                return _wrong_method("GET")
            case ["health"]:
                return json_reply({"status": "ok"})
            case ["ready"]:
                return await self._readiness()
            case ["runs", run_id]:
                return await self._about_a_run(request, run_id, None)
            case ["runs", run_id, action] if run_id and action in self._posts:
                if request.method != "POST":
                    return _wrong_method("POST")
                return await self._about_a_run(request, run_id, action)
        return _problem(404, "not-found", _ROUTES)

    async def _about_a_run(self, request: web.BaseRequest, run_id: str, action: str | None) -> Reply:
        headers = request.headers
        # Browsers put Origin on every POST, a rebound host's too, and no page can take it off.
        if "Origin" in headers or headers.get("Sec-Fetch-Site", "none") != "none":
            detail = "Web pages may not use these endpoints. Send no Origin or Sec-Fetch-Site header."
            return _problem(403, "browser-request", detail)
        try:
            team = self._runs.teams.team_of(headers)
            asked_profile, trace = headers.get("Headway-Profile"), headers.get("traceparent")
            run = await self._runs.named(checked_run_id(run_id), asked_profile, trace, team)
            if action is None:
                return await self._actions.report(run)
            return await self._posts[action](run, await read_object(request))
        except UnknownKeyError as error:
            return error.reply()
        except RequestError as error:
            return _problem(error.status, error.code, str(error))
        except InvalidRunIdError as error:
            return _problem(400, "invalid-run-id", str(error))
        except UnknownProfileError as error:
            return _problem(400, "unknown-profile", str(error))
        except StoreError:
            detail = "The store of runs did not answer. Try again shortly."
            return _problem(503, "store-unavailable", detail, [("Retry-After", "1")])

    async def _readiness(self) -> Reply:
        if self._is_draining():
            return json_reply({"status": "draining"}, 503)
        try:
            await self._store.check()
        except StoreError:
            # A proxy that fails open still relays, so it must stay in its load balancer.
            return json_reply({"status": "degraded"}, 503 if self._needs_store else 200)
        return json_reply({"status": "ok"})


def _wrong_method(allowed: str) -> Reply:
    return _problem(405, "method-not-allowed", f"Use {allowed}.", [("Allow", allowed)])


def _problem(status: int, code: str, detail: str, headers: HeaderList = ()) -> Reply:
    return problem_reply(status, code, detail, proxy_error="proxy_internal_response", headers=headers)
