"""Runs as tables for people."""

import shlex
import sys
import time
from collections.abc import Iterator, Sequence
from datetime import datetime
from urllib.parse import quote

from rich.console import Console
from rich.table import Table
from rich.text import Text

from headway_proxy.cli.admin_client import Json
from headway_proxy.system.terminal import dollars, plain

_COLOURS = {
    **dict.fromkeys(("running", "allow", "progress"), "green"),
    **dict.fromkeys(("paused", "pause", "warn", "silent", "partly halted", "would pause"), "yellow"),
    **dict.fromkeys(("stopped", "stop"), "red"),
    **dict.fromkeys(("replan", "would stop"), "magenta"),
}
_NUMBERS = ("STEP", "STEPS", "TOKENS", "COST")
_UNWRAPPED = 10_000  # Columns. In a pipe, each run stays on one line.
_ROOMY = 120


def print_runs(listing: Json, *, with_address: bool) -> None:
    runs, console = listing["runs"], _console()
    columns: dict[str, list[str]] = {
        "RUN": [run["run"] for run in runs],
        "STATE": [
            _state(run, run["flag"] in ("halted", "would-halt"), run["flag"] == "silent") for run in runs
        ],
        "STEPS": [str(run["steps"]) for run in runs],
        "TOKENS": [_tokens(run) if run["tokens"] else "" for run in runs],
        "COST": [_cost(run) if run["cost"] else "" for run in runs],
        "ACTIVE": [_ago(run["updated_at"]) for run in runs],
        "ADMIN": [run["admin"].partition("//")[2] if with_address else "" for run in runs],
        "WHY": [run["detail" if console.width >= _ROOMY else "reason"] or "" for run in runs],
    }
    filled = {name: cells for name, cells in columns.items() if any(cells)}
    _print_table(console, list(filled), list(zip(*filled.values(), strict=True)))
    if listing["total"] > len(runs):
        console.print(f"{len(runs):,} of {listing['total']:,} runs. List more with --limit.", style="dim")


def print_run(run: Json, admin_url: str, most_steps: int) -> None:
    console, spend = _console(), run["spend"]
    halts = [finding for finding in run["findings"] if finding["scope"]]
    state = _state(run | (halts[-1] if halts else {}), bool(halts), bool(run["findings"]))
    console.print(Text.assemble((plain(run["run"]), "bold"), "  ", (state, _COLOURS.get(state, ""))))
    used = f", {_tokens(spend)} tokens, {_cost(spend)}" if spend["tokens"] else ""
    if unpriced := ", ".join(spend["unpriced_models"]):
        used += f" (fallback price for {unpriced})"
    if unread := ", ".join(spend.get("unread", ())):
        used += f" (could not read {unread})"
    began = (
        f", began {_ago(run['started_at'])}, last progress {_ago(run['progress_at'])}"
        if run["started_at"]
        else ""
    )
    for line in (f"{run['steps']} step{'s' * (run['steps'] != 1)}{used}{began}", *_explanation(run)):
        console.print(plain(line), soft_wrap=True)
    if steps := run["timeline"][-most_steps:]:
        console.print()
        has_lanes = len({step["lane"] for step in steps}) > 1
        headings = ["STEP", *["LANE"] * has_lanes, "TOOL", "OUTCOME", "BROUGHT", "DECISION", "SUMMARY"]
        _print_table(console, headings, [_step_cells(step, has_lanes) for step in steps])
    if run["interventions"]:
        console.print()
        _print_table(console, ["WHEN", "EVENT", "CAUSE"], list(map(_order_cells, run["interventions"])))
    console.print()
    if halts and not run["observed"]:
        extras = "".join(f" --{one['needs'].replace('_', '-')} AMOUNT" for one in run["spent_budgets"])
        console.print(
            plain(f"Let it go on: headway resume {shlex.quote(run['run'])}{extras}"), soft_wrap=True
        )
    console.print(f"Dashboard: {admin_url}/#/runs/{quote(run['run'], safe='')}", soft_wrap=True)


def _explanation(run: Json) -> Iterator[str]:
    for verdict in run["findings"] or [run] * bool(run["detail"]):
        scope = f" of the {verdict['scope']}" if verdict["scope"] else ""
        evidence = f" Steps {', '.join(map(str, verdict['evidence']))}." if verdict["evidence"] else ""
        ends = f" It ends at {_moment(verdict['until'])}." if verdict["until"] else ""
        heading = f"{verdict['decision'].capitalize()}{scope} ({verdict['reason']})"
        yield f"{heading}: {verdict['detail']}{evidence}{ends}"
    for budget in run["spent_budgets"]:
        if all(finding["reason"] != budget["reason"] for finding in run["findings"]):
            yield f"{budget['detail']} That budget is spent, so the run halts at its next call."
    if run["observed"]:
        yield "It is only observed: none of its calls is refused."
    if run["grant"]["left_alone"]:
        yield "It is left alone: its calls are not judged for loops."


def _step_cells(step: Json, has_lanes: bool) -> list[str]:
    facts = [step["tool"], step["outcome"], step["grade"] or "", step["decision"] or "", step["summary"]]
    return [str(step["step"]), *[step["lane"]] * has_lanes, *facts]


def _order_cells(order: Json) -> list[str]:
    grant = order["grant"] or {}
    terms = [f"+{grant[name]:,} {name}" for name in ("steps", "tokens") if grant.get(name)]
    terms += [f"+{dollars(grant['cost'])}"] if grant.get("cost") else []
    terms += [f"may last {grant['run_time']:.0f} s"] if grant.get("run_time") else []
    terms += ["left alone"] if grant.get("left_alone") else []
    terms += [f"note: {order['note']}"] if order["note"] else []
    return [_moment(order["at"]), order["event"], "; ".join(filter(None, [order["cause"], *terms]))]


def _state(run: Json, has_halt: bool, is_silent: bool) -> str:
    if has_halt and run["observed"]:
        return f"would {'stop' if run['state'] == 'stopped' else run['decision']}"
    if run["state"] != "running":
        return str(run["state"])
    return "partly halted" if has_halt else "silent" if is_silent else "running"


def _console() -> Console:
    width = None if sys.stdout.isatty() else _UNWRAPPED
    return Console(width=width, markup=False, highlight=False, emoji=False)


def _print_table(console: Console, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    table = Table(box=None, pad_edge=False, header_style="dim")
    for heading in headings:
        is_prose = heading in ("RUN", "TOOL", "WHY", "SUMMARY", "CAUSE")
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


def _ago(moment: float) -> str:
    seconds = max(time.time() - moment, 0)
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= length:
            return f"{seconds // length:.0f}{unit} ago"
    return f"{seconds:.0f}s ago"


def _moment(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment):%Y-%m-%d %H:%M:%S}"
