"""How many calls and connections one process takes on, given its limit on open files."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

MAX_CALLS = 4096
MAX_CONNECTIONS = 16384
MAX_ADMIN_CONNECTIONS = 1024

_OTHER_FILES = 40  # For the store and Python itself.
_FEWEST_ADMIN_CONNECTIONS = 24
_ADMIN_SHARE = 32  # One file in so many.
_SPARE_CONNECTIONS = 16  # Beyond those with a call, so that a refusal or a health check can be answered.

_earlier_limits: list[tuple[int, int]] = []


def raise_file_limit() -> None:
    """The usual soft limit of 1,024 would hold fewer than 500 streams."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        for wanted in (hard, 65536, 10240):  # macOS refuses its own hard limit.
            if wanted > soft != resource.RLIM_INFINITY:
                with suppress(ValueError, OSError):
                    resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                    _earlier_limits.append((soft, hard))
                    return


@contextmanager
def file_limit_as_given() -> Iterator[None]:
    """For starting the user's program, which inherits the limit and may rely on a low one for select()."""
    if sys.platform == "win32" or not _earlier_limits:
        yield
        return
    import resource

    resource.setrlimit(resource.RLIMIT_NOFILE, _earlier_limits.pop())
    try:
        yield
    finally:
        raise_file_limit()


def most_calls_and_connections() -> tuple[int, int]:
    """What fits in the limit on open files. A call takes two: its client's and its upstream's."""
    if (limit := _file_limit()) is None:
        return MAX_CALLS, MAX_CONNECTIONS
    files = limit - _OTHER_FILES - most_admin_connections()
    calls = max(1, min(MAX_CALLS, (files - _SPARE_CONNECTIONS) // 2))
    return calls, min(MAX_CONNECTIONS, max(files - calls, _SPARE_CONNECTIONS))


def most_admin_connections() -> int:
    """Beyond it a burst loses orders, since a connection that is yet to be read counts as idle."""
    if (limit := _file_limit()) is None:
        return MAX_ADMIN_CONNECTIONS
    return min(MAX_ADMIN_CONNECTIONS, max(_FEWEST_ADMIN_CONNECTIONS, limit // _ADMIN_SHARE))


def _file_limit() -> int | None:
    """None where there is none."""
    if sys.platform != "win32":
        import resource

        if (soft := resource.getrlimit(resource.RLIMIT_NOFILE)[0]) != resource.RLIM_INFINITY:
            return soft
    return None
