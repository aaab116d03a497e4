"""Finds the notes with which a tool says that it cut its output short."""

import re

_EDGE_LENGTH = 400
_CUT = r"(?:truncated|clipped|omitted|elided|cut (?:off|from|short))"
# A note stands in brackets, after an ellipsis or alone on its line, unlike the same word in a sentence.
_NOTE = re.compile(
    rf"(?:[\[(<]|\.\.\.|…)[^\n\[(<\])>'\"=]{{0,60}}\b{_CUT}\b[^\n'\"=]{{0,100}}?(?:[\])>]|\.\.\.|…|$)"
    rf"|^\W{{0,4}}(?:(?:warning|note): )?(?:the )?(?:output|results?|response|content|file)"
    rf" (?:was |is |has been )?{_CUT}"
    r"|^(?:[\[(]|\.\.\.|…) ?(?:and )?\d+ more (?:lines|rows|results|items|characters|bytes|matches)"
    r"|<elided_chars>|<output_head>",
    re.MULTILINE,
)
_CUES = ("truncated", "clipped", "omitted", "elided", "cut ", " more ", "<output_head>")


def says_truncated(text: str) -> bool:
    """Tools cut the end or the middle, and say so there or at the top."""
    middle = len(text) // 2
    windows = [text]
    if len(text) > 4 * _EDGE_LENGTH:
        windows = [
            text[: 2 * _EDGE_LENGTH],
            text[middle - _EDGE_LENGTH : middle + _EDGE_LENGTH],
            text[-_EDGE_LENGTH:],
        ]
    seen = "\n".join(windows).lower()
    if _has_cue(seen) and any(_has_cue(line) and _NOTE.search(line) for line in seen.split("\n")):
        return True
    return text.startswith(('{"', '[{"')) and not text[-_EDGE_LENGTH:].rstrip().endswith(("}", "]"))


def _has_cue(text: str) -> bool:
    return any(cue in text for cue in _CUES)
