"""Servers as child processes, and what they use."""

import os
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import yaml

from benchmarks.speed.wire import HOST, BenchmarkError

ROOT = Path(__file__).resolve().parents[2]
HEADWAY = Path(sysconfig.get_path("scripts")) / "headway"
_START_SECONDS = 180

ALL_CORES = set(os.sched_getaffinity(0)) if sys.platform == "linux" else set()
# The proxy under test has one core to itself. The load, the upstream and Redis have the others.
PROXY_CORES = set(sorted(ALL_CORES)[-1:])
LOAD_CORES = ALL_CORES - PROXY_CORES or ALL_CORES


@dataclass
class Server:
    name: str
    port: int
    process: psutil.Process | None = None  # None if calls go straight to the upstream.
    judges: bool = False

    def tree(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)] if self.process else []

    def cpu_seconds(self) -> float:
        return sum(cpu_seconds(process.pid) for process in self.tree())

    def rss(self) -> int:
        return sum(process.memory_info().rss for process in self.tree())


def cpu_seconds(pid: int) -> float:
    """User and system time of all threads, from clock_getcpuclockid(3): /proc counts only in 10 ms steps."""
    return time.clock_gettime(~pid << 3 | 2)


def free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def bare_environment(home: Path) -> dict[str, str]:
    """None of the caller's settings, keys or outbound proxies."""
    return {"PATH": os.environ.get("PATH", os.defpath), "HOME": str(home), "PYTHONPATH": str(ROOT)}


@contextmanager
def serving(
    name: str,
    port: int,
    command: Sequence[object],
    cores: set[int],
    *,
    files: Mapping[str, str] | None = None,
    variables: Mapping[str, str] | None = None,
) -> Iterator[Server]:
    """Runs the command in a folder of its own, which holds `files`, and waits until it listens."""
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryFile("a+") as log:
        folder = Path(directory)
        for file, text in (files or {}).items():
            (folder / file).write_text(text)
        own_cores = os.sched_getaffinity(0)
        os.sched_setaffinity(0, cores)  # For the child to inherit.
        try:
            environment = bare_environment(folder) | dict(variables or {})
            child = subprocess.Popen(
                list(map(str, command)), cwd=folder, env=environment, stdout=log, stderr=log
            )
        finally:
            os.sched_setaffinity(0, own_cores)
        server = Server(name, port, psutil.Process(child.pid))
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not _is_listening(port):
                if child.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise BenchmarkError(f"{name} did not start:\n{log.read()[-3000:]}")
                time.sleep(0.005)
            yield server
        finally:
            with suppress(psutil.NoSuchProcess):
                for process in server.tree():
                    process.kill()
            child.wait()


@contextmanager
def headway(
    name: str, settings: Mapping[str, object], cores: set[int] = PROXY_CORES, **variables: str
) -> Iterator[Server]:
    """`headway serve`, with its defaults wherever `settings` are silent."""
    port = free_port()
    config = yaml.safe_dump({"listen": f"{HOST}:{port}", "admin": {"listen": f"{HOST}:0"}, **settings})
    command = [HEADWAY, "serve", "-c", "headway.yaml"]
    with serving(name, port, command, cores, files={"headway.yaml": config}, variables=variables) as server:
        server.judges = True
        yield server
