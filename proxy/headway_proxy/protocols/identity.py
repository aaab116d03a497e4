"""Whose a request is: its run, its credential and its account."""

import base64
import re
from collections.abc import Mapping
from enum import Enum, auto
from functools import lru_cache
from urllib.parse import unquote

import msgspec
from msgspec import Struct

from headway_detectors.classify.redaction import Redactor
from headway_detectors.features.sketches import Fingerprinter
from headway_proxy.protocols.messages import Request

LONGEST_RUN_ID = 200

_BAGGAGE_MEMBER = re.compile(r"(?:^|,)\s*+headway-run\s*+=\s*+([^,;\s]++)")
_VENDOR_SESSION = re.compile(r"x-[a-z0-9-]+-session-id", re.IGNORECASE)
_TRACE = re.compile(r"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-")

_KEY_HEADER = re.compile(
    r"authorization|(.*[-_])?(api[-_]?key|(auth|access|private|vault|session)[-_]?token|subscription-(key|token))"
    r"|x-(auth-)?(token|key)",
    re.IGNORECASE,
)
_KEY_PARAMETER = re.compile(
    r"(?:^|&)(?:(?:api[-_]?key|access_token|auth_token|appid)=([^&]++)|(?:key|token)=([^&]{20,}+))",
    re.IGNORECASE,
)
_SIGNING_KEY = re.compile(r"(?:Credential=|oauth_token=\"|keyId=\")([^/\",\s]++)")

_ACCOUNT_HEADER = re.compile(
    r"(.*-)?(account|tenant|org|organi[sz]ation|project|workspace|user|customer|team|shop|store)(-?id)?",
    re.IGNORECASE,
)
_JWT = re.compile(r"(?:\w++ )?eyJ[\w-]++\.([\w-]{1,4096}+)\.[\w-]*+", re.ASCII)
_PASSING_CLAIMS = frozenset({"iat", "exp", "nbf", "jti", "nonce", "auth_time"})


class InvalidRunIdError(ValueError):
    code = "invalid-run-id"


class MissingRunIdError(InvalidRunIdError):
    code = "run-id-required"

    def __init__(self) -> None:
        super().__init__(
            "This proxy takes only calls that state a run. Call /r/<run>/<upstream>/<path>, send the header"
            " Headway-Run, or give `headway mcp` the option --run."
        )


class Origin(Enum):
    STATED = auto()
    SESSION = auto()  # An id that the client sends for its own ends.
    CONVERSATION = auto()  # How an LLM conversation began.
    CALLER = auto()  # Nothing but who is calling, which may be several agents.


class RunId(Struct, frozen=True):
    name: str
    origin: Origin


def stated_run_id(request: Request, in_body: str | None = None) -> RunId | None:
    name = request.run_id
    if name is None:
        name = request.headers.get("Headway-Run")
    name = name or run_in_baggage(",".join(request.headers.getall("baggage", ()))) or in_body
    return checked_run_id(name) if name else None


def within(team: str, name: str) -> str:
    """No team's name has a colon, so no choice of `name` leads into another team."""
    return f"{team}:{name}" if team else name


def run_in_baggage(baggage: str) -> str | None:
    member = _BAGGAGE_MEMBER.search(baggage)
    return unquote(member[1]) if member else None


def trace_in(traceparent: str) -> str | None:
    trace = _TRACE.match(traceparent)
    return trace[1] if trace else None


def checked_run_id(name: str) -> RunId:
    if len(name) > LONGEST_RUN_ID:
        raise InvalidRunIdError(
            f"The run id has {len(name)} characters; the most allowed is {LONGEST_RUN_ID}."
        )
    if not name.isprintable():
        raise InvalidRunIdError("The run id holds a control character or is not valid UTF-8.")
    return RunId(name, Origin.STATED)


def inferred_run_id(
    request: Request, *, session: str | None, conversation: str | None, caller: str, secret: bytes
) -> RunId:
    """`session` and `conversation` are what a protocol found in the body. A session may be a traceparent."""
    headers = request.headers
    session = _session_header(request) or session
    if trace := trace_in(session or headers.get("traceparent", "")):
        return RunId(f"trace-{trace}", Origin.SESSION)
    # Hashed, since a session id can be as good as a password and run ids are logged.
    if session := session or headers.get("Mcp-Session-Id"):
        return RunId(f"session-{_digest(session, secret)}", Origin.SESSION)
    if conversation:
        return RunId(f"conversation-{_digest(conversation, secret)}", Origin.CONVERSATION)
    return RunId(f"caller-{_digest(caller, secret)}", Origin.CALLER)


@lru_cache(maxsize=1024)
def is_credential_header(name: str) -> bool:
    return _KEY_HEADER.fullmatch(name) is not None


def find_credential(request: Request) -> str:
    """A key or token, or empty. Of a signed request it is the key's id, since the signature never repeats."""
    for name in filter(is_credential_header, request.headers):
        if value := request.headers[name]:
            return signed[1] if "=" in value and (signed := _SIGNING_KEY.search(value)) else value
    if request.query and (found := _KEY_PARAMETER.search(request.query)):
        return unquote(found[1] or found[2])
    return ""


def add_secrets(redactor: Redactor, request: Request) -> None:
    """All that an upstream could repeat from a request's address, credentials and cookies."""
    redactor.add_path(request.path)
    redactor.learn(f"?{request.query}")
    add_header_secrets(redactor, request.headers)


def add_header_secrets(redactor: Redactor, headers: Mapping[str, str]) -> None:
    for name, value in headers.items():
        if name.lower() == "set-cookie":
            redactor.add_credential(value.partition(";")[0] + ";")  # The rest are its attributes.
        elif is_credential_header(name) or redactor.is_secret(name, value):
            redactor.add_credential(value)


def find_account(request: Request, credential: str) -> str:
    """On whose behalf a request is made, so that one job over many accounts is not taken for a loop.

    Cookies have no part in it, since many change with every answer.
    """
    account = _holder_of(credential) if "eyJ" in credential else credential
    for name in filter(_names_an_account, request.headers):
        account += f"\0{request.headers[name]}"
    return account


def _session_header(request: Request) -> str | None:
    headers = request.headers
    vendors = filter(_VENDOR_SESSION.fullmatch, headers)
    names = (
        "x-litellm-session-id",
        "x-litellm-trace-id",
        *vendors,
        "x-session-id",
        "session-id",
        "thread-id",
    )
    return next(filter(None, map(headers.get, names)), None)


def _digest(text: str, secret: bytes) -> str:
    return Fingerprinter(secret, "").of(text).hex()


@lru_cache(maxsize=1024)
def _names_an_account(header: str) -> bool:
    return _ACCOUNT_HEADER.fullmatch(header) is not None


def _holder_of(credential: str) -> str:
    """Some clients sign a new token for every call, which would hide their loops."""
    token = _JWT.fullmatch(credential)
    try:
        claims = msgspec.json.decode(base64.urlsafe_b64decode(f"{token[1]}==")) if token else None
    except (ValueError, RecursionError):
        return credential
    if not isinstance(claims, dict):
        return credential
    return repr([claim for claim in claims.items() if claim[0] not in _PASSING_CLAIMS])
