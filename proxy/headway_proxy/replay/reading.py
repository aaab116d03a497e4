"""Read replay files: JSON Lines, plain or gzipped, one run a line."""

import codecs
import gzip
import io
import json
import math
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO, cast

import msgspec
from msgspec import Struct

_GZIP_MARK = b"\x1f\x8b"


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
    number = 0
    try:
        for number, line in enumerate(_lines(file), start=1):
            if line.strip():
                yield _parse(line.lstrip("\ufeff"), number)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        yield BadLine(number + 1, f"the gzip data is cut short or damaged from here on ({error})")
    except UnicodeError as error:
        yield BadLine(number + 1, f"the text cannot be decoded from here on ({error})")


def _lines(file: BinaryIO) -> Iterator[str]:
    stream = io.BufferedReader(cast(io.RawIOBase, file))
    if stream.peek(2).startswith(_GZIP_MARK):
        stream = io.BufferedReader(cast(io.RawIOBase, gzip.GzipFile(fileobj=stream)))
    if stream.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return io.TextIOWrapper(stream, "utf-16")
    return io.TextIOWrapper(stream, "utf-8", errors="surrogateescape")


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
        if step.at is not None and not math.isfinite(step.at):
            return BadLine(number, f"Expected a finite number of seconds - at `$.steps[{index}].at`")
    return run
