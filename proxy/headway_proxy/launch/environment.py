"""The command's environment, apart from base URLs: secrets are removed, and proxy settings adjusted."""

import os
import ssl
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

import certifi
from pydantic import BaseModel, SecretStr

from headway_proxy.config import Config, Upstream

# Whatever they hold, since a flag may have outranked them. The last two name ports that are taken.
_ALWAYS_REMOVED = (
    "HEADWAY_ADMIN_TOKEN",
    "HEADWAY_ADMIN_READ_TOKEN",
    "HEADWAY_SECRET",
    "HEADWAY_STORE",
    "HEADWAY_ADMIN",
    "HEADWAY_LISTEN",
)
_MIN_SECRET_LENGTH = 12  # Characters. A shorter text may lie inside another by chance.

_PROXY_VARIABLES = ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy")
# Each of these replaces a client's roots, so its file must hold them too.
_BUNDLE_VARIABLES = (
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "AWS_CA_BUNDLE",
    "GIT_SSL_CAINFO",
)
# What a client reads if its own variable is not set.
_BUNDLE_FALLBACKS = {
    "CURL_CA_BUNDLE": "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE": "CURL_CA_BUNDLE",
    "AWS_CA_BUNDLE": "REQUESTS_CA_BUNDLE",
}
_PROXY_SWITCHES = {
    "NODE_USE_ENV_PROXY": "1",
    "GIT_HTTP_PROXY_AUTHMETHOD": "basic",  # Or git would name the run only if challenged.
}


def without_secrets(config: Config, environ: Mapping[str, str]) -> dict[str, str]:
    """The agent could use Headway's secrets to lift its own halt."""
    secrets = [secret for secret in _secrets_of(config) if secret.text]
    return {
        name: value
        for name, value in environ.items()
        if name not in _ALWAYS_REMOVED
        and not any(secret.is_in(value.strip()) and not secret.is_needed_in(name) for secret in secrets)
    }


def withheld_notice(environ: Mapping[str, str], passed: Mapping[str, str]) -> list[str]:
    """A line if any of the user's own variables is missing, since the command may fail for want of it."""
    names = ", ".join(name for name in environ if name not in passed and name not in _ALWAYS_REMOVED)
    return [f"Withheld from the command, as secrets of the configuration: {names}."] if names else []


def bypass_proxies(host: str, environ: Mapping[str, str]) -> dict[str, str]:
    """Variables that keep calls to Headway off a corporate proxy. Clients differ in the case they read."""
    if not any(_either_case(f"{scheme}_proxy", environ) for scheme in ("http", "https", "all")):
        return {}
    variables = {}
    for name in ("no_proxy", "NO_PROXY"):
        listed = environ.get(name) or _either_case("no_proxy", environ)
        is_covered = listed.strip() == "*" or host in _hosts(listed)  # A star counts only when it is alone.
        variables[name] = listed if is_covered else f"{listed},{host}".lstrip(",")
    return variables


def interception_variables(
    proxy_url: str, ca_file: Path, run_id: str, environ: Mapping[str, str], folder: Path
) -> dict[str, str]:
    """Send traffic through the forward proxy, and trust its CA. The bundles are written into `folder`."""
    # Encoded twice, since clients undo it once and some then fail on all but Latin-1. The dash is no key.
    user = quote(quote(run_id, safe=""), safe="")
    variables = dict.fromkeys(_PROXY_VARIABLES, proxy_url.replace("//", f"//{user}:-@", 1))
    system = [path for path in (ssl.get_default_verify_paths().cafile, certifi.where()) if path]
    roots = {name: _named_roots(name, environ) or system for name in _BUNDLE_VARIABLES}
    roots["NODE_EXTRA_CA_CERTS"] = _named_roots("NODE_EXTRA_CA_CERTS", environ)  # Added to Node's own.
    bundles: dict[tuple[str, ...], Path] = {}
    for name, files in roots.items():
        bundle = bundles.setdefault(tuple(files), folder / f"trusted-{len(bundles)}.pem")
        if not bundle.exists():
            bundle.write_bytes(b"\n".join([ca_file.read_bytes(), *map(_certificates_in, files)]))
        variables[name] = str(bundle)
    return variables | _PROXY_SWITCHES


def forward_warnings(upstreams: Mapping[str, Upstream], environ: Mapping[str, str]) -> list[str]:
    names = ", ".join(name for name, upstream in upstreams.items() if _is_exempt(upstream.url, environ))
    return [f"NO_PROXY lets calls go round the forward proxy, unguarded, to: {names}."] if names else []


@dataclass(frozen=True)
class _Secret:
    setting: str  # The key at the top of the configuration.
    text: str
    is_address: bool = False  # Others that share a part of it are no secret.

    def is_in(self, value: str) -> bool:
        """A file may build a secret from several variables, and a variable may wrap one."""
        shorter, longer = sorted((value, self.text), key=len)
        overlaps = len(shorter) >= _MIN_SECRET_LENGTH and shorter in longer
        return value == self.text or (overlaps and not self.is_address and not _names_files(value))

    def is_needed_in(self, name: str) -> bool:
        """The client sends HEADWAY_KEY to a shared proxy, and the command needs its own way out."""
        if self.setting == "client_keys":
            return name == "HEADWAY_KEY"
        return self.setting == "outbound" and name.lower().endswith("_proxy")


def _names_files(value: str) -> bool:
    """A project's folder may be named like its webhook, and the command cannot do without PATH."""
    places = value.split(os.pathsep)
    # Unlike `Path.exists`, this takes any text without raising.
    return Path(places[0]).is_absolute() and any(map(os.path.exists, places))


def _secrets_of(config: Config) -> Iterator[_Secret]:
    if "://" in config.store:
        yield from _url_secrets("store", config.store)
    for setting, value in config:
        for text in _secret_texts(value):
            if setting == "outbound":  # A proxy's address is a secret only if it has a login.
                yield from _url_secrets(setting, text) if "@" in text else ()
            elif "://" in text:  # A webhook's credential may be its path or its query.
                yield from (*_url_secrets(setting, text), *_path_secrets(setting, text))
            else:
                yield _Secret(setting, text)


def _secret_texts(value: object) -> Iterator[str]:
    if isinstance(value, SecretStr):
        yield value.get_secret_value().strip()
    elif isinstance(value, BaseModel):
        yield from _secret_texts(dict(value))
    elif isinstance(value, Mapping | tuple):
        for member in value.values() if isinstance(value, Mapping) else value:
            yield from _secret_texts(member)


def _url_secrets(setting: str, url: str) -> Iterator[_Secret]:
    """The address and its passwords, each as written and as meant."""
    yield _Secret(setting, url, is_address=True)
    place, _, query = url.partition("://")[2].partition("?")
    login = place.partition("/")[0].rpartition("@")[0]
    options = (option.partition("=") for option in query.split("&"))
    passwords = [login.partition(":")[2], *(value for key, _, value in options if key.endswith("password"))]
    yield from (_Secret(setting, text) for written in passwords for text in (written, unquote(written)))


def _path_secrets(setting: str, url: str) -> Iterator[_Secret]:
    rest = url.partition("://")[2].partition("/")[2]
    if len(rest) >= _MIN_SECRET_LENGTH:
        yield _Secret(setting, rest)


def _named_roots(name: str, environ: Mapping[str, str]) -> list[str]:
    if path := environ.get(name):
        return [path]
    return _named_roots(_BUNDLE_FALLBACKS[name], environ) if name in _BUNDLE_FALLBACKS else []


def _certificates_in(name: str) -> bytes:
    """Of a file, or of a folder that OpenSSL has hashed. What cannot be read was not trusted before."""
    path, found = Path(name), []
    for file in sorted(path.glob("*.[0-9]")) if path.is_dir() else [path]:
        with suppress(OSError):
            found.append(file.read_bytes())
    return b"\n".join(found)


def _is_exempt(url: str, environ: Mapping[str, str]) -> bool:
    exempt = (host.lstrip("*.") for host in _hosts(_either_case("no_proxy", environ)))
    return any(not host or f".{urlsplit(url).hostname}".endswith(f".{host}") for host in exempt)


def _either_case(name: str, environ: Mapping[str, str]) -> str:
    return environ.get(name) or environ.get(name.upper(), "")


def _hosts(listed: str) -> list[str]:
    return listed.replace(",", " ").split()
