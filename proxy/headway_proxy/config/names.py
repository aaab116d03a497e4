"""What an upstream, a profile, a team, a tool and a tool pattern may be called."""

import re
from typing import Annotated

from pydantic import AfterValidator

NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}"
_HTTP_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")


def _plain_name(name: str) -> str:
    if not re.fullmatch(NAME_PATTERN, name):
        raise ValueError(
            "a name starts with a letter or digit, and has up to 64 ASCII letters, digits, '.', '-' and '_'"
        )
    return name


def _upstream_name(name: str) -> str:
    if name == "r" or name.startswith("_"):
        raise ValueError("'r' and names that start with '_' are reserved for Headway's own paths")
    return _plain_name(name)


def _tool_name(name: str) -> str:
    if not re.fullmatch(r"[!-~][ -~]{0,199}", name):
        raise ValueError("a tool's name goes in a header, so it has 1 to 200 printable ASCII characters")
    return name


def _tool_pattern(pattern: str) -> str:
    """Refuse the patterns that look right and would never match."""
    if not pattern.strip():
        raise ValueError('a pattern cannot be empty; "*" matches every call')
    if pattern.startswith(("http://", "https://")):
        raise ValueError("a pattern holds the path without the upstream's URL, as in GET /orders/*")
    if not (route := re.match(r"\s*(?:([A-Za-z]+|\*)\s+)?(/.*)", pattern)):
        return pattern
    method, path = route[1] or "", route[2].rstrip()
    if "?" in path:
        raise ValueError("a pattern is matched against the path without its query; remove the ? part")
    if method.upper() in _HTTP_METHODS:
        method = method.upper()
    usual = f"{method} {re.sub(r'[{][^/{}]+[}]', '{}', path)}".lstrip()
    if usual != pattern:
        raise ValueError(f"this would never match; write {usual!r}")
    return pattern


ProfileName = Annotated[str, AfterValidator(_plain_name)]
TeamName = Annotated[str, AfterValidator(_plain_name)]
UpstreamName = Annotated[str, AfterValidator(_upstream_name)]
ToolName = Annotated[str, AfterValidator(_tool_name)]
ToolPatternText = Annotated[str, AfterValidator(_tool_pattern)]
