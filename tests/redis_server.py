"""A real redis-server for tests, fetched on first use if the machine has none."""

import shutil
import socket
import subprocess
import time
from functools import cache
from pathlib import Path
from typing import Self

from tests.conda_forge import conda_program

_HOST = "127.0.0.1"
_OLDEST = 7
_START_SECONDS = 20
_STOP_SECONDS = 5


@cache
def redis_binary(make: str = "redis") -> Path:
    """Return the server from PATH, else from `.tools/`, installing it there if need be."""
    program = f"{make}-server"
    if on_path := shutil.which(program):
        return Path(on_path)
    return conda_program(program, f"{program} >={_OLDEST}")


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind((_HOST, 0))
        port: int = probe.getsockname()[1]
        return port


class RedisServer:
    """A redis-server on a free loopback port. It keeps the port over a restart, and no data."""

    ready_line = b"Ready to accept connections"

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.port = _free_port()
        self.process: subprocess.Popen[bytes] | None = None

    @property
    def url(self) -> str:
        return f"redis://{_HOST}:{self.port}/0"

    def command(self) -> list[str]:
        command = [str(redis_binary()), "--bind", _HOST, "--port", str(self.port)]
        return [*command, "--save", "", "--appendonly", "no"]

    def start(self) -> None:
        """Start the server, unless it is running, and wait until it accepts connections."""
        if self.process is not None and self.process.poll() is None:
            return
        self.directory.mkdir(parents=True, exist_ok=True)
        log = self.directory / f"redis-{self.port}.log"
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                self.command(), cwd=self.directory, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
        deadline = time.monotonic() + _START_SECONDS
        # The log, unlike a ping, cannot be answered by another server that took the port.
        while self.ready_line not in log.read_bytes():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError(f"redis-server did not start:\n{log.read_text(errors='replace')}")
            time.sleep(0.01)

    def stop(self) -> None:
        """End the server, even one that a test has frozen. It has nothing to save, so it is killed."""
        if self.process is not None:
            self.process.kill()
            self.process.wait(_STOP_SECONDS)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
