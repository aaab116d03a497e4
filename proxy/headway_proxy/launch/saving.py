"""Where the report is kept."""

import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from msgspec import json

from headway_proxy.launch.report import Report
from headway_proxy.state_folder import state_folder


def save_report(report: Report, path: Path | None, environ: Mapping[str, str]) -> Iterator[str]:
    """Yields what to tell the user. If the named file cannot be written, the state directory is tried."""
    content = json.format(json.encode(report)) + b"\n"
    if path is not None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        except OSError as error:
            yield f"Warning: cannot save the report to {path}: {error.strerror}."
        else:
            yield f"Report: {path}"
            return
    try:
        folder = state_folder(environ) / "reports"
        folder.mkdir(parents=True, exist_ok=True)
        # Never an existing file, since an id may be used again.
        descriptor, name = tempfile.mkstemp(
            ".json", re.sub(r"[^\w-]", "_", report.run, flags=re.A)[:80] + ".", folder
        )
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
    except (OSError, RuntimeError) as error:  # The latter if the user has no home.
        yield f"Warning: the report was not saved: {error}. Name a file with --report."
    else:
        yield f"Report: {name}"
