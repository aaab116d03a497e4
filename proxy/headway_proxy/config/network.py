"""How Headway reaches upstreams, and how clients reach it."""

import re
import ssl
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, SecretStr, model_validator

from headway_proxy.config.addresses import check_upstream_url
from headway_proxy.config.fields import Secret, Section, Text, Texts

NO_OUTBOUND_PROXY = "off"

_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://[^\s/?#@*]+")


def check_proxy_url(url: str) -> str:
    """Return the URL with its scheme, which proxy variables often leave out. Errors never quote it."""
    scheme, separator, rest = url.partition("://")
    scheme, rest = (scheme.lower(), rest) if separator else ("http", url)
    if scheme not in ("http", "https"):
        raise ValueError("expected an http:// or https:// proxy; SOCKS is not supported")
    login, at, host = rest.rpartition("@")
    if re.search(r"[/?#\[\]]", login):
        raise ValueError("a password must have / ? # [ and ] written as %2F, %3F, %23, %5B and %5D")
    origin = check_upstream_url(f"{scheme}://{host}")
    if urlsplit(origin).path:
        raise ValueError("a proxy's URL has no path, as in http://proxy.example.com:3128")
    return origin.replace("://", f"://{login}{at}", 1)


def _check_proxy(secret: SecretStr | None) -> SecretStr | None:
    if secret is None:
        return None
    text = secret.get_secret_value()
    return SecretStr(NO_OUTBOUND_PROXY if text.lower() == NO_OUTBOUND_PROXY else check_proxy_url(text))


def _readable(name: str) -> str:
    path = Path(name).expanduser()
    try:
        path.open("rb").close()
    except OSError as error:
        raise ValueError(f"the file cannot be read: {error.strerror}") from None
    return str(path)


def _holds_certificates(path: str) -> str:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
    except ssl.SSLError:
        raise ValueError("the file holds no certificate in PEM form") from None
    return path


def check_origins(origins: tuple[str, ...]) -> tuple[str, ...]:
    """Return each as a browser writes it."""
    written = [origin.lower().removesuffix("/") for origin in origins]
    if not all(map(_ORIGIN.fullmatch, written)):
        raise ValueError("an origin is a scheme and a host, with no path or *, as in https://app.example.com")
    return tuple(re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", origin) for origin in written)


File = Annotated[Text, AfterValidator(_readable)]


class Outbound(Section):
    """The way to the upstreams."""

    proxy: Annotated[Secret, AfterValidator(_check_proxy)] = None
    """An HTTP proxy's URL, or off. Unless it is set, HTTPS_PROXY and HTTP_PROXY apply."""
    no_proxy: Texts = ()
    """Domains, addresses and networks that are reached directly, besides those in NO_PROXY."""
    ca_file: Annotated[File, AfterValidator(_holds_certificates)] | None = None
    """Certificate authorities in PEM form, trusted besides the system's."""


class Tls(Section):
    """TLS on the agents' port and the admin port."""

    cert_file: File | None = None
    """The certificate and its chain, in PEM form. TLS is off unless this is set."""
    key_file: File | None = None
    """The private key, unless it is in the same file."""

    def server_context(self) -> ssl.SSLContext | None:
        if self.cert_file is None:
            return None
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        self.load_into(context)
        return context

    def load_into(self, context: ssl.SSLContext) -> None:
        assert self.cert_file is not None
        context.load_cert_chain(self.cert_file, self.key_file, password="")  # Or OpenSSL would prompt.

    @model_validator(mode="after")
    def _check_pair(self) -> Self:
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs a cert_file")
        try:
            self.server_context()
        except ssl.SSLError as error:
            if error.reason == "KEY_VALUES_MISMATCH":
                raise ValueError("the key is not that of the certificate") from None
            raise ValueError("expected a certificate and a key with no passphrase, in PEM form") from None
        return self
