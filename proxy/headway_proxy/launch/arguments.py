"""Reading another program's command line."""

from collections.abc import Sequence
from typing import NamedTuple


class Option(NamedTuple):
    value: str
    start: int
    end: int  # Just past its last word.


def find_options(command: Sequence[str], *flags: str) -> list[Option]:
    """Each use of the flags before any `--`, written as `-c x`, `-cx`, `--config x` or `--config=x`."""
    found = []
    for index, word in enumerate(command):
        if word == "--":
            break
        for flag in flags:
            if word == flag and index + 1 < len(command):
                found.append(Option(command[index + 1], index, index + 2))
            elif word.startswith(f"{flag}=" if flag.startswith("--") else flag) and word != flag:
                found.append(Option(word.removeprefix(flag).removeprefix("="), index, index + 1))
    return found
