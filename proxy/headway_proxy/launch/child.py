"""The command's process: starting it, passing signals to it, and terminating it with its descendants."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType

from headway_proxy.relay.capacity import file_limit_as_given
from headway_proxy.system.processes import PASSED_SIGNALS, spawn

_MAX_KILL_DELAY = 10.0
_KEYBOARD_SIGNALS = ("SIGINT", "SIGQUIT")
_SI_KERNEL = 0x80

Receiver = Callable[[int, bool], None]  # The signal, and whether the terminal sent it to the whole group.


class Child:
    """It shares Headway's process group, so the terminal's signals reach it without help."""

    def __init__(self, command: Sequence[str], environ: Mapping[str, str], signals: "Signals") -> None:
        self._restore_terminal = _terminal_restorer()
        with signals.unblocked(), file_limit_as_given():
            self._process = spawn(command, environ)
        signals.pass_to(self._forward)
        # Negative if a signal ended it.
        self.ended = asyncio.get_running_loop().run_in_executor(None, self._process.wait)

    def follow_suspension(self) -> None:
        """A full-screen program reads Ctrl-Z itself and may stop alone, but the shell waits for Headway."""
        if sys.platform == "linux":
            with suppress(ChildProcessError):
                if os.waitid(os.P_PID, self._process.pid, os.WSTOPPED | os.WNOHANG) and _is_in_foreground():
                    os.kill(os.getpid(), signal.SIGTSTP)

    async def end(self, grace: float) -> None:
        """End the command and all that it started: the agent is often not the first process."""
        tree = _with_descendants({self._process.pid})
        _send(tree, signal.SIGTERM)
        with suppress(TimeoutError):
            async with asyncio.timeout(min(max(grace, 1.0), _MAX_KILL_DELAY)):
                await asyncio.shield(self.ended)
                while tree := tree & _parents().keys():  # noqa: ASYNC110
                    await asyncio.sleep(0.05)
        if not self.ended.done():
            self._process.kill()
        _send(_with_descendants(tree) & _parents().keys(), getattr(signal, "SIGKILL", signal.SIGTERM))
        await self.ended
        self._restore_terminal()

    def _forward(self, number: int, has_arrived: bool) -> None:
        if not has_arrived:
            with suppress(OSError):
                self._process.send_signal(number)


class Signals:
    """Catches signals from now until the process ends, and keeps them until there is a receiver."""

    def __init__(self) -> None:
        self.pending: list[int] = []
        self._receiver: Receiver | None = None
        # One that is ignored, as under nohup, stays ignored for the command too.
        self._numbers = [number for number in PASSED_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
        for number in self._numbers:
            signal.signal(number, self._on_signal)
        if sys.platform == "linux":
            # A handler is not told who sent a signal; a thread that waits for it is.
            signal.pthread_sigmask(signal.SIG_BLOCK, self._numbers)
            threading.Thread(target=self._wait_for_signals, daemon=True).start()

    def pass_to(self, receiver: Receiver) -> None:
        """It may be called in any thread."""
        self._receiver = receiver
        while self.pending:
            receiver(self.pending.pop(0), False)

    @contextmanager
    def unblocked(self) -> Iterator[None]:
        """For starting a process, which inherits the mask."""
        if sys.platform != "linux":
            yield
            return
        signal.pthread_sigmask(signal.SIG_UNBLOCK, self._numbers)
        try:
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_BLOCK, self._numbers)

    def _wait_for_signals(self) -> None:
        if sys.platform == "linux":
            while True:
                caught = signal.sigwaitinfo(self._numbers)
                self._deliver(caught.si_signo, caught.si_code == _SI_KERNEL)

    def _on_signal(self, number: int, _frame: FrameType | None) -> None:
        self._deliver(number, sys.platform == "win32" or _is_in_foreground())

    def _deliver(self, number: int, by_terminal: bool) -> None:
        if self._receiver is None:
            self.pending.append(number)
        else:
            # A hang-up goes to the session's leader alone, which may be Headway.
            self._receiver(number, by_terminal and signal.Signals(number).name in _KEYBOARD_SIGNALS)


def _is_in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:  # noqa: PTH123
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _send(processes: set[int], number: int) -> None:
    for process in processes:
        with suppress(OSError):
            os.kill(process, number)


def _with_descendants(roots: set[int]) -> set[int]:
    parents, tree = _parents(), set(roots)
    while children := {process for process, parent in parents.items() if parent in tree} - tree:
        tree |= children
    return tree


def _parents() -> dict[int, int]:
    """The parent of each living process."""
    rows: list[Sequence[bytes]] = []
    if sys.platform == "linux":  # A slim container has no `ps`.
        for path in Path("/proc").iterdir():
            with suppress(OSError):
                if path.name.isdigit():
                    state, parent, *_ = (path / "stat").read_bytes().rpartition(b")")[2].split()
                    rows.append((path.name.encode(), parent, state))
    elif sys.platform != "win32":
        with suppress(OSError):
            listing = subprocess.run(["ps", "-A", "-o", "pid=,ppid=,state="], capture_output=True).stdout
            rows = [line.split() for line in listing.splitlines()]
    return {int(process): int(parent) for process, parent, state in rows if not state.startswith(b"Z")}


def _terminal_restorer() -> Callable[[], None]:
    """A program that is killed leaves the terminal in raw mode."""
    if sys.platform == "win32" or not os.isatty(0):
        return lambda: None
    import termios

    modes = termios.tcgetattr(0)

    def restore() -> None:
        with suppress(termios.error):
            if _is_in_foreground():
                termios.tcsetattr(0, termios.TCSANOW, modes)

    return restore
