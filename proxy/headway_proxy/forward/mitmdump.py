"""mitmdump as a child process. Headway keeps the listening socket, so callers queue while it restarts."""

import json
import logging
import os
import queue
import shutil
import socket
import stat
import subprocess
import sys
import sysconfig
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from headway_proxy.config import Address
from headway_proxy.relay.listening import bind
from headway_proxy.system.discovery import state_folder

_KEY_FILES = ("mitmproxy-ca.pem", "mitmproxy-ca.p12")
_OTHERS = stat.S_IRWXG | stat.S_IRWXO

_HOW_TO_INSTALL = (
    "On Python 3.12 or later, run this in Headway's checkout: pip install '.[forward]'."
    " On Python 3.11, put its mitmdump on PATH, as with: uv tool install --python 3.12 mitmproxy"
)
_OPTIONS = (
    "server=false",  # The addon serves Headway's socket instead.
    "connection_strategy=eager",  # So that a tunnel to a dead host is refused.
    "flow_detail=0",
    "termlog_verbosity=error",
    "http2=false",
    "onboarding=false",
    "websocket=false",  # Its frames pass as bytes.
)
ADDONS = tuple(Path(__file__).with_name("addons") / name for name in ("router.py", "control.py"))
_MARK, _DONE = b"headway: ", b"headway: done\n"
_ANSWER_SECONDS = 60.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 30.0

_log = logging.getLogger("headway")


class ForwardError(Exception):
    """Forward mode could not start. The message says what to do about it."""


class Authority:
    """The folder in which mitmproxy keeps the local certificate authority."""

    def __init__(self, folder: str | None) -> None:
        try:
            self.folder = Path(folder).expanduser().absolute() if folder else state_folder(os.environ) / "ca"
        except RuntimeError:
            raise ForwardError("This user has no home to keep a CA in. Set forward.ca_folder.") from None
        self.certificate = self.folder / "mitmproxy-ca-cert.pem"

    @contextmanager
    def reserved(self) -> Iterator[None]:
        """For starting mitmdump, which makes a CA if it finds none. Two at once would each make their own."""
        import fcntl

        with ExitStack() as stack:
            try:
                self.folder.mkdir(0o700, parents=True, exist_ok=True)
                descriptor = os.open(self.folder, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                self._keep_keys_private()
            except OSError as error:
                raise ForwardError(
                    f"Cannot keep a private CA in {self.folder}: {error.strerror}."
                    " Set forward.ca_folder to a folder of your own."
                ) from error
            if self.certificate.exists():
                stack.close()
            yield

    def _keep_keys_private(self) -> None:
        for key in (self.folder / name for name in _KEY_FILES):
            if key.exists() and key.stat().st_mode & _OTHERS:
                key.chmod(0o600)


class Mitmdump:
    """`serve` and `finish` block, so an event loop calls them in a thread."""

    def __init__(self, listen: Address, authority: Authority, addons: Sequence[Path] = ADDONS) -> None:
        self._program = _find_program()
        self._authority, self._addons = authority, addons
        self._listeners = _listen(listen)
        self.address = Address(*self._listeners[0].getsockname()[:2])
        self._settings: Mapping[str, object] = {}
        self._process: subprocess.Popen[bytes] | None = None
        self._answers: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._faults: set[bytes] = set()
        self._ending, self._spawning = threading.Event(), threading.Lock()

    def serve(self, settings: Mapping[str, object]) -> None:
        """Return once mitmdump serves with these settings for the addons, starting it if need be."""
        self._answers = queue.SimpleQueue()
        if self.update(settings):
            with suppress(queue.Empty):
                self._answers.get(timeout=_ANSWER_SECONDS)
        elif self._process is None:
            threading.Thread(target=self._supervise, args=[self._start()], daemon=True).start()

    def update(self, settings: Mapping[str, object]) -> bool:
        """Without waiting. False if mitmdump is not running, in which case it gets them as it starts."""
        self._settings = {**settings, "listeners": [each.fileno() for each in self._listeners]}
        return self._send("serve", **self._settings)

    def stop_accepting(self) -> None:
        with self._spawning:
            self._ending.set()
            for each in self._listeners:
                each.close()
        self._send("stop-accepting")

    def finish(self, seconds: float) -> None:
        """Give slow readers this long to take the answers that mitmdump still holds."""
        if self._process is not None and self._send("finish"):
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(seconds)

    def kill(self) -> None:
        self.stop_accepting()
        if self._process is not None:
            _end(self._process)

    def _start(self) -> "subprocess.Popen[bytes]":
        with self._authority.reserved():
            process = self._spawn()
            assert process.stdout is not None
            self._send("serve", **self._settings)
            deadline, last_line = threading.Timer(_ANSWER_SECONDS, _end, [process]), b""
            deadline.daemon = True
            deadline.start()
            try:
                for line in process.stdout:  # No call has been accepted yet, so none can be quoted.
                    if line == _DONE:
                        return process
                    last_line = line.strip() or last_line
            finally:
                deadline.cancel()
        _end(process)
        process.stdout.close()
        why = last_line.decode(errors="replace") or f"it ended with status {process.returncode}"
        raise ForwardError(
            f"{self._program} did not start with the CA in {self._authority.folder}: {why}\n"
            f"Forward mode needs mitmproxy 12.2 or later. {_HOW_TO_INSTALL}"
        )

    def _spawn(self) -> "subprocess.Popen[bytes]":
        options = (*_OPTIONS, f"confdir={self._authority.folder}")
        scripts = (f"--scripts={script}" for script in self._addons)
        with self._spawning:
            if self._ending.is_set():
                raise ForwardError("Headway is shutting down.")
            try:
                self._process = subprocess.Popen(
                    [self._program, *scripts, *(f"--set={option}" for option in options)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    env={name: text for name, text in os.environ.items() if not name.startswith("HEADWAY_")},
                    umask=0o022,  # Nobody else may swap the CA's certificate. It hides the key itself.
                    pass_fds=[each.fileno() for each in self._listeners],
                    start_new_session=True,  # Out of reach of Ctrl-C, which must let calls drain.
                )
            except OSError as error:
                raise ForwardError(f"Cannot run {self._program}: {error.strerror}.") from error
            return self._process

    def _supervise(self, process: "subprocess.Popen[bytes]") -> None:
        pause = _FIRST_PAUSE
        while True:
            started = time.monotonic()
            self._listen_to(process)
            if self._ending.is_set():
                return
            _log.warning("mitmdump ended with status %s. Starting it again.", process.returncode)
            if time.monotonic() - started > _LONGEST_PAUSE:
                pause = _FIRST_PAUSE
            while process.returncode is not None:
                if self._ending.wait(pause):
                    return
                pause = min(pause * 2, _LONGEST_PAUSE)
                try:
                    process = self._start()
                except ForwardError as error:
                    if not self._ending.is_set():
                        _log.error("%s", error)

    def _listen_to(self, process: "subprocess.Popen[bytes]") -> None:
        """Until it ends."""
        assert process.stdout is not None
        with process.stdout:
            for line in process.stdout:
                if line == _DONE:
                    self._answers.put(None)
                elif line.startswith(_MARK) and line not in self._faults:
                    self._faults.add(line)
                    _log.warning("mitmdump reports a %s.", line[len(_MARK) :].decode().strip())
        _end(process)
        self._answers.put(None)

    def _send(self, command: str, **details: object) -> bool:
        if self._process is None or self._process.stdin is None:
            return False
        try:
            self._process.stdin.write(json.dumps({"command": command, **details}).encode() + b"\n")
            self._process.stdin.flush()
        except (OSError, ValueError):  # It has ended, and the pipe may have been closed.
            return False
        return True


def _end(process: "subprocess.Popen[bytes]") -> None:
    assert process.stdin is not None
    with suppress(OSError):
        process.stdin.close()  # Reaches the real program, if `process` is only a launcher.
    process.kill()
    process.wait()


def _find_program() -> str:
    if os.name == "nt":
        raise ForwardError("Forward mode hands a socket to mitmdump, which Windows does not allow. Use WSL.")
    beside = os.pathsep.join([str(Path(sys.executable).parent), sysconfig.get_path("scripts")])
    program = shutil.which("mitmdump", path=beside) or shutil.which("mitmdump")
    if program is None:
        raise ForwardError(f"Forward mode needs mitmproxy, which is not installed. {_HOW_TO_INSTALL}")
    return program


def _listen(address: Address) -> list[socket.socket]:
    try:
        return bind(address)
    except OSError as error:
        raise ForwardError(f"Cannot listen on {address} for forward mode: {error.strerror}.") from error
