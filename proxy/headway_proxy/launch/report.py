"""The report on a launch: gathering it, saving it and summing it up."""

import os
import re
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct, convert, json, to_builtins
from msgspec.structs import asdict

from headway_detectors.state.halts import Event, Halt, Status
from headway_detectors.state.run import DIRECT, RunState
from headway_detectors.state.spend import total
from headway_detectors.verdict import Decision, Scope
from headway_proxy.build import build_name
from headway_proxy.config import Config, Mode, format_duration
from headway_proxy.engine.core import Engine
from headway_proxy.engine.reports import describe_run
from headway_proxy.protocols.messages import Request
from headway_proxy.stores.base import StoreError
from headway_proxy.system.discovery import state_folder

# Follows the run while its command lives.

# Looks that find new refusals. A client's retries come in a burst, and a person soon gives up.
_ROUNDS_OF_SPINNING = 10
_MOST_HALTS = 50


class Watch:
    def __init__(self, engine: Engine, config: Config, run_id: str) -> None:
        self.state: RunState | None = None  # The latest that could be read.
        self.is_stale = False  # The store failed at the last look, or has lost the run.
        self.halts: dict[Halt, None] = {}  # In order, with those since lifted.
        self._engine, self._run_id = engine, run_id
        self._renew_every = min(config.runs.idle_expiry, config.runs.halted_expiry, 180.0) / 3
        self._renewed = time.monotonic()
        self._work, self._refused_at = (0, 0), 0.0
        self._rounds, self._first_round, self._last_round = 0, 0.0, 0.0
        self.saw_unjudged_call = False  # Such as a listing of models, which leaves no trace in the run.
        engine.on_unjudged.append(self._note_unjudged)
        self.unread_sockets: set[str] = set()  # Their upstreams.
        engine.on_unread_socket.append(lambda handshake: self.unread_sockets.add(handshake.upstream))

    def _note_unjudged(self, request: Request) -> None:
        self.saw_unjudged_call |= request.run_id == self._run_id

    async def look(self) -> None:
        try:
            state = await self._engine.read(self._run_id)
        except StoreError:
            self.is_stale = True
            return
        self.is_stale = state is None and self.state is not None
        if state is None:
            return
        self.state = state
        self.halts |= dict.fromkeys(state.halts)
        for halt in list(self.halts)[:-_MOST_HALTS]:
            del self.halts[halt]
        self._count_refusals(state)

    async def keep_alive(self) -> None:
        """A run that expired during a long build would lose its budgets, its halts and its report."""
        if self.state is None or time.monotonic() - self._renewed < self._renew_every:
            return
        self._renewed = time.monotonic()
        unchanging = Event.COMPLETE if self.state.status is Status.COMPLETED else Event.CALL
        with suppress(StoreError):
            await self._engine.signal(self._run_id, unchanging)

    def is_spinning(self, grace: float) -> bool:
        """Whether the agent has done nothing but run into a stop for this long."""
        return self._rounds >= _ROUNDS_OF_SPINNING and self._last_round - self._first_round >= grace

    @property
    def ends_on_stop(self) -> bool:
        """Whether a stop cut the work short, unlike a sub-agent's, or a budget spent by the last answer."""
        state = self.state
        if state is None:
            return False
        latest = next((name for name in reversed(state.lanes) if name not in DIRECT), None)
        return any(
            (halt.verdict.scope is Scope.RUN or halt.lane == latest)
            and (not halt.is_budget or state.refusals.last > 0)
            for halt in _stops(state)
        )

    def _count_refusals(self, state: RunState) -> None:
        work = (state.wire_steps + state.told_steps, total(state.spend).tokens)
        if work != self._work or not _stops(state):
            self._rounds = 0
        elif state.refusals.last > self._refused_at:
            self._last_round = time.monotonic()
            self._first_round = self._first_round if self._rounds else self._last_round
            self._rounds += 1
        self._work, self._refused_at = work, state.refusals.last


def _stops(state: RunState) -> list[Halt]:
    """Those that an agent can neither work round nor wait out."""
    return [
        halt
        for halt in state.halts
        if halt.verdict.decision is Decision.STOP
        and halt.verdict.scope in (Scope.RUN, Scope.CONVERSATION)
        and halt.verdict.until is None
    ]


# The report at the end of a launch. It is saved, so its fields only grow, or else its version does.

VERSION = 1


class Ending(Struct, frozen=True):
    status: int  # Headway's own.
    command_status: int
    stopped: bool = False
    terminated: bool = False  # Headway had to end the command.


class Usage(Struct, frozen=True):
    input_tokens: int
    output_tokens: int
    tokens: int
    cost: float
    unpriced_models: list[str]
    calls_without_usage: int


class ReportedHalt(Struct, frozen=True):
    decision: str
    scope: str
    reason: str
    detail: str
    evidence: list[int]
    lifted: bool


class Report(Struct, frozen=True, kw_only=True):
    version: int = VERSION
    build: str
    run: str
    program: str  # Without its arguments, which may hold prompts and keys.
    mode: Mode
    started_at: float
    seconds: float
    exit: Ending
    reached: bool  # A call came under the run while the command ran.
    complete: bool  # The store answered at the end.
    state: str
    calls: int
    steps: int
    spend: Usage
    halts: list[ReportedHalt]
    window: list[dict[str, Any]]
    warnings: list[str]


def traffic(run_id: str, state: RunState | None) -> tuple[object, float]:
    """It changes with each call, whether sent or refused."""
    state = state or RunState()
    return describe_run(run_id, state)["calls"], state.refusals.last


def build_report(run_id: str, watch: Watch, **launch: Any) -> Report:
    """`launch` holds the fields that the run's state does not give."""
    state = watch.state or RunState()
    halts = [asdict(halt.verdict) | {"lifted": halt not in state.halts} for halt in watch.halts]
    fields = {
        "build": build_name(),
        "complete": not watch.is_stale,
        "halts": halts,
    }
    return convert(to_builtins(describe_run(run_id, state) | fields | launch), Report)


# Where the report is kept.


def save_report(report: Report, path: Path | None, environ: Mapping[str, str]) -> Iterator[str]:
    """Yields what to tell the user. If the named file cannot be written, the state directory is tried."""
    content = json.format(json.encode(report)) + b"\n"
    if path is not None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        except OSError as error:
            yield f"Warning: cannot save the report to {path}: {error.strerror}."
        else:
            yield f"Report: {path}"
            return
    try:
        folder = state_folder(environ) / "reports"
        folder.mkdir(parents=True, exist_ok=True)
        # Never an existing file, since an id may be used again.
        descriptor, name = tempfile.mkstemp(
            ".json", re.sub(r"[^\w-]", "_", report.run, flags=re.A)[:80] + ".", folder
        )
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
    except (OSError, RuntimeError) as error:  # The latter if the user has no home.
        yield f"Warning: the report was not saved: {error}. Name a file with --report."
    else:
        yield f"Report: {name}"


# The report in a few lines, for a person.

_MOST_HALTS_SHOWN = 5
_DONE = {"stop": "stopped", "pause": "paused"}
_SCOPES = {
    "run": "the run",
    "conversation": "a conversation",
    "upstream": "an upstream",
    "calls": "some calls",
}


def summarise(report: Report) -> Iterator[str]:
    took = format_duration(max(1, round(report.seconds)))
    yield f"Run {report.run} ended after {took}; the command's status was {report.exit.command_status}."
    if report.calls:
        yield f"{_count(report.steps, 'step')} in {_count(report.calls, 'call')}, {_usage(report.spend)}."
    if unmetered := report.spend.calls_without_usage:
        yield f"{_count(unmetered, 'answer')} reported no usage, so the totals are too low."
    if len(report.halts) > _MOST_HALTS_SHOWN:
        yield f"The saved report has {_count(len(report.halts) - _MOST_HALTS_SHOWN, 'earlier halt')}."
    for halt in report.halts[-_MOST_HALTS_SHOWN:]:
        yield _halt(halt, report.mode)
    if report.reached and not report.halts:
        yield _all_clear(report)
    if report.exit.terminated:
        yield "The command kept sending refused calls, so Headway ended it."
    if report.exit.stopped:
        yield f"The task may be unfinished. Exiting with status {report.exit.status}."
    yield from (f"Warning: {warning}" for warning in report.warnings)
    if not report.complete:
        yield "WARNING: the run could not be read from the store at the end, so this report may miss calls."
    elif not report.reached:
        yield "WARNING: NO CALL CAME THROUGH HEADWAY UNDER THIS RUN, SO NOTHING WAS GUARDED."
        yield "If the command sets its own base URL, have it read OPENAI_BASE_URL or the like instead."


def _all_clear(report: Report) -> str:
    if report.complete and not (report.calls or report.steps):
        return "The only calls were of kinds that Headway does not judge, such as a listing of models."
    return "Nothing would have been halted." if report.mode is Mode.OBSERVE else "Nothing was halted."


def _usage(spend: Usage) -> str:
    if not spend.tokens:
        return "no tokens reported"
    tokens = f"{_count(spend.tokens, 'token')} ({spend.input_tokens:,} in, {spend.output_tokens:,} out)"
    cost = spend.cost
    dollars = f"${cost:,.{2 if cost >= 0.1 or not cost else 4 if cost >= 0.001 else 6}f}"
    if not spend.unpriced_models:
        return f"{tokens}, {dollars}"
    unpriced = f"no price for {', '.join(spend.unpriced_models)}; add one under `prices`"
    return f"{tokens}, {f'at least {dollars}' if cost else 'cost unknown'} ({unpriced})"


def _halt(halt: ReportedHalt, mode: Mode) -> str:
    done = _DONE[halt.decision]
    verb = f"Would have {done}" if mode is Mode.OBSERVE else done.capitalize()
    reason = f"{halt.reason}, since lifted" if halt.lifted else halt.reason
    return f"{verb} {_SCOPES[halt.scope]} ({reason}): {halt.detail}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
