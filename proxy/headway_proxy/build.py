"""Name the running build: its version and the commit that it came from.

The build hook runs this file before anything is installed, so it uses the standard library alone.
"""

from functools import cache
from pathlib import Path

VERSION = "0.1.0"
STAMP_NAME = "commit.txt"

_PACKAGE = Path(__file__).resolve().parent
_SHORT_HASH_LENGTH = 7


@cache
def build_name() -> str:
    """Return the version with its commit, like ``0.1.0+g1a2b3c4``, or without if that is unknown."""
    commit = source_commit()
    return f"{VERSION}+g{commit[:_SHORT_HASH_LENGTH]}" if commit else VERSION


def source_commit() -> str | None:
    """Return the commit stamped into a wheel or sdist, else that of the surrounding checkout."""
    try:
        return (_PACKAGE / STAMP_NAME).read_text(encoding="ascii").strip()
    except OSError:
        return _checkout_commit()


def _checkout_commit() -> str | None:
    # Git must not search upwards: a copy inside another project would take that project's commit.
    git_dir = _PACKAGE.parent.parent / ".git"
    if _PACKAGE.parent.name != "proxy" or not git_dir.exists():
        return None

    import subprocess  # Only a checkout pays for this import.

    command = ["git", f"--git-dir={git_dir}", "rev-parse", "--verify", "HEAD"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=5).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return None
