"""Read replay files: JSON Lines, plain or gzipped, one run a line."""

import gzip
import io
import json
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO, cast

import msgspec
from msgspec import Struct

_GZIP_MARK = b"\x1f\x8b"
_LATEST = 1e11  # Seconds. It admits a Unix time, but not one in milliseconds.
_ONE_A_LINE = {"[": "jq -c '.[]'", "{": "jq -c ."}  # By the first line of an indented value.


class RecordedStep(Struct, frozen=True):
    tool: str
    args: Any = None
    result: Any = ""  # Text; any other JSON value stands for its own text.
    status: int | None = None
    headers: dict[str, str | int | float] | None = None
    is_error: bool | None = None
    user_turn: bool | None = None
    at: float | None = None


class RecordedRun(Struct, frozen=True):
    id: str | int
    steps: list[RecordedStep]


class BadLine(Struct, frozen=True):
    number: int
    cause: str


def read_runs(file: BinaryIO) -> Iterator[RecordedRun | BadLine]:
    """Each line's run, or what is wrong with the line. Gzip and the encoding are told from the bytes."""
    number, is_empty, is_indented = 0, True, False
    try:
        for number, line in enumerate(_lines(file), start=1):
            bare = line.lstrip("\ufeff").strip()
            # An indented value is one mistake, not one a line.
            if not bare or (is_indented and (line[0].isspace() or bare in ("]", "}"))):
                continue
            is_empty, is_indented = False, bare in _ONE_A_LINE
            if is_indented:
                yield BadLine(number, f"indented JSON; put one run on each line, as {_ONE_A_LINE[bare]} does")
            else:
                yield _parse(line.lstrip("\ufeff"), number)
        if is_empty:
            yield BadLine(1, "the file is empty")
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        yield BadLine(number + 1, f"the gzip data is cut short or damaged from here on ({error})")
    except UnicodeError as error:
        yield BadLine(number + 1, f"the text cannot be decoded from here on ({error})")


def _lines(file: BinaryIO) -> Iterator[str]:
    stream = io.BufferedReader(cast(io.RawIOBase, file))
    if stream.peek(2).startswith(_GZIP_MARK):
        # With no buffer around it, which would lose the whole lines before a cut.
        stream = cast("io.BufferedReader[io.RawIOBase]", gzip.GzipFile(fileobj=stream))
    return io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)[:4]), errors="surrogateescape")


def _parse(line: str, number: int) -> RecordedRun | BadLine:
    try:
        line.encode()
    except UnicodeEncodeError as error:
        return BadLine(number, f"character {error.start + 1} is not UTF-8; save the file as UTF-8")
    try:
        # The standard parser, because logs written by Python hold NaN and unpaired surrogates.
        value = json.loads(line)
        if not isinstance(value, dict):
            return BadLine(number, "expected an object with `id` and `steps`; put one run on each line")
        run = msgspec.convert(value, RecordedRun, strict=False)
    except json.JSONDecodeError as error:
        return BadLine(
            number, f"not JSON at character {error.pos + 1} ({error.msg}); put one run on each line"
        )
    except (ValueError, RecursionError) as error:
        return BadLine(number, str(error))
    for index, step in enumerate(run.steps):
        if step.at is not None and not abs(step.at) < _LATEST:
            return BadLine(number, f"Expected seconds since the run began - at `$.steps[{index}].at`")
    return run
