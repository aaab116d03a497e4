"""Starts another program as a shell would, for `headway run` and `headway mcp`."""

import ctypes
import errno
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

_PASSED = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
PASSED_SIGNALS = tuple(signal.Signals[name] for name in _PASSED if hasattr(signal, name))

_BY_SIGNAL = 128
_PR_SET_PDEATHSIG = 1


class StartError(Exception):
    def __init__(self, program: str, cause: OSError) -> None:
        is_missing = cause.errno in (errno.ENOENT, errno.ENOTDIR)
        why = cause.strerror
        if is_missing:
            why = "its interpreter was not found" if shutil.which(program) else "command not found"
            if " " in program and shutil.which(program.partition(" ")[0]):
                why += ". Give the program and each argument as words of their own, not in one string"
        super().__init__(f"Cannot run {program!r}: {why}.")
        self.status = 127 if is_missing else 126  # As a shell's.


def shell_status(code: int) -> int:
    """A process's return code, which is negative if a signal ended it, as a shell would give it."""
    return code if code >= 0 else _BY_SIGNAL - code


def spawn(
    command: Sequence[str], environ: Mapping[str, str], stdin: int | None = None, stdout: int | None = None
) -> "subprocess.Popen[bytes]":
    """Start it as a shell would, in Headway's process group. Call this in the main thread."""

    def start(*words: str) -> "subprocess.Popen[bytes]":
        # Headway's own descriptors close on exec. Those it was given, as by `<(...)`, are the command's.
        # On Windows, that would also hand over the streams that the pipes replace.
        closes = sys.platform == "win32" and stdin is not None
        return subprocess.Popen(
            words, env=environ, stdin=stdin, stdout=stdout, close_fds=closes, preexec_fn=_tie_to_headway()
        )

    program, *arguments = command
    try:
        if not program:
            raise FileNotFoundError(errno.ENOENT, "")
        path = shutil.which(program)
        try:
            # On Windows a bare name finds no .cmd file.
            return start(path if path and sys.platform == "win32" else program, *arguments)
        except OSError as error:
            if error.errno != errno.ENOEXEC or path is None or not _is_text(Path(path)):
                raise
            return start("/bin/sh", path, *arguments)  # A script with no #! line.
    except OSError as error:
        raise StartError(program, error) from error


def _tie_to_headway() -> Callable[[], None] | None:
    """A SIGKILL that is meant for the command cannot be passed on, so the kernel is asked to send one."""
    if sys.platform != "linux":
        return None
    # Looked up before the fork, after which another thread's lock would never be released.
    prctl, fatal, parent = ctypes.CDLL(None).prctl, ctypes.c_ulong(signal.SIGKILL), os.getpid()

    def tie() -> None:
        prctl(_PR_SET_PDEATHSIG, fatal)
        if os.getppid() != parent:
            os._exit(1)

    return tie


def _is_text(path: Path) -> bool:
    with path.open("rb") as file:
        return b"\0" not in file.readline(256)
