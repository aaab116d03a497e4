"""Append lines to a file from a thread of its own. Whatever the disk does, the caller never waits."""

import logging
import os
import stat
import threading
from collections.abc import Callable
from pathlib import Path
from queue import SimpleQueue

MAX_BACKLOG = 64_000_000  # Bytes held for a slow disk. Past that, lines are dropped.
_PRIVATE = 0o600

_log = logging.getLogger("headway")


class NotARecordingError(OSError):
    pass


class Writer:
    def __init__(
        self, path: Path, opening: bytes, *, private: bool, gap: Callable[[int], bytes] | None = None
    ) -> None:
        """Every line starts with `opening`. `gap` makes the line that owns up to lost ones."""
        self._path, self._opening, self._is_private, self._gap = path, opening, private, gap
        self._file, self._is_regular = self._open()
        self._queue: SimpleQueue[tuple[Callable[[], bytes], int] | None] = SimpleQueue()
        # Each count has one thread that changes it, so none needs a lock.
        self._bytes_in = self._dropped = 0
        self._bytes_out = self._failed = self._owned_up = 0
        self._has_warned = False
        self._thread = threading.Thread(target=self._write_all, name="headway-recorder", daemon=True)
        self._thread.start()

    def put(self, make_line: Callable[[], bytes], size: int) -> None:
        """`size` is about how much memory the line holds on to until it has been made."""
        if self._bytes_in - self._bytes_out > MAX_BACKLOG:
            self._dropped += 1
            self._warn("it cannot keep up")
        else:
            self._bytes_in += size
            self._queue.put((make_line, size))

    def reopen(self) -> None:
        """Later lines go to whichever file has the name by now, so that a recording can be rotated."""
        if self._is_regular:
            self._queue.put((self._change_files, 0))

    def close(self, patience: float) -> None:
        """Write what is waiting, unless that takes more than `patience` seconds."""
        self._queue.put(None)
        self._thread.join(patience)
        unwritten = self._queue.qsize() if self._thread.is_alive() else 0
        if lost := self._dropped + self._failed + unwritten:
            _log.warning("Lines missing from the recording %s: %d.", self._path, lost)

    def _open(self) -> tuple[int, bool]:
        """The descriptor, and whether it is a regular file's."""
        path, opening = self._path, self._opening
        file = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0), _PRIVATE)
        try:
            is_regular = stat.S_ISREG(os.fstat(file).st_mode)
            if is_regular and not opening.startswith(_read_at(file, 0, os.SEEK_SET, len(opening))):
                raise NotARecordingError("it holds something other than a recording of this kind")
            if is_regular and self._is_private:
                path.chmod(_PRIVATE)
        except OSError:
            os.close(file)
            raise
        return file, is_regular

    def _change_files(self) -> bytes:
        """It takes its turn among the lines, as an empty one."""
        old = self._file
        try:
            self._file, self._is_regular = self._open()
        except OSError as error:
            _log.error("The recording stays in its old file. %s: %s.", self._path, error.strerror or error)
        else:
            os.close(old)
        return b""

    def _write_all(self) -> None:
        while item := self._queue.get():
            make_line, size = item
            try:
                self._append(make_line())
            except Exception as error:
                self._failed += 1
                self._warn(getattr(error, "strerror", None) or type(error).__name__)
            self._bytes_out += size
            del item, make_line  # Or the call's content would stay in memory until the next one.
        try:
            self._append(b"")
        except OSError as error:
            self._warn(error.strerror or type(error).__name__)
        os.close(self._file)

    def _append(self, line: bytes) -> None:
        lost = self._dropped + self._failed
        if self._gap and lost > self._owned_up:
            self._write(self._gap(lost - self._owned_up))
            self._owned_up = lost
        if line:
            self._write(line)

    def _write(self, line: bytes) -> None:
        file = self._file
        if self._is_regular and os.fstat(file).st_size and _read_at(file, -1, os.SEEK_END, 1) != b"\n":
            line = b"\n" + line  # A crash or a full disk cut the last line, and must not spoil this one.
        # One write in append mode, so that the lines of several processes never mix.
        if os.write(file, line) < len(line):
            raise OSError(0, "No room for a whole line")

    def _warn(self, cause: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            _log.error("The recording %s is losing lines: %s. Calls are not affected.", self._path, cause)


def _read_at(file: int, offset: int, whence: int, size: int) -> bytes:
    os.lseek(file, offset, whence)
    return os.read(file, size)
