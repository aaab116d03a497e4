"""Show on standard error how far a long job has come through its files."""

import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

import click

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
