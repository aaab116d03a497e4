"""The report in a few lines, for a person."""

from collections.abc import Iterator

from headway_proxy.config import Mode, format_duration
from headway_proxy.launch.report import Report, ReportedHalt, Usage

_MOST_HALTS = 5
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
    if len(report.halts) > _MOST_HALTS:
        yield f"The saved report has {_count(len(report.halts) - _MOST_HALTS, 'earlier halt')}."
    for halt in report.halts[-_MOST_HALTS:]:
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
