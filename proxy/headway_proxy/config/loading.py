"""Builds the configuration from the file, the environment and the flags."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from headway_proxy.config.errors import ConfigError
from headway_proxy.config.model import Config
from headway_proxy.config.overrides import Overrides, read_overrides


def load_config(path: Path | None, overrides: Overrides, environ: Mapping[str, str]) -> Config:
    data: Any = (yaml.safe_load(path.read_bytes()) if path else None) or {}
    assignments, mistakes = read_overrides(overrides, environ)
    if mistakes:
        raise ConfigError(mistakes)
    for assignment in assignments:
        section = data
        for key in assignment.path[:-1]:
            if not isinstance(section.get(key), dict):
                section[key] = {}
            section = section[key]
        section[assignment.path[-1]] = assignment.value
    try:
        return Config.model_validate(data)
    except ValidationError as error:
        raise ConfigError(str(error)) from None
