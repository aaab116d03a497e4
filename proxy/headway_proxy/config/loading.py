"""Builds the configuration from the file, the environment and the flags, and says where each mistake is."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from headway_proxy.config.document import Document, read_document, substitute, variables_in
from headway_proxy.config.errors import ConfigError, KeyPath, Mistake
from headway_proxy.config.fields import Section
from headway_proxy.config.model import CONFLICTING_KEYS, Config, Mode, is_conflict

_VARIABLES: Mapping[str, KeyPath] = {
    "HEADWAY_LISTEN": ("listen",),
    "HEADWAY_ADMIN": ("admin", "listen"),
    "HEADWAY_ADMIN_TOKEN": ("admin", "token"),
    "HEADWAY_ADMIN_READ_TOKEN": ("admin", "read_token"),
    "HEADWAY_STORE": ("store",),
    "HEADWAY_MODE": ("mode",),
    "HEADWAY_SECRET": ("secret",),
    "HEADWAY_WORKERS": ("workers",),
}
_SECTION_ERRORS = ("model_type", "dict_type")
_MAY_HOLD_SECRETS = (
    "api_key",
    "token",
    "read_token",
    "secret",
    "store",
    "url",
    "proxy",
    "key_file",
    "cert_file",
)
_ANY_NAME = "NAME"

_Place = tuple[str, ...]  # The path of a section, with _ANY_NAME for each name that the user chooses.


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
    max_cost: str | None = None
    max_tokens: str | None = None
    max_steps: str | None = None
    daily_cost: str | None = None


def load_config(path: Path | None, overrides: Overrides, environ: Mapping[str, str]) -> Config:
    """Flags beat HEADWAY_* variables, which beat the file. Raise ConfigError with every mistake found."""
    draft = _Draft(read_document(path, environ))
    assignments, mistakes = _read_overrides(overrides, environ)
    for assignment in assignments:
        draft.assign(assignment)
    if overrides.daily_cost is not None:
        draft.set_daily_cost(overrides.daily_cost)
    config = draft.validate(environ)
    mistakes += draft.mistakes
    if mistakes or config is None:
        raise ConfigError(mistakes)
    # Flags beat what a profile sets, too.
    mode = {"mode": Mode.OBSERVE} if overrides.observe else {}
    keys = [str(each.path[1]) for each in assignments if each.path[0] == "limits"]
    caps = {key: getattr(config.limits, key) for key in keys}
    if not (mode or caps):
        return config
    profiles = {
        name: it.model_copy(update={**mode, "limits": it.limits.model_copy(update=caps)})
        for name, it in config.profiles.items()
    }
    return config.model_copy(update={"profiles": profiles})


@dataclass(frozen=True, slots=True)
class _Assignment:
    source: str  # The flag or variable.
    path: KeyPath
    value: str


def _read_overrides(flags: Overrides, environ: Mapping[str, str]) -> tuple[list[_Assignment], list[Mistake]]:
    """Return the assignments that win, one for each setting. An empty variable counts as unset."""
    mistakes: list[Mistake] = []
    pairs = re.findall(r"[^,\s]+", environ.get("HEADWAY_UPSTREAMS", ""))
    weakest_first = [
        *(_Assignment(name, path, environ[name]) for name, path in _VARIABLES.items() if environ.get(name)),
        *_upstreams("HEADWAY_UPSTREAMS", pairs, mistakes),
        *_upstreams("--upstream", flags.upstreams, mistakes),
    ]
    for flag, path, value in (
        ("--listen", ("listen",), flags.listen),
        ("--admin", ("admin", "listen"), flags.admin),
        ("--store", ("store",), flags.store),
        ("--workers", ("workers",), flags.workers),
        ("--forward", ("forward", "listen"), flags.forward),
        ("--max-cost", ("limits", "max_cost"), flags.max_cost),
        ("--max-tokens", ("limits", "max_tokens"), flags.max_tokens),
        ("--max-steps", ("limits", "max_steps"), flags.max_steps),
        ("--observe", ("mode",), "observe" if flags.observe else None),
    ):
        if value is not None:
            weakest_first.append(_Assignment(flag, path, value))
    return list({assignment.path: assignment for assignment in weakest_first}.values()), mistakes


def _upstreams(source: str, pairs: Iterable[str], mistakes: list[Mistake]) -> Iterable[_Assignment]:
    assignments: dict[str, _Assignment] = {}
    for pair in pairs:
        name, equals, url = (part.strip() for part in pair.partition("="))
        if not equals or not name or ":" in name:
            mistakes.append(Mistake(source, "expected NAME=URL, as in search=https://api.example.com"))
        elif name in assignments:
            mistakes.append(Mistake(source, f"the name {name!r} is given twice"))
        else:
            assignments[name] = _Assignment(source, ("upstreams", name, "url"), url)
    return assignments.values()


class _Draft:
    """Settings not yet validated, with where each came from."""

    def __init__(self, document: Document) -> None:
        self.mistakes = list(document.mistakes)
        self._document = document
        self._sources: dict[KeyPath, str] = {}
        self._variables: dict[KeyPath, list[str]] = {}

    def assign(self, assignment: _Assignment) -> None:
        section = self._document.data
        for depth, key in enumerate(map(str, assignment.path[:-1])):
            is_short_upstream = depth == 1 and isinstance(section.get(key), str)
            if section.get(key) is None or is_short_upstream:
                section[key] = {}
            if not isinstance(section[key], dict):
                return  # Validation reports the file's mistake.
            section = section[key]
        section[str(assignment.path[-1])] = assignment.value
        self._sources[assignment.path] = assignment.source

    def set_daily_cost(self, dollars: str) -> None:
        """In place of the file's daily cost for all traffic."""
        quotas = self._document.data["quotas"] = self._document.data.get("quotas") or []
        if not isinstance(quotas, list):
            return  # Validation reports the file's mistake.
        daily = [one for one in quotas if isinstance(one, dict) and str(one.get("per")).lower() == "day"]
        daily = [one for one in daily if not one.get("each")]
        if dollars.lower() == "off":
            for one in daily:
                one.pop("max_cost", None)
            quotas[:] = [one for one in quotas if one not in daily or one.get("max_tokens")]
            return
        if not daily:
            quotas += (daily := [{"per": "day"}])
        for one in daily:
            one["max_cost"] = dollars
            self._sources["quotas", quotas.index(one), "max_cost"] = "--daily-cost"

    def validate(self, environ: Mapping[str, str]) -> Config | None:
        data = self._fill(self._document.data, (), environ)
        try:
            return Config.model_validate(data)
        except ValidationError as failure:
            errors = failure.errors()
        for error in (*errors, *_conflicts_behind(errors, data)):
            path = error["loc"]
            if not any(path[:depth] in self._document.unreadable for depth in range(1, len(path) + 1)):
                self.mistakes.append(self._locate(error))
        return None

    def _fill(self, value: Any, path: KeyPath, environ: Mapping[str, str]) -> Any:
        if isinstance(value, dict):
            return {key: self._fill(item, (*path, key), environ) for key, item in value.items()}
        if isinstance(value, list):
            return [self._fill(item, (*path, index), environ) for index, item in enumerate(value)]
        if value is None or path in self._sources:
            return value
        self._variables[path] = variables_in(value)
        try:
            return substitute(value, environ)
        except ValueError as error:
            self.mistakes.append(self._document.mistake(path, str(error)))
            self._document.unreadable.add(path)
            return value

    def _locate(self, error: ErrorDetails) -> Mistake:
        is_about_name = error["loc"][-1] == "[key]" and error["type"] != "extra_forbidden"
        path = error["loc"][:-1] if is_about_name else error["loc"]
        message = _describe(error)
        if source := self._source_of(path):
            return Mistake(f"{source} {path[1]}" if path[0] == "upstreams" else source, message)
        names = self._variables.get(path) or self._variables.get(path[:-1])
        if names and not is_about_name and error["type"] != "extra_forbidden":
            message += f" (the value comes from {', '.join(names)})"
        elif _may_quote_value(error):
            message += f" (found {error['input'][:40]!r})"
        mistake = self._document.mistake(path, message)
        if error["type"] == "extra_forbidden" or path[:-1] == ("client_keys",):
            # With no space after its colon, a key takes in its value, which may be a secret.
            separators = "[:= ]" if path[0] == "client_keys" else "[:=]|(?<=token) |(?<=secret) |(?<=key) "
            return replace(mistake, path=(*path[:-1], re.split(separators, str(path[-1]))[0]))
        return mistake

    def _source_of(self, path: KeyPath) -> str | None:
        """Return the flag or variable that is at fault, unless the file is."""
        if path in self._sources or path in self._document.lines:
            return self._sources.get(path)
        return self._sources.get((*path, "url"))


def _conflicts_behind(errors: list[ErrorDetails], data: dict[str, Any]) -> list[ErrorDetails]:
    """Pydantic compares settings only once all are valid, so drop the invalid ones and ask again."""
    if any(key in CONFLICTING_KEYS for error in errors for key in error["loc"]):
        return []
    for error in errors:
        path = error["loc"][:-1] if error["loc"][-1] in ("[key]", "url") else error["loc"]
        section: Any = data
        for key in path[:-1]:
            section = section.get(key) if isinstance(section, dict) else None
        if path and isinstance(section, dict):
            section.pop(path[-1], None)
        if path == ("store",):
            data.pop("workers", None)  # They would conflict with the default store.
    try:
        Config.model_validate(data)
    except ValidationError as failure:
        return [error for error in failure.errors() if is_conflict(error)]
    return []


def _describe(error: ErrorDetails) -> str:
    """Pydantic's message, unless that would speak of Python's types."""
    kind, context, value = error["type"], error.get("ctx", {}), error["input"]
    if kind == "extra_forbidden":
        return f"unknown key; {_advise_on_key(error['loc'])}"
    if value is None and error["loc"][-2:-1] != ("limits",) and not is_conflict(error):
        return "the value is missing; give one, or remove the key"
    if kind in _SECTION_ERRORS:
        found = "a list; remove the dashes" if isinstance(value, list) else "a single value"
        return f"expected 'key: value' lines indented under this key, not {found}"
    if kind == "tuple_type":
        return "expected a list, as in [one, two]"
    if kind == "value_error":
        return str(context["error"])
    guess = _nearest(str(value), re.findall(r"'([^']+)'", context.get("expected", "")), cutoff=0.5)
    return error["msg"][0].lower() + error["msg"][1:] + (f"; did you mean '{guess}'?" if guess else "")


def _may_quote_value(error: ErrorDetails) -> bool:
    """Text in the wrong place may be anything, so only a value under its own harmless key is quoted."""
    key = str(error["loc"][-1])
    is_harmless = key not in (*_MAY_HOLD_SECRETS, "[key]") and not key.endswith("_when")
    is_harmless = is_harmless and error["loc"][0] != "client_keys"
    is_in_place = error["type"] not in ("extra_forbidden", *_SECTION_ERRORS)
    return is_harmless and is_in_place and isinstance(error["input"], str) and "@" not in error["input"]


def _nearest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_spelling = {_letters(choice): choice for choice in choices}
    matches = get_close_matches(_letters(word), by_spelling, n=1, cutoff=cutoff)
    return by_spelling[matches[0]] if matches else None


def _advise_on_key(path: KeyPath) -> str:
    """Say what to do about the unknown key at the end of the path."""
    word = str(path[-1])
    sections = dict(_sections(Config, ()))
    here = next(place for place in sections if _shared_depth(place, path) == len(place) == len(path) - 1)
    if joined := re.match(r"(\w+)[:=]", word):
        return f"write '{joined[1]}: ' with a colon and a space"
    closest_first = sorted(
        sections, key=lambda place: (place != here, -_shared_depth(place, path), len(place))
    )
    for cutoff in (1.0, 0.8, 0.65):
        for place in closest_first:
            # Lets `admin_token` and `limits.window` find their nested keys.
            prefix = "".join(place[len(here) :])
            spellings = {prefix + key: key for key in sections[place] if cutoff == 1}
            spellings |= {key: key for key in sections[place]}
            if match := _nearest(word, spellings, cutoff):
                key = spellings[match]
                return f"did you mean '{key}'?" if place == here else _belongs(key, word, place, path)
    return "the keys here are " + ", ".join(sections[here])


def _belongs(key: str, word: str, place: _Place, path: KeyPath) -> str:
    depth = _shared_depth(place, path[:-1])
    names = [*map(str, path[:depth]), *place[depth:]]
    where = f"under {'.'.join(names)}" if names else "at the top level"
    return f"it belongs {where}" if key == word else f"did you mean '{key}' {where}?"


def _sections(model: type[Section], place: _Place) -> Iterator[tuple[_Place, list[str]]]:
    yield place, list(model.model_fields)
    for key, field in model.model_fields.items():
        if isinstance(field.default, Section):
            yield from _sections(type(field.default), (*place, key))
        members = get_args(field.annotation)  # Of a mapping, a list, or a section that may be unset.
        for member in members:
            if isinstance(member, type) and issubclass(member, Section):
                yield from _sections(
                    member, (*place, key) if type(None) in members else (*place, key, _ANY_NAME)
                )


def _shared_depth(place: _Place, path: KeyPath) -> int:
    for depth, (expected, key) in enumerate(zip(place, path, strict=False)):
        if expected not in (_ANY_NAME, key):
            return depth
    return min(len(place), len(path))


def _letters(word: str) -> str:
    return re.sub(r"[\W_]", "", word[:100].lower())
