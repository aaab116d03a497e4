"""The log: events as lines, written to standard error by a thread, so that a blocked one stalls no call."""

import json
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from logging.handlers import QueueHandler, QueueListener
from queue import SimpleQueue
from typing import Any

from headway_detectors.state.reviews import FAILED, Review
from headway_detectors.verdict import ALLOW, Decision, Reason
from headway_proxy.engine.events import Kind, RunEvent
from headway_proxy.outputs.public import describe_event, heading, signal_of, to_json

_JSON_LOGGER = "headway.events"  # Its messages are JSON already.
_MAX_BACKLOG = 4_000_000  # Bytes.
_FLUSH_TIMEOUT = 1.0  # Seconds that the exit waits for a reader.
_BATCH_SECONDS = 0.01  # Waking the thread for every line would cost more than the line.

_log = logging.getLogger("headway")
_json_log = logging.getLogger(_JSON_LOGGER)


def set_up_logging(log_format: str, *, label: str = "") -> None:
    """`label` opens each line of text, for a command that shares standard error with another program."""
    handler = _BoundedQueueHandler()
    text = " ".join(filter(None, ["%(asctime)s", label, "%(levelname)s %(message)s"]))
    handler.setFormatter(_JsonFormatter() if log_format == "json" else logging.Formatter(text))
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.getLogger("headway").setLevel(logging.INFO)
    logging.captureWarnings(True)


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
        elif entry.review:
            _log_review(event.run_id, entry.review)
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


def _log_review(run_id: str, review: Review) -> None:
    _log.log(
        logging.WARNING if review.verdict == FAILED else logging.INFO,
        "review=%s run=%s step=%d tokens=%d why=%s",
        review.verdict,
        json.dumps(run_id),
        review.step,
        review.spend.tokens,
        json.dumps(review.why),
    )


def _log_decision(event: RunEvent) -> None:
    verdict, step, seen = event.verdict, event.entry.step, event.observation
    if verdict.decision is Decision.ALLOW or (verdict.reason == Reason.QUOTA and not event.raised):
        return  # A quota that runs low is logged once, and not with every call of every run.
    _log.log(
        logging.WARNING if verdict.halts or event.raised else logging.INFO,
        "%s%s run=%s step=%d%s reason=%s detail=%s",
        verdict.decision,
        " (observed)" if event.is_only_reported else "",
        json.dumps(event.run_id),
        step.number if step else event.steps,
        f" tool={json.dumps(seen.intent.tool)} outcome={seen.classification.outcome}" if seen else "",
        verdict.reason,
        json.dumps(verdict.detail),
    )


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        if record.name == _JSON_LOGGER:
            return record.getMessage()
        line = {"at": record.created, "level": record.levelname.lower(), "message": super().format(record)}
        return to_json(heading("log") | line).decode()


class _BoundedQueueHandler(QueueHandler):
    """It queues finished lines, as bytes, and drops them while the backlog is full."""

    def __init__(self) -> None:
        lines: SimpleQueue[bytes] = SimpleQueue()
        super().__init__(lines)
        self._changed = threading.Condition()  # Not the handler's own lock, which is held during `flush`.
        self._backlog = self._dropped = 0  # Bytes, and lines.
        _BatchWriter(lines, self._on_written).start()

    def prepare(self, record: logging.LogRecord) -> bytes:
        return f"{self.format(record)}\n".encode("utf-8", "backslashreplace")

    def enqueue(self, line: Any) -> None:
        with self._changed:
            if self._backlog > _MAX_BACKLOG:
                self._dropped += 1
            else:
                self._backlog += len(line)
                super().enqueue(line)

    def flush(self) -> None:
        """`logging` calls it at exit. `QueueListener.stop` would wait for ever."""
        with self._changed:
            self._changed.wait_for(lambda: not self._backlog, _FLUSH_TIMEOUT)

    def handleError(self, record: logging.LogRecord) -> None:  # noqa: N802
        """The inherited one writes to standard error, and may block."""
        self._warn(f"{record.name} logged a line that raised {type(sys.exception()).__name__}.")

    def _on_written(self, size: int) -> None:
        with self._changed:
            self._backlog -= size
            if self._dropped and self._backlog <= _MAX_BACKLOG:
                self._warn(f"Standard error was blocked, so {self._dropped} lines were lost.")
                self._dropped = 0
            self._changed.notify_all()

    def _warn(self, message: str) -> None:
        self.enqueue(self.prepare(logging.LogRecord("headway", logging.WARNING, "", 0, message, None, None)))


class _BatchWriter(QueueListener):
    def __init__(self, lines: SimpleQueue[bytes], on_written: Callable[[int], None]) -> None:
        super().__init__(lines)
        self._lines, self._on_written = lines, on_written

    def handle(self, line: Any) -> None:
        text = b"".join([line, *(self._lines.get() for _ in range(self._lines.qsize()))])
        _write(text)
        self._on_written(len(text))
        time.sleep(_BATCH_SECONDS)


def _write(text: bytes) -> None:
    """Not through `sys.stderr`, whose lock a blocked thread would still hold when the interpreter exits."""
    rest = memoryview(text)
    while rest:
        try:
            rest = rest[os.write(2, rest) :]
        except BlockingIOError:
            time.sleep(_BATCH_SECONDS)
        except OSError:
            return  # There is nowhere left to say so.
