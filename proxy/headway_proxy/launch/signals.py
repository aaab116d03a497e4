"""Signals for the command. It shares Headway's process group, so the terminal's reach it without help."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from headway_proxy.child_processes import PASSED_SIGNALS

_FROM_KEYS = ("SIGINT", "SIGQUIT")
_SI_KERNEL = 0x80

Receiver = Callable[[int, bool], None]  # The signal, and whether the terminal sent it to the whole group.


class Signals:
    """Catches signals from now until the process ends, and keeps them until there is a receiver."""

    def __init__(self) -> None:
        self.kept: list[int] = []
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
        while self.kept:
            receiver(self.kept.pop(0), False)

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
        self._deliver(number, sys.platform == "win32" or is_in_foreground())

    def _deliver(self, number: int, by_terminal: bool) -> None:
        if self._receiver is None:
            self.kept.append(number)
        else:
            # A hang-up goes to the session's leader alone, which may be Headway.
            self._receiver(number, by_terminal and signal.Signals(number).name in _FROM_KEYS)


def is_in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:  # noqa: PTH123
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
