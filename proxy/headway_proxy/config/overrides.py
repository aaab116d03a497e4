"""Settings from flags and HEADWAY_* variables, which beat those in the file."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from headway_proxy.config.errors import KeyPath, Mistake

VARIABLES: Mapping[str, KeyPath] = {
    "HEADWAY_LISTEN": ("listen",),
    "HEADWAY_ADMIN": ("admin", "listen"),
    "HEADWAY_ADMIN_TOKEN": ("admin", "token"),
    "HEADWAY_STORE": ("store",),
    "HEADWAY_MODE": ("mode",),
    "HEADWAY_SECRET": ("secret",),
    "HEADWAY_WORKERS": ("workers",),
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Overrides:
    """The command line's flags, as they were typed."""

    upstreams: Sequence[str] = ()  # Each is NAME=URL.
    listen: str | None = None
    admin: str | None = None
    store: str | None = None
    observe: bool = False
    workers: str | None = None
    forward: str | None = None


@dataclass(frozen=True, slots=True)
class Assignment:
    source: str  # The flag or variable.
    path: KeyPath
    value: str


def read_overrides(flags: Overrides, environ: Mapping[str, str]) -> tuple[list[Assignment], list[Mistake]]:
    """Return the assignments that win, one for each setting. An empty variable counts as unset."""
    mistakes: list[Mistake] = []
    pairs = re.findall(r"[^,\s]+", environ.get("HEADWAY_UPSTREAMS", ""))
    weakest_first = [
        *(Assignment(name, path, environ[name]) for name, path in VARIABLES.items() if environ.get(name)),
        *_upstreams("HEADWAY_UPSTREAMS", pairs, mistakes),
        *_upstreams("--upstream", flags.upstreams, mistakes),
    ]
    for flag, path, value in (
        ("--listen", ("listen",), flags.listen),
        ("--admin", ("admin", "listen"), flags.admin),
        ("--store", ("store",), flags.store),
        ("--workers", ("workers",), flags.workers),
        ("--forward", ("forward", "listen"), flags.forward),
        ("--observe", ("mode",), "observe" if flags.observe else None),
    ):
        if value is not None:
            weakest_first.append(Assignment(flag, path, value))
    return list({assignment.path: assignment for assignment in weakest_first}.values()), mistakes


def _upstreams(source: str, pairs: Iterable[str], mistakes: list[Mistake]) -> Iterable[Assignment]:
    assignments: dict[str, Assignment] = {}
    for pair in pairs:
        name, equals, url = (part.strip() for part in pair.partition("="))
        if not equals or not name or ":" in name:
            mistakes.append(Mistake(source, "expected NAME=URL, as in search=https://api.example.com"))
        elif name in assignments:
            mistakes.append(Mistake(source, f"the name {name!r} is given twice"))
        else:
            assignments[name] = Assignment(source, ("upstreams", name, "url"), url)
    return assignments.values()
