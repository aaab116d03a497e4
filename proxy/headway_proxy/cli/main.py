"""The `headway` command. Each subcommand imports its libraries only when it runs."""

import gc
import signal
import sys

import click

from headway_proxy.build import build_name
from headway_proxy.cli.demo import demo
from headway_proxy.cli.mcp import mcp
from headway_proxy.cli.quota import quota
from headway_proxy.cli.replay import replay
from headway_proxy.cli.run import run
from headway_proxy.cli.runs import dashboard, false_alarm, pause, resume, runs, show, stop
from headway_proxy.cli.scan import scan
from headway_proxy.cli.serve import check, serve
from headway_proxy.system.terminal import open_closed_streams

# Start-up makes many objects and next to no garbage. `tune_for_serving` lowers this afterwards.
_OBJECTS_BETWEEN_COLLECTIONS = 200_000


def _show_version(context: click.Context, _: click.Parameter, is_asked: bool) -> None:
    if is_asked:  # In a checkout the name takes a call to git.
        click.echo(f"headway {build_name()}")
        context.exit()


@click.group(
    commands=[
        serve,
        run,
        mcp,
        demo,
        scan,
        replay,
        check,
        dashboard,
        runs,
        show,
        pause,
        resume,
        false_alarm,
        stop,
        quota,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_show_version,
    help="Show the version and exit.",
)
@click.pass_context
def main(context: click.Context) -> None:
    """A proxy between an AI agent and its tools that halts a run once it has stopped making headway.

    New here? Find the loops in your past sessions with `headway scan`, or watch `headway demo`.
    """
    open_closed_streams()
    if sys.platform != "win32":
        if signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN:  # Or a child's status would be thrown away.
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        if context.invoked_subcommand == "serve":  # A reload waits until its handler is in place.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
            context.call_on_close(lambda: signal.pthread_sigmask(signal.SIG_SETMASK, mask))
    if context.invoked_subcommand in ("serve", "mcp"):
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
