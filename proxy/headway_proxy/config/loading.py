"""Builds the configuration from the file, the environment and the flags."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from headway_proxy.config.conflicts import CONFLICTING_KEYS, is_conflict
from headway_proxy.config.document import Document, read_document
from headway_proxy.config.errors import ConfigError, KeyPath, Mistake
from headway_proxy.config.file_text import read_file_text
from headway_proxy.config.model import Config, Mode
from headway_proxy.config.overrides import Assignment, Overrides, read_overrides
from headway_proxy.config.variables import substitute, variables_in
from headway_proxy.config.wording import describe, may_quote_value


def load_config(path: Path | None, overrides: Overrides, environ: Mapping[str, str]) -> Config:
    """Flags beat HEADWAY_* variables, which beat the file. Raise ConfigError with every mistake found."""
    draft = _Draft(_read(path, environ))
    assignments, mistakes = read_overrides(overrides, environ)
    for assignment in assignments:
        draft.assign(assignment)
    config = draft.validate(environ)
    mistakes += draft.mistakes
    if mistakes or config is None:
        raise ConfigError(mistakes)
    if overrides.observe:
        profiles = {
            name: it.model_copy(update={"mode": Mode.OBSERVE}) for name, it in config.profiles.items()
        }
        return config.model_copy(update={"profiles": profiles})
    return config


def _read(path: Path | None, environ: Mapping[str, str]) -> Document:
    if path is not None:
        return read_document(read_file_text(path))
    if named := environ.get("HEADWAY_CONFIG"):
        return read_document(read_file_text(Path(named), named_by="HEADWAY_CONFIG"))
    return Document()


class _Draft:
    """Settings not yet validated, with where each came from."""

    def __init__(self, document: Document) -> None:
        self.mistakes = list(document.mistakes)
        self._document = document
        self._sources: dict[KeyPath, str] = {}
        self._variables: dict[KeyPath, list[str]] = {}

    def assign(self, assignment: Assignment) -> None:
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
        message = describe(error)
        if source := self._source_of(path):
            return Mistake(f"{source} {path[1]}" if path[0] == "upstreams" else source, message)
        names = self._variables.get(path) or self._variables.get(path[:-1])
        if names and not is_about_name and error["type"] != "extra_forbidden":
            message += f" (the value comes from {', '.join(names)})"
        elif may_quote_value(error):
            message += f" (found {error['input'][:40]!r})"
        mistake = self._document.mistake(path, message)
        if error["type"] == "extra_forbidden" or path[:-1] == ("client_keys",):
            # With no space after its colon, a key takes in its value, which may be a secret.
            separators = "[:= ]" if path[0] == "client_keys" else "[:=]|(?<=token) |(?<=secret) "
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
