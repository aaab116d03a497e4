"""Where Headway keeps a user's files from one start to the next."""

import sys
from collections.abc import Mapping
from pathlib import Path


def state_folder(environ: Mapping[str, str]) -> Path:
    """Raises RuntimeError if the user has no home."""
    if named := environ.get("HEADWAY_STATE_DIR"):
        return Path(named).expanduser().absolute()
    if sys.platform == "win32" and (local := environ.get("LOCALAPPDATA")):
        return Path(local) / "headway"
    # Not by XDG_STATE_HOME, which an MCP client does not pass on to the server that it starts.
    return Path.home() / ".local" / "state" / "headway"
