"""The agents and servers that this suite drives, at pinned versions."""

import hashlib
import os
import shutil
import subprocess
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.conda_forge import TOOLS, alone_installing, conda_program
from tests.forward.programs import node

_MANIFESTS = [Path(__file__).with_name(name) for name in ("package.json", "package-lock.json")]
# What these two packages' install scripts would link. No install script is run.
_NATIVE = {"claude": "@anthropic-ai/claude-code-*/claude", "opencode": "opencode-*-*/bin/opencode"}


def etcd() -> Path:
    return conda_program("etcd", "etcd ==3.4.16")


def prometheus() -> Path:
    return conda_program("prometheus", "prometheus ==2.34.0")


@cache
def node_modules() -> Path:
    digest = hashlib.sha256(_MANIFESTS[1].read_bytes()).hexdigest()[:12]
    folder, path = TOOLS / f"agents-{digest}", _with_node()
    with alone_installing():
        if not folder.exists():
            _install(folder, path)
    return folder / "node_modules"


def search_path() -> str:
    return os.pathsep.join([str(node_modules() / ".bin"), _with_node()])


def _with_node() -> str:
    return os.pathsep.join([str(node().parent), os.environ["PATH"]])


def _install(folder: Path, path: str) -> None:
    with TemporaryDirectory(prefix="partial-", dir=TOOLS) as scratch:
        staged = Path(scratch, "agents")
        staged.mkdir()
        for manifest in _MANIFESTS:
            shutil.copy(manifest, staged)
        # This obeys the lock too, and unlike `npm ci` does not need it to list every platform.
        command = ["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"]
        subprocess.run(command, cwd=staged, env=os.environ | {"PATH": path}, check=True)
        modules = staged / "node_modules"
        for name, pattern in _NATIVE.items():
            link = modules / ".bin" / name
            link.unlink()
            link.symlink_to(".." / min(modules.glob(pattern)).relative_to(modules))
        staged.rename(folder)  # So that an interrupted install never leaves half a folder.
