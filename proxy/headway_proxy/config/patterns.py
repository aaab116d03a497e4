"""Globs over run ids and tool names, in which only `*` is special."""

from collections.abc import Sequence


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
