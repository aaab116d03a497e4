"""The state folder, and the records in it by which the commands find a proxy of the same user.

Each proxy keeps its record locked for as long as it lives. Unlike a process id, a lock cannot be left behind.
"""

import json
import logging
import os
import secrets
import socket
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

HISTORY = "history"  # The `command` of an admin API that a command serves to itself from the local store.

_VERSION = 1

_log = logging.getLogger("headway")


@dataclass(frozen=True)
class LocalProxy:
    admin_url: str
    token: str = field(repr=False)
    command: str = ""  # Such as `serve`.
    run: str = ""  # The id that `headway run` gave its command.
    store: str = ""  # Its kind, if it is `local` or `memory`.


def state_folder(environ: Mapping[str, str]) -> Path:
    """Where a user's files are kept between starts. Raises RuntimeError if the user has no home."""
    if named := environ.get("HEADWAY_STATE_DIR"):
        return Path(named).expanduser().absolute()
    if sys.platform == "win32" and (local := environ.get("LOCALAPPDATA")):
        return Path(local) / "headway"
    # Not by XDG_STATE_HOME, which an MCP client does not pass on to the server that it starts.
    return Path.home() / ".local" / "state" / "headway"


@contextmanager
def announced(admin_url: str, token: str, command: str, run: str = "", store: str = "") -> Iterator[None]:
    """Make this proxy findable while the block runs. If that cannot be done, the proxy works on without."""
    kind = store if store in ("local", "memory") else ""  # A URL may hold a password.
    with ExitStack() as stack:
        try:
            _record(stack, LocalProxy(reachable(admin_url), token, command, run, kind))
        except (OSError, RuntimeError) as error:
            _log.info("The commands will need --admin and --token to find this proxy: %s", error)
        yield


def local_proxies() -> list[LocalProxy]:
    """Those that are alive, oldest first."""
    return [proxy for _, proxy, is_alive in _records() if is_alive]


def killed_runs() -> Iterator[str]:
    """Those on the local store whose `headway run` could not clear up. Each is forgotten once handled."""
    records = _records()
    living = {proxy.run for _, proxy, is_alive in records if is_alive}
    for path, proxy, is_alive in records:
        if not is_alive:
            if proxy.run not in living:
                yield proxy.run
            _remove(path)


def _records() -> list[tuple[Path, LocalProxy, bool]]:
    """With whether the proxy is alive. A dead one's is removed, unless it tells of a run to be ended."""
    try:
        folder = _folder()
        _check_private(folder)
        paths = list(folder.glob("*.json"))
    except (OSError, RuntimeError):
        return []
    found = []
    for path in paths:
        with suppress(OSError):
            written, proxy = path.stat().st_mtime_ns, _proxy_in(path)
            is_alive = not _is_abandoned(path)
            if proxy and (is_alive or (proxy.run and proxy.store == "local")):
                found.append((written, (path, proxy, is_alive)))
            elif not is_alive:
                path.unlink(missing_ok=True)
    return [record for _, record in sorted(found, key=lambda pair: pair[0])]


def _proxy_in(path: Path) -> LocalProxy | None:
    with suppress(ValueError, KeyError, TypeError):
        if (record := json.loads(path.read_bytes()))["version"] == _VERSION:
            later = (record.get(name, "") for name in ("run", "store"))
            return LocalProxy(record["admin_url"], record["token"], record["command"], *later)
    return None


def reachable(url: str) -> str:
    """A proxy that listens on every interface is reached on loopback."""
    return url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")


def _folder() -> Path:
    return state_folder(os.environ) / f"proxies-{socket.gethostname()}"  # Machines may share a home.


def _record(stack: ExitStack, proxy: LocalProxy) -> None:
    folder = _folder()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    _check_private(folder)
    local_proxies()  # Sweeps, for a user who never runs the commands.
    path = folder / f"{os.getpid()}-{secrets.token_hex(4)}.json"
    # Named only once it is locked, or a reader could take it for abandoned. Windows locks it as it opens.
    draft = path if sys.platform == "win32" else path.with_suffix(".new")
    stack.callback(_remove, draft, path)
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    stack.callback(os.close, descriptor)
    os.write(descriptor, json.dumps({"version": _VERSION, **asdict(proxy)}).encode())
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX)
        draft.rename(path)


def _remove(*paths: Path) -> None:
    for path in paths:
        with suppress(OSError):
            path.unlink()


def _is_abandoned(path: Path) -> bool:
    try:
        if sys.platform == "win32":
            path.unlink()  # Refused while its proxy has it open.
        else:
            import fcntl

            with path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


def _check_private(folder: Path) -> None:
    status = folder.stat()
    if sys.platform != "win32" and (status.st_uid != os.getuid() or status.st_mode & 0o077):
        raise PermissionError(f"{folder} is open to other users")
