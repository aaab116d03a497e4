"""The AWS SDKs' shared settings, as far as files and variables give them. Nothing is fetched or run."""

import configparser
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

Profile = dict[str, str]

_FILES = {"AWS_CONFIG_FILE": "~/.aws/config", "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials"}


def profiles(environ: Mapping[str, str]) -> dict[str, Profile]:
    found: dict[str, Profile] = {}
    for variable, default in _FILES.items():
        parser = configparser.RawConfigParser(strict=False)
        # The SDKs explain their own mistakes. The last error is for a user with no home.
        with suppress(configparser.Error, UnicodeError, RuntimeError):
            parser.read(Path(environ.get(variable) or default).expanduser(), "utf-8")
        for section in parser.sections():
            found.setdefault(section.removeprefix("profile ").strip(), {}).update(parser[section])
    return found


def secret_keys(environ: Mapping[str, str]) -> dict[str, str]:
    """Each secret access key that is written down, by its id."""
    in_variables = {name.lower(): value for name, value in environ.items() if name.startswith("AWS_")}
    return {
        source["aws_access_key_id"].strip(): source["aws_secret_access_key"].strip()
        for source in (*profiles(environ).values(), in_variables)
        if source.get("aws_access_key_id") and source.get("aws_secret_access_key")
    }
