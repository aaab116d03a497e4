"""mitmdump and Node: from PATH if they are recent enough, else from conda-forge."""

import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

from tests.conda_forge import conda_program


@cache
def mitmdump() -> Path:
    return _on_path("mitmdump", (12, 2)) or conda_program("mitmdump", "mitmproxy >=12.2,<13")


@cache
def node() -> Path:
    """One that has NODE_USE_ENV_PROXY for both fetch and https."""
    return _on_path("node", (24, 5)) or conda_program("node", "nodejs >=24.5")


def _on_path(name: str, oldest: tuple[int, int]) -> Path | None:
    if program := shutil.which(name):
        printed = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
        if (version := re.search(r"(\d+)\.(\d+)", printed)) and (int(version[1]), int(version[2])) >= oldest:
            return Path(program)
    return None
