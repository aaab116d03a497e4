"""The local store's SQLite file: its format, its locks, and the slow work on it, which is for a thread."""

import hashlib
import logging
import os
import secrets
import sqlite3
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

if sys.platform != "win32":
    from fcntl import LOCK_EX, LOCK_NB, LOCK_SH, LOCK_UN, flock

FORMAT = 1
LEASE = 0.5  # Seconds for which a claim holds. A newcomer waits twice that for a process that is suspended.

# `epoch` tells this file from one that it replaced. The values are MessagePack.
_SCHEMA = f"""
PRAGMA page_size = 2048;
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA journal_mode = WAL;
BEGIN IMMEDIATE;
CREATE TABLE head (epoch BLOB, secret BLOB, probes INTEGER);
CREATE TABLE runs (key BLOB, number INTEGER, expires REAL, is_halted INTEGER, value BLOB,
    UNIQUE (key, number));
CREATE TABLE notes (key BLOB, slot BLOB, expires REAL, value BLOB, UNIQUE (key, slot));
CREATE TABLE listed (change INTEGER PRIMARY KEY AUTOINCREMENT, key BLOB UNIQUE, expires REAL,
    is_halted INTEGER, value BLOB);
CREATE TABLE messages (number INTEGER PRIMARY KEY AUTOINCREMENT, expires REAL, value BLOB);
PRAGMA user_version = {FORMAT};
"""
# Made on opening, since a file of this format may be without it.
_ACCOUNTS = "CREATE TABLE IF NOT EXISTS accounts (key BLOB PRIMARY KEY, expires REAL, value BLOB)"
# Each table's share of the size, and the order in which its keys are kept.
_SHARES = {
    "runs": (0.65, "is_halted DESC, latest DESC"),
    "notes": (0.25, "expires DESC"),
    "listed": (0.1, "is_halted DESC, latest DESC"),
}
_ROW_OVERHEAD = 48  # Bytes.
_LONGEST_LOG = 4_000_000  # Bytes of write-ahead log, as is SQLite's own default.
_LOCK_WAIT = 0.02  # Seconds. A write holds the lock for about a thousandth of this.
_OPENING_WAIT = 2.0

_log = logging.getLogger("headway")


def path_in(folder: Path) -> Path:
    """Machines may share a home, but not a write-ahead log. Host names change too often to go by."""
    with suppress(OSError):
        if machine := Path("/etc/machine-id").read_bytes().strip():
            return folder / f"store-{hashlib.sha256(b'headway' + machine).hexdigest()[:8]}.sqlite3"
    return folder / "store.sqlite3"


def is_busy(error: Exception) -> bool:
    return _code_of(error) == sqlite3.SQLITE_BUSY


def is_damage(error: Exception) -> bool:
    return _code_of(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class OpenFile:
    """`connection` is for the event loop, and is never synced to the disk. The methods use another."""

    def __init__(self, path: Path, secret: bytes | None, access: str = "mode=rw") -> None:
        """`secret` goes into a file that is still blank."""
        self._path, self._inode, self._synced = path, path.stat().st_ino, 0
        with ExitStack() as opened:
            self._own, self.connection = (opened.enter_context(_connected(path, access)) for _ in range(2))
            [version] = self._own.execute("PRAGMA user_version").fetchone()
            if version == 0 and secret:
                self._own.executescript(_SCHEMA)
                self._own.execute("INSERT INTO head VALUES (?, ?, 0)", (secrets.token_bytes(8), secret))
                self._own.commit()
            elif version != FORMAT:
                raise sqlite3.NotSupportedError(f"it is in format {version}, and this release reads {FORMAT}")
            if secret:
                self._own.execute(_ACCOUNTS)
            self.epoch, self.secret = self.connection.execute("SELECT epoch, secret FROM head").fetchone()
            for connection in (self._own, self.connection):
                connection.execute(f"PRAGMA busy_timeout = {round(_LOCK_WAIT * 1000)}")
            self._opened = opened.pop_all()

    @property
    def is_in_place(self) -> bool:
        with suppress(OSError):
            return self._path.stat().st_ino == self._inode
        return False

    def probe(self) -> float:
        """The seconds that a write takes."""
        began = time.monotonic()
        self._own.execute("UPDATE head SET probes = probes + 1")
        return time.monotonic() - began

    def sync(self) -> bool:
        """Bring the log to the disk, which holds up no writer. Returns whether a checkpoint is due."""
        with suppress(FileNotFoundError), Path(f"{self._path}-wal").open("r+b") as log:
            status = os.fstat(log.fileno())
            if status.st_size and status.st_mtime_ns != self._synced:
                os.fsync(log.fileno())
                self._synced = status.st_mtime_ns
            return status.st_size > _LONGEST_LOG
        return False

    def checkpoint(self) -> None:
        """It holds up writers. The log is emptied, since writing over it would be safe only after a sync."""
        self._own.execute("PRAGMA synchronous = NORMAL")
        try:
            self._own.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        finally:
            self._own.execute("PRAGMA synchronous = OFF")

    def sweep(self, now: float, most_bytes: int) -> None:
        """Delete what has expired or is over the size, in short writes. Other methods may run meanwhile."""
        with _connected(self._path, "mode=rw") as file:
            for table, (share, order) in _SHARES.items():
                unchanged = f"(SELECT max(rowid) FROM {table} WHERE key = ?) = ?"
                for key, latest in _unwanted(file, table, order, now, most_bytes * share):
                    file.execute(f"DELETE FROM {table} WHERE key = ? AND {unchanged}", (key, key, latest))
            for table in ("messages", "accounts"):
                file.execute(f"DELETE FROM {table} WHERE expires <= ?", (now,))
            for _ in range(0, file.execute("PRAGMA freelist_count").fetchone()[0], 256):
                file.executescript("PRAGMA incremental_vacuum(256)")

    def close(self) -> None:
        with suppress(sqlite3.Error):  # The last to close a file makes a checkpoint.
            self._own.execute("PRAGMA synchronous = NORMAL")
        self._opened.close()


class SoleUse:
    """A claim to be the only process on the store, which may then batch its writes.

    Every user of the store shares the lock on one file. A process that is alone holds the lock on a second
    file instead, and gives it up once it has written its batch. Unlike a process id, a lock cannot be left
    behind. Where there are no such locks, no process is ever alone.
    """

    def __init__(self, store: Path) -> None:
        """It waits until a process that was alone has noticed this one."""
        self._files, self._is_usable, self._has_claimed = ExitStack(), False, False
        if sys.platform != "win32":
            with suppress(OSError):
                self._users, self._alone = (self._open(f"{store}-{name}") for name in ("users", "alone"))
                self._is_usable = _wait_for_lock(self._users, 2 * LEASE, is_shared=True)
                _wait_for_lock(self._alone, 2 * LEASE, is_shared=True)
                flock(self._alone, LOCK_UN)

    def acquire(self) -> bool:
        """Whether it is alone. If not, `share` must follow."""
        if sys.platform == "win32" or not self._is_usable:
            return False
        try:
            flock(self._alone, LOCK_EX | LOCK_NB)
            self._has_claimed = True
            flock(self._users, LOCK_EX | LOCK_NB)  # Failing may drop the shared lock.
        except OSError:
            return False
        flock(self._users, LOCK_UN)
        return True

    def share(self) -> None:
        if sys.platform != "win32" and self._has_claimed:
            self._has_claimed = False
            flock(self._users, LOCK_SH)  # Only a claim could hold it up.
            flock(self._alone, LOCK_UN)

    def close(self) -> None:
        self._is_usable = self._has_claimed = False
        self._files.close()

    def _open(self, name: str) -> int:
        descriptor = os.open(name, os.O_RDWR | os.O_CREAT, 0o600)
        self._files.callback(os.close, descriptor)
        return descriptor


def open_file(path: Path, secret: bytes, *, is_suspect: bool) -> OpenFile:
    """A damaged file is set aside for a new one. A suspect one is read whole, to find out."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with _alone_in(path.parent):
        if path.exists() and path.stat().st_size:
            if path.stat().st_mode & 0o077:
                path.chmod(0o600)
            try:
                if not is_suspect or _is_sound(path):
                    return OpenFile(path, secret)
            except sqlite3.Error as error:
                if not is_damage(error):
                    raise
            kept = path.replace(path.with_suffix(".damaged"))
            _log.warning(
                "The store %s was damaged, and was moved to %s. A new one begins with the runs that"
                " running proxies have in memory.",
                path,
                kept.name,
            )
        for suffix in ("", "-wal", "-shm"):
            Path(f"{path}{suffix}").unlink(missing_ok=True)
        path.touch(0o600)  # SQLite gives its other files the same mode.
        return OpenFile(path, secret)


def open_for_reading(path: Path) -> OpenFile | None:
    """So that halts hold in a folder that is full or read-only. Only `immutable` needs no new file there."""
    for access in ("mode=ro", "immutable=1"):
        with suppress(sqlite3.Error, OSError):
            return OpenFile(path, None, access)
    return None


@contextmanager
def _connected(path: Path, access: str) -> Iterator[sqlite3.Connection]:
    address = f"{path.as_uri()}?{access}"
    opened = sqlite3.connect(address, _OPENING_WAIT, isolation_level=None, check_same_thread=False, uri=True)
    with closing(opened) as connection:
        for setting in ("synchronous = OFF", "wal_autocheckpoint = 0", "temp_store = MEMORY"):
            connection.execute(f"PRAGMA {setting}")
        yield connection


def _unwanted(
    file: sqlite3.Connection, table: str, order: str, now: float, room: float
) -> list[tuple[bytes, int]]:
    """Keys with their last rows. Sorting them all takes memory, so that is done only if the table is full."""
    size = f"total(length(value) + 2 * length(key) + {_ROW_OVERHEAD})"
    is_full = file.execute(f"SELECT {size} FROM {table}").fetchone()[0] > room
    # Beside a lone max(), SQLite takes the other columns from that row.
    keys = f"SELECT key, max(rowid) AS latest, expires, {size} FROM {table} GROUP BY key"
    found = (
        file.execute(f"{keys} ORDER BY {order}")
        if is_full
        else file.execute(f"{keys} HAVING expires <= ?", (now,))
    )
    return [
        (key, latest) for key, latest, expires, taken in found if expires <= now or (room := room - taken) < 0
    ]


def _is_sound(path: Path) -> bool:
    with _connected(path, "mode=rw") as connection:
        return connection.execute("PRAGMA integrity_check(1)").fetchall() == [("ok",)]


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    """Or two processes could each replace the other's new file. Windows lets nobody replace an open one."""
    with ExitStack() as stack:
        with suppress(OSError):  # Some systems lock no folders.
            stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            _wait_for_lock(descriptor, _OPENING_WAIT)
        yield


def _code_of(error: Exception) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def _wait_for_lock(descriptor: int, seconds: float, *, is_shared: bool = False) -> bool:
    """Not for ever, since its holder may be suspended."""
    deadline = time.monotonic() + seconds
    while sys.platform != "win32" and time.monotonic() < deadline:
        with suppress(BlockingIOError):
            flock(descriptor, (LOCK_SH if is_shared else LOCK_EX) | LOCK_NB)
            return True
        time.sleep(0.005)
    return False
