#!/usr/bin/env python3
"""Run, test and lint Headway from a checkout. Each command sets up what it needs.

usage:
  python3 dev.py headway ARGS...        run Headway, for example: python3 dev.py headway demo
  python3 dev.py test [PYTEST ARGS...]  run the tests
  python3 dev.py lint                   check style, types and the direction of imports
  python3 dev.py lock [UV ARGS...]      regenerate requirements/ from pyproject.toml
"""

import hashlib
import importlib.util
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# Old interpreters must get as far as this message, so the file keeps to Python 3.6 syntax.
OLDEST_PYTHON = (3, 11)
if sys.version_info < OLDEST_PYTHON:
    sys.exit(
        f"dev.py: Headway needs Python 3.11 or later, and this is {sys.version.split()[0]}. "
        "Run dev.py with a newer one, such as python3.13."
    )

WINDOWS = sys.platform == "win32"
ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
TOOLS = ROOT / ".tools"
STAMP = VENV / "installed-locks.txt"

RUNTIME_LOCK = "requirements/runtime.txt"
BUILD_LOCK = "requirements/build.txt"
DEV_LOCK = "requirements/dev.txt"
WHOLE_SUITE = ["--numprocesses=logical", "--maxprocesses=4", "--dist=loadfile"]
UV_REQUIREMENT = "uv>=0.13,<0.14"


class SetupError(Exception):
    """A step of the set-up failed. The message says what to do about it."""


def say(message: str) -> None:
    print(f"dev.py: {message}", file=sys.stderr, flush=True)


def program(environment: Path, name: str) -> str:
    return str(environment / "Scripts" / f"{name}.exe" if WINDOWS else environment / "bin" / name)


def succeeds(*command: str) -> bool:
    try:
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).returncode == 0
    except OSError:
        return False


def run_step(purpose: str, *command: str) -> None:
    """Run a set-up step, leaving standard input and output to the command that the user asked for."""
    say(purpose)
    if subprocess.run(command, cwd=ROOT, stdin=subprocess.DEVNULL, stdout=sys.stderr).returncode != 0:
        raise SetupError(f"{purpose} failed. Fix the cause shown above, then run the same command again.")


def pip_install(environment: Path, purpose: str, *arguments: str) -> None:
    pip = [program(environment, "python"), "-m", "pip", "--disable-pip-version-check"]
    run_step(purpose, *pip, "install", "--quiet", *arguments)


@contextmanager
def exclusive_setup() -> Iterator[None]:
    """Keep two commands from installing at once. The lock ends with its process, however that ends."""
    TOOLS.mkdir(exist_ok=True)
    with (TOOLS / "setup.lock").open("w") as guard:
        if sys.platform != "win32":
            import fcntl

            try:
                fcntl.flock(guard, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                say("waiting for another set-up to finish")
                fcntl.flock(guard, fcntl.LOCK_EX)
        yield


def require_venv_module() -> None:
    if not (importlib.util.find_spec("venv") and importlib.util.find_spec("ensurepip")):
        package = f"python{sys.version_info.major}.{sys.version_info.minor}-venv"
        raise SetupError(
            f"{sys.executable} lacks the venv or ensurepip module. "
            f"On Debian or Ubuntu, install them with: sudo apt install {package}"
        )


def forget_unfinished_installs(environment: Path) -> None:
    """Make pip redo any package that it was interrupted in: it writes INSTALLER after the files."""
    packages = "Lib/site-packages" if WINDOWS else "lib/python*/site-packages"
    for record in environment.glob(f"{packages}/*.dist-info"):
        if not (record / "INSTALLER").exists():
            shutil.rmtree(record)


def ensure_environment(environment: Path) -> None:
    """Adopt or repair a virtual environment. It is replaced only if its Python is unusable."""
    python = program(environment, "python")
    usable = f"import sys; sys.exit(sys.version_info < {OLDEST_PYTHON} or sys.prefix == sys.base_prefix)"
    if not succeeds(python, "-c", usable):
        require_venv_module()
        create = [sys.executable, "-m", "venv", "--clear", str(environment)]
        run_step(f"creating {environment.relative_to(ROOT)}", *create)
    forget_unfinished_installs(environment)
    if not succeeds(python, "-c", "from importlib.metadata import version; version('pip')"):
        require_venv_module()
        run_step("installing pip", python, "-m", "ensurepip")


def setup_digest() -> str:
    # The editable install records the checkout's path, so a move calls for a new one.
    digest = hashlib.sha256(os.fsencode(ROOT))
    for name in ("pyproject.toml", RUNTIME_LOCK, BUILD_LOCK, DEV_LOCK):
        digest.update((ROOT / name).read_bytes())
    return digest.hexdigest()


def is_installed(locks: list[str]) -> bool:
    if not all(path.exists() for path in (STAMP, Path(program(VENV, "python")))):
        return False
    stamp = STAMP.read_text(encoding="ascii").split()
    return setup_digest() in stamp and (DEV_LOCK in stamp or set(locks) <= set(stamp))


def set_up(locks: list[str]) -> None:
    """Bring .venv up to the given locks, with Headway itself installed as editable."""
    if is_installed(locks):
        return
    with exclusive_setup():
        if is_installed(locks):
            return
        STAMP.unlink(missing_ok=True)
        ensure_environment(VENV)
        digest = setup_digest()
        # Compiling every module would take most of the time, and few of them are ever imported.
        pinned = ["--no-compile", "--no-deps", "--require-hashes"]
        pinned += [f"--requirement={lock}" for lock in locks]
        pip_install(VENV, f"installing {' and '.join(locks)}", *pinned)
        pip_install(VENV, "installing Headway", "--no-deps", "--no-build-isolation", "--editable", ".")
        STAMP.write_text("\n".join([digest, *locks, ""]), encoding="ascii")


def hand_over(*command: str) -> int:
    """Become the command, so that signals and the exit status are its own."""
    if not WINDOWS:
        os.execv(command[0], command)
    # Windows has no exec, but its console gives Ctrl-C to the child as well.
    signal.signal(signal.SIGINT, lambda *_: None)
    return subprocess.run(command).returncode


def headway(arguments: list[str]) -> int:
    set_up([RUNTIME_LOCK, BUILD_LOCK])
    return hand_over(program(VENV, "headway"), *arguments)


def test(arguments: list[str]) -> int:
    set_up([DEV_LOCK])
    python = program(VENV, "python")
    os.environ["PATH"] = os.pathsep.join([str(Path(python).parent), *os.get_exec_path()])
    # Nothing was compiled at set-up, and the tests start hundreds of processes.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.chdir(ROOT)
    return hand_over(python, "-m", "pytest", *(arguments or WHOLE_SUITE))


def lint(arguments: list[str]) -> int:
    if arguments:
        say("lint takes no arguments")
        return 2
    set_up([DEV_LOCK])
    lint_imports = "from importlinter.cli import lint_imports_command; lint_imports_command()"
    checks = {
        "ruff check": ["-m", "ruff", "check", "."],
        "ruff format": ["-m", "ruff", "format", "--check", "."],
        "mypy": ["-m", "mypy", "--strict"],
        "import-linter": ["-c", lint_imports, "--no-logo"],
    }
    failed = []
    for name, check in checks.items():
        say(name)
        if subprocess.run([program(VENV, "python"), *check], cwd=ROOT).returncode != 0:
            failed.append(name)
    say(f"failed: {', '.join(failed)}" if failed else "all checks passed")
    return 1 if failed else 0


def lock(arguments: list[str]) -> int:
    # uv lives apart from .venv, so that a broken lock can still be regenerated.
    environment = TOOLS / "uv"
    with exclusive_setup():
        ensure_environment(environment)
        pip_install(environment, "installing uv", UV_REQUIREMENT)
    resolve = [program(environment, "python"), "-m", "uv", "pip", "compile", "--quiet", "--universal"]
    resolve += ["--python-version={}.{}".format(*OLDEST_PYTHON), "--generate-hashes"]
    resolve += ["--custom-compile-command=python3 dev.py lock"]
    # The smaller locks are subsets of the first, so what ships is what the tests ran on.
    sources = {
        DEV_LOCK: ["pyproject.toml", "--group=dev", *arguments],
        RUNTIME_LOCK: ["pyproject.toml", f"--constraints={DEV_LOCK}", "--no-annotate"],
        BUILD_LOCK: ["--group=build", f"--constraints={DEV_LOCK}", "--no-annotate"],
    }
    for name, source in sources.items():
        run_step(f"resolving {name}", *resolve, *source, f"--output-file={name}")
    return 0


COMMANDS = {"headway": headway, "test": test, "lint": lint, "lock": lock}


def main(arguments: list[str]) -> int:
    if arguments in (["-h"], ["--help"]):
        print(__doc__, end="")
        return 0
    if not arguments or arguments[0] not in COMMANDS:
        if arguments:
            say(f"unknown command {arguments[0]!r}\n")
        print(__doc__, end="", file=sys.stderr)
        return 2
    try:
        return COMMANDS[arguments[0]](arguments[1:])
    except (SetupError, OSError) as error:
        say(str(error))
        return 1
    except KeyboardInterrupt:
        say("interrupted; run the same command again to carry on")
        return 128 + signal.SIGINT


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
