"""The operator's endpoints. A handler's docstring is its summary in the OpenAPI description."""

import asyncio
import re
from collections.abc import Sequence
from typing import TypeVar, cast

import msgspec
from aiohttp import web
from msgspec import inspect
from msgspec.structs import asdict

from headway_detectors.judging.commands import OperatorAction
from headway_detectors.judging.false_alarms import NoRemedyError, Trial
from headway_detectors.state.halts import Event, Status
from headway_detectors.state.interventions import EXTRA_NEEDED, MOST_WAITING_NOTES, Grant, Intervention
from headway_detectors.state.run import RunState
from headway_detectors.verdict import Reason, Verdict
from headway_proxy.admin.details import FalseAlarm, RunDetail, detail_of
from headway_proxy.admin.false_alarms import disputed, objection, written
from headway_proxy.admin.history import end_killed_runs
from headway_proxy.admin.openapi import Operation
from headway_proxy.admin.orders import Order, Resume, budgets_of, deadline, spent_budgets
from headway_proxy.admin.queries import BadCursorError, Overview, Query, RunPage, overview_of, page_of
from headway_proxy.admin.run_list import RunList
from headway_proxy.config import Config
from headway_proxy.engine.core import Services

READ_ONLY = web.RequestKey("read_only", bool)  # Set on a request that came with the read-only token.

_RUN = "/api/runs/{run:[^/]+}"  # The default pattern would refuse an id with braces.
_OBSERVED = "The run is only observed, so its calls still go through."
_NOTE_UNSENT = "The run is only observed, so the model will not be given the note."
REPEATED = "This order had already been carried out, so nothing changed. To give it twice, use another id."
_CHANGED = "The run has been halted or given an order since you looked. Look again, and then decide."
_MAY_HALT_AGAIN = "It may be halted again. A resume that leaves it alone would prevent that."
_NOTES_WAITING = "too many earlier notes are still waiting for the model; leave this one out, or shorten it"

_T = TypeVar("_T", bound=msgspec.Struct)


class ApiError(Exception):
    def __init__(self, status: int, code: str, detail: str, **members: str) -> None:
        super().__init__(detail)
        self.status, self.code, self.members = status, code, members


class Api:
    def __init__(self, services: Services) -> None:
        self._engine, self._clock = services.engine, services.clock
        self._list, self._config = RunList(services), services.config
        self._services = services
        services.on_reload.append(self._configure)

    def _configure(self, config: Config) -> None:
        self._config = config

    def operations(self) -> list[Operation]:
        return [
            Operation("GET", "/api/runs", self.list_runs, RunPage, query=Query),
            Operation("GET", "/api/overview", self.get_overview, Overview),
            Operation("GET", _RUN, self.get_run, RunDetail),
            Operation("POST", f"{_RUN}/pause", self.pause_run, RunDetail, body=Order),
            Operation("POST", f"{_RUN}/resume", self.resume_run, RunDetail, body=Resume),
            Operation("POST", f"{_RUN}/false-alarm", self.mark_false_alarm, FalseAlarm, body=Order),
            Operation("POST", f"{_RUN}/stop", self.stop_run, RunDetail, body=Order),
        ]

    async def list_runs(self, request: web.Request) -> RunPage:
        """List runs, those of every proxy on the store."""
        await end_killed_runs(self._services)
        try:
            query = msgspec.convert({k: v for k, v in request.query.items() if v}, Query, strict=False)
            rows, stale = await self._list.snapshot()
            # In a thread, so that calls go on while a long list is searched.
            return await asyncio.to_thread(page_of, rows, query, self._clock(), stale=stale)
        except (msgspec.ValidationError, BadCursorError, UnicodeError) as error:
            raise _invalid("query", error, Query) from error

    async def get_overview(self, request: web.Request) -> Overview:
        """Count what was halted, or would have been."""
        await end_killed_runs(self._services)
        rows, stale = await self._list.snapshot()
        overview = await asyncio.to_thread(overview_of, rows, self._clock(), stale=stale)
        overview.read_only = READ_ONLY in request
        return overview

    async def get_run(self, request: web.Request) -> RunDetail:
        """Show one run with its timeline, graph, findings and interventions."""
        await end_killed_runs(self._services)
        run_id = request.match_info["run"]
        state = self._known(run_id, await self._engine.read(run_id))
        return self._detail(run_id, state)

    async def pause_run(self, request: web.Request) -> RunDetail:
        """Refuse or hold the run's calls until it is resumed."""
        return await self._halt(request, Event.PAUSE)

    async def stop_run(self, request: web.Request) -> RunDetail:
        """Refuse the run's calls, and those being held, until it is resumed."""
        return await self._halt(request, Event.STOP)

    async def resume_run(self, request: web.Request) -> RunDetail:
        """Lift every halt and start the count afresh. A spent budget stays spent unless it is added to."""
        run_id, order = request.match_info["run"], await read_body(request, Resume)
        state, now = self._known(run_id, await self._engine.read(run_id)), self._clock()
        grant = order.grant(state.operator.grant, deadline(state, now))
        spent = spent_budgets(state, now)
        unmet = [verdict for verdict in spent if not getattr(order, EXTRA_NEEDED[verdict.reason])]
        quotas = await self._quotas_still_spent(state)
        state, warnings = await self._give(request, Event.RESUME, order, order.note.strip(), grant)
        warnings += [_NOTE_UNSENT] if state.operator.observed and order.note else []
        warnings += _halts_again(spent_budgets(state, now, unmet), state)
        return self._detail(run_id, state, [*warnings, *quotas], unmet)

    async def _quotas_still_spent(self, state: RunState) -> list[str]:
        paused = [halt.verdict for halt in state.halts if halt.verdict.reason == Reason.QUOTA]
        return [
            f"A resume alone will not help: the run's next call to a model will be refused. {verdict.detail}"
            for use in (await self._engine.quotas.uses() if paused else ())
            if any(map(use.account.is_named_in, paused)) and (verdict := use.verdict()).halts
        ]

    async def mark_false_alarm(self, request: web.Request) -> FalseAlarm:
        """Resume a run that was halted for a loop, under the narrowest rule that would have spared it."""
        run_id, order = request.match_info["run"], await read_body(request, Order)
        state = self._known(run_id, await self._engine.read(run_id))
        if why_not := objection(state):
            raise ApiError(409, "not-a-loop", why_not)
        if order.if_revision is None:  # The replay takes a moment, in which a colleague may stop the run.
            order.if_revision = state.operator.revision
        order.cause = f"False alarm. {order.cause}".strip()
        record, rule, grant = disputed(state), None, None
        try:
            if not (record and record.grounds):
                raise NoRemedyError("the halt does not rest on stored steps of any tool")
            remedy = await asyncio.to_thread(Trial(state, record, record.grounds).remedy)
            rule, remarks = written(remedy, record, self._config)
            grant = Grant(left_alone=state.operator.grant.left_alone, rules=(remedy.rule,))
        except NoRemedyError as error:
            remarks = [f"No rule can be offered: {error}.", _MAY_HALT_AGAIN]
        state, warnings = await self._give(request, Event.RESUME, order, grant=grant)
        warnings += _halts_again(spent_budgets(state, self._clock()), state)
        return FalseAlarm(**asdict(self._detail(run_id, state, warnings)), rule=rule, remarks=remarks)

    async def _halt(self, request: web.Request, event: Event) -> RunDetail:
        run_id, order = request.match_info["run"], await read_body(request, Order)
        self._known(run_id, await self._engine.read(run_id))
        state, warnings = await self._give(request, event, order)
        warnings += [_OBSERVED] if state.operator.observed else []
        if event is Event.PAUSE and state.status is Status.STOPPED:
            warnings.append("The run was already stopped, and stays so until it is resumed.")
        return self._detail(run_id, state, warnings)

    async def _give(
        self, request: web.Request, event: Event, order: Order, note: str = "", grant: Grant | None = None
    ) -> tuple[RunState, list[str]]:
        """For a run that has just been read. Returns it as it now stands, and any warning."""
        cause = order.cause.strip() or f"Admin API, from {request.remote}"
        given = Intervention(self._clock(), event, cause, note, grant, order.fingerprint())

        # Asked of the very state that the order is committed to, so no other proxy can come between.
        def checked(state: RunState) -> OperatorAction | None:
            operator = state.operator
            if given.id and any((one.id, one.event) == (given.id, event) for one in operator.interventions):
                return None
            if order.if_revision not in (None, operator.revision):
                raise ApiError(409, "run-changed", _CHANGED)
            if note and len(f"{state.undelivered_note} {note}".strip().encode()) > MOST_WAITING_NOTES:
                detail = f"The run was not resumed: {_NOTES_WAITING}."
                raise ApiError(409, "notes-waiting", detail, field="note", hint=_NOTES_WAITING)
            return OperatorAction(given)

        async def give() -> tuple[RunState, list[str]]:
            done = await self._engine.run_service.execute(request.match_info["run"], checked)
            await self._list.share()
            return done.state, [] if done.command else [REPEATED]

        # An order that reached the store must be announced, even if whoever gave it has gone.
        return await asyncio.shield(give())

    def _detail(
        self, run_id: str, state: RunState, warnings: Sequence[str] = (), unmet: Sequence[Verdict] = ()
    ) -> RunDetail:
        now = self._clock()
        return detail_of(run_id, state, now, budgets_of(state), spent_budgets(state, now, unmet), warnings)

    def _known(self, run_id: str, state: RunState | None) -> RunState:
        if state is None:
            self._list.forget(run_id)
            raise ApiError(404, "unknown-run", "No call has come with this run id, or the run has expired.")
        return state


def _halts_again(spent: Sequence[Verdict], state: RunState) -> list[str]:
    will = "would" if state.operator.observed else "will"
    return [
        f"The run {will} halt again, because a budget is still spent. {verdict.detail}"
        f" Resume it with {EXTRA_NEEDED[verdict.reason]} to let it go on."
        for verdict in spent
    ]


async def read_body(request: web.Request, shape: type[_T]) -> _T:
    try:
        return msgspec.json.decode((await request.read()).strip() or b"{}", type=shape)
    except (ValueError, RecursionError) as error:
        raise _invalid("body", error, shape) from error


def _invalid(part: str, error: Exception, shape: type[msgspec.Struct]) -> ApiError:
    cause, fields = str(error).rstrip("."), ", ".join(shape.__struct_fields__)
    detail = f"The {part} cannot be used: {cause}. Its fields are: {fields}."
    return ApiError(400, f"invalid-{part}", detail, **_field_error(cause, shape))


def _field_error(cause: str, shape: type[msgspec.Struct]) -> dict[str, str]:
    """The field at fault, if there is one, and what to tell the person who filled it in."""
    if own := re.fullmatch(r"(\w+): (.+)", cause):  # From the struct's own checks.
        return {"field": own[1], "hint": own[2]} if own[1] in shape.__struct_fields__ else {}
    for field in cast(inspect.StructType, inspect.type_info(shape)).fields:
        if cause.endswith(f"`$.{field.name}`") and (expected := _expected(field.type)):
            return {"field": field.name, "hint": f"expected {expected}"}
    return {}


def _expected(kind: inspect.Type) -> str:
    match kind:
        case inspect.Metadata(type=inner) | inspect.UnionType(types=(inner, *_)):
            return _expected(inner)
        case inspect.IntType(ge=least, le=most) | inspect.FloatType(ge=least, le=most) if most is not None:
            number = "whole number" if isinstance(kind, inspect.IntType) else "number"
            return f"a {number} from {least or 0:,} to {most:,}"
        case inspect.StrType(max_length=int(most)):
            return f"at most {most:,} characters"
    return ""
