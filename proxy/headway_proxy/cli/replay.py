"""`headway replay`."""

import io
import json
import sys
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from headway_proxy.cli.options import config_file_option
from headway_proxy.cli.timeline import plain, step_line

if TYPE_CHECKING:
    from headway_proxy.config import Config
    from headway_proxy.replay.judging import JudgedStep, Summary
    from headway_proxy.replay.reading import RecordedRun


@click.command()
@config_file_option
@click.option("--json", "as_json", is_flag=True, help="Print one line of JSON a run, instead of a timeline.")
@click.argument(
    "files", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, allow_dash=True)
)
def replay(config: "Config", as_json: bool, files: Sequence[str]) -> None:
    """Judge recorded runs.

    FILES are JSON Lines, plain or gzipped, one run a line; - is standard input:

    \b
    {"id": "run-1", "steps": [{"tool": "search", "args": {"q": "x"}, "result": "[]"}]}

    A bad line is named and skipped, and the exit status is then 1.
    """
    import msgspec

    from headway_proxy.cli.progress import Progress
    from headway_proxy.replay.judging import Replayer, summarise
    from headway_proxy.replay.reading import BadLine, read_runs

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Its encoding may lack a character of a run's id.
    replayer, totals = Replayer(config), Counter[str]()
    with Progress(files) as progress:
        for path in files:
            for run in read_runs(progress.open(path)):
                if isinstance(run, BadLine):
                    progress.echo(f"{plain(path)}:{run.number}: {plain(run.cause)}", err=True)
                    totals["bad"] += 1
                    continue
                steps = list(replayer.play(run))
                summary = summarise(run.id, steps)
                totals.update(runs=1, halted=summary.halt_after is not None)
                progress.echo(
                    json.dumps(msgspec.to_builtins(summary)) if as_json else _timeline(run, steps, summary)
                )
                progress.advance(totals["runs"])
    if not as_json:
        click.echo(f"Runs judged: {totals['runs']}. Halted: {totals['halted']}.")
    if totals["bad"]:
        raise click.ClickException(f"Lines that could not be read: {totals['bad']}. The rest were judged.")


def _timeline(run: "RecordedRun", steps: Sequence["JudgedStep"], summary: "Summary") -> str:
    lines = [click.style(plain(str(run.id)), bold=True)]
    for step in steps:
        outcome = step.classification.outcome if step.classification else "refused"
        decision, detail = step.verdict.decision, step.verdict.detail
        lines.append(
            step_line(step.number, step.tool, f"{outcome:<10} {step.grade or '':<8}", decision, detail)
        )
    if summary.halt_after is None:
        return "\n".join([*lines, "  Finished without a halt.\n"])
    return "\n".join(
        [*lines, f"  Halted after call {summary.halt_after} of {len(run.steps)}: {summary.reason}.\n"]
    )
