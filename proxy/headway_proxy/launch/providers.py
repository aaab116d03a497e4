"""The variables in which the providers' clients look for a base URL, and the route that each is given."""

import json
import re
import socket
import sys
from collections import ChainMap
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

from dotenv.parser import parse_stream

from headway_proxy.config import Upstream
from headway_proxy.launch.bedrock import ANTHROPIC_VARIABLE, AWS_VARIABLE, LITELLM_VARIABLE, Bedrock
from headway_proxy.launch.routes import Route, Routes

OPENAI_BASE_URL, ANTHROPIC_BASE_URL = "OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"
GEMINI_BASE_URL = "GOOGLE_GEMINI_BASE_URL"

_OPENAI_API_BASE, _OLLAMA_HOST, _XAI_API_BASE = "OPENAI_API_BASE", "OLLAMA_HOST", "XAI_API_BASE"
_ANTHROPIC, _OLLAMA = "https://api.anthropic.com", "http://127.0.0.1:11434"
_ANTHROPIC_ALIASES = ("ANTHROPIC_API_URL", "ANTHROPIC_API_BASE")
_ANTHROPIC_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
_MAY_SEND_A_GATEWAYS_KEY = (*_ANTHROPIC_ALIASES, "ANTHROPIC_CUSTOM_HEADERS")
_WITHOUT_PROFILES = ("codex", "gemini", "opencode")
_DOTENV_FILES = (".gemini/.env", ".env.local", ".env")
_LANGSMITH = ("LANGSMITH_GATEWAY",)


@dataclass(frozen=True)
class _Provider:
    name: str
    origin: str | None  # None if every customer has their own.
    variables: tuple[str, ...]  # All are set. One that was not follows the first that was.
    version: str = ""  # What their clients expect the base URL to end with.
    aliases: tuple[str, ...] = ()  # Other libraries' variables, which are redirected only if they are set.
    unless: tuple[str, ...] = ()  # Settings that ours would outrank, so beside them ours are not added.

    @property
    def default(self) -> str | None:
        return self.origin and self.origin + self.version


# A provider has a row for each set of clients that agree on where their calls go.
_PROVIDERS = (
    _Provider("openai", "https://api.openai.com", (OPENAI_BASE_URL, _OPENAI_API_BASE), "/v1"),
    _Provider("anthropic", _ANTHROPIC, (ANTHROPIC_BASE_URL,), aliases=_ANTHROPIC_ALIASES),
    _Provider(
        "gemini", "https://generativelanguage.googleapis.com", (GEMINI_BASE_URL,), "", ("GEMINI_API_BASE",)
    ),
    _Provider("azure", None, ("AZURE_OPENAI_ENDPOINT",), aliases=("AZURE_API_BASE",)),
    _Provider("bedrock", "by region", (AWS_VARIABLE,)),
    _Provider("bedrock", "by region", (ANTHROPIC_VARIABLE,)),
    _Provider("bedrock", None, (LITELLM_VARIABLE,)),
    _Provider("ollama", _OLLAMA, (_OLLAMA_HOST,)),
    # Pydantic AI takes the alias for a sign that Ollama is there, and wants a /v1 that LangChain.js does not.
    _Provider("ollama", _OLLAMA, ("OLLAMA_API_BASE",), aliases=("OLLAMA_BASE_URL",)),
    _Provider("openrouter", "https://openrouter.ai", ("OPENROUTER_API_BASE",), "/api/v1", unless=_LANGSMITH),
    _Provider("openrouter", "https://openrouter.ai", ("OPENROUTER_BASE_URL",), "/api/v1"),
    _Provider("groq", "https://api.groq.com", ("GROQ_BASE_URL",)),
    _Provider(
        "groq", "https://api.groq.com", ("GROQ_API_BASE",), "/openai/v1", (), ("GROQ_BASE_URL", *_LANGSMITH)
    ),
    # LiteLLM's default, which LangChain also needs for strict tools. It serves all that /v1 does.
    _Provider("deepseek", "https://api.deepseek.com", ("DEEPSEEK_API_BASE",), "/beta", unless=_LANGSMITH),
    _Provider("mistral", "https://api.mistral.ai", ("MISTRAL_BASE_URL",), "/v1", unless=_LANGSMITH),
    _Provider("mistral", "https://api.mistral.ai", ("MISTRAL_API_BASE",), "/v1"),
    # The one that LiteLLM's chat reads, whatever its name says.
    _Provider(
        "mistral", "https://api.mistral.ai", ("MISTRAL_AZURE_API_BASE",), "/v1", (), ("MISTRAL_API_BASE",)
    ),
    _Provider("xai", "https://api.x.ai", (_XAI_API_BASE,), "/v1", unless=_LANGSMITH),
)

# Clients of one variable differ on whether it holds the API's version. A pattern, and what replaces it.
_PATH_REPAIRS = {
    "anthropic": (r"^(?=/(?:messages|models|files|skills)(?:[/?]|$))", "/v1"),  # The Vercel AI SDK.
    "openrouter": (r"/v1(?=/alpha/)|/api/v1(?=/api/v1/)", ""),  # LiteLLM, apart from chat.
    "groq": (r"/openai/v1(?=/openai/v1/)", ""),  # LangChain.
    "mistral": (r"/v1(?=/v1/)", ""),  # LiteLLM, apart from chat.
    "xai": (r"/v1(?=/v1/)", ""),  # The same.
}


def route_providers(
    routes: Routes,
    environ: Mapping[str, str],
    in_file: Mapping[str, str],
    program: str,
    bedrock: Bedrock,
    *,
    forward: bool,
) -> dict[str, Route]:
    """The route for each variable to set. `in_file` holds those that the command may load for itself."""
    left, environ = set(bedrock.left_alone), dict(environ)
    if environ.get("AWS_ENDPOINT_URL"):  # For every service.
        environ.setdefault(AWS_VARIABLE, environ["AWS_ENDPOINT_URL"])
    if in_file.get("AWS_ENDPOINT_URL"):
        in_file = {AWS_VARIABLE: in_file["AWS_ENDPOINT_URL"], **in_file}
    if environ.get(_OLLAMA_HOST):
        environ[_OLLAMA_HOST] = _ollama_url(environ[_OLLAMA_HOST])
    # `ollama serve` listens where this says, so a command that starts its own server must keep it.
    if not routes.configured("ollama") and _is_free_here(environ.get(_OLLAMA_HOST) or _OLLAMA):
        left.add(_OLLAMA_HOST)
    if forward and not routes.configured("xai"):
        left.add(_XAI_API_BASE)  # Its host would be intercepted, and xAI's own SDK speaks gRPC to it.

    routed: dict[str, Route] = {}
    for provider in _PROVIDERS:
        if provider.name == "bedrock" and provider.origin:
            provider = replace(provider, origin=bedrock.origin)
        if left.isdisjoint(provider.variables):
            found = _route_provider(provider, routes, environ, in_file, program)
            _repair_paths(provider, routes, found.values())
            routed |= found
    uses_azure = any(re.match("AZURE_OPENAI_|OPENAI_API_VERSION", name) for name in (*environ, *in_file))
    if (uses_azure or "azure" in routes.upstreams) and not environ.get(_OPENAI_API_BASE):
        routed.pop(_OPENAI_API_BASE, None)  # LangChain's Azure client takes it for its own, and raises.
    return routed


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
        versioned = routes.configured(provider.name, "/v1") or route
        return dict.fromkeys(provider.variables, route) | {
            name: versioned if environ[name].rstrip("/").endswith("/v1") else route
            for name in given
            if name in provider.aliases
        }
    found = {name: routes.through(provider.name, environ[name], name) for name in given}
    leader = next((name for name in provider.variables if name in found), None)
    hidden = [
        name for name in provider.variables if in_file.get(name, "").rstrip("/") not in ("", provider.default)
    ]
    outranked = [name for name in provider.unless if environ.get(name) or in_file.get(name)]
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
    elif provider.default and not outranked:
        route = routes.through(provider.name, provider.default)
    return {name: each for name, each in (dict.fromkeys(provider.variables, route) | found).items() if each}


class _RepairingUpstream(Upstream):
    provider: str

    def completed(self, target: str) -> str:
        base = urlsplit(self.url).path.rstrip("/")
        repaired = re.sub(*_PATH_REPAIRS[self.provider], base + target, count=1)
        return repaired.removeprefix(base) if repaired.startswith(base) else target


def _repair_paths(provider: _Provider, routes: Routes, used: Collection[Route]) -> None:
    """A gateway that a variable names gets each path as it always did."""
    for name in {route.upstream for route in used} if provider.name in _PATH_REPAIRS else ():
        upstream = routes.upstreams[name]
        if type(upstream) is Upstream and (
            upstream.url == provider.origin or routes.configured(provider.name)
        ):
            routes.upstreams[name] = _RepairingUpstream.model_construct(
                **dict(upstream), provider=provider.name
            )


def _ollama_url(host: str) -> str:
    """As Ollama reads OLLAMA_HOST: the scheme and the port may be left out, and 0.0.0.0 is this machine."""
    host = host.strip()
    if host == "ollama.com":
        return "https://ollama.com"
    scheme, _, rest = host.rpartition("://")
    authority, slash, path = rest.partition("/")
    authority = re.sub(r"^(?:0\.0\.0\.0|\[::\])?(?=:\d+$|$)", "127.0.0.1", authority)
    port = "" if scheme or re.search(r":\d+$", authority) else ":11434"
    return f"{scheme or 'http'}://{authority}{port}{slash}{path}"


def _is_free_here(url: str) -> bool:
    """Whether a server could start at this address. It is only bound, so nothing is called."""
    with suppress(OSError, ValueError):
        parts = urlsplit(url)
        host = (parts.hostname or "").replace("localhost", "127.0.0.1")
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            socket.inet_pton(probe.family, host)  # A name would have to be looked up.
            # On Linux, only a listener then stands in the way. Elsewhere, not even one would.
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, sys.platform == "linux")
            probe.bind((host, parts.port or 80))
            return True
    return False


class _ProfileGateway(Upstream):
    """A client that is given a key or a token ignores its Anthropic profile, and means Anthropic's host."""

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


def _route_by_profile(
    routes: Routes, environ: Mapping[str, str], in_file: Mapping[str, str], program: str
) -> Route | None:
    """Our variable outranks every profile's URL, so it is set only if the one in use can be told."""
    urls, used = _profile_urls({**in_file, **environ}), _profile_in_use(environ)
    gateway = next((name for name in (used, *urls) if urls.get(name or "", _ANTHROPIC) != _ANTHROPIC), None)
    if gateway is None or program in _WITHOUT_PROFILES or (program == "claude" and gateway != used):
        return routes.through("anthropic", _ANTHROPIC)
    # Code may name another profile, a .env may hold a key, and Claude Code has a sign-in of its own.
    is_plain = program != "claude" and (environ.get("ANTHROPIC_PROFILE") or len(set(urls.values())) == 1)
    is_plain = is_plain and not any(
        environ.get(name) or in_file.get(name) for name in _MAY_SEND_A_GATEWAYS_KEY
    )
    if is_plain and used and used in urls and used == _profile_in_use({**in_file, **environ}):
        return _follow_profile(routes, used, urls[used], _credentials_file({**in_file, **environ}, used))
    routes.warnings.append(
        f"Anthropic's profile {gateway!r} has a base_url of its own, and the command may or may not use it,"
        f" so calls to Anthropic are not guarded. Export {ANTHROPIC_BASE_URL} to say where they go."
    )
    return None


def _follow_profile(routes: Routes, name: str, url: str, credentials: Path) -> Route | None:
    route = routes.through("anthropic", url, f"The base_url of Anthropic's profile {name!r}")
    if route and url != _ANTHROPIC and (own := routes.through("anthropic", _ANTHROPIC)):
        settings = dict(routes.upstreams[route.upstream])
        routes.upstreams[own.upstream] = _RepairingUpstream.model_construct(
            None, **settings | {"url": _ANTHROPIC, "provider": "anthropic"}
        )
        routes.upstreams[route.upstream] = _ProfileGateway.model_construct(
            **settings, base_path=route.rest, own_host=own.upstream, credentials=credentials
        )
    return route


def _credentials_file(environ: Mapping[str, str], profile: str) -> Path:
    return _profile_folder(environ) / "credentials" / f"{profile}.json"


def _profile_urls(environ: Mapping[str, str]) -> dict[str, str]:
    """Where each profile of Anthropic's SDKs sends its token."""
    urls = {}
    with suppress(OSError):
        for path in sorted((_profile_folder(environ) / "configs").glob("*.json")):
            with suppress(OSError, ValueError, AttributeError):  # The SDK explains its own mistakes.
                urls[path.stem] = str(json.loads(path.read_bytes()).get("base_url") or _ANTHROPIC).rstrip("/")
    return urls


def _profile_in_use(environ: Mapping[str, str]) -> str | None:
    """That of a client whose code names no credential, in the SDKs' order."""
    if any(environ.get(name) for name in _ANTHROPIC_KEYS):
        return None
    if named := environ.get("ANTHROPIC_PROFILE"):
        return named
    if environ.get("ANTHROPIC_FEDERATION_RULE_ID"):
        return None
    with suppress(OSError):
        return (_profile_folder(environ) / "active_config").read_text("utf-8", "replace").strip() or "default"
    return "default"


def _profile_folder(environ: Mapping[str, str]) -> Path:
    if named := environ.get("ANTHROPIC_CONFIG_DIR"):
        return Path(named)
    if sys.platform == "win32":
        return Path(environ.get("APPDATA") or Path.home() / "AppData/Roaming") / "Anthropic"
    return Path.home() / ".config/anthropic"
