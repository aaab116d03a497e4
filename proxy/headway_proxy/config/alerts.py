"""Where findings are announced."""

import base64
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, SecretStr

from headway_proxy.config.addresses import check_upstream_url, split_url
from headway_proxy.config.fields import AnyCase, Duration, Secret, Section

_KEY_PREFIX = "whsec_"


def signing_key(secret: SecretStr) -> bytes:
    """The key that a Standard Webhooks secret encodes. Any other text is the key itself."""
    text = secret.get_secret_value()
    if not text.startswith(_KEY_PREFIX):
        return text.encode()
    encoded = text.removeprefix(_KEY_PREFIX).rstrip("=")
    try:
        key = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except ValueError:
        key = b""
    if not key:
        raise ValueError(f"a secret that starts with {_KEY_PREFIX} must go on in base64")
    return key


def _check_secret(secret: SecretStr | None) -> SecretStr | None:
    if secret is not None:
        signing_key(secret)
    return secret


def _check_url(secret: SecretStr) -> SecretStr:
    url = secret.get_secret_value().strip()  # One that was read from a file often ends in a newline.
    parts = split_url(url)
    check_upstream_url(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}")
    return SecretStr(url)


def _check_dashboard_url(url: str | None) -> str | None:
    if not url:
        return None
    if any(mark in url for mark in "?#@<>|"):
        raise ValueError("expected a scheme, a host and at most a path, as in https://headway.example.com")
    return check_upstream_url(url.strip())


def _as_list(value: object) -> object:
    """A lone URL is accepted, since a complaint about it would quote it."""
    return [value] if isinstance(value, str) else value


class Webhook(Section):
    """One receiver of alerts."""

    url: Annotated[SecretStr, AfterValidator(_check_url)]
    """Kept out of logs, since such a URL is often a credential."""
    format: Annotated[Literal["generic", "slack"], AnyCase] = "generic"
    secret: Annotated[Secret, AfterValidator(_check_secret)] = None
    """Signs each delivery."""

    @classmethod
    def spelled_out(cls, value: object) -> object:
        return {"url": value} if isinstance(value, str) else super().spelled_out(value)


class Alerts(Section):
    """Alerts about halts, and about runs that have gone silent."""

    webhooks: Annotated[tuple[Webhook, ...], BeforeValidator(_as_list)] = ()
    delay: Duration = 2.0
    """A finding that resolves within this time is not sent."""
    dashboard_url: Annotated[str | None, AfterValidator(_check_dashboard_url)] = None
    """Where people reach the admin port, for the link in each alert."""
