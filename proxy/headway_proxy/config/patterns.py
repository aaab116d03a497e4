"""Globs over run ids and tool names, in which only `*` is special."""

import re
from collections.abc import Sequence

_HTTP_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")


class Glob:
    """Matches without backtracking, because clients choose the text."""

    __slots__ = ("_first", "_last", "_middle")

    def __init__(self, pattern: str) -> None:
        self._first, *self._middle = pattern.split("*")
        self._last = self._middle.pop() if self._middle else None

    def matches(self, text: str) -> bool:
        if self._last is None:
            return text == self._first
        start, end = len(self._first), len(text) - len(self._last)
        if start > end or not text.startswith(self._first) or not text.endswith(self._last):
            return False
        for piece in self._middle:
            found = text.find(piece, start, end)
            if found < 0:
                return False
            start = found + len(piece)
        return True


class ToolPattern:
    """A glob over a call's names. One that starts with `/` matches that path under any method."""

    __slots__ = ("_any_method", "_glob")

    def __init__(self, pattern: str) -> None:
        self._glob = Glob(pattern)
        self._any_method = pattern.startswith("/")

    def matches(self, names: Sequence[str]) -> bool:
        for name in names:
            has_method = self._any_method and not name.startswith("/")
            if self._glob.matches(name.partition(" ")[2] if has_method else name):
                return True
        return False


def check_tool_pattern(pattern: str) -> str:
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
