"""Read replay files: JSON Lines, plain or compressed, one run a line."""

import gzip
import io
import json
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from typing import BinaryIO, cast

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from headway_detectors.calls import ToolEvent
from headway_proxy.protocols.encodings import zstd
from headway_proxy.recording.lines import (
    KIND_FIELD,
    PARTS_VERSION,
    Circumstances,
    GapLine,
    Part,
    RunLine,
    check_version,
    is_recorded,
    recorded_line,
)

LONGEST_LINE = 128_000_000  # Characters. A run is parsed whole, which takes several times its size.

_PIECE = 1 << 20
_GZIP_MARK, _ZSTD_MARK = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_LATEST = 1e11  # Seconds. It admits a Unix time, but not one in milliseconds.
_ONE_A_LINE = {"[": "jq -c '.[]'", "{": "jq -c ."}  # By the first line of an indented value.


class RecordedStep(ToolEvent, frozen=True):
    headway: Circumstances | None = None


class RecordedRun(Struct, frozen=True):
    id: str | int
    steps: list[RecordedStep]


class RecordedPart(RecordedRun, frozen=True):
    """Some of a run, as `--record-bodies` writes it."""

    headway: Part


class BadLine(Struct, frozen=True):
    number: int
    cause: str


def read_lines(file: BinaryIO) -> Iterator[RecordedRun | RunLine | GapLine | BadLine]:
    """What each line holds, or what is wrong with it."""
    return parse_lines(text_lines(file))


def parse_lines(lines: Iterable[str | BadLine]) -> Iterator[RecordedRun | RunLine | GapLine | BadLine]:
    is_empty, is_indented = True, False
    for number, line in enumerate(lines, start=1):
        if isinstance(line, BadLine):
            is_empty = False
            yield line
            continue
        bare = line.strip()
        # An indented value is one mistake, not one a line.
        if not bare or (is_indented and (line[0].isspace() or bare in ("]", "}"))):
            continue
        is_empty, is_indented = False, bare in _ONE_A_LINE
        if is_indented:
            yield BadLine(number, f"indented JSON; put one run on each line, as {_ONE_A_LINE[bare]} does")
        else:
            yield _parse(line, number)
    if is_empty:
        yield BadLine(1, "the file is empty")


def text_lines(file: BinaryIO) -> Iterator[str | BadLine]:
    """One for each line. The compression and the encoding are told from the bytes."""
    number = 0
    try:
        for number, line in enumerate(_lines(file), start=1):
            if line is None:
                yield BadLine(number, f"the line is longer than the limit of {LONGEST_LINE:,} characters")
            else:
                yield line.lstrip("\ufeff")
    except (EOFError, zlib.error, gzip.BadGzipFile, zstd.ZstdError) as error:
        yield BadLine(number + 1, f"the compressed data is cut short or damaged from here on ({error})")
    except UnicodeError as error:
        yield BadLine(number + 1, f"the text cannot be decoded from here on ({error})")


def _lines(file: BinaryIO) -> Iterator[str | None]:
    """None stands for a line that is too long, which is never held whole."""
    stream = io.BufferedReader(cast(io.RawIOBase, file))
    if stream.peek(2).startswith(_GZIP_MARK):
        # With no buffer around it, which would lose the whole lines before a cut.
        stream = cast("io.BufferedReader[io.RawIOBase]", gzip.GzipFile(fileobj=stream))
    elif stream.peek(4).startswith(_ZSTD_MARK):
        stream = cast("io.BufferedReader[io.RawIOBase]", zstd.ZstdFile(stream))
    text = io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)[:4]), errors="surrogateescape")
    pieces: list[str] = []
    length = 0
    for piece in iter(partial(text.readline, _PIECE), ""):
        length += len(piece)
        pieces.append(piece)
        if length > LONGEST_LINE:
            pieces.clear()
        if piece.endswith("\n"):
            line, pieces, length = "".join(pieces), [], 0
            yield line or None
    if length:
        yield "".join(pieces) or None


def _parse(line: str, number: int) -> RecordedRun | RunLine | GapLine | BadLine:
    try:
        line.encode()
    except UnicodeEncodeError as error:
        return BadLine(number, f"character {error.start + 1} is not UTF-8; save the file as UTF-8")
    try:
        # The standard parser, because logs written by Python hold NaN and unpaired surrogates.
        value = json.loads(line)
        if not isinstance(value, dict):
            return BadLine(number, "expected an object with `id` and `steps`; put one run on each line")
        return recorded_line(value) if is_recorded(value) else _run_in(value)
    except json.JSONDecodeError as error:
        if line.startswith(f'{{"{KIND_FIELD}"'):
            return BadLine(number, "this line of a recording was cut short, as by a crash or a full disk")
        return BadLine(
            number, f"not JSON at character {error.pos + 1} ({error.msg}); put one run on each line"
        )
    except (ValueError, RecursionError) as error:
        return BadLine(number, str(error))
    except MemoryError:
        return BadLine(number, "there is not enough memory to parse the line")


def _run_in(value: dict[str, object]) -> RecordedRun:
    part = value.get("headway")
    version = part.get("version") if isinstance(part, dict) and "lane" in part else None
    check_version(version, PARTS_VERSION)
    run: RecordedRun = msgspec.convert(value, RecordedPart if version else RecordedRun, strict=False)
    for index, step in enumerate(run.steps):
        times = (step.at or 0, step.headway.ended if step.headway else 0)
        if not all(abs(time) < _LATEST for time in times):
            raise ValueError(f"Expected seconds since the run began - at `$.steps[{index}].at`")
        if not 0 <= (step.duration or 0) < _LATEST:
            raise ValueError(f"Expected the seconds that the call took - at `$.steps[{index}].duration`")
    return run


def joined(parts: Iterable[RecordedPart]) -> Iterator[RecordedRun]:
    """The wire and each conversation are runs of their own, since one call may be seen in both."""
    runs: dict[tuple[str | int, float, str], RecordedRun] = {}
    cleared: set[tuple[str | int, float, str]] = set()
    for part in sorted(parts, key=lambda part: part.headway.order):
        cleared.update((part.id, part.headway.began, lane) for lane in part.headway.cleared)
        key = (part.id, part.headway.began, part.headway.lane)
        for step in part.steps:
            run = runs.setdefault(key, RecordedRun(part.id, []))
            run.steps.append(replace(step, user_turn=True) if key in cleared else step)
            cleared.discard(key)
        if part.headway.review and key in runs and (known := (steps := runs[key].steps)[-1].headway):
            steps[-1] = replace(steps[-1], headway=replace(known, review=part.headway.review))
    return iter(runs.values())
