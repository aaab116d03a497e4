"""Bounded views of a text. Patterns run on these alone, so a body's size does not set their cost."""

import re

EXCERPT_LENGTH = 2000
LINE_LENGTH = 400

_TERMINAL_ESCAPE = re.compile(r"\x1b\[[0-9;?]{0,24}[A-Za-z]")
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[_-]")


def pattern(source: str, flags: int = 0) -> re.Pattern[str]:
    """Compile a pattern laid out over several lines. Unlike with re.VERBOSE, spaces within a line count."""
    return re.compile(re.sub(r"\n\s*", "", source), flags)


def head_lines(text: str, count: int) -> list[str]:
    return [line[:LINE_LENGTH] for line in _lines(text[:EXCERPT_LENGTH])[:count]]


def tail_lines(text: str, count: int) -> list[str]:
    return [line[:LINE_LENGTH] for line in _lines(text[-EXCERPT_LENGTH:])[-count:]]


def first_line(text: str) -> str:
    """The first line, with the next when it only introduces that one."""
    lines = head_lines(text, 2)
    return " ".join(lines if lines and lines[0].endswith(":") else lines[:1]).strip()


def plain_words(text: str) -> str:
    """Lower-case words, so that `RateLimitExceeded`, `rate_limit_exceeded` and prose read alike."""
    return _WORD_BREAK.sub(" ", text[:EXCERPT_LENGTH]).lower()


def _lines(excerpt: str) -> list[str]:
    if "\x1b" in excerpt:
        excerpt = _TERMINAL_ESCAPE.sub("", excerpt)
    return [stripped for line in excerpt.splitlines() if (stripped := line.rstrip())]
