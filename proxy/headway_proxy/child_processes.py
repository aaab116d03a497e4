"""What `run` and `mcp` share in standing in for another program."""

import errno
import shutil

PASSED_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")

_BY_SIGNAL = 128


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
