"""Client keys: which team is calling."""

import hashlib
import logging
import secrets
from collections.abc import Mapping
from ipaddress import ip_address

from headway_proxy.config import Address, Config
from headway_proxy.config.addresses import LOOPBACK
from headway_proxy.messages import Reply
from headway_proxy.problems import problem_reply

KEY_HEADER = "Headway-Key"

_log = logging.getLogger("headway")


class UnknownKeyError(Exception):
    """The message never quotes a key."""

    def reply(self) -> Reply:
        # A title of its own, or an SDK's user would blame the provider's API key.
        return problem_reply(
            401,
            "unauthorized",
            str(self),
            proxy_error="http_request_denied",
            headers=[("WWW-Authenticate", KEY_HEADER), ("x-should-retry", "false")],
            title="Headway needs a client key",
        )


class Teams:
    def __init__(self, config: Config) -> None:
        # Only digests under a random salt are compared, so the time taken tells nothing about a key.
        self._salt = secrets.token_bytes(16)
        self._owners = {
            self._digest(key.get_secret_value()): team for team, key in config.client_keys.items()
        }

    def team_of(self, headers: Mapping[str, str]) -> str:
        """Empty if no keys are set. Raises `UnknownKeyError`."""
        if not self._owners:
            return ""
        if not (key := headers.get(KEY_HEADER)):
            raise UnknownKeyError(
                f"This Headway needs your team's key: in the {KEY_HEADER} header,"
                " or as the password in the forward proxy's URL. The call was not sent."
            )
        if team := self._owners.get(self._digest(key)):
            return team
        raise UnknownKeyError(f"The {KEY_HEADER} is not one of Headway's client keys. The call was not sent.")

    def refusal(self, headers: Mapping[str, str]) -> Reply | None:
        try:
            self.team_of(headers)
        except UnknownKeyError as error:
            return error.reply()
        return None

    def _digest(self, key: str) -> bytes:
        return hashlib.blake2b(key.strip().encode("utf-8", "surrogatepass"), salt=self._salt).digest()


def warn_if_open(config: Config) -> None:
    if not config.client_keys and not _is_loopback(config.listen.host):
        _log.warning(
            "Whoever can reach %s can call the upstreams, and read or halt any run whose id they know."
            " Set client_keys, or listen on loopback.",
            config.listen.host,
        )


def without_keys(config: Config) -> Config:
    """For a proxy that serves one command, which cannot send a key. Loopback then guards its ports."""
    if not config.client_keys:
        return config
    changes: dict[str, object] = {"client_keys": {}}
    if not _is_loopback(config.listen.host):
        changes["listen"] = Address(LOOPBACK, config.listen.port)
    if (forward := config.forward.listen) and not _is_loopback(forward.host):
        changes["forward"] = config.forward.model_copy(update={"listen": Address(LOOPBACK, forward.port)})
    return config.model_copy(update=changes)


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
