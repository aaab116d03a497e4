"""Find log files, and tell each one's format from its content. Nothing here writes to them."""

import os
import re
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from datetime import UTC, datetime
from itertools import chain, islice
from pathlib import Path
from typing import TypeVar

from headway_detectors.classify.payload import decode_json
from headway_proxy.protocols.llm.calls import readable_name
from headway_proxy.protocols.llm.parsing import Object, as_objects, as_text
from headway_proxy.recording.lines import is_recorded
from headway_proxy.replay import reading
from headway_proxy.replay.reading import BadLine
from headway_proxy.scan.formats import DATABASES, FORMATS, atif
from headway_proxy.scan.formats.base import Format, Item, Unread, UnusableLogError

UNKNOWN = "unknown format"

_SQLITE_MARK = b"SQLite format 3\0"
_TELLING_START = 50  # Lines, or indented values.
_BETWEEN_REPORTS = 100
_MOST_KINDS = 5
_CLOSERS = {"{": "}", "[": "]"}
_TIME_IN_A_NAME = re.compile(r"\d{4}-\d\d-\d\dT[\d-]+")

_T = TypeVar("_T")


def usual_places(environ: Mapping[str, str]) -> list[tuple[Path, str]]:
    """Each agent's folder, with a pattern for the logs in it."""

    def folder(variable: str, default: str) -> Path:
        return Path(os.path.expanduser(environ.get(variable) or default))  # noqa: PTH111

    opencode = folder("XDG_DATA_HOME", "~/.local/share") / "opencode"
    openclaw = folder("OPENCLAW_STATE_DIR", "~/.openclaw") / "agents"
    return [
        (folder("CLAUDE_CONFIG_DIR", "~/.claude") / "projects", "**/*.jsonl"),
        (folder("XDG_CONFIG_HOME", "~/.config") / "claude" / "projects", "**/*.jsonl"),
        (folder("CODEX_HOME", "~/.codex"), "*sessions/**/rollout-*"),
        (folder("GEMINI_CLI_HOME", "~") / ".gemini" / "tmp", "*/chats/**/*.json*"),
        (opencode, "opencode*.db"),
        (opencode, "storage/session/*/*.json"),
        (folder("PI_CODING_AGENT_DIR", "~/.pi/agent") / "sessions", "**/*.jsonl"),
        (openclaw, "*/agent/openclaw-agent.sqlite"),
        (openclaw, "*/sessions/*.jsonl*"),
    ]


def files_in(paths: Iterable[Path], on_error: Callable[[OSError], object]) -> Iterator[Path]:
    """Links to folders are not followed, and SQLite's side files are read with their database."""
    for path in paths:
        if not path.is_dir():
            yield path
            continue
        for folder, folders, names in os.walk(path, onerror=on_error):
            folders[:] = [name for name in folders if name not in (".git", "node_modules")]
            found = (Path(folder, name) for name in names if not name.endswith(("-wal", "-shm")))
            yield from filter(os.path.isfile, found)


def oldest_first(files: Iterable[Path]) -> dict[Path, int]:
    """Each file once, with its size. In this order, a history is met in its own session before any fork."""
    found: dict[str, tuple[str, Path, int]] = {}
    for file in files:
        try:
            status = file.stat()
            size, changed = status.st_size, datetime.fromtimestamp(status.st_mtime, UTC)
            began = f"{changed:%Y-%m-%dT%H-%M-%S-%f}"
        except (OSError, ValueError, OverflowError):
            size, began = 0, ""  # Opening it will say what is wrong.
        named = _TIME_IN_A_NAME.search(file.name)
        found.setdefault(os.path.realpath(file), (named[0] if named else began, file, size))
    return {file: size for _, file, size in sorted(found.values())}


class Log:
    """A file of any format, read once from start to end."""

    def __init__(self, path: Path, lines: Iterator[str | BadLine]) -> None:
        self.path, self._lines = path, lines
        self.first_damage: BadLine | None = None
        self.damaged = 0  # Lines.
        self.unread = Counter[str]()  # Records that were whole but not understood, by their kind.
        self._start: list[str | BadLine] | None = []
        self._is_database = _is_sqlite(path)
        self._records = self._read_records()
        self._format: Format | None = None
        self._is_for_replay = False
        for record in () if self._is_database else islice(self._records, _TELLING_START):
            self._is_for_replay = ("steps" in record or is_recorded(record)) and not atif.recognises(record)
            if self._is_for_replay:
                break
            if found := next((each for each in FORMATS if each.recognises(record)), None):
                self._format, self._records, self._start = found, chain([record], self._records), None
                break

    @property
    def holds_sessions(self) -> bool:
        return self._is_database or self._format is not None

    def lines(self) -> Iterator[str | BadLine]:
        """All of a file that holds no sessions."""
        return chain(self._start or (), self._lines)

    def items(self, on_progress: Callable[[], object]) -> Iterator[Item]:
        """Raises `UnusableLogError`."""
        try:
            if self._is_database:
                items = _read_database(self.path)
            elif self._format:
                items = self._format.read(_reporting(self._records, on_progress), self.path)
            else:
                raise UnusableLogError(self._why_unknown())
            for item in _reporting(items, on_progress):  # Some readers take all their records first.
                if isinstance(item, Item):
                    yield item
                    continue
                kind = readable_name(as_text(item.kind)) or "no type"
                self.unread[kind if kind in self.unread or len(self.unread) < _MOST_KINDS else "others"] += 1
        except sqlite3.Error as error:
            raise UnusableLogError(f"SQLite: {error}") from None
        except OSError as error:
            raise UnusableLogError(error.strerror or str(error)) from None

    def _why_unknown(self) -> str:
        if self._is_for_replay:
            return "this is a file for `headway replay`"
        if not self._start:
            return "the file is empty"
        opening = self._start[0]
        if isinstance(opening, BadLine) or (self.first_damage and opening.lstrip().startswith("{")):
            return f"{UNKNOWN}; {(self.first_damage or BadLine(1, '')).cause}"
        return UNKNOWN

    def _read_records(self) -> Iterator[Object]:
        for number, text in _values_in(self._kept_lines()):
            try:
                value = text if isinstance(text, BadLine) else decode_json(text)
            except ValueError:
                value = BadLine(number, "the JSON is cut short or damaged")
            if not isinstance(value, BadLine):
                yield from as_objects(value if isinstance(value, list) else [value]) or [{}]
            elif isinstance(text, BadLine) or text.endswith("\n") or self._format is None:
                # Otherwise it is the last line, which the agent may still be writing.
                self.first_damage, self.damaged = self.first_damage or value, self.damaged + 1
                yield from [{}] * (self._format is None)

    def _kept_lines(self) -> Iterator[str | BadLine]:
        for line in self._lines:
            if self._start is not None:
                self._start.append(line)
            yield line


def _reporting(values: Iterable[_T], on_progress: Callable[[], object]) -> Iterator[_T]:
    for count, value in enumerate(values):
        if count % _BETWEEN_REPORTS == 0:
            on_progress()
        yield value


def _values_in(lines: Iterable[str | BadLine]) -> Iterator[tuple[int, str | BadLine]]:
    """Each line, or all the lines of an indented value, with the number of the first."""
    numbered = enumerate(lines, start=1)
    for number, line in numbered:
        if isinstance(line, BadLine):
            yield number, line
        elif line.isspace():
            continue
        elif line[0] in _CLOSERS and (line[1:].isspace() or (number == 1 and line.rstrip()[-1] in ",[{")):
            yield number, _indented(line, number, (each for _, each in numbered))
        else:
            yield number, line


def _indented(opening: str, number: int, lines: Iterator[str | BadLine]) -> str | BadLine:
    text, size = [opening], 0
    for line in lines:
        if isinstance(line, BadLine):
            return line
        text.append(line)
        if (size := size + len(line)) > reading.LONGEST_LINE:
            return BadLine(
                number, f"the JSON is longer than the limit of {reading.LONGEST_LINE:,} characters"
            )
        if line.startswith(_CLOSERS[opening[0]]):
            break
    return "".join(text)


def _is_sqlite(path: Path) -> bool:
    if not path.is_file():  # A pipe cannot be read twice.
        return False
    with path.open("rb") as file:
        return file.read(len(_SQLITE_MARK)) == _SQLITE_MARK


def _read_database(path: Path) -> Iterator[Item | Unread]:
    # Even a reader makes or changes SQLite's side files, unless it is told not to.
    path = path.resolve()
    has_journal, has_index = (Path(f"{path}-{suffix}").exists() for suffix in ("wal", "shm"))
    options = f"mode=ro&readonly_shm={has_index:d}" if has_journal else "immutable=1"
    with closing(sqlite3.connect(f"{path.as_uri()}?{options}", uri=True)) as database:
        database.row_factory, database.text_factory = (
            sqlite3.Row,
            lambda data: data.decode("utf-8", "replace"),
        )
        tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
        read = next((read for table, read in DATABASES.items() if table in tables), None)
        if read is None:
            raise UnusableLogError(UNKNOWN)
        yield from read(database)
