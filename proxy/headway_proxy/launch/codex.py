"""Codex reads no base-URL variable, so it is redirected by a `-c` override on its command line."""

import json
import shutil
import subprocess
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from headway_proxy.launch.arguments import find_options
from headway_proxy.launch.routes import Mount, Route, Routes

_CHATGPT_BACKEND = "https://chatgpt.com/backend-api/codex"
_SYSTEM_CONFIG = Path("/etc/codex/config.toml")
_OVERRIDE_FLAGS = ("-c", "--config")
_STATUS_SECONDS = 10


@dataclass(frozen=True)
class Codex:
    key: str
    route: Route

    @classmethod
    def plan(
        cls, command: Sequence[str], environ: Mapping[str, str], routes: Routes, openai: Route | None
    ) -> Self | None:
        settings = _settings(command, environ)
        provider = "oss" if "--oss" in command else settings.get("model_provider", "openai")
        key = "openai_base_url" if provider == "openai" else f"model_providers.{provider}.base_url"
        if url := settings.get(key):
            route = routes.through("codex", url, f"Codex's {key}")
        elif provider != "openai":
            routes.warnings.append(f"Codex is not guarded: its provider {provider!r} has no base_url set.")
            return None
        elif _uses_chatgpt(command, environ):
            route = routes.through("codex", _CHATGPT_BACKEND)  # The only place that takes such a sign-in.
        else:
            route = openai
        return cls(key, route) if route else None

    def command(self, command: Sequence[str], mount: Mount, _scratch: Callable[[], Path]) -> list[str]:
        # After the user's own overrides, since the last one wins.
        place = max((option.end for option in find_options(command, *_OVERRIDE_FLAGS)), default=1)
        override = f"{self.key}={json.dumps(mount.url(self.route), ensure_ascii=False)}"
        return [*command[:place], "-c", override, *command[place:]]


def _settings(command: Sequence[str], environ: Mapping[str, str]) -> dict[str, str]:
    """Codex's text settings by dotted key, from its files, its profile and its command line."""
    home = Path(environ.get("CODEX_HOME") or Path.home() / ".codex")
    settings = _read(_SYSTEM_CONFIG)
    if "--ignore-user-config" not in command:
        settings |= _read(home / "config.toml")
    overrides: dict[str, str] = {}
    for option in find_options(command, *_OVERRIDE_FLAGS):
        key, _, value = (part.strip() for part in option.value.partition("="))
        overrides |= _parse(f"{key}={value}") or {key: value}  # What is not TOML is a plain string.
    named = [option.value for option in find_options(command, "-p", "--profile")]
    if profile := named[-1] if named else (settings | overrides).get("profile"):
        table = f"profiles.{profile}."
        settings |= {key.removeprefix(table): it for key, it in settings.items() if key.startswith(table)}
        settings |= _read(home / f"{profile}.config.toml")
    return settings | overrides


def _read(path: Path) -> dict[str, str]:
    try:
        return _parse(path.read_text("utf-8", "replace"))
    except OSError:
        return {}


def _parse(text: str) -> dict[str, str]:
    try:
        return _flatten(tomllib.loads(text))
    except tomllib.TOMLDecodeError:
        return {}  # Codex explains its own mistakes.


def _flatten(table: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= _flatten(value, f"{prefix}{key}.")
        elif isinstance(value, str):
            flat[prefix + key] = value
    return flat


def _uses_chatgpt(command: Sequence[str], environ: Mapping[str, str]) -> bool:
    """Codex is asked, because the sign-in may be in a keyring, and is not ours to read."""
    if environ.get("CODEX_API_KEY") and {"exec", "e", "review"} & set(command):
        return False
    try:
        status = subprocess.run(
            [shutil.which(command[0]) or command[0], "login", "status"],
            env=environ,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_STATUS_SECONDS,
        )
    except (OSError, subprocess.SubprocessError):
        return False
    return b"using ChatGPT" in status.stdout + status.stderr
