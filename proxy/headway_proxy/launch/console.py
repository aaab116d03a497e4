"""Headway's own words. They go to stderr, and never onto a terminal that the command is using."""

import logging
import os
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from headway_proxy.events.standard_error import set_up_logging
from headway_proxy.timeline import plain

_MOST_HELD = 10

_voice = logging.getLogger("headway.console")


def say(*lines: str) -> None:
    """Through the log's writer, so that it keeps its place and waits only briefly for a reader."""
    if lines:
        _voice.warning("%s", _signed(lines))
        for handler in logging.getLogger().handlers:
            handler.flush()


def _signed(lines: Iterable[str]) -> str:
    return "\n".join(f"headway: {plain(line)}" for line in lines)


class _Console(logging.Formatter):
    json: logging.Formatter | None = None
    held: deque[str] | None = None

    def format(self, record: logging.LogRecord) -> str:
        if record.name == _voice.name:
            return record.getMessage()
        return self.json.format(record) if self.json else _signed(super().format(record).splitlines())

    def lets_by(self, record: logging.LogRecord) -> bool:
        if self.held is not None and record.module != "logs":  # The report tells of halts.
            self.held.append(super().format(record))
        return self.held is None


_console = _Console()


def capture_logs(log_format: str) -> None:
    set_up_logging(log_format)
    handler = logging.getLogger().handlers[0]
    if log_format == "json":
        _console.json = handler.formatter
    else:
        logging.getLogger("headway").setLevel(logging.WARNING)
        handler.addFilter(_console.lets_by)
    handler.setFormatter(_console)


@contextmanager
def terminal_lent() -> Iterator[None]:
    """If stderr is a terminal, hold a text log back, and print its last records afterwards."""
    _console.held = deque(maxlen=_MOST_HELD) if os.isatty(2) else None
    try:
        yield
    finally:
        held, _console.held = _console.held, None
        say(*(line for text in held or () for line in text.splitlines()))
