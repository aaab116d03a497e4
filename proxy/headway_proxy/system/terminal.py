"""Writing to the terminal: text that is safe to show, on standard streams that may be closed or broken."""

import io
import os
import shlex
import sys
from typing import IO

import click

_COLOURS = {"allow": "green", "warn": "yellow", "replan": "magenta", "pause": "red", "stop": "red"}
_LABEL_WIDTH = 36


def plain(text: str) -> str:
    """Text from a file or a tool, with nothing in it that a terminal would act on."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def command_for(verb: str, run_id: str, *amounts: str) -> str:
    """One that a person can paste into a shell. `amounts` are the API's names for those to fill in."""
    flags = [word for name in amounts for word in (f"--{name.replace('_', '-')}", "AMOUNT")]
    words = [*flags, "--", run_id] if run_id.startswith("-") else [run_id, *flags]
    return shlex.join(["headway", verb, *words])


def step_line(number: int, label: str, facts: str, decision: str, detail: str) -> str:
    label = plain(label)
    label = label if len(label) <= _LABEL_WIDTH else f"{label[: _LABEL_WIDTH - 3]}..."
    shown = click.style(f"{decision:<6}" if detail else decision, fg=_COLOURS.get(decision))
    return f"  {number:>3}  {label:<{_LABEL_WIDTH}} {facts} {shown} {plain(detail)}".rstrip()


def open_closed_streams() -> None:
    """Otherwise a socket or the event loop takes such a descriptor, and libuv aborts when it closes one."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            stream = _open_devnull(mode)  # It gets the lowest free descriptor.
            os.set_inheritable(stream.fileno(), True)
            setattr(sys, name, stream)


def escape_unencodable() -> None:
    """Standard output's encoding may lack a character of a file's text."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def tell(text: str) -> None:
    """Print to standard error, if that can be done."""
    try:
        click.echo(text, err=True)
    except OSError:
        sys.stderr = _open_devnull("w")  # Python changes the exit status if it cannot flush the stream.


def _open_devnull(mode: str) -> IO[str]:
    return open(os.devnull, mode, errors="replace")  # noqa: PTH123
