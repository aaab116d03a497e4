"""`--record` and `--record-bodies`, for any command that starts a proxy."""

import functools
import shutil
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from headway_proxy.engine.core import Services
    from headway_proxy.engine.events import RunEvent

Extra = Callable[["Services"], Awaitable[None]]

_PATIENCE_AT_EXIT = 3.0  # Seconds.
_EVENT_SIZE = 4096  # Bytes, about, besides its content.


class RecordingError(click.ClickException):
    """Every command that starts a proxy shows it as a plain message."""


def recorder(path: Path | str, bodies: bool = False) -> Extra:
    """For `running(config, extras=[...])`. With `bodies`, the file holds content, in the replay format."""
    return partial(_start, Path(path), bodies)


async def _start(path: Path, with_bodies: bool, services: "Services") -> None:
    # Imported late, so that --help does not wait for the proxy.
    import asyncio

    from headway_proxy.recording import encoding
    from headway_proxy.recording.writer import Writer

    encode = encoding.encode_with_bodies if with_bodies else encoding.encode
    opening, gap = (encoding.BODIES_OPENING, None) if with_bodies else (encoding.OPENING, encoding.encode_gap)
    try:
        writer = await asyncio.to_thread(Writer, path, opening, private=with_bodies, gap=gap)
    except OSError as error:
        raise RecordingError(f"Cannot record to {path}: {error.strerror or error}.") from error
    order = 0.0

    def record(events: Sequence["RunEvent"]) -> None:
        nonlocal order
        order = max(order, services.clock())  # A clock that is set back must not reorder a run.
        for event in events:
            size = _EVENT_SIZE
            if event.content and event.observation:
                size += 2 * (len(event.content.result.body) + event.observation.question.size)
            writer.put(partial(encode, event, order), size)

    async def close() -> None:
        services.bus.flush()
        await asyncio.to_thread(writer.close, _PATIENCE_AT_EXIT)

    services.bus.subscribe(record)
    services.on_reload.append(lambda _: writer.reopen())
    services.stack.push_async_callback(close)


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
