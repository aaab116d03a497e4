"""Where findings are announced."""

from typing import Annotated, Literal

from pydantic import AfterValidator, SecretStr

from headway_proxy.config.fields import AnyCase, Duration, Secret, Section


def _check_url(url: SecretStr) -> SecretStr:
    if not url.get_secret_value().lower().startswith(("http://", "https://")):
        raise ValueError("expected a URL that starts with http:// or https://")
    return url


class Webhook(Section):
    """One receiver of alerts."""

    url: Annotated[SecretStr, AfterValidator(_check_url)]
    """Kept out of logs, since such a URL is often a credential."""
    format: Annotated[Literal["generic", "slack"], AnyCase] = "generic"
    secret: Secret = None
    """Signs each delivery."""

    @classmethod
    def spelled_out(cls, value: object) -> object:
        return {"url": value} if isinstance(value, str) else super().spelled_out(value)


class Alerts(Section):
    """Alerts about halts, and about runs that have gone silent."""

    webhooks: tuple[Webhook, ...] = ()
    delay: Duration = 2.0
    """A finding that resolves within this time is not sent."""
    dashboard_url: str | None = None
    """Where people reach the admin port, for the link in each alert."""
