"""`headway replay`."""

import json
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import click

from headway_proxy.cli.options import budget_options
from headway_proxy.cli.progress import Progress
from headway_proxy.system.terminal import escape_unencodable, plain, step_line

if TYPE_CHECKING:
    from headway_detectors.state.reviews import Review
    from headway_proxy.config import Config
    from headway_proxy.recording.lines import RunLine
    from headway_proxy.replay.judging import JudgedStep, Summary
    from headway_proxy.replay.reading import RecordedPart, RecordedRun
    from headway_proxy.scan.files import Log


@click.command()
@budget_options
@click.option("--json", "as_json", is_flag=True, help="Print one line of JSON a run, instead of a timeline.")
@click.option("--flagged", is_flag=True, help="Show only the steps that were warned, told or halted.")
@click.option("--changed", is_flag=True, help="Show only the steps whose verdict differs from the recording.")
@click.argument(
    "files", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, allow_dash=True)
)
def replay(config: "Config", as_json: bool, flagged: bool, changed: bool, files: Sequence[str]) -> None:
    """Judge recorded runs, step by step.

    FILES are any logs that `headway scan` reads, or JSON Lines with one run a line; - is standard input:

    \b
    {"id": "run-1", "steps": [{"tool": "search", "args": {"q": "x"}, "result": "[]"}]}

    They may also be what --record or --record-bodies wrote. For observations, it shows what changed
    from the recorded verdicts. A bad line is named and skipped, and the exit status is then 1.

    \b
    With --json, each line has these fields:
      id, reason              The run, and the reason for its gravest decision.
      warn_at, replan_at      The step that first brought that decision, or null.
      halt_after              The calls that ran before a halt, or null.
      reviews                 Any second opinions.
    For a recording:
      recorded, changed       The original verdicts, and whether any differs.
      changes                 Each that does: step, kind, tool, recorded and now.
      unknown_calls           Refused calls that would now be sent.
      partial                 Whether the run began before the recording.
    For a session's log, as in `headway scan`:
      agent, path, started, parent, calls, cost, loop_cost, unpriced_models
      calls_without_usage     Answers that the cost leaves out.
    """
    from headway_proxy.replay.reviews import review_totals

    escape_unencodable()
    sizes = [0 if name == "-" else Path(name).stat().st_size for name in files]
    with Progress("Runs judged", sum(sizes)) as progress:
        job = _Replay(config, progress, as_json=as_json, flagged=flagged, changed=changed)
        for number, name in enumerate(files):
            job.read(name, sum(sizes[:number]))
        changes = job.finish()
    totals = job.totals
    if not as_json:
        click.echo(f"Runs judged: {totals['runs']}. Halted: {totals['halted']}.{changes}")
    if config.review and totals["runs"] > totals["compared"]:
        click.echo(plain(review_totals(job.reviews)), err=True)
    if changed and (others := totals["runs"] - totals["compared"]):
        click.echo(f"Runs with no verdicts to compare with, which only --record keeps: {others}.", err=True)
    if totals["lost"]:
        click.echo(
            f"Lines lost while recording: {totals['lost']}. Verdicts may differ for that alone.", err=True
        )
    if totals["bad"]:
        raise click.ClickException(f"Lines that could not be read: {totals['bad']}. The rest were judged.")


class _Replay:
    """Prints each run as it is judged. With both filters, a step that passes either is shown."""

    def __init__(
        self, config: "Config", progress: Progress, *, as_json: bool, flagged: bool, changed: bool
    ) -> None:
        from headway_proxy.scan.judging import SessionJudge

        self._config, self._progress, self._judge = config, progress, SessionJudge(config, every_step=True)
        self._as_json, self._flagged, self._changed = as_json, flagged, changed
        self.totals, self.reviews = Counter[str](), list["Review"]()
        # A recorded run's lines may lie in any of the files, so those are set aside until all are read.
        self._parts: list[RecordedPart] = []
        self._observations: list[RunLine] = []

    def read(self, name: str, bytes_before: int) -> None:
        from headway_proxy.replay.reading import text_lines
        from headway_proxy.scan.files import Log
        from headway_proxy.scan.findings import position_in

        try:
            opened = nullcontext(sys.stdin.buffer) if name == "-" else Path(name).open("rb")  # noqa: SIM115
        except OSError as error:
            raise click.FileError(name, error.strerror) from error
        with opened as file:

            def advance() -> None:
                self._progress.advance(self.totals["runs"], bytes_before + position_in(file))

            log = Log(Path(name), text_lines(file))
            (self._read_sessions if log.holds_sessions else self._read_runs)(log, advance)

    def finish(self) -> str:
        """Judge what was set aside, and return the line that sums up the changes."""
        from headway_proxy.replay import comparing
        from headway_proxy.replay.reading import joined

        for joined_run in joined(self._parts):
            self._play(joined_run)
            self._progress.advance(self.totals["runs"])
        if not self._observations:
            return ""
        for run in comparing.compare(self._config, self._observations):
            self.totals.update(comparing.tally(run))
            rows = [row for row in run.rows if self._shows(row.now.decision, is_changed=row.is_changed)]
            if rows:
                self._progress.echo(
                    json.dumps(run.as_json()) if self._as_json else comparing.timeline(run, rows)
                )
            self._progress.advance(self.totals["runs"])
        if caveat := comparing.needs_bodies(self._config):
            self._progress.echo(caveat, err=True)
        return f"\n{comparing.changes(self.totals)}"

    def _read_runs(self, log: "Log", advance: Callable[[], None]) -> None:
        from headway_proxy.recording.lines import GapLine
        from headway_proxy.replay.reading import BadLine, RecordedPart, RecordedRun, parse_lines

        for line in parse_lines(log.lines()):
            match line:
                case BadLine():
                    self._progress.echo(plain(f"{log.path}:{line.number}: {line.cause}"), err=True)
                    self.totals["bad"] += 1
                case GapLine():
                    self.totals["lost"] += line.lost
                case RecordedPart():
                    self._parts.append(line)
                case RecordedRun():
                    self._play(line)
                case _:
                    self._observations.append(line)
            advance()

    def _read_sessions(self, log: "Log", advance: Callable[[], None]) -> None:
        from headway_proxy.scan.findings import Problem, finding_of, judge_log
        from headway_proxy.scan.report import title_of

        bad = 0
        for judged in judge_log(self._judge, log, advance):
            if isinstance(judged, Problem):
                self._progress.echo(plain(f"{log.path}: {judged.cause}"), err=True)
                bad = max(log.damaged + log.unread.total(), 1)
                continue
            found = finding_of(judged, log.path)
            steps = [
                (step.judged, f"{step.judged.tool} {step.arguments}")
                for turn in judged.turns
                for step in turn.steps
            ]
            self._print(found.summary, found.as_json(), steps, found.calls, found.reviews, title_of(found))
        self.totals["bad"] += bad

    def _play(self, run: "RecordedRun") -> None:
        import msgspec

        from headway_proxy.replay.judging import summarise
        from headway_proxy.replay.reviews import review_fields

        reviews: list[Review] = []
        steps = list(self._judge.replayer.play(run, reviews.append))
        summary = summarise(run.id, steps)
        fields = msgspec.to_builtins(summary) | review_fields(reviews)
        self._print(summary, fields, [(step, step.tool) for step in steps], len(run.steps), reviews)

    def _print(
        self,
        summary: "Summary",
        fields: dict[str, object],
        labelled: Iterable[tuple["JudgedStep", str]],
        calls: int,
        reviews: Sequence["Review"],
        title: str = "",
    ) -> None:
        self.reviews += reviews
        self.totals.update(runs=1, halted=int(summary.halt_after is not None))
        shown = [(step, label) for step, label in labelled if self._shows(step.verdict.decision)]
        if not shown and (self._flagged or self._changed):
            return
        if self._as_json:
            self._progress.echo(json.dumps(fields))
            return
        lines = [click.style(plain(str(summary.id)), bold=True), *[f"  {title}"] * bool(title)]
        for step, label in shown:
            outcome = step.classification.outcome if step.classification else "refused"
            facts = f"{outcome:<10} {step.grade or '':<8}"
            lines.append(step_line(step.number, label, facts, step.verdict.decision, step.verdict.detail))
        lines += [
            plain(f"  Second opinion after call {one.step}: {one.verdict}. {one.why}") for one in reviews
        ]
        halt = f"Halted after call {summary.halt_after} of {calls}: {summary.reason}"
        lines.append(f"  {'Finished without a halt' if summary.halt_after is None else halt}.\n")
        self._progress.echo("\n".join(lines))

    def _shows(self, decision: str, *, is_changed: bool = False) -> bool:
        if not (self._flagged or self._changed):
            return True
        return (self._flagged and decision != "allow") or (self._changed and is_changed)
