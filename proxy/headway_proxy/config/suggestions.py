"""Finds the key or value that was probably meant."""

import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import get_args

from headway_proxy.config.errors import KeyPath
from headway_proxy.config.fields import Section
from headway_proxy.config.model import Config

_ANY_NAME = "NAME"
Place = tuple[str, ...]  # The path of a section, with _ANY_NAME for each name that the user chooses.


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_spelling = {_letters(choice): choice for choice in choices}
    matches = get_close_matches(_letters(word), by_spelling, n=1, cutoff=cutoff)
    return by_spelling[matches[0]] if matches else None


def advise_on_key(path: KeyPath) -> str:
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
            if match := nearest(word, spellings, cutoff):
                key = spellings[match]
                return f"did you mean '{key}'?" if place == here else _belongs(key, word, place, path)
    return "the keys here are " + ", ".join(sections[here])


def _belongs(key: str, word: str, place: Place, path: KeyPath) -> str:
    depth = _shared_depth(place, path[:-1])
    names = [*map(str, path[:depth]), *place[depth:]]
    where = f"under {'.'.join(names)}" if names else "at the top level"
    return f"it belongs {where}" if key == word else f"did you mean '{key}' {where}?"


def _sections(model: type[Section], place: Place) -> Iterator[tuple[Place, list[str]]]:
    yield place, list(model.model_fields)
    for key, field in model.model_fields.items():
        if isinstance(field.default, Section):
            yield from _sections(type(field.default), (*place, key))
        for member in get_args(field.annotation):  # Of a mapping or a list.
            if isinstance(member, type) and issubclass(member, Section):
                yield from _sections(member, (*place, key, _ANY_NAME))


def _shared_depth(place: Place, path: KeyPath) -> int:
    for depth, (expected, key) in enumerate(zip(place, path, strict=False)):
        if expected not in (_ANY_NAME, key):
            return depth
    return min(len(place), len(path))


def _letters(word: str) -> str:
    return re.sub(r"[\W_]", "", word[:100].lower())
