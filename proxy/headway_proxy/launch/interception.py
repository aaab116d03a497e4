"""The variables that send a command's traffic through the forward proxy, and make it trust the local CA."""

import ssl
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import certifi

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
_FALLBACKS = {
    "CURL_CA_BUNDLE": "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE": "CURL_CA_BUNDLE",
    "AWS_CA_BUNDLE": "REQUESTS_CA_BUNDLE",
}
_SWITCHES = {
    "NODE_USE_ENV_PROXY": "1",
    "GIT_HTTP_PROXY_AUTHMETHOD": "basic",  # Or git would name the run only if challenged.
}


def interception_variables(
    proxy_url: str, ca_file: Path, run_id: str, environ: Mapping[str, str], folder: Path
) -> dict[str, str]:
    """Writes the bundles that they name into `folder`."""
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
    return variables | _SWITCHES


def _named_roots(name: str, environ: Mapping[str, str]) -> list[str]:
    if path := environ.get(name):
        return [path]
    return _named_roots(_FALLBACKS[name], environ) if name in _FALLBACKS else []


def _certificates_in(name: str) -> bytes:
    """Of a file, or of a folder that OpenSSL has hashed. What cannot be read was not trusted before."""
    path, found = Path(name), []
    for file in sorted(path.glob("*.[0-9]")) if path.is_dir() else [path]:
        with suppress(OSError):
            found.append(file.read_bytes())
    return b"\n".join(found)
