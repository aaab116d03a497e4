"""The report on a finished command: its saved form, and its summary for the terminal."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct, convert, json, to_builtins
from msgspec.structs import asdict

from headway_detectors.state.halts import Halt
from headway_detectors.state.run import RunState
from headway_detectors.state.spend import dollars
from headway_proxy.build import build_name
from headway_proxy.config import Mode, format_duration
from headway_proxy.engine.reports import ReviewsReport, describe_run, report_reviews
from headway_proxy.launch.monitor import RunMonitor
from headway_proxy.system.discovery import state_folder

VERSION = 1  # Reports are saved, so within a version fields are only added.

_MOST_HALTS_SHOWN = 5
_DONE = {"stop": "stopped", "pause": "paused"}
_SCOPES = {
    "run": "the run",
    "conversation": "a conversation",
    "upstream": "an upstream",
    "calls": "some calls",
}


class Exit(Struct, frozen=True):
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
    estimated_tokens: int = 0
    estimated_cost: float = 0.0
    unread: list[str] = []
    unfetched_responses: int = 0


class ReportedHalt(Struct, frozen=True):
    decision: str
    scope: str
    reason: str
    detail: str
    evidence: list[int]
    lifted: bool
    observed: bool = False  # It refused nothing.


class Report(Struct, frozen=True, kw_only=True):
    version: int = VERSION
    build: str
    run: str
    program: str  # Without its arguments, which may hold prompts and keys.
    mode: Mode
    started_at: float
    seconds: float
    exit: Exit
    reached: bool  # A call came under the run while the command ran.
    complete: bool  # The store answered at the end.
    state: str
    calls: int
    steps: int
    spend: Usage
    halts: list[ReportedHalt]
    window: list[dict[str, Any]]
    warnings: list[str]
    reviews: ReviewsReport | None = None


def build_report(run_id: str, monitor: RunMonitor, **launch: Any) -> Report:
    """`launch` holds the fields that the run's state does not give."""
    state = monitor.state or RunState()
    halts = [reported_halt(halt, monitor, launch["mode"]) for halt in monitor.halts]
    fields = {
        "build": build_name(),
        "complete": not monitor.is_stale,
        "halts": halts,
        "reviews": report_reviews(state.reviews) if state.reviews.questions else None,
    }
    return convert(to_builtins(describe_run(run_id, state) | fields | launch), Report)


def reported_halt(halt: Halt, monitor: RunMonitor, mode: Mode) -> ReportedHalt:
    state = monitor.state or RunState()
    facts = {
        "lifted": halt not in (*state.halts, *state.observed_halts),
        "observed": mode is Mode.OBSERVE or monitor.halts.get(halt, False),
    }
    return convert(to_builtins(asdict(halt.verdict) | facts), ReportedHalt)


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


def summarise(report: Report, calls: Sequence[Iterable[str]]) -> Iterator[str]:
    """`calls` holds the lines that go under each of its halts."""
    took = format_duration(max(1, round(report.seconds)))
    yield f"Run {report.run} ended after {took}; the command's status was {report.exit.command_status}."
    if report.calls:
        yield f"{_count(report.steps, 'step')} in {_count(report.calls, 'call')}, {_usage(report.spend)}."
    yield from _caveats(report.spend, " ".join(report.warnings).lower())
    if reviews := report.reviews:
        used = f"{'about ' * reviews.is_estimate}{_count(reviews.tokens, 'token')}, {dollars(reviews.cost)}"
        yield f"Besides that, {_count(reviews.questions, 'question')} to the reviewer: {used}."
    if len(report.halts) > _MOST_HALTS_SHOWN:
        yield f"The saved report has {_count(len(report.halts) - _MOST_HALTS_SHOWN, 'earlier halt')}."
    for halt, lines in [*zip(report.halts, calls, strict=True)][-_MOST_HALTS_SHOWN:]:
        yield halt_line(halt)
        yield from lines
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
        yield "If it reads no such variable, or uses Bedrock with temporary keys, add --forward."


def traffic(run_id: str, state: RunState | None) -> tuple[object, float]:
    """It changes with each call, whether sent or refused."""
    state = state or RunState()
    return describe_run(run_id, state)["calls"], state.refusals.last


def _all_clear(report: Report) -> str:
    if report.complete and not (report.calls or report.steps):
        return "The only calls were of kinds that Headway does not judge, such as a listing of models."
    return "Nothing would have been halted." if report.mode is Mode.OBSERVE else "Nothing was halted."


def _usage(spend: Usage) -> str:
    if not spend.tokens:
        return "no tokens reported"
    tokens = f"{_count(spend.tokens, 'token')} ({spend.input_tokens:,} in, {spend.output_tokens:,} out)"
    price = dollars(spend.cost)
    return (
        f"{'about ' * bool(spend.estimated_tokens)}{tokens}, {'about ' * bool(spend.estimated_cost)}{price}"
    )


def _caveats(spend: Usage, warned_of: str) -> Iterator[str]:
    if spend.calls_without_usage:
        yield f"Usage is estimated for {_count(spend.calls_without_usage, 'call')} that did not report it."
    if spend.unpriced_models:
        names = ", ".join(spend.unpriced_models)
        yield f"The cost is estimated, at the fallback price, for {names}. Add a price under `prices`."
    if unread := [what for what in spend.unread if f"{what.lower()} was not read" not in warned_of]:
        yield f"Warning: the totals may be too low, as Headway could not read {', '.join(unread)}."
    if spend.unfetched_responses:
        left = _count(spend.unfetched_responses, "background response")
        yield f"Warning: the totals leave out {left} that the command never fetched."


def halt_line(halt: ReportedHalt) -> str:
    done = _DONE[halt.decision]
    verb = f"Would have {done}" if halt.observed else done.capitalize()
    reason = f"{halt.reason}, since lifted" if halt.lifted else halt.reason
    return f"{verb} {_SCOPES[halt.scope]} ({reason}): {halt.detail}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
