"""Pages of the list of runs, and the overview."""

import base64
import heapq
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from enum import StrEnum
from operator import attrgetter, itemgetter
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from headway_detectors.state.halts import Status
from headway_detectors.verdict import ALLOW, Decision, Reason, Scope, Verdict, most_severe
from headway_proxy.admin.history import CommandReport, DayTotal, report_command, totals_by_day
from headway_proxy.admin.rows import Listed, Row

REASON_TITLES: dict[str, str] = {reason: reason.label for reason in Reason}

_MOST_GROUPS = 12
_MOST_LATEST = 5
_SORT_KEYS: dict[str, Callable[[Row], tuple[float, str]]] = {
    "started": attrgetter("started_at", "run"),
    "updated": attrgetter("updated_at", "run"),
    "steps": attrgetter("steps", "run"),
    "cost": attrgetter("cost", "run"),
}


class Flag(StrEnum):
    """Why a run deserves a look."""

    HALTED = "halted"  # A halt of any scope stands.
    WOULD_HALT = "would-halt"  # The same, but the run or the halt's upstream is only observed.
    SILENT = "silent"
    WAS_HALTED = "was-halted"  # Its halt has been lifted or has run out.


class Query(Struct, forbid_unknown_fields=True):
    state: Annotated[Status | None, Meta(description="Only runs in this state.")] = None
    flag: Annotated[Flag | None, Meta(description="Only runs with this flag.")] = None
    reason: Annotated[str, Meta(description="Only runs whose latest halt had exactly this reason.")] = ""
    tool: Annotated[str, Meta(description="Only runs whose latest halt came with exactly this tool.")] = ""
    q: Annotated[str, Meta(description="Text in the run's id, reason, tools, program or folder.")] = ""
    sort: Annotated[
        Literal["started", "updated", "steps", "cost"], Meta(description="Latest or greatest first.")
    ] = "started"
    limit: Annotated[int, Meta(ge=1, le=1000, description="Runs on a page.")] = 50
    cursor: Annotated[str, Meta(description="The `next` of the page before.")] = ""


class RunSummary(Struct):
    """The verdict is that of the gravest finding, or else the latest. `tool` brought the latest halt."""

    run: str
    state: Status
    flag: Flag | None
    observed: bool
    steps: int
    tokens: int
    cost: float
    estimated_tokens: int
    estimated_cost: float
    started_at: float
    updated_at: float
    decision: Decision
    reason: str | None
    detail: str | None
    scope: Scope | None
    tool: str | None
    command: CommandReport | None


class RunPage(Struct):
    """`stale` is set when Redis did not answer, so that other proxies' latest changes are missing.

    `total` and `days` cover all the runs that match, not only this page.
    """

    runs: list[RunSummary]
    total: int
    next: str | None
    stale: bool
    days: list[DayTotal]


class Usage(Struct):
    steps: int = 0
    tokens: int = 0
    cost: float = 0.0
    estimated_tokens: int = 0
    estimated_cost: float = 0.0

    def add(self, steps: int, tokens: int, cost: float) -> None:
        self.steps += steps
        self.tokens += tokens
        self.cost += cost


class HaltGroup(Struct):
    """Runs by their latest halt, whether or not it still stands."""

    name: str
    halted: int = 0
    would_halt: int = 0


class Overview(Struct):
    """Of the runs that have not expired.

    `avoidable` is what observed runs used after their halts; `latest` holds the newest halts that stand.
    `read_only` says that the request's token can give no orders.
    """

    runs: int
    states: dict[Status, int]
    flags: dict[Flag, int]
    used: Usage
    avoidable: Usage
    reasons: list[HaltGroup]
    tools: list[HaltGroup]
    latest: list[RunSummary]
    stale: bool
    days: list[DayTotal]
    read_only: bool = False


class BadCursorError(ValueError):
    pass


Standing = tuple[Listed, Status, Flag | None, Verdict]


def page_of(rows: Sequence[Listed], query: Query, now: float, *, stale: bool) -> RunPage:
    found = list(_standings(rows, now))
    if query.state or query.flag:
        found = [
            one for one in found if query.state in (None, _counted_as(one)) and query.flag in (None, one[2])
        ]
    if query.reason or query.tool:
        found = [one for one in found if _was_halted_by(one[0], query)]
    if text := query.q.strip().casefold():
        found = [one for one in found if text in _searched(one).casefold()]
    total, key, days = len(found), _SORT_KEYS[query.sort], totals_by_day(one[0] for one in found)
    if query.cursor:
        after = _read_cursor(query.cursor)
        found = [one for one in found if key(one[0].row) < after]
    # The rows are roughly oldest first, and a heap does least when it meets the greatest first.
    page = heapq.nlargest(query.limit, reversed(found), key=lambda one: key(one[0].row))
    following = _cursor(key(page[-1][0].row)) if len(found) > len(page) else None
    return RunPage([_summary(*one) for one in page], total, following, stale, days)


def overview_of(rows: Sequence[Listed], now: float, *, stale: bool) -> Overview:
    states, flags = Counter[Status | None](), Counter[Flag | None]()
    used, avoidable = Usage(), Usage()
    reasons: dict[str, HaltGroup] = {}
    tools: dict[str, HaltGroup] = {}
    halted: list[tuple[float, Standing]] = []
    for standing in _standings(rows, now):
        listed, _, flag, _ = standing
        row = listed.row
        states[_counted_as(standing)] += 1
        flags[flag] += 1
        used.add(row.steps, row.tokens, row.cost)
        used.estimated_tokens += row.estimated_tokens
        used.estimated_cost += row.estimated_cost
        if flag is None or (mark := listed.last_halt) is None:
            continue
        if flag in (Flag.HALTED, Flag.WOULD_HALT):
            halted.append((mark.at, standing))
        if flag is Flag.WOULD_HALT:
            avoidable.add(row.steps - mark.steps, row.tokens - mark.tokens, row.cost - mark.cost)
        for groups, name in ((reasons, mark.reason), (tools, mark.tool)):
            group = groups.setdefault(name, HaltGroup(name))
            group.would_halt += row.observed or mark.observed
            group.halted += not (row.observed or mark.observed)
    used.cost, avoidable.cost = round(used.cost, 6), round(avoidable.cost, 6)
    return Overview(
        states.total(),
        {status: states[status] for status in Status},
        {flag: flags[flag] for flag in Flag},
        used,
        avoidable,
        _largest(reasons),
        _largest(tools),
        [_summary(*standing) for _, standing in heapq.nlargest(_MOST_LATEST, halted, key=itemgetter(0))],
        stale,
        totals_by_day(listed for listed in rows if listed.row.expires_at > now),
    )


def _standings(rows: Sequence[Listed], now: float) -> Iterator[Standing]:
    for listed in rows:
        row = listed.row
        if row.expires_at <= now:
            continue
        if row.findings or listed.mark:
            yield _standing(listed, now)
        else:
            yield listed, row.status, None, row.verdict


def _standing(listed: Listed, now: float) -> Standing:
    """A timed pause ends with no event, so its end is worked out here."""
    row = listed.row
    findings = [one for one in reversed(row.findings) if one.verdict.until is None or one.verdict.until > now]
    standing = [one.verdict for one in findings if not one.observed]
    status = row.status
    if status is Status.PAUSED and all(verdict.scope is not Scope.RUN for verdict in standing):
        status = Status.RUNNING
    is_observed = row.observed or not standing
    if not (standing := standing or [one.verdict for one in findings]):
        flag = Flag.WAS_HALTED if listed.last_halt else None
        return listed, status, flag, ALLOW if row.verdict.halts else row.verdict
    verdict = most_severe(sorted(standing, key=lambda one: one.scope is not Scope.RUN))
    if not verdict.halts:
        return listed, status, Flag.SILENT, verdict
    return listed, status, Flag.WOULD_HALT if is_observed else Flag.HALTED, verdict


def _counted_as(standing: Standing) -> Status | None:
    """A run whose command has ended is not among the running."""
    launch, status = standing[0].row.launch, standing[1]
    return None if launch and launch.ended_at and status is Status.RUNNING else status


def _was_halted_by(listed: Listed, query: Query) -> bool:
    """As the overview groups runs."""
    mark = listed.last_halt
    return mark is not None and query.reason in ("", mark.reason) and query.tool in ("", mark.tool)


def _searched(standing: Standing) -> str:
    listed, _, _, verdict = standing
    texts = [listed.row.run, *listed.row.tools]
    if launch := listed.row.launch:
        texts += launch.program, launch.folder
    if verdict.reason:
        texts += verdict.reason, REASON_TITLES.get(verdict.reason, ""), verdict.detail
    if mark := listed.last_halt:
        texts += mark.reason, REASON_TITLES.get(mark.reason, ""), mark.tool
    return "\n".join(texts)


def _summary(listed: Listed, status: Status, flag: Flag | None, verdict: Verdict) -> RunSummary:
    row, mark = listed.row, listed.last_halt
    return RunSummary(
        run=row.run,
        state=status,
        flag=flag,
        observed=row.observed,
        steps=row.steps,
        tokens=row.tokens,
        cost=round(row.cost, 6),
        estimated_tokens=row.estimated_tokens,
        estimated_cost=round(row.estimated_cost, 6),
        started_at=row.started_at,
        updated_at=row.updated_at,
        decision=verdict.decision,
        reason=verdict.reason or None,
        detail=verdict.detail or None,
        scope=verdict.scope,
        tool=mark.tool or None if mark else None,
        command=report_command(row.launch),
    )


def _largest(groups: dict[str, HaltGroup]) -> list[HaltGroup]:
    named = (group for group in groups.values() if group.name)
    return sorted(named, key=lambda group: (-group.halted - group.would_halt, group.name))[:_MOST_GROUPS]


def _cursor(key: tuple[float, str]) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode(key)).decode().rstrip("=")


def _read_cursor(cursor: str) -> tuple[float, str]:
    try:
        return msgspec.json.decode(base64.urlsafe_b64decode(cursor + "=="), type=tuple[float, str])
    except ValueError as error:
        raise BadCursorError("The cursor must be the `next` of an earlier page.") from error
