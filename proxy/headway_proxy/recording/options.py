"""`--record` and `--record-bodies`, for any command that starts a proxy."""

import functools
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from headway_proxy.recording.recorder import Extra, recorder

_AS_A_FLAG = "\0"  # No argument can hold it.


def record_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a command a `recorders` argument: a list for `running(config, extras=...)`."""

    @click.option(
        "--record",
        metavar="FILE",
        help="Append observations, which hold no content, to FILE for `headway replay`.",
    )
    @click.option(
        "--record-bodies",
        metavar="[FILE]",
        is_flag=False,
        flag_value=_AS_A_FLAG,
        help="Record arguments and results, less credentials: to this FILE, or else to that of --record.",
    )
    @functools.wraps(command)
    def recording(*args: Any, record: str | None, record_bodies: str | None, **kwargs: Any) -> Any:
        return command(*args, recorders=_recorders(record, record_bodies), **kwargs)

    return recording


def _recorders(record: str | None, bodies: str | None) -> list[Extra]:
    if bodies == _AS_A_FLAG:
        if record is None:
            raise click.UsageError("--record-bodies needs a FILE: its own, or that of --record.")
        record, bodies = None, record
    elif bodies and shutil.which(bodies):
        raise click.UsageError(
            f"--record-bodies would take the program {bodies!r} for its FILE. Put -- before the command."
        )
    if {"", "-"} & {record, bodies}:
        raise click.UsageError("A recording needs the name of a file.")
    if record and bodies and Path(record).resolve() == Path(bodies).resolve():
        record = None
    return [recorder(path, is_bodies) for path, is_bodies in ((record, False), (bodies, True)) if path]
