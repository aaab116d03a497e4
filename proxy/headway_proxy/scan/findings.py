"""Judge many files, on several processors if they are large, and count a copied history once."""

import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Callable, Container, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import suppress
from datetime import UTC, datetime
from itertools import dropwhile
from pathlib import Path
from typing import BinaryIO

import msgspec
from msgspec import Struct

from headway_detectors.state.reviews import Review
from headway_detectors.verdict import Decision
from headway_proxy.config import Config
from headway_proxy.replay.judging import Summary, summarise
from headway_proxy.replay.reading import text_lines
from headway_proxy.replay.reviews import review_fields
from headway_proxy.scan.files import Log
from headway_proxy.scan.formats.base import Session, UnusableLogError
from headway_proxy.scan.judging import JudgedSession, SessionJudge, ShownStep

_MOST_WORKERS = 4
BYTES_WORTH_WORKERS = 64_000_000  # Bytes. Each worker takes a second or two to start.


class Finding(Struct, frozen=True):
    """What became of a session, without any history that it copied from one that was read before."""

    session: Session
    path: Path
    started: float | None
    task: str
    summary: Summary
    gravest: ShownStep | None  # Its first halt, or else the first time that it was told.
    calls: int
    last_call: int  # Calls are numbered with the copied ones, as the session's timeline numbers them.
    cost: float
    loop_cost: float
    cost_past_halt: float
    unpriced: set[str]
    uncounted: int  # Answers that are left out of the costs.
    reviews: list[Review]

    def as_json(self) -> dict[str, object]:
        started = self.started and datetime.fromtimestamp(self.started, UTC).isoformat(timespec="seconds")
        return {
            **msgspec.to_builtins(self.summary),
            "agent": self.session.agent,
            "parent": self.session.parent or None,
            "path": str(self.path),
            "started": started,
            "calls": self.calls,
            "cost": round(self.cost, 6),
            "loop_cost": round(self.loop_cost, 6),
            "unpriced_models": sorted(self.unpriced),
            "calls_without_usage": self.uncounted,
            **review_fields(self.reviews),
        }


class Problem(Struct, frozen=True):
    path: Path
    cause: str
    is_skipped: bool = True  # Otherwise the rest of the file was read.


def finding_of(judged: JudgedSession, path: Path, copied: Container[bytes] = ()) -> Finding:
    turns = list(dropwhile(lambda turn: turn.origin in copied, judged.turns))
    steps = [step for turn in turns for step in turn.steps]
    halt = next((index for index, step in enumerate(steps) if step.judged.verdict.halts), None)
    told = next((step for step in steps if step.judged.verdict.decision is Decision.REPLAN), None)
    return Finding(
        judged.session,
        path,
        judged.started,
        judged.task,
        summarise(
            judged.session.id, [step.judged for step in (steps if halt is None else steps[: halt + 1])]
        ),
        told if halt is None else steps[halt],
        sum(turn.calls for turn in turns),
        sum(turn.calls for turn in judged.turns),
        sum(turn.cost for turn in turns),
        sum(turn.cost for turn in turns if turn.is_looping),
        sum(turn.cost for turn in turns if turn.is_looping and turn.is_past_halt),
        judged.unpriced,
        sum(turn.uncounted for turn in turns) if judged.has_usage else len(turns),
        judged.reviews,
    )


def judge_log(
    judge: SessionJudge, log: Log, on_progress: Callable[[], object]
) -> Iterator[JudgedSession | Problem]:
    has_sessions = False
    try:
        for judged in judge.sessions(log.items(on_progress)):
            has_sessions = True
            yield judged
    except (UnusableLogError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
        yield Problem(log.path, cause, not has_sessions)
        return
    if log.unread:
        kinds = ", ".join(f"{kind} ({count:,})" for kind, count in log.unread.items())
        yield Problem(log.path, f"records that Headway cannot read are left out: {kinds}", not has_sessions)
    if damage := log.first_damage:
        others = f", as are {log.damaged - 1:,} more" if log.damaged > 1 else ""
        yield Problem(log.path, f"line {damage.number} is left out{others}: {damage.cause}", False)


def scan(
    config: Config, sizes: Mapping[Path, int], on_progress: Callable[[int], object]
) -> Iterator[Finding | Problem]:
    """`on_progress` is told how many bytes have been read."""
    origins: set[bytes] = set()
    names: set[str] = set()
    for path, found in _judge_files(config, sizes, on_progress):
        if isinstance(found, Problem):
            yield found
            continue
        if found.session.id not in names or any(turn.origin not in origins for turn in found.turns):
            yield finding_of(found, path, origins)
        names.add(found.session.id)
        origins.update(turn.origin for turn in found.turns if turn.origin)


def _judge_files(
    config: Config, sizes: Mapping[Path, int], on_progress: Callable[[int], object]
) -> Iterator[tuple[Path, JudgedSession | Problem]]:
    judge, done = SessionJudge(config), 0
    processors = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if processors == 1 or sum(sizes.values()) - max(sizes.values(), default=0) < BYTES_WORTH_WORKERS:
        for path, size in sizes.items():
            for found in _judge_file(judge, path, lambda read: on_progress(done + read)):
                yield path, found
            on_progress(done := done + size)
        return
    context = multiprocessing.get_context("spawn")  # The judge's libraries may have started threads.
    with ProcessPoolExecutor(min(processors, _MOST_WORKERS), context, _start_worker, (config,)) as pool:
        futures = deque(pool.submit(_in_worker, path) for path in sizes)
        try:
            for path, size in sizes.items():
                while not wait([futures[0]], timeout=1).done:
                    on_progress(done)
                yield from ((path, found) for found in futures.popleft().result())
                on_progress(done := done + size)
        finally:
            pool.shutdown(cancel_futures=True)


def _judge_file(
    judge: SessionJudge, path: Path, on_progress: Callable[[int], object]
) -> Iterator[JudgedSession | Problem]:
    try:
        with path.open("rb") as file:
            yield from judge_log(judge, Log(path, text_lines(file)), lambda: on_progress(position_in(file)))
    except OSError as error:
        yield Problem(path, error.strerror or str(error))
    except MemoryError:
        yield Problem(path, "there is not enough memory to read it")
    except Exception as error:  # One file must not cost the rest. The message may quote the log.
        yield Problem(path, f"Headway failed on it with {type(error).__name__}; `headway replay` shows where")


def position_in(file: BinaryIO) -> int:
    with suppress(
        OSError, ValueError
    ):  # A pipe has none, nor has a file that was read to its end and closed.
        return file.tell()
    return 0


_worker_judge: SessionJudge


def _start_worker(config: Config) -> None:
    global _worker_judge
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it without a traceback.
    _worker_judge = SessionJudge(config)


def _in_worker(path: Path) -> list[JudgedSession | Problem]:
    return list(_judge_file(_worker_judge, path, lambda _: None))
