"""`headway scan`."""

import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from headway_proxy.cli.options import config_file_option
from headway_proxy.cli.progress import Progress
from headway_proxy.system.terminal import escape_unencodable, plain

if TYPE_CHECKING:
    from headway_proxy.config import Config

_NARROWEST = 60
_PAGE = (100, 32)  # Where the output is no terminal.


@click.command()
@config_file_option
@click.option(
    "--json", "as_json", is_flag=True, help="Print one line of JSON a session, instead of a summary."
)
@click.argument("paths", nargs=-1, type=click.Path(exists=True, readable=False, path_type=Path))
def scan(config: "Config", as_json: bool, paths: Sequence[Path]) -> None:
    """Find the loops in your agents' past sessions.

    \b
    It reads these folders, or those to which the variables have moved them:
      Claude Code  ~/.claude/projects         CLAUDE_CONFIG_DIR
                   ~/.config/claude/projects  XDG_CONFIG_HOME
      Codex        ~/.codex                   CODEX_HOME
      Gemini CLI   ~/.gemini/tmp              GEMINI_CLI_HOME
      opencode     ~/.local/share/opencode    XDG_DATA_HOME
      pi           ~/.pi/agent/sessions       PI_CODING_AGENT_DIR
      OpenClaw     ~/.openclaw/agents         OPENCLAW_STATE_DIR

    PATHS are files or folders to read instead, which may also hold ATIF trajectories and OpenTelemetry
    GenAI traces. It changes nothing, and uses no network unless `review` is set.
    """
    from headway_proxy.replay.reviews import review_totals
    from headway_proxy.scan import files, findings
    from headway_proxy.scan.findings import Problem
    from headway_proxy.scan.report import Report, few_problems, problem_line

    escape_unencodable()
    report, problems, reviews = Report(), list[Problem](), []
    places = [] if paths else files.usual_places(os.environ)
    usual = (file for folder, pattern in places for file in folder.glob(pattern) if os.path.isfile(file))  # noqa: PTH113
    given = files.files_in(
        paths, lambda error: problems.append(Problem(Path(error.filename), str(error.strerror)))
    )
    sizes = files.oldest_first([*usual, *given])
    with Progress("Sessions read", sum(sizes.values())) as progress:
        for found in findings.scan(config, sizes, lambda read: progress.advance(report.sessions, read)):
            if isinstance(found, Problem):
                problems.append(found)
                continue
            report.add(found)
            reviews += found.reviews
            if as_json:
                progress.echo(json.dumps(found.as_json()))
    notices = list(map(problem_line, problems)) if as_json else few_problems(problems)
    notices += [plain(review_totals(reviews))] if config.review else []
    for line in notices:
        click.echo(line, err=True)
    if report.sessions:
        if not as_json:
            width, height = shutil.get_terminal_size(_PAGE)
            click.echo(report.screen(max(width, _NARROWEST), height - len(notices)))
    elif paths:
        raise click.ClickException("Found no session there. `headway scan --help` lists the formats.")
    else:
        folders = "".join(f"\n  {plain(str(folder))}" for folder in dict(places))
        click.echo(f"Found no session in:{folders}\nTo read logs elsewhere: headway scan PATH", err=as_json)
