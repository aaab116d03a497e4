"""`headway replay`."""

import io
import json
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import click

from headway_proxy.cli.options import config_file_option
from headway_proxy.system.terminal import plain, step_line

if TYPE_CHECKING:
    from headway_proxy.config import Config
    from headway_proxy.recording.lines import RunLine
    from headway_proxy.replay.judging import JudgedStep, Replayer, Summary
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

    They may also be what --record or --record-bodies wrote. For observations, it shows what changed
    from the recorded verdicts. A bad line is named and skipped, and the exit status is then 1.
    """
    from headway_proxy.config import ConfigError
    from headway_proxy.replay.judging import Replayer

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Its encoding may lack a character of a run's id.
    try:
        replayer = Replayer(config)
    except ConfigError as error:
        click.echo(str(error), err=True)
        raise click.exceptions.Exit(2) from None
    totals, observations = Counter[str](), list["RunLine"]()
    with Progress(files) as progress:
        for run in _runs_in(files, observations, progress, totals):
            progress.echo(_judge(replayer, run, totals, as_json))
            progress.advance(totals["runs"])
        changes = _compare(config, observations, progress, totals, as_json) if observations else ""
    if not as_json:
        click.echo(f"Runs judged: {totals['runs']}. Halted: {totals['halted']}.{changes}")
    if totals["lost"]:
        click.echo(
            f"Lines lost while recording: {totals['lost']}. Verdicts may differ for that alone.", err=True
        )
    if totals["bad"]:
        raise click.ClickException(f"Lines that could not be read: {totals['bad']}. The rest were judged.")


def _runs_in(
    files: Sequence[str], observations: list["RunLine"], progress: "Progress", totals: Counter[str]
) -> Iterator["RecordedRun"]:
    """A recorded run's lines may lie in any of the files, so those are set aside until all are read."""
    from headway_proxy.recording.lines import GapLine
    from headway_proxy.replay.reading import BadLine, RecordedPart, RecordedRun, joined, read_lines

    parts = []
    for path in files:
        for line in read_lines(progress.open(path)):
            match line:
                case BadLine():
                    progress.echo(f"{plain(path)}:{line.number}: {plain(line.cause)}", err=True)
                    totals["bad"] += 1
                case GapLine():
                    totals["lost"] += line.lost
                case RecordedPart():
                    parts.append(line)
                case RecordedRun():
                    yield line
                    continue
                case _:
                    observations.append(line)
            progress.advance(totals["runs"])
    yield from joined(parts)


def _judge(replayer: "Replayer", run: "RecordedRun", totals: Counter[str], as_json: bool) -> str:
    import msgspec

    from headway_proxy.replay.judging import summarise

    steps = list(replayer.play(run))
    summary = summarise(run.id, steps)
    totals.update(runs=1, halted=int(summary.halt_after is not None))
    return json.dumps(msgspec.to_builtins(summary)) if as_json else _timeline(run, steps, summary)


def _compare(
    config: "Config", lines: Sequence["RunLine"], progress: "Progress", totals: Counter[str], as_json: bool
) -> str:
    """Print each run, and return the line that sums up the changes."""
    from headway_proxy.replay import comparing
    from headway_proxy.replay.comparing import compare

    for run in compare(config, lines):
        totals.update(comparing.tally(run))
        progress.echo(json.dumps(run.as_json()) if as_json else comparing.timeline(run, run.rows))
        progress.advance(totals["runs"])
    if caveat := comparing.needs_bodies(config):
        progress.echo(caveat, err=True)
    return f"\n{comparing.changes(totals)}"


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


# Show on standard error how far a long job has come through its files.

_FIRST_AFTER = 1.0  # Seconds; a short job shows nothing.
_EVERY_ON_A_TERMINAL = 0.2
_EVERY_IN_A_LOG = 5.0
_ERASE_LINE = "\r\x1b[K"


class Progress(ExitStack):
    def __init__(self, paths: Sequence[str]) -> None:
        super().__init__()
        self._total = sum(Path(path).stat().st_size for path in paths if path != "-")
        self._opened = self._current = 0  # Bytes in the files opened so far, and in the last of them.
        self._file: BinaryIO | None = None
        self._on_terminal = sys.stderr.isatty()
        self._due = time.monotonic() + _FIRST_AFTER
        self._on_screen = False
        self.callback(self._erase)

    def open(self, path: str) -> BinaryIO:
        if path == "-":
            self._file = None
            return sys.stdin.buffer
        try:
            self._file = self.enter_context(Path(path).open("rb"))  # noqa: SIM115
        except OSError as error:
            raise click.FileError(path, error.strerror) from error
        self._current = Path(path).stat().st_size
        self._opened += self._current
        return self._file

    def advance(self, runs: int) -> None:
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + (_EVERY_ON_A_TERMINAL if self._on_terminal else _EVERY_IN_A_LOG)
        line = f"Runs judged: {runs}"
        with suppress(OSError, ValueError):  # A pipe has no position.
            if self._file and self._total:
                line += f", {(self._opened - self._current + self._file.tell()) / self._total:.0%} read"
        self._erase()
        click.echo(line, err=True, nl=not self._on_terminal)
        self._on_screen = self._on_terminal

    def echo(self, text: str, *, err: bool = False) -> None:
        if err or sys.stdout.isatty():
            self._erase()
        click.echo(text, err=err)

    def _erase(self) -> None:
        if self._on_screen:
            click.echo(_ERASE_LINE, err=True, nl=False)
            self._on_screen = False
