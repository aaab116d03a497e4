"""Runs as tables for people."""

import shlex
import sys
import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import groupby
from urllib.parse import quote

from rich.console import Console
from rich.table import Table
from rich.text import Text

from headway_detectors.state.spend import dollars
from headway_proxy.cli.admin_client import Json
from headway_proxy.launch.advice import ways_on
from headway_proxy.system.terminal import plain

_COLOURS = {
    **dict.fromkeys(("running", "allow", "progress"), "green"),
    **dict.fromkeys(
        ("paused", "pause", "warn", "silent", "partly halted", "halted, ended", "would pause"), "yellow"
    ),
    **dict.fromkeys(("stopped", "stop", "spent"), "red"),
    "nearly spent": "yellow",
    **dict.fromkeys(("replan", "would stop"), "magenta"),
}
_HALTS = ("pause", "stop")
_FATES = {
    "refused": "refused {count}, the last at {until}",
    "held": "held, waiting for a resume until {until}",
    "held-released": "held for {seconds:.0f} s, until the pause ended",
    "held-refused": "held for {seconds:.0f} s, and then refused",
    "held-dropped": "held for {seconds:.0f} s, until the agent hung up",
}
_NUMBERS = ("STEP", "STEPS", "TOKENS", "COST", "RUNS", "HALTED")
_UNWRAPPED = 10_000  # Columns. In a pipe, each run stays on one line.
_ROOMY = 120
_LONGEST_WHOLE_ID = 32


def print_runs(listing: Json, *, with_address: bool) -> None:
    runs, console = listing["runs"], _console()
    columns: dict[str, list[str]] = {
        "RUN": [run["run"] for run in runs],
        "COMMAND": [_command(run) for run in runs],
        "STATE": [
            _state(run, run["flag"] in ("halted", "would-halt"), run["flag"] == "silent") for run in runs
        ],
        "STEPS": [str(run["steps"]) for run in runs],
        "TOKENS": [_tokens(run) if run["tokens"] else "" for run in runs],
        "COST": [_cost(run) if run["cost"] else "" for run in runs],
        "ACTIVE": [_ago(run["updated_at"]) for run in runs],
        "ADMIN": [run["admin"].partition("//")[2] if with_address else "" for run in runs],
        "WHY": [_why(run, "detail" if console.width >= _ROOMY else "reason") for run in runs],
    }
    filled = {name: cells for name, cells in columns.items() if any(cells)}
    _print_table(console, list(filled), list(zip(*filled.values(), strict=True)))
    if listing["total"] > len(runs):
        console.print(f"{len(runs):,} of {listing['total']:,} runs. List more with --limit.", style="dim")
    earliest = min(f"{datetime.fromtimestamp(run['started_at']):%Y-%m-%d}" for run in runs)
    if days := [day for day in listing["days"] if day["day"] >= earliest] or listing["days"][:1]:
        console.print()
        _print_table(
            console, ["DAY", "RUNS", "HALTED", "STEPS", "TOKENS", "COST"], list(map(_day_cells, days))
        )


def print_quotas(quotas: Sequence[Json], total: int = 0) -> None:
    def figures(quota: Json, cost: str, tokens: str) -> str:
        parts = [dollars(quota[cost])] if quota["max_cost"] else []
        return ", ".join([*parts, _counted(quota[tokens], "token")] if quota["max_tokens"] else parts)

    rows = [
        [
            *(one["name"], one["state"], figures(one, "cost", "tokens")),
            *(figures(one, "max_cost", "max_tokens"), figures(one, "cost_left", "tokens_left")),
            f"{datetime.fromtimestamp(one['ends_at'], UTC):%Y-%m-%d %H:%M} UTC",
        ]
        for one in quotas
    ]
    _print_table(console := _console(), ["QUOTA", "STATE", "SPENT", "OF", "LEFT", "UNTIL"], rows)
    if total > len(quotas):
        console.print(f"The fullest {len(quotas):,} of {total:,} quotas.", style="dim")


def print_run(run: Json, admin_url: str, most_steps: int) -> None:
    console, spend = _console(), run["spend"]
    halts = sorted((one for one in run["findings"] if one["scope"]), key=lambda one: not one["observed"])
    state = _state(run | (halts[-1] if halts else {}), bool(halts), bool(run["findings"]))
    console.print(Text.assemble((plain(run["run"]), "bold"), "  ", (state, _COLOURS.get(state, ""))))
    used = f", {_tokens(spend)} tokens, {_cost(spend)}" if spend["tokens"] else ""
    if unpriced := ", ".join(spend["unpriced_models"]):
        used += f" (fallback price for {unpriced})"
    if unread := ", ".join(spend.get("unread", ())):
        used += f" (could not read {unread})"
    used += f", {_counted(run['refused'], 'call')} refused" if run["refused"] else ""
    if run["started_at"]:
        used += f", began {_ago(run['started_at'])}"
        used += "" if run["grant"]["left_alone"] else f", last progress {_ago(run['progress_at'])}"
    for line in (
        *_history(run),
        f"{_counted(run['steps'], 'step')}{used}",
        *_limits(run),
        *_explanation(run),
    ):
        console.print(plain(line), soft_wrap=True)
    if run["timeline"]:
        console.print()
        _print_steps(console, run["timeline"], most_steps)
    if unsent := run["unsent"][-most_steps:]:
        console.print()
        _print_table(console, ["WHEN", "TOOL", "NOT SENT"], list(map(_unsent_cells, unsent)))
    _print_reviews(console, run["reviews"])
    if run["interventions"]:
        console.print()
        _print_table(console, ["WHEN", "EVENT", "CAUSE"], list(map(_order_cells, run["interventions"])))
    console.print()
    page = f"{admin_url}/#/runs/{quote(run['run'], safe='')}" if admin_url else "headway dashboard"
    for line in (*ways_on(run), f"Dashboard: {page}"):
        console.print(plain(line), soft_wrap=True)


def _history(run: Json) -> Iterator[str]:
    if command := run.get("command"):
        began = f"{_command(run)}, began {_moment(run['started_at'])}"
        if command["ended_at"] and command["exit_status"] is None:
            yield f"{began}, killed after {_moment(command['ended_at'])}"
        elif command["ended_at"]:
            yield f"{began}, ended {_moment(command['ended_at'])} with status {command['exit_status']}"
        else:
            yield began


def after_an_order(before: Json, after: Json) -> Iterator[str]:
    if before["state"] != after["state"]:
        change = f" (it was {before['state']})"
    else:
        change = " with its halts lifted" if before["halts"] and not after["halts"] else ", as it was"
    if _has_ended(after) and not after["halts"]:
        yield f"{after['run']} {'is no longer halted' if before['halts'] else 'was not halted'}."
    else:
        yield f"{after['run']} is {after['state']}{change}."
    if not after["halts"] and any(halt["reason"] == "operator" for halt in before["halts"]):
        order = next((one for one in reversed(before["interventions"]) if one["event"] in _HALTS), None)
        if order:
            yield f"That lifted the {order['event']} of {_moment(order['at'])} ({order['cause']})."
    if "rule" not in after and _grant_terms(before["grant"]) != _grant_terms(after["grant"]):
        yield from _limits(after)
    if _has_ended(after) and not after["halts"]:
        # Its options are not stored, since they may hold keys. A command with only some would drop caps.
        yield (
            "Its command has ended. To go on under this run, repeat that command with all its options,"
            f" and give Headway the id: --run={shlex.quote(after['run'])}"
        )


def _has_ended(run: Json) -> bool:
    return bool(run.get("command") and run["command"]["ended_at"])


def _why(run: Json, field: str) -> str:
    """A last warning says nothing of a command that went on to its end."""
    return "" if _has_ended(run) and not run["scope"] else run[field] or ""


def _command(run: Json) -> str:
    return "{program} in {folder}".format(**run["command"]) if run.get("command") else ""


def _day_cells(day: Json) -> list[str]:
    return [day["day"], *(f"{day[name]:,}" for name in ("runs", "halted", "steps")), _tokens(day), _cost(day)]


def _limits(run: Json) -> Iterator[str]:
    for budget in run["budgets"]:
        if terms := [*_amounts(budget), *[f"{budget['run_time'] or 0:,.0f} s"] * bool(budget["run_time"])]:
            yield f"Limits{' of ' * bool(budget['name'])}{budget['name']}: {', '.join(terms)}"
    if terms := _grant_terms(run["grant"]):
        yield f"Allowed beyond its configured limits: {', '.join(terms)}"


def _explanation(run: Json) -> Iterator[str]:
    for verdict in run["findings"] or [run] * bool(_why(run, "detail")):
        scope = f" of the {verdict['scope']}" if verdict["scope"] else ""
        evidence = f" Steps {_ranges(verdict['evidence'])}." if verdict["evidence"] else ""
        ends = f" It ends at {_moment(verdict['until'])}." if verdict["until"] else ""
        heading = f"{verdict['decision'].capitalize()}{scope} ({verdict['reason']})"
        yield f"{heading}: {verdict['detail']}{evidence}{ends}"
    for budget in run["spent_budgets"]:
        if all(finding["reason"] != budget["reason"] for finding in run["findings"]):
            yield f"{budget['detail']} That budget is spent, so the run halts at its next call."
    if run["observed"]:
        yield "It is only observed: none of its calls is refused."
    elif any(finding["observed"] for finding in run["findings"]):
        yield "The upstream behind that is only observed, so its calls go through."
    if run["grant"]["left_alone"]:
        yield "It is left alone: its calls are not judged for loops."
    if held := sum(one["fate"] == "held" for one in run["unsent"]):
        yield f"Held, waiting for a resume: {_counted(held, 'call')}."
    if run["undelivered_note"]:
        yield f"Waiting for the agent's next call: {run['undelivered_note']}"


def _print_steps(console: Console, timeline: Sequence[Json], most: int) -> None:
    """The latest, and however old, those that a verdict cites and those that brought a halt."""
    first = len(timeline) - (most or len(timeline))
    steps = [
        step
        for place, step in enumerate(timeline)
        if place >= first or step["cited"] or (step["decision"] in _HALTS and not step["past_halt"])
    ]
    has_lanes, latest = len({step["lane"] for step in steps}) > 1, dict[str, int]()
    rows: list[list[str]] = []
    for step in steps:
        number, decision = step["step"], "would be refused" if step["past_halt"] else step["decision"]
        facts = [step["tool"], step["outcome"], step["grade"] or "", decision or "", step["summary"]]
        row = [str(number), *[step["lane"]] * has_lanes, *facts]
        series = "wire" if step["lane"] == "observed" else step["lane"]  # They are numbered together.
        if series in latest and number > latest[series] + 1:
            rows.append(["...", *[""] * (len(row) - 1)])
        latest[series] = max(number, latest.get(series, 0))
        rows.append(row)
    headings = ["STEP", *["LANE"] * has_lanes, "TOOL", "OUTCOME", "BROUGHT", "DECISION", "SUMMARY"]
    _print_table(console, headings, rows)
    if excerpts := _excerpt_rows(steps):
        console.print()
        _print_table(console, ["STEP", "EXCERPT"], excerpts)


def _print_reviews(console: Console, reviews: Json) -> None:
    if not reviews["questions"]:
        return
    used = f"{'~' * reviews['is_estimate']}{reviews['tokens']:,} tokens, {dollars(reviews['cost'])}"
    console.print(f"\n{_counted(reviews['questions'], 'question')} to the reviewer: {used}")
    if rows := [[str(one["step"]), one["verdict"], one["why"]] for one in reviews["latest"]]:
        _print_table(console, ["STEP", "OPINION", "WHY"], rows)


def _excerpt_rows(steps: Sequence[Json]) -> list[list[str]]:
    """A loop's steps mostly have the same one, which is printed once."""
    numbers: dict[str, list[int]] = {}
    for step in steps:
        if step["excerpt"]:
            numbers.setdefault(step["excerpt"], []).append(step["step"])
    return [[_ranges(some), excerpt] for excerpt, some in numbers.items()]


def _ranges(numbers: Sequence[int]) -> str:
    """As in `2-4, 7`."""
    spans = [[one for _, one in span] for _, span in groupby(enumerate(numbers), lambda at: at[1] - at[0])]
    return ", ".join(f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans)


def _unsent_cells(calls: Json) -> list[str]:
    count = "once" if calls["count"] == 1 else f"{calls['count']:,} times"
    words = _FATES.get(calls["fate"], "{fate}").format(
        count=count, until=_moment(calls["until"]), seconds=calls["until"] - calls["at"], fate=calls["fate"]
    )
    return [_moment(calls["at"]), calls["tool"], words]


def _amounts(limits: Json) -> list[str]:
    """Of a grant or a budget."""
    counts = [_counted(limits[f"{noun}s"], noun) for noun in ("step", "token") if limits[f"{noun}s"]]
    return [*counts, dollars(limits["cost"])] if limits["cost"] else counts


def _grant_terms(grant: Json) -> list[str]:
    added = [*(f"+{amount}" for amount in _amounts(grant)), *grant.get("rules", ())]
    return [*added, f"may last {grant['run_time']:,.0f} s"] if grant["run_time"] else added


def _order_cells(order: Json) -> list[str]:
    grant = order["grant"] or {}
    terms = _grant_terms(grant) if grant else []
    terms += ["left alone"] if grant.get("left_alone") else []
    terms += [f"note: {order['note']}"] if order["note"] else []
    return [_moment(order["at"]), order["event"], "; ".join(filter(None, [order["cause"], *terms]))]


def _state(run: Json, has_halt: bool, is_silent: bool) -> str:
    if has_halt and (run["observed"] or run.get("flag") == "would-halt"):
        return f"would {'stop' if run['state'] == 'stopped' else run['decision']}"
    if run["state"] != "running":
        return str(run["state"])
    if _has_ended(run):
        return "halted, ended" if has_halt else "ended"
    return "partly halted" if has_halt else "silent" if is_silent else "running"


def _console() -> Console:
    width = None if sys.stdout.isatty() else _UNWRAPPED
    return Console(width=width, markup=False, highlight=False, emoji=False)


def _print_table(console: Console, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    table = Table(box=None, pad_edge=False, header_style="dim")
    for place, heading in enumerate(headings):
        is_prose = heading in (
            "RUN",
            "QUOTA",
            "COMMAND",
            "TOOL",
            "WHY",
            "SUMMARY",
            "CAUSE",
            "NOT SENT",
            "EXCERPT",
        )
        if heading == "RUN":  # An id that is folded cannot be copied.
            is_prose = max(len(row[place]) for row in rows) > _LONGEST_WHOLE_ID
        table.add_column(
            heading, justify="right" if heading in _NUMBERS else "left", no_wrap=not is_prose, overflow="fold"
        )
    for row in rows:
        table.add_row(*(_cell(heading, text) for heading, text in zip(headings, row, strict=True)))
    with console.capture() as captured:
        console.print(table)
    console.file.writelines(f"{line.rstrip()}\n" for line in captured.get().splitlines())


def _cell(heading: str, text: str) -> Text:
    return Text(plain(text), _COLOURS.get(text, "") if heading in ("STATE", "BROUGHT", "DECISION") else "")


def _tokens(spend: Json) -> str:
    return f"{'~' if spend.get('estimated_tokens') else ''}{spend['tokens']:,}"


def _cost(spend: Json) -> str:
    return f"{'~' if spend.get('estimated_cost') else ''}{dollars(spend['cost'])}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _ago(moment: float) -> str:
    seconds = max(time.time() - moment, 0)
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= length:
            return f"{seconds // length:.0f}{unit} ago"
    return f"{seconds:.0f}s ago"


def _moment(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment):%Y-%m-%d %H:%M:%S}"
