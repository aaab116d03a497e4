"""Coding CLIs that a base-URL variable alone does not redirect: Claude Code, Codex and Gemini CLI."""

import json
import re
import shutil
import subprocess
import tomllib
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from headway_proxy.launch.bedrock import ANTHROPIC_VARIABLE, Bedrock
from headway_proxy.launch.providers import ANTHROPIC_BASE_URL
from headway_proxy.launch.routes import Mount, Route, Routes

_CLAUDE_PROJECT_FILES = (Path(".claude/settings.local.json"), Path(".claude/settings.json"))
_CLAUDE_CLOUDS = tuple(f"CLAUDE_CODE_USE_{name}" for name in ("BEDROCK", "MANTLE", "VERTEX", "FOUNDRY"))

_CHATGPT_BACKEND = "https://chatgpt.com/backend-api/codex"
_CODEX_SYSTEM_CONFIG = Path("/etc/codex/config.toml")
_CODEX_OVERRIDE_FLAGS = ("-c", "--config")
_CODEX_STATUS_TIMEOUT = 10

# Not parsed, since the file may have comments.
_GEMINI_AUTH_CHOICE = re.compile(rb'"selected(?:Auth)?Type"\s*:\s*"[^"]')
_GEMINI_OTHER_AUTH = ("GOOGLE_GENAI_USE_GCA", "GOOGLE_GENAI_USE_VERTEXAI")


@dataclass(frozen=True)
class ClaudeCode:
    """It obeys the base-URL variables unless its settings have one, which `--settings` then outranks."""

    settings: Mapping[str, Any]  # Those of the user's own `--settings`, since only the last flag counts.
    variable: str
    route: Route

    @classmethod
    def plan(
        cls, command: Sequence[str], environ: Mapping[str, str], routes: Routes, bedrock: Bedrock
    ) -> Self | None:
        layers = _claude_layers(command, environ)
        if (given := layers["--settings"]) is None:
            return None  # Claude Code explains its own mistakes.
        variables = {**environ, **claude_settings(command, environ)["env"]}
        upstream, variable = "anthropic", ANTHROPIC_BASE_URL
        for name in (name for name in _CLAUDE_CLOUDS if variables.get(name, "").lower() in ("1", "true")):
            if name != "CLAUDE_CODE_USE_BEDROCK":
                routes.warnings.append(f"Claude Code is not guarded while {name} is set.")
                return None
            upstream, variable = "bedrock", ANTHROPIC_VARIABLE
        source = next((name for name, each in layers.items() if _env_of(each).get(variable)), None)
        if source is None or variable in bedrock.left_alone:
            return None
        url, route = _env_of(layers[source])[variable], routes.configured(upstream)
        own = (environ.get(variable), _env_of(_read_json(str(_claude_user_file(environ)))).get(variable))
        if route is None and source != "--settings" and url not in own:
            # Following it would send the user's key there before Claude Code asks to trust the folder.
            routes.warnings.append(
                f"Claude Code is not guarded: the project's {source} sets {variable}."
                " If you trust that URL, export it first."
            )
            return None
        route = route or routes.through(upstream, url, f"{variable} in {source}")
        return cls(given, variable, route) if route else None

    def command(self, command: Sequence[str], mount: Mount, scratch: Callable[[], Path]) -> list[str]:
        variables = _env_of(self.settings) | {self.variable: mount.url(self.route)}
        path = scratch() / "claude-settings.json"  # Not inline, where others could read its secrets in `ps`.
        path.write_text(json.dumps({**self.settings, "env": variables}))
        flags = _find_options(command, "--settings")
        start, end = (flags[-1].start, flags[-1].end) if flags else (1, 1)
        return [*command[:start], "--settings", str(path), *command[end:]]


@dataclass(frozen=True)
class Codex:
    """It reads no base-URL variable, so it is redirected by a `-c` override on its command line."""

    key: str
    route: Route

    @classmethod
    def plan(
        cls, command: Sequence[str], environ: Mapping[str, str], routes: Routes, openai: Route | None
    ) -> Self | None:
        settings = _codex_settings(command, environ)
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
        place = max((option.end for option in _find_options(command, *_CODEX_OVERRIDE_FLAGS)), default=1)
        override = f"{self.key}={json.dumps(mount.url(self.route), ensure_ascii=False)}"
        return [*command[:place], "-c", override, *command[place:]]


def claude_settings(command: Sequence[str], environ: Mapping[str, str]) -> dict[str, Any]:
    """Claude Code's settings, merged. Their `env` outranks its environment."""
    layers = [layer for layer in _claude_layers(command, environ).values() if layer]
    return {**ChainMap(*layers), "env": dict(ChainMap(*map(_env_of, layers)))}


def gemini_auth_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """Name the sign-in that Gemini CLI would have chosen.

    It takes any base URL for a gateway's sign-in, which it then rejects with status 41. Any command may
    start it, so every command gets this.
    """
    if not environ.get("GEMINI_API_KEY") or any(environ.get(name) == "true" for name in _GEMINI_OTHER_AUTH):
        return {}
    home = Path(environ.get("GEMINI_CLI_HOME") or Path.home())
    try:
        if _GEMINI_AUTH_CHOICE.search((home / ".gemini/settings.json").read_bytes()):
            return {}
    except OSError:
        pass
    return {"GEMINI_CLI_AUTH_OVERRIDE": "gemini-api-key"}


def _claude_layers(command: Sequence[str], environ: Mapping[str, str]) -> dict[str, dict[str, Any] | None]:
    """The settings in use by their source, strongest first. None for those that cannot be read."""
    flags, chosen = _find_options(command, "--settings"), _find_options(command, "--setting-sources")
    files = zip(
        ("local", "project", "user"), (*_CLAUDE_PROJECT_FILES, _claude_user_file(environ)), strict=True
    )
    return {"--settings": _read_json(flags[-1].value) if flags else {}} | {
        str(path): _read_json(str(path)) for source, path in files if not chosen or source in chosen[-1].value
    }


def _claude_user_file(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude") / "settings.json"


def _read_json(json_or_path: str) -> dict[str, Any] | None:
    try:
        is_json = json_or_path.lstrip().startswith("{")
        settings = json.loads(json_or_path if is_json else Path(json_or_path).read_bytes())
    except (OSError, ValueError):
        return None
    return settings if isinstance(settings, dict) else None


def _env_of(settings: Mapping[str, Any] | None) -> dict[str, str]:
    variables = (settings or {}).get("env")
    if not isinstance(variables, dict):
        return {}
    return {name: value if isinstance(value, str) else json.dumps(value) for name, value in variables.items()}


def _codex_settings(command: Sequence[str], environ: Mapping[str, str]) -> dict[str, str]:
    """Codex's text settings by dotted key, from its files, its profile and its command line."""
    home = Path(environ.get("CODEX_HOME") or Path.home() / ".codex")
    settings = _read_toml(_CODEX_SYSTEM_CONFIG)
    if "--ignore-user-config" not in command:
        settings |= _read_toml(home / "config.toml")
    overrides: dict[str, str] = {}
    for option in _find_options(command, *_CODEX_OVERRIDE_FLAGS):
        key, _, value = (part.strip() for part in option.value.partition("="))
        overrides |= _parse_toml(f"{key}={value}") or {key: value}  # What is not TOML is a plain string.
    named = [option.value for option in _find_options(command, "-p", "--profile")]
    if profile := named[-1] if named else (settings | overrides).get("profile"):
        table = f"profiles.{profile}."
        settings |= {key.removeprefix(table): it for key, it in settings.items() if key.startswith(table)}
        settings |= _read_toml(home / f"{profile}.config.toml")
    return settings | overrides


def _read_toml(path: Path) -> dict[str, str]:
    try:
        return _parse_toml(path.read_text("utf-8", "replace"))
    except OSError:
        return {}


def _parse_toml(text: str) -> dict[str, str]:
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
            timeout=_CODEX_STATUS_TIMEOUT,
        )
    except (OSError, subprocess.SubprocessError):
        return False
    return b"using ChatGPT" in status.stdout + status.stderr


class _Option(NamedTuple):
    value: str
    start: int
    end: int  # Just past its last word.


def _find_options(command: Sequence[str], *flags: str) -> list[_Option]:
    """Each use of the flags before any `--`, written as `-c x`, `-cx`, `--config x` or `--config=x`."""
    found = []
    for index, word in enumerate(command):
        if word == "--":
            break
        for flag in flags:
            if word == flag and index + 1 < len(command):
                found.append(_Option(command[index + 1], index, index + 2))
            elif word.startswith(f"{flag}=" if flag.startswith("--") else flag) and word != flag:
                found.append(_Option(word.removeprefix(flag).removeprefix("="), index, index + 1))
    return found
