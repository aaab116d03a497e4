"""Reading `/<upstream>/<path>` and `/r/<run>/<upstream>/<path>` from a request target."""

import re
from urllib.parse import unquote

from msgspec import Struct

OWN_PREFIX = "/_headway/"

# Some servers also split on a backslash, or ignore what follows a semicolon.
_DOT_SEGMENT = re.compile(r"[/\\]\.\.?(?:[/\\;]|\Z)")


class Address(Struct, frozen=True, gc=False):
    upstream: str
    run_id: str | None  # Percent-decoded.
    mount: str  # The start of the target that names the run and the upstream, as the client spelled it.
    path: str  # What follows the mount: empty, or it starts with a slash.
    query: str  # With its question mark, since a bare one must be sent on too (RFC 9110 7.7).


def parse_address(target: str) -> Address:
    """Split a target that starts with a slash. The upstream's name is empty if it gives none."""
    whole_path, mark, query = target.partition("#")[0].partition("?")
    run_id = None
    name_start = 1
    if whole_path.startswith("/r/"):
        run = whole_path[3:].partition("/")[0]
        run_id = unquote(run)
        name_start = len(run) + 4
    upstream, slash, rest = whole_path[name_start:].partition("/")
    return Address(upstream, run_id, whole_path[: name_start + len(upstream)], slash + rest, mark + query)


def has_dot_segment(path: str) -> bool:
    """Whether a server might resolve the path to somewhere above where it starts."""
    if "%" in path:
        path = unquote(path)
    return "." in path and _DOT_SEGMENT.search(path) is not None
