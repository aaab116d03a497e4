"""The run that a request belongs to, with the settings that follow from it."""

import hashlib
import logging
import secrets
import socket
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from ipaddress import ip_address

from msgspec import Struct
from msgspec.structs import replace

from headway_detectors.calls import Call, Result
from headway_detectors.classify.redaction import REDACTED, Redactor
from headway_detectors.classify.summaries import is_plain_segment
from headway_detectors.features.jobs import JobClues, read_clues
from headway_detectors.features.observation import Observation, Observer
from headway_detectors.features.sketches import Fingerprinter
from headway_detectors.judging.commands import CallPolicy
from headway_detectors.state.ledger import Requirement
from headway_proxy.config import Address, Config, Policies, parse_duration
from headway_proxy.config.addresses import LOOPBACK
from headway_proxy.engine.evidence import as_text, is_met_by
from headway_proxy.engine.plugin_threads import in_threads
from headway_proxy.protocols.identity import (
    MissingRunIdError,
    Origin,
    RunId,
    add_header_secrets,
    add_secrets,
    find_credential,
    inferred_run_id,
    stated_run_id,
    within,
)
from headway_proxy.protocols.messages import Body, Reply, Request
from headway_proxy.protocols.refusals import problem_reply
from headway_proxy.stores.base import Store

_EXCERPT = 200  # Characters, of the arguments and of the result.
_REDACTED_SPAN = 2000  # Far more, so that the cut cannot leave half a secret in the excerpt.
_NO_BODY = Body()
_STATED = Origin.STATED  # Bound once, since looking up a member of an enum is slow.


class RunContext(Struct, frozen=True):
    name: str  # As the store and operators know it: with client keys, the team comes first.
    origin: Origin
    prints: Fingerprinter
    profile: str | None
    policies: Policies
    keeps_summaries: bool
    trace: str | None = None  # The request's `traceparent`.
    evidence: tuple[Requirement, ...] = ()  # What the configuration requires of the run.
    keeps_excerpts: bool = False
    team: str = ""
    request: Request | None = None  # Without its body.
    secret_fields: tuple[str, ...] = ()
    url_secrets: tuple[str, ...] = ()  # What may be a key in the upstreams' URLs.
    is_plain_http: bool = False  # Any program speaks it, whereas MCP and a model's tools show an agent.
    watch: float = 0.0  # Seconds that the request declares.

    @property
    def own_id(self) -> str:
        """As its agent knows it."""
        return self.name.removeprefix(within(self.team, "")) if self.team else self.name

    def policy(self, upstream: str, names: Sequence[str]) -> CallPolicy:
        policy = self.policies.for_call(self.profile, upstream, names)
        if self.watch:
            policy = replace(policy, declared_watch=self.watch)
        if self.origin is _STATED:
            return policy
        return self.policies.without_a_stated_id(
            policy, is_shared=self.origin is Origin.CALLER, is_plain_http=self.is_plain_http
        )

    def observe(self, observer: Observer, result: Result, now: float) -> Observation:
        """With a summary that is fit to be stored."""
        seen = observer.observe(result, now)
        if self.keeps_summaries and not seen.classification.failed:
            return seen
        summary = seen.classification.summary
        summary = self.redactor(observer.call).text(summary) if self.keeps_summaries else ""
        return replace(seen, classification=replace(seen.classification, summary=summary))

    def redactor(self, call: Call, stand_in: Callable[[str], str] = lambda _: REDACTED) -> Redactor:
        """One that knows the secrets which the call was sent with."""
        redactor = Redactor(self.secret_fields, stand_in)
        redactor.add_credential(call.credential or "")
        if self.request:
            add_secrets(redactor, self.request)
        for secret in self.url_secrets:
            redactor.add(secret)
        redactor.learn(call.arguments)
        return redactor


class CapturedCall(Struct, frozen=True):
    """A step's content. It lasts only until its event is consumed, and no output may keep it unasked."""

    call: Call
    result: Result
    run: RunContext
    names: Sequence[str] = ()  # Others by which a pattern may know the tool.

    @property
    def required(self) -> Sequence[Requirement]:
        return self.run.evidence

    @property
    def profile(self) -> str | None:
        return self.run.profile

    @property
    def keeps_excerpts(self) -> bool:
        return self.run.keeps_excerpts

    @property
    def read_only(self) -> bool:
        return self.call.read_only

    def meets(self, requirement: Requirement) -> bool:
        return is_met_by(requirement, self.call, self.names)

    def job_clues(self, *, pending: bool) -> JobClues:
        return read_clues(self.call, self.result, self.run.prints, pending=pending)

    def excerpt(self) -> str:
        body = self.result.body[:_REDACTED_SPAN]
        whole = (
            as_text(self.call.arguments),
            body if isinstance(body, str) else body.decode("utf-8", "replace"),
        )
        redactor, texts = self.run.redactor(self.call), [text[:_REDACTED_SPAN] for text in whole]
        add_header_secrets(redactor, self.result.headers)
        redactor.learn(texts)
        return " -> ".join(_clipped(redactor.text(text, strict=True)) for text in texts)


def _clipped(text: str) -> str:
    text = "".join(each if each.isprintable() else " " for each in text)
    return text if len(text) <= _EXCERPT else text[: _EXCERPT - 3] + "..."


class InvalidWatchError(ValueError):
    code = "invalid-watch"


def declared_watch(headers: Mapping[str, str]) -> float:
    try:
        return parse_duration(text) if (text := headers.get("Headway-Watch")) else 0.0
    except ValueError as error:
        raise InvalidWatchError(f"Headway-Watch: {error}. The call was not sent.") from None


class RunFinder:
    def __init__(self, config: Config, store: Store) -> None:
        self._config, self._store, self.policies = config, store, Policies(config, in_threads)
        self.teams = Teams(config)
        self._secret = config.secret.get_secret_value().encode() if config.secret else b""
        self._context_of = lru_cache(maxsize=1024)(self._new_context)
        self._identity = f"{socket.gethostname()} {config.listen}"
        self._keeps_summaries, self._keeps_excerpts = (
            config.summaries != "off",
            config.summaries == "full",
        )
        segments = (segment for one in config.relayed.values() for segment in one.url.split("/")[3:])
        self._url_secrets = tuple(one for one in segments if len(one) >= 8 and not is_plain_segment(one))
        common = tuple(one.requirement() for one in config.evidence)
        self._evidence: dict[str | None, tuple[Requirement, ...]] = {None: common}
        for name, profile in config.profiles.items():
            self._evidence[name] = (*common, *(one.requirement() for one in profile.evidence))

    def evidence_for(self, profile: str | None) -> tuple[Requirement, ...]:
        return self._evidence.get(profile, ())

    async def find(
        self,
        request: Request,
        *,
        stated: str | None = None,
        session: str | None = None,
        conversation: str | None = None,
        is_plain_http: bool = False,
    ) -> RunContext:
        """The keyword arguments are what a protocol found in the body."""
        team, run = self.teams.team_of(request.headers), stated_run_id(request, stated)
        if run is None and self._config.without_run_id == "reject":
            raise MissingRunIdError
        secret = self._secret or await self._store.secret()
        if run is None:
            credential = find_credential(request)
            run = inferred_run_id(
                request,
                session=session,
                conversation=conversation and f"{credential}\0{conversation}",
                caller=f"{self._identity} {request.caller} {credential}",
                secret=secret,
            )
        headers = request.headers
        found = self._context_of(run.name, headers.get("Headway-Profile"), team, secret)
        bare = replace(request, body=_NO_BODY) if request.body.data else request
        trace, watch = headers.get("traceparent"), declared_watch(headers)
        return replace(
            found, origin=run.origin, trace=trace, request=bare, is_plain_http=is_plain_http, watch=watch
        )

    async def named(
        self, run: RunId, asked_profile: str | None = None, trace: str | None = None, team: str = ""
    ) -> RunContext:
        found = self._context_of(run.name, asked_profile, team, self._secret or await self._store.secret())
        return replace(found, origin=run.origin, trace=trace)

    async def prints_across_runs(self, team: str) -> Fingerprinter:
        return Fingerprinter(self._secret or await self._store.secret(), f"\0{team}")  # No run has this name.

    def _new_context(self, own_id: str, asked_profile: str | None, team: str, secret: bytes) -> RunContext:
        """What is the same for all of a run's calls."""
        name = within(team, own_id)
        profile = self._config.profile_for(name, asked_profile)
        return RunContext(
            name,
            _STATED,
            Fingerprinter(secret, name),
            profile,
            self.policies,
            self._keeps_summaries,
            evidence=self._evidence[profile],
            keeps_excerpts=self._keeps_excerpts,
            team=team,
            secret_fields=self._config.redact_fields,
            url_secrets=self._url_secrets,
        )


# Client keys: which team is calling.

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
            self._digest(key.get_secret_value()): team
            for team, keys in config.client_keys.items()
            for key in keys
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
