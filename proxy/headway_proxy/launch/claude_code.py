"""Claude Code obeys ANTHROPIC_BASE_URL unless its settings have one, which `--settings` then outranks."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from headway_proxy.launch.arguments import find_options
from headway_proxy.launch.providers import ANTHROPIC_BASE_URL
from headway_proxy.launch.routes import Mount, Route, Routes

_PROJECT_FILES = (Path(".claude/settings.local.json"), Path(".claude/settings.json"))
_CLOUDS = ("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY")


@dataclass(frozen=True)
class ClaudeCode:
    settings: Mapping[str, Any]  # Those of the user's own `--settings`, since only the last flag counts.
    route: Route

    @classmethod
    def plan(cls, command: Sequence[str], environ: Mapping[str, str], routes: Routes) -> Self | None:
        flags = find_options(command, "--settings")
        given = _read(flags[-1].value) if flags else {}
        if given is None:
            return None  # Claude Code explains its own mistakes.
        user_file = Path(environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude") / "settings.json"
        layers = {"--settings": _variables(given)} | {
            str(path): _variables(_read(str(path))) for path in _files(command, user_file)
        }
        for name in _CLOUDS:
            value = next((each[name] for each in (*layers.values(), environ) if name in each), "")
            if value.lower() in ("1", "true"):
                routes.warnings.append(f"Claude Code is not guarded while {name} is set.")
                return None
        source = next((name for name, each in layers.items() if each.get(ANTHROPIC_BASE_URL)), None)
        if source is None:
            return None
        url = layers[source][ANTHROPIC_BASE_URL]
        route = routes.configured("anthropic")
        own = (environ.get(ANTHROPIC_BASE_URL), _variables(_read(str(user_file))).get(ANTHROPIC_BASE_URL))
        if route is None and source != "--settings" and url not in own:
            # Following it would send the user's key there before Claude Code asks to trust the folder.
            routes.warnings.append(
                f"Claude Code is not guarded: the project's {source} sets {ANTHROPIC_BASE_URL}."
                " If you trust that URL, export it first."
            )
            return None
        route = route or routes.through("anthropic", url, f"{ANTHROPIC_BASE_URL} in {source}")
        return cls(given, route) if route else None

    def command(self, command: Sequence[str], mount: Mount, scratch: Callable[[], Path]) -> list[str]:
        variables = _variables(self.settings) | {ANTHROPIC_BASE_URL: mount.url(self.route)}
        path = scratch() / "claude-settings.json"  # Not inline, where others could read its secrets in `ps`.
        path.write_text(json.dumps({**self.settings, "env": variables}))
        flags = find_options(command, "--settings")
        start, end = (flags[-1].start, flags[-1].end) if flags else (1, 1)
        return [*command[:start], "--settings", str(path), *command[end:]]


def _files(command: Sequence[str], user_file: Path) -> list[Path]:
    """The settings files in use, strongest first."""
    files = dict(zip(("local", "project", "user"), (*_PROJECT_FILES, user_file), strict=True))
    chosen = find_options(command, "--setting-sources")
    return [path for source, path in files.items() if not chosen or source in chosen[-1].value]


def _read(json_or_path: str) -> dict[str, Any] | None:
    try:
        is_json = json_or_path.lstrip().startswith("{")
        settings = json.loads(json_or_path if is_json else Path(json_or_path).read_bytes())
    except (OSError, ValueError):
        return None
    return settings if isinstance(settings, dict) else None


def _variables(settings: Mapping[str, Any] | None) -> dict[str, str]:
    variables = (settings or {}).get("env")
    if not isinstance(variables, dict):
        return {}
    return {name: value if isinstance(value, str) else json.dumps(value) for name, value in variables.items()}
