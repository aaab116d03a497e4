"""What the list of runs keeps of each run. It is stored: new fields go last, with defaults."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from sqlite3 import Connection

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from headway_detectors.state.halts import Status
from headway_detectors.state.interventions import Finding
from headway_detectors.state.run import Launch
from headway_detectors.verdict import Verdict
from headway_proxy.engine.events import Kind, RunEvent
from headway_proxy.stores.base import Expiry
from headway_proxy.stores.cache import RunCache
from headway_proxy.stores.database import Database

BATCH = 200  # Rows written or fetched at once, which holds up the store's other users.
_MOST_TOOLS = 100


class Row(Struct, frozen=True, array_like=True, gc=False):
    """A run as its latest event left it."""

    run: str
    status: Status
    steps: int
    model_calls: int
    tokens: int
    cost: float
    started_at: float
    updated_at: float
    expires_at: float
    observed: bool
    verdict: Verdict
    findings: tuple[Finding, ...]
    is_signal: bool
    tools: tuple[str, ...] = ()  # Those that it has called, sorted.
    estimated_tokens: int = 0
    estimated_cost: float = 0.0
    launch: Launch | None = None

    @property
    def halts(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.verdict.halts]

    @property
    def rank(self) -> tuple[float, int, float, bool]:
        """Of two rows for one run, the later ranks higher. Counts come before time, as clocks may differ."""
        return self.started_at, self.steps + self.model_calls, self.updated_at, self.is_signal


class HaltMark(Struct, frozen=True, array_like=True, gc=False):
    """A run's latest halt, and how far the run had come. It outlasts the halt."""

    at: float
    reason: str
    tool: str
    steps: int
    tokens: int
    cost: float
    observed: bool = False  # It was that of an observed upstream.


class Listed(Struct, frozen=True, array_like=True, gc=False):
    row: Row
    mark: HaltMark | None

    def merged_with(self, known: "Listed | None") -> "Listed":
        if known is None:
            return self
        row = known.row if known.row.rank > self.row.rank else self.row
        if known.row.tools != self.row.tools and known.row.started_at == self.row.started_at:
            row = replace(row, tools=_kept_tools({*known.row.tools, *self.row.tools}))
        mark = known.mark if self.mark is None or (known.mark and known.mark.at > self.mark.at) else self.mark
        return self if row is self.row and mark is self.mark else Listed(row, mark)

    @property
    def last_halt(self) -> HaltMark | None:
        """An older mark is that of an expired run with the same id."""
        return self.mark if self.mark and self.mark.at >= self.row.started_at else None


def listed_from(event: RunEvent, tools: set[str], expiry: Expiry) -> Listed:
    at, spend, findings = event.entry.at, event.spend, tuple(event.findings)
    row = Row(
        event.run_id,
        event.status,
        event.steps,
        spend.calls,
        spend.tokens,
        spend.cost,
        event.started_at,
        at,
        at + expiry.of_a_run(event.launch, is_halted=bool(findings) and _awaits_a_person(findings)),
        event.observed,
        event.entry.verdict,
        findings,
        event.kind is Kind.SIGNAL,
        _kept_tools(tools),
        spend.estimated_tokens,
        spend.estimated_cost,
        launch=event.launch,
    )
    for finding in event.raised:
        if finding.verdict.halts:
            tool = event.intent.tool if event.intent else ""
            used = row.steps, row.tokens, row.cost
            return Listed(row, HaltMark(at, finding.verdict.reason, tool, *used, finding.observed))
    return Listed(row, None)


def _kept_tools(tools: set[str]) -> tuple[str, ...]:
    """The same on every proxy, in whatever order they learn of them."""
    return tuple(sorted(tools)[:_MOST_TOOLS])


def _awaits_a_person(findings: Sequence[Finding]) -> bool:
    return any(one.verdict.halts and one.verdict.until is None and not one.observed for one in findings)


class Rows(RunCache[Listed]):
    """Rows that go when their runs do. Some of those that it gives may have expired."""

    def merge(self, listed: Listed, now: float) -> Listed:
        listed = listed.merged_with(self.get(listed.row.run))
        findings = listed.row.findings
        self.put(listed.row.run, listed, is_halted=bool(findings) and _awaits_a_person(findings))
        self.evict_while(lambda oldest: oldest.row.expires_at <= now)
        return listed


class LocalRows:
    """The rows of all processes on the local store. Each writes its own changes and reads those it lacks."""

    share_every = 0.1  # Seconds. A process that is killed takes the rest with it.

    def __init__(self, database: Database) -> None:
        self._database, self._read_from, self._last_change = database, b"", 0

    @property
    def epoch(self) -> bytes:
        return self._database.epoch

    async def follow(self, run_ids: Sequence[str]) -> None:
        """The file can be read whatever else fails, so its halts need no copies."""

    async def write(self, batch: Sequence[Listed], now: float) -> None:
        await self._database.caught_up()
        self._database.write(lambda file: _write(file, batch))
        await asyncio.sleep(0)

    async def changes(self) -> AsyncIterator[Listed]:
        if self._read_from != self.epoch:
            self._read_from, self._last_change = self.epoch, 0
        while self.epoch and (rows := self._database.read(self._next_rows)):
            self._last_change = rows[-1][0]
            for _, value in rows:
                if listed := _decoded(value):
                    yield listed
            await asyncio.sleep(0)

    def _next_rows(self, file: Connection) -> list[tuple[int, bytes]]:
        query = "SELECT change, value FROM listed WHERE change > ? ORDER BY change LIMIT ?"
        return file.execute(query, (self._last_change, BATCH)).fetchall()


def _write(file: Connection, batch: Sequence[Listed]) -> None:
    with file:
        file.execute("BEGIN IMMEDIATE")
        for own in batch:
            key = own.row.run.encode()
            known = file.execute("SELECT value FROM listed WHERE key = ?", (key,)).fetchone()
            listed = own.merged_with(known and _decoded(known[0]))
            values = key, listed.row.expires_at, bool(listed.row.halts), msgspec.msgpack.encode(listed)
            file.execute("REPLACE INTO listed VALUES (NULL, ?, ?, ?, ?)", values)


def _decoded(value: bytes) -> Listed | None:
    try:
        return msgspec.msgpack.decode(value, type=Listed)
    except ValueError:  # One damaged row must not hide the others.
        return None
