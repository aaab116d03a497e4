"""The sections with logic of their own: limits, alerts, evidence, forward mode, egress and TLS."""

import base64
import re
import ssl
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SecretStr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from headway_detectors.calls import Outcome
from headway_detectors.limits import MINIMUMS, Budget, Limits, Period, Quota, Sensitivity
from headway_detectors.state.ledger import Requirement, check_outcomes
from headway_detectors.state.reviews import LONGEST_TIMEOUT
from headway_detectors.verdict import Decision, Scope
from headway_proxy.config.addresses import check_upstream_url, split_url
from headway_proxy.config.fields import (
    AnyCase,
    Dollars,
    Duration,
    EmptyMapping,
    ListenAddress,
    OrOff,
    Secret,
    Section,
    Text,
    Texts,
    WholeNumber,
)

BUDGET_KEYS = ("max_steps", "max_run_time", "max_time_without_progress", "max_tokens", "max_cost")
KEYS_WITH_OFF = (*BUDGET_KEYS, "hold", "watch", "max_watch")
NO_OUTBOUND_PROXY = "off"

_KEY_PREFIX = "whsec_"
_LARGEST_WINDOW = 1000  # A window is stored with its run. The library, which stores none, has no such bound.


def _at_least(name: str) -> Any:
    return Field(ge=MINIMUMS[name])


class LimitSettings(Section):
    """Limits. A key that is left out keeps its value from the level above."""

    sensitivity: Annotated[Sensitivity, AnyCase] | None = None
    """How soon a loop or a repeated failure halts, unless the two keys below say."""
    window: Annotated[int, _at_least("window"), Field(le=_LARGEST_WINDOW), WholeNumber] | None = None
    """Steps that the detectors look back over."""
    repeat_threshold: Annotated[int, _at_least("repeat_threshold"), WholeNumber] | None = None
    """Identical calls that halt, whatever their answer. The other loop limits scale with it."""
    failure_cap: Annotated[int, _at_least("failure_cap"), WholeNumber] | None = None
    """Times the same failure may come back before its tool is halted."""
    credential_failures: Annotated[int, _at_least("credential_failures"), WholeNumber] | None = None
    """Credential or credit failures in a row that stop an upstream."""
    max_quiet_steps: Annotated[int, _at_least("max_quiet_steps"), WholeNumber] | None = None
    """New actions in a row that may get only a familiar acknowledgement in a conversation."""
    max_wait: Duration | None = None
    """How long a wait of 100 polls or more may find no change."""
    watch: Annotated[Duration | None, OrOff] = None
    """For how long a call may be asked again, at any pace, without counting as a loop."""
    max_watch: Annotated[Duration | None, OrOff] = None
    """The most time that a run may claim in all with the Headway-Watch header."""
    cool_down: Duration | None = None
    """When a halt lapses if the run's id was inferred."""
    on_stuck: Annotated[Literal["stop", "pause"], AnyCase] | None = None
    """Whether a stuck run is stopped, or paused for a person to look at."""
    hold: Annotated[Duration | None, OrOff] = None
    """How long a call to a paused run waits for it to be resumed, before it is refused."""
    wrap_up: bool | None = None
    """Whether a stopped conversation gets one last turn, without tools, to say what it has."""
    mark_failures: bool | None = None
    """Tell the model that a result which failed inside a success, or was cut short, is not evidence."""
    max_steps: Annotated[Annotated[int, _at_least("max_steps"), WholeNumber] | None, OrOff] = None
    """Budget of calls."""
    max_run_time: Annotated[Duration | None, OrOff] = None
    """Budget of time."""
    max_time_without_progress: Annotated[Duration | None, OrOff] = None
    """Budget of time since the last progress."""
    max_tokens: Annotated[Annotated[int, _at_least("max_tokens"), WholeNumber] | None, OrOff] = None
    """Budget of LLM tokens, in and out, cached ones too."""
    max_cost: Annotated[Annotated[Dollars, Field(gt=0)] | None, OrOff] = None
    """Budget of US dollars spent on LLM calls."""

    @field_validator("*")
    @classmethod
    def _refuse_null(cls, value: object, info: ValidationInfo) -> object:
        if value is None and info.field_name not in KEYS_WITH_OFF:
            raise ValueError(
                "only a budget, a hold or a watch can be switched off; give a value, or remove the key"
            )
        return value


def merge_limits(layers: Sequence[LimitSettings]) -> Limits:
    """Return the limits, without budgets, once each layer has overridden those before it."""
    chosen: dict[str, Any] = {}
    for layer in layers:
        chosen |= layer.model_dump(exclude_unset=True, exclude=set(BUDGET_KEYS))
    if "on_stuck" in chosen:
        chosen["on_stuck"] = Decision(chosen["on_stuck"])
    return Limits(**chosen)


def merge_budget(scope: Scope, counter: str, *layers: LimitSettings) -> tuple[Budget, ...]:
    """Return the one budget that the layers set, or none. An explicit null switches a cap off."""
    caps: dict[str, Any] = {}
    for layer in layers:
        caps |= layer.model_dump(exclude_unset=True, include=set(BUDGET_KEYS))
    return (Budget(scope=scope, counter=counter, **caps),) if any(caps.values()) else ()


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


class QuotaSettings(Section):
    """A cap on what runs spend together in one period, in UTC."""

    per: Annotated[Period, AnyCase]
    each: Annotated[Literal["team", "credential"], AnyCase] | None = None
    """Whether each team, or each provider's credential, has this much. Unset, all traffic shares it."""
    max_cost: Annotated[Dollars, Field(ge=0.000001, le=4_000_000)] | None = None  # As an account can count.
    """US dollars."""
    max_tokens: Annotated[int, Field(ge=1, le=10**15), WholeNumber] | None = None

    @model_validator(mode="after")
    def _check_something_is_capped(self) -> Self:
        if not (self.max_cost or self.max_tokens):
            raise ValueError("a quota needs max_cost, max_tokens or both")
        return self


def merge_quotas(settings: Sequence[QuotaSettings]) -> tuple[Quota, ...]:
    """One for each period and kind of owner, with the lowest caps. Those that fewest share come first."""
    kinds = sorted({(one.each, one.per) for one in settings}, key=lambda kind: (kind[0] or "~", kind[1]))

    def lowest(kind: tuple[str | None, str], key: str) -> Any:
        caps = (getattr(one, key) for one in settings if (one.each, one.per) == kind)
        return min(filter(None, caps), default=None)

    return tuple(
        Quota(per=per, each=each, **{key: lowest((each, per), key) for key in ("max_cost", "max_tokens")})
        for each, per in kinds
    )


def _check_review_url(url: str) -> str:
    if "@" in url or "?" in url:
        raise ValueError("the URL cannot have a login or a query; give the key as api_key")
    return check_upstream_url(url).removesuffix("/chat/completions")


def _check_api_key(key: SecretStr | None) -> SecretStr | None:
    if key and not re.fullmatch(r"[!-~]+", key.get_secret_value()):
        raise ValueError("a key goes in a header, so it has only ASCII characters and no spaces")
    return key


def _check_review_timeout(seconds: float) -> float:
    if seconds > LONGEST_TIMEOUT:
        raise ValueError(f"must be at most {LONGEST_TIMEOUT:g}s")
    return seconds


class ReviewSettings(Section):
    """A model that is asked when the rules are in doubt. It is sent redacted excerpts of steps."""

    url: Annotated[Text, AfterValidator(_check_review_url)]
    """The base URL of a Chat Completions server, as in http://localhost:11434/v1."""
    model: Text
    api_key: Annotated[Secret, AfterValidator(_check_api_key)] = None
    timeout: Annotated[Duration, AfterValidator(_check_review_timeout)] = 60.0
    """How long an answer may take. No call waits for it."""
    max_questions: Annotated[int, Field(ge=1), WholeNumber] = 20
    """For one run."""


class Evidence(Section):
    """One required result."""

    tool: Text
    """A pattern over tool names."""
    arguments: Annotated[Mapping[Text, Text], EmptyMapping] = {}
    """Globs that the call's arguments must match, by name."""
    outcomes: Annotated[tuple[Outcome, ...], Field(min_length=1), AfterValidator(check_outcomes)] = (
        Outcome.SUCCESS,
    )
    """The outcomes that count."""

    def requirement(self) -> Requirement:
        return Requirement(self.tool, tuple(sorted(self.arguments.items())), self.outcomes)


class Forward(Section):
    """The port for HTTPS_PROXY. It intercepts the hosts of the upstreams."""

    listen: ListenAddress | None = None
    """HOST:PORT, or a port alone for loopback. Forward mode is off unless this is set."""
    other_hosts: Annotated[Literal["refuse", "tunnel"], AnyCase] = "refuse"
    """What happens to a request for any other host."""
    ca_folder: Text | None = None
    """Where the local certificate authority is kept. By default, in the user's state directory."""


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


_File = Annotated[Text, AfterValidator(_readable)]


class Outbound(Section):
    """The way to the upstreams."""

    proxy: Annotated[Secret, AfterValidator(_check_proxy)] = None
    """An HTTP proxy's URL, or off. Unless it is set, HTTPS_PROXY and HTTP_PROXY apply."""
    no_proxy: Texts = ()
    """Domains, addresses and networks that are reached directly, besides those in NO_PROXY."""
    ca_file: Annotated[_File, AfterValidator(_holds_certificates)] | None = None
    """Certificate authorities in PEM form, trusted besides the system's."""


class Tls(Section):
    """TLS on the agents' port and the admin port."""

    cert_file: _File | None = None
    """The certificate and its chain, in PEM form. TLS is off unless this is set."""
    key_file: _File | None = None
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
