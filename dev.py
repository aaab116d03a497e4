#!/usr/bin/env python3
"""Run, test and lint Headway from a checkout. Each command sets up what it needs.

usage:
  python3 dev.py headway ARGS...        run Headway, for example: python3 dev.py headway demo
  python3 dev.py test [PYTEST ARGS...]  run the tests
  python3 dev.py lint                   check style, types and the direction of imports
  python3 dev.py lock [UV ARGS...]      regenerate requirements/ from pyproject.toml
"""

import ast
import os
import re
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
BIN = VENV / ("Scripts" if WINDOWS else "bin")
PYTHON, UV = str(BIN / "python"), str(BIN / "uv")

UV_LOCK = "requirements/uv.txt"
RUNTIME_LOCK = "requirements/runtime.txt"
BUILD_LOCK = "requirements/build.txt"
DEV_LOCK = "requirements/dev.txt"
WHOLE_SUITE = ["--numprocesses=logical", "--maxprocesses=4", "--dist=loadfile"]
# uv does not read pip's settings, which is where a machine names its mirror.
PIP_TO_UV = {
    "index-url": "UV_DEFAULT_INDEX",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "find-links": "UV_FIND_LINKS",
    "trusted-host": "UV_INSECURE_HOST",
    "cert": "SSL_CERT_FILE",
    "client-cert": "SSL_CLIENT_CERT",
    "proxy": "ALL_PROXY",
}


def say(message: str) -> None:
    print(f"dev.py: {message}", file=sys.stderr, flush=True)


def output_of(*command: str) -> str | None:
    """None if it fails."""
    try:
        done = subprocess.run(command, cwd=ROOT, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    except OSError:
        return None
    return done.stdout if done.returncode == 0 else None


def run_step(purpose: str, *command: str, env: dict[str, str] | None = None) -> None:
    """Run a set-up step, leaving standard input and output to the command that the user asked for."""
    say(purpose)
    if subprocess.run(command, cwd=ROOT, env=env, stdin=subprocess.DEVNULL, stdout=sys.stderr).returncode:
        sys.exit(f"dev.py: {purpose} failed. Fix the cause shown above, then run the same command again.")


def uv_environment(*ignored: str) -> dict[str, str]:
    """The environment, with pip's settings wherever it does not set uv's own."""
    listed = output_of(PYTHON, "-m", "pip", "config", "list") or ""
    pip = {key: ast.literal_eval(value) for key, value in re.findall("(.+?)=(.+)", listed)}
    # With several indexes, a pinned release may be on any of them. Its hash is checked all the same.
    settings = {"UV_SYSTEM_CERTS": "1", "UV_INDEX_STRATEGY": "unsafe-first-match"}
    for section in ("global", "install", ":env:"):
        for key, variable in PIP_TO_UV.items():
            if pip.get(f"{section}.{key}") and key not in ignored:
                separator = "," if key == "find-links" else " "
                settings[variable] = separator.join(pip[f"{section}.{key}"].split())
    return {**settings, **os.environ}


@contextmanager
def bootstrapped() -> Iterator[None]:
    """Put the locked uv into .venv. Other set-ups wait until the block ends, however it ends."""
    (ROOT / ".tools").mkdir(exist_ok=True)
    with (ROOT / ".tools/setup.lock").open("w") as guard:
        if not WINDOWS:
            import fcntl

            fcntl.flock(guard, fcntl.LOCK_EX)
        # pip and uv write INSTALLER after a package's files, so one without it was interrupted.
        for record in VENV.glob(f"{'Lib' if WINDOWS else 'lib/python*'}/site-packages/*.dist-info"):
            if not (record / "INSTALLER").exists():
                shutil.rmtree(record)
        usable = f"import sys; sys.exit(sys.version_info < {OLDEST_PYTHON} or sys.prefix == sys.base_prefix)"
        if output_of(PYTHON, "-c", usable) is None:
            run_step("creating .venv", sys.executable, "-m", "venv", "--clear", str(VENV))
        version = (output_of(UV, "--version") or "uv none").split()[1]
        if f"uv=={version} " not in (ROOT / UV_LOCK).read_text(encoding="utf-8"):
            if output_of(PYTHON, "-m", "pip", "--version") is None:
                run_step("installing pip", PYTHON, "-m", "ensurepip")
            pip = [PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
            run_step("installing uv", *pip, "--force-reinstall", "--require-hashes", "-r", UV_LOCK)
        yield


def set_up(*locks: str) -> None:
    """Add the locks' packages to .venv, and Headway as editable. Whatever else is there stays."""
    install = [UV, "pip", "install", "--quiet", "--no-deps", f"--python={PYTHON}"]
    steps = {
        " and ".join(locks): ["--require-hashes", *(f"--requirement={lock}" for lock in locks)],
        "Headway": ["--no-build-isolation", "--requirement=requirements/checkout.txt"],
    }
    with bootstrapped():
        for name, arguments in steps.items():
            if output_of(*install, *arguments, "--check", "--offline") is None:
                run_step(f"installing {name}", *install, *arguments, env=uv_environment())


def hand_over(*command: str) -> int:
    """Become the command, so that signals and the exit status are its own."""
    if not WINDOWS:
        os.execv(command[0], command)
    # Windows has no exec, but its console gives Ctrl-C to the child as well.
    signal.signal(signal.SIGINT, lambda *_: None)
    return subprocess.run(command).returncode


def headway(arguments: list[str]) -> int:
    set_up(RUNTIME_LOCK, BUILD_LOCK)
    return hand_over(str(BIN / "headway"), *arguments)


def test(arguments: list[str]) -> int:
    set_up(DEV_LOCK)
    os.environ["PATH"] = os.pathsep.join([str(BIN), *os.get_exec_path()])
    # Nothing was compiled at set-up, and the tests start hundreds of processes.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.chdir(ROOT)
    return hand_over(PYTHON, "-m", "pytest", *(arguments or WHOLE_SUITE))


def lint(arguments: list[str]) -> int:
    if arguments:
        say("lint takes no arguments")
        return 2
    set_up(DEV_LOCK)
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
        if subprocess.run([PYTHON, *check], cwd=ROOT).returncode != 0:
            failed.append(name)
    say(f"failed: {', '.join(failed)}" if failed else "all checks passed")
    return 1 if failed else 0


def lock(arguments: list[str]) -> int:
    resolve = [UV, "pip", "compile", "--quiet", "--universal", "--generate-hashes", f"--python={PYTHON}"]
    resolve += [
        "--python-version={}.{}".format(*OLDEST_PYTHON),
        "--custom-compile-command=python3 dev.py lock",
    ]
    # The runtime and build locks are subsets of the first, so what ships is what the tests ran on.
    sources = {
        DEV_LOCK: ["pyproject.toml", "--group=dev", *arguments],
        RUNTIME_LOCK: ["pyproject.toml", f"--constraints={DEV_LOCK}", "--no-annotate"],
        BUILD_LOCK: ["--group=build", f"--constraints={DEV_LOCK}", "--no-annotate"],
        UV_LOCK: ["--group=uv", "--no-annotate", *arguments],
    }
    with bootstrapped():
        env = uv_environment("extra-index-url", "find-links")  # A lock names only what everyone can get.
        for name, source in sources.items():
            run_step(f"resolving {name}", *resolve, *source, f"--output-file={name}", env=env)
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
    except OSError as error:
        say(str(error))
        return 1
    except KeyboardInterrupt:
        say("interrupted; run the same command again to carry on")
        return 128 + signal.SIGINT


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
