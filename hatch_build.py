"""Stamp the source commit into wheels and sdists, for the Headway-Build header."""

import runpy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKAGE = "proxy/headway_proxy"


class CommitStampHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # The stamp is kept out of the checkout, where it would outlive its commit.
        self._scratch = TemporaryDirectory()
        if version == "editable":
            return
        build = runpy.run_path(str(Path(self.root, PACKAGE, "build.py")))
        commit = build["source_commit"]()
        if not commit:
            return
        stamp = Path(self._scratch.name, build["STAMP_NAME"])
        stamp.write_text(f"{commit}\n", encoding="ascii")
        stamp.chmod(0o644)
        folder = PACKAGE if self.target_name == "sdist" else Path(PACKAGE).name
        build_data["force_include"][str(stamp)] = f"{folder}/{stamp.name}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
