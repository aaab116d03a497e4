"""Show on standard error how far a long job has come through its files."""

import sys
import time
from contextlib import AbstractContextManager

import click

_FIRST_AFTER = 1.0  # Seconds; a short job shows nothing.
_EVERY_ON_A_TERMINAL = 0.2
_EVERY_IN_A_LOG = 5.0
_ERASE_LINE = "\r\x1b[K"


class Progress(AbstractContextManager["Progress"]):
    def __init__(self, label: str, size: int) -> None:
        """`label` says what is counted, and `size` how many bytes there are to read."""
        self._label, self._size, self._read = label, size, 0
        self._on_terminal = sys.stderr.isatty()
        self._due = time.monotonic() + _FIRST_AFTER
        self._on_screen = False

    def __exit__(self, *_: object) -> None:
        self._erase()

    def advance(self, count: int, read: int = 0) -> None:
        self._read = max(read, self._read)
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + (_EVERY_ON_A_TERMINAL if self._on_terminal else _EVERY_IN_A_LOG)
        share = f", {min(self._read / self._size, 1):.0%} read" if self._size else ""
        self._erase()
        click.echo(f"{self._label}: {count}{share}", err=True, nl=not self._on_terminal)
        self._on_screen = self._on_terminal

    def echo(self, text: str, *, err: bool = False) -> None:
        if err or sys.stdout.isatty():
            self._erase()
        click.echo(text, err=err)

    def _erase(self) -> None:
        if self._on_screen:
            click.echo(_ERASE_LINE, err=True, nl=False)
            self._on_screen = False
