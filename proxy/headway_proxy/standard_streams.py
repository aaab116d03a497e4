"""A command must work, and keep its exit status, whatever state its standard streams are in."""

import os
import sys
from typing import IO

import click


def open_closed_streams() -> None:
    """Otherwise a socket or the event loop takes such a descriptor, and libuv aborts when it closes one."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            stream = _nowhere(mode)  # It gets the lowest free descriptor.
            os.set_inheritable(stream.fileno(), True)
            setattr(sys, name, stream)


def tell(text: str) -> None:
    """Print to standard error, if that can be done."""
    try:
        click.echo(text, err=True)
    except OSError:
        sys.stderr = _nowhere("w")  # Python changes the exit status if it cannot flush the stream.


def _nowhere(mode: str) -> IO[str]:
    return open(os.devnull, mode, errors="replace")  # noqa: PTH123
