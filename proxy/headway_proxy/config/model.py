"""Every setting, with its default, and the checks that settings agree with each other.

The docstrings become the descriptions in the JSON Schema.
"""

import secrets
from collections.abc import Iterable, Iterator, Mapping
from enum import StrEnum
from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, SecretStr, ValidationError, model_validator
from pydantic_core import ErrorDetails

from headway_detectors.classify import ToolRules
from headway_detectors.plugins.hooks import check_installed
from headway_proxy.config.addresses import LOOPBACK, Address, check_store, check_upstream_url
from headway_proxy.config.errors import KeyPath, UnknownProfileError, format_path
from headway_proxy.config.fields import (
    AnyCase,
    Dollars,
    Duration,
    EmptyMapping,
    Expression,
    FieldNames,
    FieldPaths,
    ListenAddress,
    Origins,
    OrOff,
    ProfileName,
    Secret,
    Secrets,
    Section,
    Size,
    TeamName,
    Text,
    Texts,
    ToolName,
    ToolPatternText,
    UpstreamName,
    WholeNumber,
)
from headway_proxy.config.patterns import Glob
from headway_proxy.config.sections import (
    Alerts,
    Evidence,
    Forward,
    LimitSettings,
    Outbound,
    QuotaSettings,
    ReviewSettings,
    Tls,
    merge_limits,
)

STDIO_KEYS = ("protocol", "mode", "exempt", "limits", "tools")  # All that one without a URL can use.
CONFLICTING_KEYS = (
    "listen",
    "window",
    "sensitivity",
    "repeat_threshold",
    "failure_cap",
    "credential_failures",
)

_Layer = tuple[KeyPath, LimitSettings]  # A `limits` section, and the path of the section that holds it.


def _check_distinct(keys: Mapping[str, tuple[SecretStr, ...]]) -> Mapping[str, tuple[SecretStr, ...]]:
    owners: dict[SecretStr, str] = {}
    for team, key in ((team, key) for team, own in keys.items() for key in own):
        if (owner := owners.setdefault(key, team)) != team:
            raise ValueError(f"{owner!r} and {team!r} have the same key; give each team its own")
    return keys


class Mode(StrEnum):
    ENFORCE = "enforce"
    OBSERVE = "observe"


class Admin(Section):
    """The port for operators."""

    listen: ListenAddress = Address(LOOPBACK, 8788)
    """HOST:PORT, or a port alone for loopback."""
    token: Secret = None
    """The bearer token that the admin port asks for. Unless it is set, each start makes one."""
    read_token: Secret = None
    """A second token, for metrics and viewing. It can give no orders."""

    def token_or_fresh(self) -> str:
        return self.token.get_secret_value() if self.token else secrets.token_urlsafe(24)

    @model_validator(mode="after")
    def _check_tokens_differ(self) -> Self:
        if self.read_token and self.read_token == self.token:
            raise ValueError("read_token is the same as token, so it could give orders; use another")
        return self


class Shutdown(Section):
    """What happens between SIGTERM and the exit."""

    notice: Annotated[Duration | None, OrOff] = None
    """How long new calls are still taken once readiness has turned false, for a load balancer to react."""
    drain: Duration = 25.0
    """How long calls in flight then get to finish."""


class Runs(Section):
    """How long runs are remembered."""

    idle_expiry: Duration = 3600.0
    """A run is forgotten after this long without a call."""
    halted_expiry: Duration = 7 * 86400.0
    """The same for a halted run. Each refusal renews it."""
    notes_expiry: Duration = 90 * 86400.0
    """The notes that were added to a conversation are kept for this long after its last request."""
    max_in_memory: Annotated[int, Field(ge=1), WholeNumber] = 10_000
    """Runs that a process keeps in memory. The memory store forgets any more."""


class Tool(Section):
    """Settings for the calls that match one pattern."""

    name: ToolName | None = None
    """Calls that match are one tool of this name."""
    exempt: bool | None = None
    """Replaces the upstream's own `exempt` for these calls."""
    limits: LimitSettings = LimitSettings()
    failed_when: Expression | None = None
    """JMESPath over the response body: true when the call failed."""
    pending_when: Expression | None = None
    """JMESPath over the response body: true while the job is not done."""
    empty_when: Expression | None = None
    """JMESPath over the response body: true when nothing was found."""
    ignore_fields: FieldPaths = ()
    """Names or paths of fields, and labels in text, whose changes are not progress."""

    def rules(self) -> ToolRules:
        return ToolRules(
            failed_when=self.failed_when,
            pending_when=self.pending_when,
            empty_when=self.empty_when,
            ignore_fields=frozenset(self.ignore_fields),
        )


class Upstream(Section):
    """A service that agents call through Headway."""

    url: Annotated[Text, AfterValidator(check_upstream_url)] = ""
    """An http or https URL, with an optional path prefix. A stdio MCP server has none."""
    protocol: Annotated[Literal["auto", "rest", "mcp", "llm"], AnyCase] = "auto"
    """With auto, the protocol is recognised from the traffic."""
    timeout: Duration = 600.0
    """How long the upstream may stay silent."""
    connect_timeout: Duration = 10.0
    """How long connecting may take."""
    mode: Annotated[Mode, AnyCase] = Mode.ENFORCE
    """With observe, its calls are judged but never refused or changed, even in a run that is enforced."""
    trusted: bool = False
    """Believe this upstream's Headway-Hint-* headers."""
    exempt: bool = False
    """Forward and label its calls, but never judge them for loops. Budgets still count."""
    limits: LimitSettings = LimitSettings()
    tools: Annotated[Mapping[ToolPatternText, Tool], EmptyMapping] = {}
    """Settings by pattern over tool names. The first match wins."""

    @classmethod
    def spelled_out(cls, value: object) -> object:
        return {"url": value} if isinstance(value, str) else super().spelled_out(value)

    def completed(self, target: str) -> str:
        """The path and query to send for those that a client asked for."""
        return target

    def diverted(self, path: str, headers: Mapping[str, str]) -> tuple[str, str] | None:
        """The upstream and the path for a call that was addressed to this one, but is meant for another."""
        return None

    def relocated(self, path: str, headers: Mapping[str, str]) -> str | None:
        """The URL for a call, if that depends on the call. Raises `LookupError` if it cannot be told."""
        return None

    def other_variables(self) -> Mapping[str, str]:
        """Its callers' environment, if it is known. Their AWS keys may be there."""
        return {}

    @model_validator(mode="after")
    def _check_url_is_not_forgotten(self) -> Self:
        keys = self.model_fields_set
        if not self.url and not (keys and keys <= set(STDIO_KEYS) and self.protocol in ("auto", "mcp")):
            _raise_conflicts({("url",): "this key is required, except for a stdio MCP server"})
        return self


class Price(Section):
    """What a model costs, in US dollars for a million tokens."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    """The input price, unless set."""
    cache_write: Dollars | None = None
    """The input price, unless set."""


class Profile(Section):
    """A mode and limits for some runs."""

    runs: Texts = ()
    """Globs over run ids. With none, clients pick the profile by the Headway-Profile header."""
    mode: Annotated[Mode, AnyCase] | None = None
    """Replaces the global mode."""
    limits: LimitSettings = LimitSettings()
    evidence: tuple[Evidence, ...] = ()
    """Required of these runs, besides the global evidence."""

    @cached_property
    def run_globs(self) -> tuple[Glob, ...]:
        return tuple(map(Glob, self.runs))


class Config(Section):
    """Headway's configuration."""

    listen: ListenAddress = Address(LOOPBACK, 8787)
    """Where agents connect: HOST:PORT, or a port alone for loopback."""
    admin: Admin = Admin()
    forward: Forward = Forward()
    tls: Tls = Tls()
    outbound: Outbound = Outbound()
    allowed_origins: Origins = ()
    """Web pages that may call the agents' port from a browser."""
    client_keys: Annotated[Mapping[TeamName, Secrets], EmptyMapping, AfterValidator(_check_distinct)] = {}
    """Secret keys for the agents' port, by team. A team may have a list of them, to rotate one."""
    workers: Annotated[int, Field(ge=1, le=256), WholeNumber] = 1
    """Processes that `headway serve` runs. They cannot share the memory store."""
    shutdown: Shutdown = Shutdown()
    store: Annotated[Text, AfterValidator(check_store), Field(repr=False)] = "local"
    """Where runs are kept: local (a file in the state folder), memory, or a Redis URL."""
    secret: Secret = None
    """Keys the fingerprints. Unless it is set, the store makes one and keeps it."""
    mode: Annotated[Mode, AnyCase] = Mode.ENFORCE
    """With observe, Headway judges and reports but changes nothing."""
    without_run_id: Annotated[Literal["auto", "enforce", "observe", "reject"], AnyCase] = "auto"
    """For calls that state no run. With auto, an ordinary application's are halted less."""
    on_error: Annotated[Literal["open", "closed"], AnyCase] = "open"
    """Whether calls flow (open) or are refused (closed) when the store or the judge fails."""
    summaries: Annotated[Literal["brief", "full", "off"], AnyCase] = "brief"
    """How much is stored of each result: one line, more for debugging, or nothing."""
    redact_fields: FieldNames = ()
    """Further fields, parameters and headers whose values are removed from recorded bodies and excerpts."""
    inspect_limit: Size = 1_000_000
    """How much of a body is read. All of it is relayed."""
    conversation_limit: Size = 64_000_000
    """The same for an LLM call and an MCP request, which must be read whole to be judged."""
    conversation_memory: Size = 512_000_000
    """The total of such requests over `inspect_limit` that one worker holds. Further ones pass unjudged."""
    prices: Annotated[Mapping[Text, Price], EmptyMapping] = {}
    """Prices by glob over model names. The first match wins, and outranks the built-in prices."""
    log_format: Annotated[Literal["text", "json"], AnyCase] = "text"
    """With json, every event is a line on standard error."""
    tracing: bool = False
    """Export OpenTelemetry spans, to where the standard OTEL_* variables say."""
    plugins: Annotated[Texts, AfterValidator(check_installed)] = ()
    """Installed plug-ins to use, by name."""
    alerts: Alerts = Alerts()
    review: Annotated[ReviewSettings | None, OrOff] = None
    """A second opinion from a model. It is off unless set."""
    runs: Runs = Runs()
    limits: LimitSettings = LimitSettings()
    quotas: tuple[QuotaSettings, ...] = ()
    """Caps on what runs spend together, by the hour, day, week or month."""
    evidence: tuple[Evidence, ...] = ()
    """What every run must have seen before the completion gate lets it through."""
    profiles: Annotated[Mapping[ProfileName, Profile], EmptyMapping] = {}
    """Modes and limits for some runs, by name."""
    tools: Annotated[Mapping[ToolPatternText, Tool], EmptyMapping] = {}
    """Settings by pattern for any tool, such as an agent's own. An upstream's patterns are tried first."""
    upstreams: Annotated[Mapping[UpstreamName, Upstream], EmptyMapping] = {}
    """The services that agents may call, by the name that starts their path."""

    @property
    def relayed(self) -> dict[str, Upstream]:
        """The upstreams that are reached over HTTP."""
        return {name: upstream for name, upstream in self.upstreams.items() if upstream.url}

    def profile_for(self, run_id: str, requested: str | None) -> str | None:
        """Return the first profile that claims the run, or else the one that the client asked for."""
        team, _, rest = run_id.partition(":")
        own_id = rest if team in self.client_keys else run_id
        for name, profile in self.profiles.items():
            for text, glob in zip(profile.runs, profile.run_globs, strict=True):
                names_a_team = ":" in text and text.partition(":")[0] in self.client_keys
                if glob.matches(run_id if names_a_team else own_id):
                    return name
        if not requested:
            return None
        if requested in self.profiles and not self.profiles[requested].runs:
            return requested
        problem = "is assigned by run id" if requested in self.profiles else "does not exist"
        choices = ", ".join(name for name, profile in self.profiles.items() if not profile.runs)
        advice = f"Headway-Profile may name: {choices}" if choices else "Remove the Headway-Profile header"
        raise UnknownProfileError(f"The profile {requested[:64]!a} {problem}. {advice}.")

    @model_validator(mode="after")
    def _check_conflicts(self) -> Self:
        blame = ("listen",) if "listen" in self.model_fields_set else ("admin", "listen")
        _raise_conflicts(
            _port_conflicts(self.listen, self.admin.listen, blame)
            | _worker_conflicts(self.workers, self.store, forwards=self.forward.listen is not None)
            | _window_conflicts(self._limit_stacks())
        )
        return self

    def _limit_stacks(self) -> Iterator[list[_Layer]]:
        """Yield each sequence of `limits` sections that can apply to one call."""
        top: list[_Layer] = [((), self.limits)]
        profiles = [[*top, (("profiles", name), profile.limits)] for name, profile in self.profiles.items()]
        for run_stack in (top, *profiles):
            common = [(("tools", pattern), tool.limits) for pattern, tool in self.tools.items()]
            yield run_stack
            yield from ([*run_stack, layer] for layer in common)
            for name, upstream in self.upstreams.items():
                stack = [*run_stack, (("upstreams", name), upstream.limits)]
                yield stack
                for pattern, tool in upstream.tools.items():
                    yield [*stack, (("upstreams", name, "tools", pattern), tool.limits)]
                yield from ([*stack, layer] for layer in common)


def is_conflict(error: ErrorDetails) -> bool:
    return isinstance(error.get("ctx", {}).get("error"), _ConflictError)


class _ConflictError(ValueError):
    """Its message is about several settings, not the value of one."""


def _port_conflicts(listen: Address, admin: Address, blame: KeyPath) -> dict[KeyPath, str]:
    overlap = listen.host == admin.host or "0.0.0.0" in (listen.host, admin.host)
    if overlap and listen.port == admin.port != 0:
        return {blame: f"the proxy and the admin API both have port {listen.port}; move one of them"}
    return {}


def _worker_conflicts(workers: int, store: str, *, forwards: bool) -> dict[KeyPath, str]:
    if workers > 1 and store == "memory":
        return {
            ("workers",): "several workers cannot share the memory store: each would see only part of a run, "
            "and miss its loops and halts; use the local store or Redis, or one worker"
        }
    if workers > 1 and forwards:
        return {("workers",): "workers cannot share the forward proxy's port; run several proxies instead"}
    return {}


def _window_conflicts(stacks: Iterable[list[_Layer]]) -> dict[KeyPath, str]:
    """Find thresholds that could never be reached, and blame the last key that had a part in each."""
    conflicts: dict[KeyPath, str] = {}
    for stack in stacks:
        limits = merge_limits([settings for _, settings in stack])
        for key, threshold in sorted(limits.beyond_window.items(), key=lambda item: -item[1]):
            involved = ("window", key) if _setters(stack, key) else ("sensitivity", "window")
            causes = _setters(stack, *involved)
            others = ", ".join(format_path(path) for path in causes[:-1])
            conflicts.setdefault(
                causes[-1],
                f"a {key} of {threshold} cannot fit in a window of {limits.window} steps; "
                f"raise window or lower {key}" + (f" (see also {others})" if others else ""),
            )
    return conflicts


def _raise_conflicts(conflicts: dict[KeyPath, str]) -> None:
    if conflicts:
        raise ValidationError.from_exception_data(
            "Config",
            [
                {"type": "value_error", "loc": path, "input": None, "ctx": {"error": _ConflictError(message)}}
                for path, message in conflicts.items()
            ],
        )


def _setters(stack: list[_Layer], *keys: str) -> list[KeyPath]:
    return [
        (*path, "limits", key)
        for path, settings in stack
        for key in keys
        if getattr(settings, key) is not None
    ]
