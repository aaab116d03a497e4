"""Route the requests under `/_headway/`."""

import math
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import unquote

from aiohttp import web
from msgspec.structs import replace

from headway_detectors.judging.commands import Complete, Declare, Progress
from headway_detectors.state.ledger import MOST_DECLARED, Receipt, Requirement
from headway_detectors.state.run import RunState
from headway_detectors.verdict import SEVERITY
from headway_proxy.agent_api import bodies
from headway_proxy.agent_api.bodies import RequestError, read_object
from headway_proxy.agent_api.gate import Item, describe_latest, describe_report, find_missing
from headway_proxy.agent_api.steps import StepJudge, advice_in
from headway_proxy.config import Mode, UnknownProfileError
from headway_proxy.engine.context import InvalidWatchError, RunContext, UnknownKeyError, declared_watch
from headway_proxy.engine.core import Services
from headway_proxy.engine.reports import describe_run
from headway_proxy.protocols.identity import InvalidRunIdError, checked_run_id
from headway_proxy.protocols.messages import (
    HeaderList,
    Reply,
    call_headers,
    classification_headers,
    header_text,
    verdict_headers,
)
from headway_proxy.protocols.refusals import json_reply, problem_reply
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
            run = replace(run, watch=declared_watch(headers))
            if action is None:
                return await self._actions.report(run)
            return await self._posts[action](run, await read_object(request))
        except UnknownKeyError as error:
            return error.reply()
        except RequestError as error:
            return _problem(error.status, error.code, str(error))
        except (InvalidRunIdError, InvalidWatchError) as error:
            return _problem(400, error.code, str(error))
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


# What an agent may ask and say about its own run. None of it lifts a halt.

_DISBELIEVED = (
    "The window was not reset: many reports in a row have followed calls that brought nothing new."
    " Reports count again after a call that does."
)


class RunActions:
    def __init__(self, services: Services) -> None:
        self._config, self._clock = services.config, services.clock
        self._run_service, self._runs = services.engine.run_service, services.engine.runs

    async def report(self, run: RunContext) -> Reply:
        return json_reply(self._describe(run, await self._known(run)))

    async def progress(self, run: RunContext, body: dict[str, Any]) -> Reply:
        asked, now = bodies.parse(body, bodies.Progress), self._clock()
        name = b"" if asked.milestone is None else run.prints.of(f"milestone\0{asked.milestone}")
        await self._run_service.read(run.name, now)
        await self._declare(run, asked.evidence or (), now)
        entry = (await self._run_service.execute(run.name, Progress(now, name))).entry
        said = {"reset": True} if entry else {"reset": False, "warning": _DISBELIEVED}
        return json_reply(self._describe(run, await self._known(run)) | said)

    async def steps(self, run: RunContext, body: dict[str, Any]) -> Reply:
        steps = bodies.parse_steps(body)
        answers = await StepJudge(self._run_service, run, self._config.inspect_limit).judge(
            steps, self._clock()
        )
        receipts = [receipt for receipt, _ in answers]
        # A halt of one tool must not be hidden by a later call to another.
        halted = (one for one in reversed(receipts) if one.verdict.halts)
        deciding = max(halted, key=lambda one: SEVERITY[one.verdict.decision], default=receipts[-1])
        deciding = replace(deciding, note=next((one.note for one in receipts if one.note), ""))
        observing = _mode_of(run) is not Mode.ENFORCE
        headers = [
            *verdict_headers(deciding.verdict),
            *classification_headers(deciding.classification),
            *call_headers(run.own_id, deciding.tool, deciding.number, observing=observing),
        ]
        if not observing and (advice := advice_in(deciding)):
            headers.append(("Headway-Advice", header_text(advice)))
        if deciding.verdict.until is not None and not observing:
            headers.append(("Retry-After", str(max(math.ceil(deciding.verdict.until - self._clock()), 1))))
        if all(resent for _, resent in answers):
            headers.append(("Headway-Resent", "true"))
        each = [{"id": step.id} | _answer(one, observing) for step, one in zip(steps, receipts, strict=True)]
        answer = {"run": run.own_id, "mode": _mode_of(run), **_answer(deciding, observing), "steps": each}
        return _with_headers(json_reply(answer), headers)

    async def complete(self, run: RunContext, body: dict[str, Any]) -> Reply:
        asked, now = bodies.parse(body, bodies.Completion), self._clock()
        await self._known(run)
        await self._declare(run, asked.evidence or (), now)

        def missing_in(state: RunState) -> list[Item]:
            return find_missing(state, self._required(run, state), asked.detached or ())

        done = await self._run_service.execute(run.name, lambda state: Complete(now, not missing_in(state)))
        state, missing = done.state, missing_in(done.state)
        latest_calls = describe_latest(state.ledger)
        if not missing:
            return json_reply(self._describe(run, state) | {"missing": [], "latest": latest_calls})
        return problem_reply(
            409,
            "incomplete",
            " ".join(["The run is not complete.", *(str(item["detail"]) for item in missing)]),
            proxy_error="proxy_internal_response",
            headers=[("Cache-Control", "no-store")],
            members={
                "run": run.own_id,
                "mode": _mode_of(run),
                "state": state.status,
                "missing": missing,
                "latest": latest_calls,
            },
        )

    async def _known(self, run: RunContext) -> RunState:
        state = await self._run_service.read(run.name, self._clock())
        if state is None:
            raise RequestError(
                "No call has come with this run id, or the run has expired.", 404, "unknown-run"
            )
        return state

    async def _declare(self, run: RunContext, evidence: Sequence[bodies.Declared], now: float) -> None:
        wanted = list(dict.fromkeys(one.requirement() for one in evidence))

        def declaration(state: RunState) -> Declare:
            if len({*wanted, *state.ledger.declared}) > MOST_DECLARED:
                raise RequestError(f"A run can have {MOST_DECLARED} declared pieces of evidence at most.")
            return Declare(now, wanted)

        if wanted and (done := await self._run_service.execute(run.name, declaration)).proposed != done.entry:
            raise StoreError("the evidence was not recorded")

    def _required(self, run: RunContext, state: RunState) -> list[Requirement]:
        return [*run.evidence, *self._runs.evidence_for(state.ledger.profile), *state.ledger.declared]

    def _describe(self, run: RunContext, state: RunState) -> dict[str, object]:
        return describe_run(run.own_id, state) | {
            "mode": _mode_of(run),
            "report": describe_report(state, self._required(run, state)),
        }


def _mode_of(run: RunContext) -> Mode:
    return Mode.ENFORCE if run.policy("", []).enforce else Mode.OBSERVE


def _answer(receipt: Receipt, observing: bool) -> dict[str, object]:
    verdict = receipt.verdict
    return {
        "step": receipt.number,
        "tool": receipt.tool,
        "outcome": receipt.classification.outcome,
        "decision": verdict.decision,
        "reason": verdict.reason or None,
        "detail": verdict.detail or None,
        "advice": None if observing else advice_in(receipt) or None,
        "scope": verdict.scope,
        "until": verdict.until,
    }


def _with_headers(reply: Reply, headers: HeaderList) -> Reply:
    return replace(reply, headers=list(dict([*reply.headers, *headers]).items()))
