"""The variables in which the providers' SDKs look for a base URL."""

import json
import re
import sys
from collections import ChainMap
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from dotenv.parser import parse_stream

from headway_proxy.config import Upstream
from headway_proxy.launch.routes import Route, Routes

# What Anthropic's clients do when ANTHROPIC_BASE_URL is not set, and must go on doing once it is.

ORIGIN = "https://api.anthropic.com"

_UNVERSIONED = re.compile(r"/(?:messages|models|files|skills)(?:[/?]|$)")
_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")


class AnthropicHost(Upstream):
    """The official SDKs add /v1 to any base URL. The Vercel AI SDK adds it only to Anthropic's own."""

    def completed(self, target: str) -> str:
        return f"/v1{target}" if _UNVERSIONED.match(target) else target


class ProfileGateway(Upstream):
    """A client that is given a key or a token ignores the profile, and means Anthropic's own host."""

    base_path: str
    own_host: str  # The name of that upstream.
    credentials: Path

    def diverted(self, path: str, headers: Mapping[str, str]) -> tuple[str, str] | None:
        key = (headers.get("Authorization") or headers.get("X-Api-Key", "")).rpartition(" ")[2]
        if not key or "oauth-" in headers.get("anthropic-beta", ""):  # The SDKs so mark a profile's token.
            return None
        with suppress(OSError):  # It is read each time, since tokens are renewed.
            if f'"{key}"' in self.credentials.read_text("utf-8", "replace"):
                return None
        return self.own_host, path.removeprefix(self.base_path)


def credentials_file(environ: Mapping[str, str], profile: str) -> Path:
    return _folder(environ) / "credentials" / f"{profile}.json"


def profile_urls(environ: Mapping[str, str]) -> dict[str, str]:
    """Where each of the SDKs' profiles sends its token."""
    urls = {}
    with suppress(OSError):
        for path in sorted((_folder(environ) / "configs").glob("*.json")):
            with suppress(OSError, ValueError, AttributeError):  # The SDK explains its own mistakes.
                urls[path.stem] = str(json.loads(path.read_bytes()).get("base_url") or ORIGIN).rstrip("/")
    return urls


def profile_in_use(environ: Mapping[str, str]) -> str | None:
    """That of a client whose code names no credential, in the SDKs' order."""
    if any(environ.get(name) for name in _KEYS):
        return None
    if named := environ.get("ANTHROPIC_PROFILE"):
        return named
    if environ.get("ANTHROPIC_FEDERATION_RULE_ID"):
        return None
    with suppress(OSError):
        return (_folder(environ) / "active_config").read_text("utf-8", "replace").strip() or "default"
    return "default"


def _folder(environ: Mapping[str, str]) -> Path:
    if named := environ.get("ANTHROPIC_CONFIG_DIR"):
        return Path(named)
    if sys.platform == "win32":
        return Path(environ.get("APPDATA") or Path.home() / "AppData/Roaming") / "Anthropic"
    return Path.home() / ".config/anthropic"


# The variables in which the providers' SDKs look for a base URL.

OPENAI_BASE_URL, ANTHROPIC_BASE_URL = "OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"
GEMINI_BASE_URL = "GOOGLE_GEMINI_BASE_URL"
_OPENAI_API_BASE = "OPENAI_API_BASE"
_ANTHROPIC_ALIASES = ("ANTHROPIC_API_URL", "ANTHROPIC_API_BASE")
_MAY_SEND_A_GATEWAYS_KEY = (*_ANTHROPIC_ALIASES, "ANTHROPIC_CUSTOM_HEADERS")
_WITHOUT_PROFILES = ("codex", "gemini", "opencode")
_DOTENV_FILES = (".gemini/.env", ".env.local", ".env")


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
    _Provider("anthropic", ORIGIN, (ANTHROPIC_BASE_URL,), _ANTHROPIC_ALIASES),
    _Provider(
        "gemini",
        "https://generativelanguage.googleapis.com",
        (GEMINI_BASE_URL,),
        ("GEMINI_API_BASE",),
    ),
    _Provider("azure", None, ("AZURE_OPENAI_ENDPOINT",), ("AZURE_API_BASE",)),
)


def route_providers(
    routes: Routes, environ: Mapping[str, str], in_file: Mapping[str, str], program: str
) -> dict[str, Route]:
    """The route for each variable to set. `in_file` holds those that the command may load for itself."""
    routed: dict[str, Route] = {}
    for provider in _PROVIDERS:
        routed |= _route_provider(provider, routes, environ, in_file, program)
    if (route := routed.get(ANTHROPIC_BASE_URL)) and route.rest in ("", "/"):
        upstream = routes.upstreams[route.upstream]
        if upstream.url == ORIGIN or (routes.configured("anthropic") and upstream.url.count("/") == 2):
            routes.upstreams[route.upstream] = AnthropicHost.model_construct(**dict(upstream))
    uses_azure = any(re.match("AZURE_OPENAI_|OPENAI_API_VERSION", name) for name in (*environ, *in_file))
    if (uses_azure or "azure" in routes.upstreams) and not environ.get(_OPENAI_API_BASE):
        routed.pop(_OPENAI_API_BASE, None)  # LangChain's Azure client takes it for its own, and raises.
    return routed


def _route_provider(
    provider: _Provider,
    routes: Routes,
    environ: Mapping[str, str],
    in_file: Mapping[str, str],
    program: str,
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
            f"A .env sets {hidden[0]}, so it is left as it is and its calls are not guarded. Export it first."
        )
    elif provider.name == "anthropic":
        route = _route_by_profile(routes, environ, in_file, program)
    elif provider.default:
        route = routes.through(provider.name, provider.default)
    return {name: each for name, each in (dict.fromkeys(provider.variables, route) | found).items() if each}


def _route_by_profile(
    routes: Routes, environ: Mapping[str, str], in_file: Mapping[str, str], program: str
) -> Route | None:
    """Our variable outranks every profile's URL, so it is set only if the one in use can be told."""
    urls, used = profile_urls({**in_file, **environ}), profile_in_use(environ)
    gateway = next((name for name in (used, *urls) if urls.get(name or "", ORIGIN) != ORIGIN), None)
    if gateway is None or program in _WITHOUT_PROFILES or (program == "claude" and gateway != used):
        return routes.through("anthropic", ORIGIN)
    # Code may name another profile, a .env may hold a key, and Claude Code has a sign-in of its own.
    is_plain = program != "claude" and (environ.get("ANTHROPIC_PROFILE") or len(set(urls.values())) == 1)
    is_plain = is_plain and not any(
        environ.get(name) or in_file.get(name) for name in _MAY_SEND_A_GATEWAYS_KEY
    )
    if is_plain and used and used in urls and used == profile_in_use({**in_file, **environ}):
        return _follow_profile(routes, used, urls[used], credentials_file({**in_file, **environ}, used))
    routes.warnings.append(
        f"Anthropic's profile {gateway!r} has a base_url of its own, and the command may or may not use it,"
        f" so calls to Anthropic are not guarded. Export {ANTHROPIC_BASE_URL} to say where they go."
    )
    return None


def _follow_profile(routes: Routes, name: str, url: str, credentials: Path) -> Route | None:
    route = routes.through("anthropic", url, f"The base_url of Anthropic's profile {name!r}")
    if route and url != ORIGIN and (own := routes.through("anthropic", ORIGIN)):
        settings = dict(routes.upstreams[route.upstream])
        routes.upstreams[own.upstream] = AnthropicHost.model_construct(None, **settings | {"url": ORIGIN})
        routes.upstreams[route.upstream] = ProfileGateway.model_construct(
            **settings, base_path=route.rest, own_host=own.upstream, credentials=credentials
        )
    return route


def dotenv_variables() -> dict[str, str]:
    """Those in the files that loaders look for, from this folder up and then at home. The nearest wins."""
    try:
        folders = [Path.cwd(), *Path.cwd().parents, Path.home()]
    except (OSError, RuntimeError):
        return {}
    return dict(ChainMap(*(_read_dotenv(folder / name) for folder in folders for name in _DOTENV_FILES)))


def _read_dotenv(path: Path) -> dict[str, str]:
    """`dotenv_values` would log a warning for each line of another loader's dialect."""
    with suppress(OSError):
        if path.is_file():  # Reading a pipe would wait, or take its content from the command.
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                return {line.key: line.value for line in parse_stream(file) if line.key and line.value}
    return {}
