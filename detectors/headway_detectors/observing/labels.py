"""Read the names that text gives its values, so that a field means the same in a log line, XML or JSON."""

import re

from headway_detectors.observing.fields import ResultField, result_field
from headway_detectors.observing.masking import MASK, looks_random

_LONGEST_LINE = 2000
_LABELLED = re.compile(
    r"""
    (?<![\w-]) (?P<name>[A-Za-z][\w-]{0,40}+) (?:\ (?P<noun>[A-Za-z]{2,8}+))?
    (?:=["']?|:\ {1,8}+|>) (?P<value>[\w.+%-]++)
    """,
    re.VERBOSE | re.ASCII,
)
_DIGIT = re.compile(r"[0-9]")
_NOISE = (ResultField.VOLATILE, ResultField.DIAGNOSTICS)


def mask_labelled_values(line: str) -> str:
    """Hide the value in `name=7`, `Name: 7` and `<name>7` if a JSON field of that name would be hidden."""
    if len(line) > _LONGEST_LINE or not ("=" in line or ": " in line or "</" in line):
        return line
    return _LABELLED.sub(_replacement, line)


def _replacement(found: re.Match[str]) -> str:
    name, noun, value = found.groups()
    if not (_DIGIT.search(value) or looks_random(value)):
        return found[0]
    names = (noun, f"{name}_{noun}") if noun else (name,)
    return found[0][: -len(value)] + MASK if any(result_field(one) in _NOISE for one in names) else found[0]
