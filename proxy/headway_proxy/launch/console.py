"""Headway's own words. They go to stderr, and never onto a terminal that the command is using."""

import logging
import os
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from headway_proxy.cli.timeline import plain

_MOST_HELD = 10


def say(*lines: str) -> None:
    text = "".join(f"headway: {plain(line)}\n" for line in lines)
    # Unbuffered, because Python changes the exit status if it cannot flush to a terminal that has gone.
    with suppress(OSError):
        os.write(2, text.encode(getattr(sys.stderr, "encoding", "utf-8"), "backslashreplace"))


class _Log(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.held: deque[list[str]] | None = None

    def emit(self, record: logging.LogRecord) -> None:
        lines = self.format(record).splitlines()
        if self.held is None:
            say(*lines)
        elif record.module != "logs":  # The report tells of halts.
            self.held.append(lines)


_log = _Log()


def capture_logs() -> None:
    logging.getLogger().addHandler(_log)
    logging.captureWarnings(True)


@contextmanager
def terminal_lent() -> Iterator[None]:
    """If stderr is a terminal, hold the log back, and print its last records afterwards."""
    _log.held = deque(maxlen=_MOST_HELD) if os.isatty(2) else None
    try:
        yield
    finally:
        held, _log.held = _log.held, None
        for lines in held or ():
            say(*lines)
