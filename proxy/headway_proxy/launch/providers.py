"""The variables in which the providers' SDKs look for a base URL."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from headway_proxy.launch.routes import Route, Routes

OPENAI_BASE_URL, ANTHROPIC_BASE_URL = "OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"
_OPENAI_API_BASE = "OPENAI_API_BASE"
_DOTENV_LINE = re.compile(r"^[ \t]*(?:export[ \t]+)?(\w+)[ \t]*=[ \t]*[\"']?([^\s\"'#]+)", re.MULTILINE)


@dataclass(frozen=True)
class _Provider:
    name: str
    origin: str | None  # None if every customer has their own.
    variables: tuple[str, ...]  # All are set. One that was not follows the first that was.
    aliases: tuple[str, ...] = ()  # Other libraries' variables, which are redirected only if they are set.
    version: str = ""  # What the SDK expects the base URL to end with.

    @property
    def default(self) -> str | None:
        return self.origin and self.origin + self.version


_PROVIDERS = (
    _Provider("openai", "https://api.openai.com", (OPENAI_BASE_URL, _OPENAI_API_BASE), version="/v1"),
    _Provider(
        "anthropic",
        "https://api.anthropic.com",
        (ANTHROPIC_BASE_URL,),
        ("ANTHROPIC_API_URL", "ANTHROPIC_API_BASE"),
    ),
    _Provider(
        "gemini",
        "https://generativelanguage.googleapis.com",
        ("GOOGLE_GEMINI_BASE_URL",),
        ("GEMINI_API_BASE",),
    ),
    _Provider("azure", None, ("AZURE_OPENAI_ENDPOINT",), ("AZURE_API_BASE",)),
)


def route_providers(routes: Routes, environ: Mapping[str, str], dotenv: Path | None) -> dict[str, Route]:
    """The route for each variable to set. `dotenv` is a file that the command may load its own from."""
    in_file = _read_dotenv(dotenv) if dotenv else {}
    routed: dict[str, Route] = {}
    for provider in _PROVIDERS:
        routed |= _route_provider(provider, routes, environ, in_file)
    uses_azure = any(re.match("AZURE_OPENAI_|OPENAI_API_VERSION", name) for name in (*environ, *in_file))
    if (uses_azure or "azure" in routes.upstreams) and not environ.get(_OPENAI_API_BASE):
        routed.pop(_OPENAI_API_BASE, None)  # LangChain's Azure client takes it for its own, and raises.
    return routed


def _route_provider(
    provider: _Provider, routes: Routes, environ: Mapping[str, str], in_file: Mapping[str, str]
) -> dict[str, Route]:
    known = (*provider.variables, *provider.aliases)
    given = [name for name in known if environ.get(name, "").strip()]
    if route := routes.configured(provider.name, provider.version):
        return dict.fromkeys((*provider.variables, *given), route)
    found = {name: routes.through(provider.name, environ[name], name) for name in given}
    leader = next((name for name in provider.variables if name in found), None)
    hidden = [
        name for name in provider.variables if in_file.get(name, "").rstrip("/") not in ("", provider.default)
    ]
    if leader:
        route = found[leader]
    elif hidden:
        # Ours would hide the file's value and send the gateway's key to the provider. Nor can the file be
        # followed: the command may never load it, and it may have come with someone else's repository.
        routes.warnings.append(
            f".env sets {hidden[0]}, so it is left as it is and its calls are not guarded. Export it first."
        )
    elif provider.default:
        route = routes.through(provider.name, provider.default)
    return {name: each for name, each in (dict.fromkeys(provider.variables, route) | found).items() if each}


def _read_dotenv(path: Path) -> dict[str, str]:
    try:
        return dict(_DOTENV_LINE.findall(path.read_text("utf-8-sig", "replace"))) if path.is_file() else {}
    except OSError:
        return {}
