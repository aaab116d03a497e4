"""Events as lines in the log."""

import json
import logging
import os
import threading
import time
from collections import deque
from collections.abc import Sequence

from headway_detectors.verdict import ALLOW, Decision
from headway_proxy.engine.events import Kind, RunEvent
from headway_proxy.outputs.public import describe_event, heading, signal_of, to_json

JSON_LOGGER = "headway.events"  # Its messages are JSON already.

_log = logging.getLogger("headway")
_json_log = logging.getLogger(JSON_LOGGER)


def log_as_json(events: Sequence[RunEvent]) -> None:
    for event in events:
        level = logging.WARNING if event.raised else logging.INFO
        if _json_log.isEnabledFor(level):
            _json_log.log(level, "%s", to_json(describe_event(event)).decode())


def log_as_text(events: Sequence[RunEvent]) -> None:
    """Values are quoted as JSON, so that a caller's text cannot forge a line."""
    for event in events:
        entry = event.entry
        if entry.intervention or (entry.progressed and event.kind is Kind.SIGNAL):
            _log_signal(event)
        elif (entry.verdict is not ALLOW or entry.silence) and event.decides:
            _log_decision(event)


def _log_signal(event: RunEvent) -> None:
    name, cause = signal_of(event)
    _log.log(
        logging.WARNING if event.raised else logging.INFO,
        "signal=%s run=%s state=%s cause=%s",
        name,
        json.dumps(event.run_id),
        event.status,
        json.dumps(cause),
    )


def _log_decision(event: RunEvent) -> None:
    verdict, step, seen = event.verdict, event.entry.step, event.observation
    if verdict.decision is Decision.ALLOW:
        return
    _log.log(
        logging.WARNING if verdict.halts or event.raised else logging.INFO,
        "%s%s run=%s step=%d%s reason=%s detail=%s",
        verdict.decision,
        " (observed)" if event.observed else "",
        json.dumps(event.run_id),
        step.number if step else event.steps,
        f" tool={json.dumps(seen.intent.tool)} outcome={seen.classification.outcome}" if seen else "",
        verdict.reason,
        json.dumps(verdict.detail),
    )


# The process's log. A thread writes it, so that a reader who stops reading cannot stall traffic.


_MOST_WAITING = 4_000_000  # Bytes.
_LAST_CHANCE = 1.0  # Seconds that the exit waits for a reader.
_GATHERING = 0.01  # Seconds between writes. Waking the thread for every line would cost more than the line.


def set_up_logging(log_format: str, *, label: str = "") -> None:
    """`label` opens each line of text, for a command that shares standard error with another program."""
    handler = _Handler()
    text = " ".join(filter(None, ["%(asctime)s", label, "%(levelname)s %(message)s"]))
    handler.setFormatter(_JsonFormatter() if log_format == "json" else logging.Formatter(text))
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.getLogger("headway").setLevel(logging.INFO)
    logging.captureWarnings(True)


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        if record.name == JSON_LOGGER:
            return record.getMessage()
        line = {"at": record.created, "level": record.levelname.lower(), "message": super().format(record)}
        return to_json(heading("log") | line).decode()


class _Handler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._changed = threading.Condition()
        self._lines: deque[bytes] = deque()
        self._unwritten = self._dropped = 0  # Bytes, and lines.
        self._writer: threading.Thread | None = None

    def emit(self, record: logging.LogRecord) -> None:
        try:
            line = self._line(record)
        except Exception as error:  # The inherited `handleError` writes to standard error, and may block.
            line = self._complaint(f"{record.name} logged a line that raised {type(error).__name__}.")
        with self._changed:
            if self._unwritten > _MOST_WAITING:
                self._dropped += 1
            else:
                self._queue(line)

    def flush(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._unwritten, _LAST_CHANCE)

    def _line(self, record: logging.LogRecord) -> bytes:
        return f"{self.format(record)}\n".encode("utf-8", "backslashreplace")

    def _complaint(self, message: str) -> bytes:
        return self._line(logging.LogRecord("headway", logging.WARNING, "", 0, message, None, None))

    def _queue(self, line: bytes) -> None:
        self._lines.append(line)
        self._unwritten += len(line)
        self._changed.notify_all()
        if self._writer is None:
            self._writer = threading.Thread(target=self._keep_writing, name="headway-log", daemon=True)
            self._writer.start()

    def _keep_writing(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._lines)
                lines, self._lines = self._lines, deque()
            _write(text := b"".join(lines))
            with self._changed:
                self._unwritten -= len(text)
                if dropped := self._dropped:
                    self._dropped = 0
                    self._queue(self._complaint(f"Standard error was blocked, so {dropped} lines were lost."))
                self._changed.notify_all()
            time.sleep(_GATHERING)


def _write(text: bytes) -> None:
    """Not through `sys.stderr`, whose lock a blocked thread would still hold when the interpreter exits."""
    rest = memoryview(text)
    while rest:
        try:
            rest = rest[os.write(2, rest) :]
        except BlockingIOError:
            time.sleep(_GATHERING)
        except OSError:
            return  # There is nowhere left to say so.
