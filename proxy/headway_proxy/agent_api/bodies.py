"""What the agent may send, and what is wrong with it when it cannot be read."""

import asyncio
import difflib
import json
from typing import Annotated, Any, TypeVar

import msgspec
from aiohttp import web
from msgspec import Meta, Struct

from headway_detectors.calls import Outcome
from headway_detectors.classify.payload import decode_json
from headway_detectors.state.ledger import MOST_DECLARED, MOST_RECEIPTS, Requirement, check_outcomes
from headway_proxy.relay.errors import WIRE_ERRORS

MOST_BYTES = 8_000_000

_PATIENCE = 30.0  # Seconds.
_NEAR_MISS = 0.8

_Name = Annotated[str, Meta(min_length=1, max_length=200, pattern=r"\A[^\x00-\x1f\x7f]*\Z")]
_Body = TypeVar("_Body", bound=Struct)


class RequestError(Exception):
    def __init__(self, detail: str, status: int = 400, code: str = "bad-body") -> None:
        super().__init__(detail)
        self.status, self.code = status, code


class Declared(Struct, frozen=True, forbid_unknown_fields=True):
    tool: _Name
    arguments: Annotated[dict[_Name, _Name | bool | int | float], Meta(max_length=8)] = {}
    outcomes: Annotated[tuple[Outcome, ...], Meta(min_length=1, max_length=8)] = (Outcome.SUCCESS,)

    def __post_init__(self) -> None:
        check_outcomes(self.outcomes)

    def requirement(self) -> Requirement:
        globs = (
            (name, one if isinstance(one, str) else json.dumps(one)) for name, one in self.arguments.items()
        )
        return Requirement(self.tool, tuple(sorted(globs)), self.outcomes)


_Evidence = Annotated[tuple[Declared, ...], Meta(max_length=MOST_DECLARED)]


class Progress(Struct, frozen=True):
    milestone: str | int | None = None
    evidence: _Evidence | None = None


class Completion(Struct, frozen=True):
    evidence: _Evidence | None = None
    detached: frozenset[int] | None = None


class ReportedStep(Struct, frozen=True):
    tool: _Name
    id: _Name | int | None = None
    args: Any = None
    result: Any = None
    status: Annotated[int, Meta(ge=100, le=599)] | None = None
    headers: dict[str, str | int | float] | None = None
    is_error: bool | None = None
    user_turn: bool | None = None
    at: Annotated[float, Meta(ge=0, le=1e11)] | None = None
    duration: Annotated[float, Meta(ge=0, le=1e8)] | None = None
    upstream: _Name | None = None
    args_fingerprint: _Name | None = None
    result_fingerprint: _Name | None = None
    outcome: Outcome | None = None
    truncated: bool | None = None

    def __post_init__(self) -> None:
        for name in ("args", "result"):
            if getattr(self, name) is not None and getattr(self, f"{name}_fingerprint"):
                raise ValueError(f"Send `{name}` or `{name}_fingerprint`, not both")


class _Steps(Struct, frozen=True):
    steps: Annotated[list[ReportedStep], Meta(min_length=1, max_length=MOST_RECEIPTS)]


async def read_object(request: web.BaseRequest) -> dict[str, Any]:
    """An empty body is an empty object. The content type is not looked at, as `curl -d` gets it wrong."""
    too_large = RequestError(
        f"The body is over {MOST_BYTES} bytes. Send less at a time.", 413, "body-too-large"
    )
    if (request.content_length or 0) > MOST_BYTES:
        raise too_large
    if request.headers.get("Content-Encoding", "identity").lower() != "identity":
        raise RequestError("The body has a Content-Encoding. Send it uncompressed.")
    data = bytearray()
    try:
        async with asyncio.timeout(_PATIENCE):
            while len(data) <= MOST_BYTES and (chunk := await request.content.readany()):
                data += chunk
    except (*WIRE_ERRORS, TimeoutError, web.RequestPayloadError):
        raise RequestError("The body broke off before its end.") from None
    if len(data) > MOST_BYTES:
        raise too_large
    return as_object(data)


def as_object(data: bytes | bytearray) -> dict[str, Any]:
    try:
        value = decode_json(data.decode("utf-8-sig")) if data.strip() else {}
    except ValueError as error:
        raise RequestError(f"The body is not JSON: {error}.") from None
    if not isinstance(value, dict):
        raise RequestError('The body must be a JSON object. Several steps go in {"steps": [...]}.')
    return value


def parse(value: dict[str, Any], kind: type[_Body]) -> _Body:
    _refuse_misspellings(value, kind)
    try:
        return msgspec.convert(value, kind)
    except ValueError as error:
        raise RequestError(f"The body is not as expected: {str(error)[:300]}.") from None


def parse_steps(value: dict[str, Any]) -> list[ReportedStep]:
    if "steps" not in value:
        return [parse(value, ReportedStep)]
    steps = parse(value, _Steps).steps
    for step in value["steps"]:
        _refuse_misspellings(step, ReportedStep)
    return steps


def _refuse_misspellings(value: dict[str, Any], kind: type[Struct]) -> None:
    """Other fields are ignored, as in replay files, but a slip must not switch a check off."""
    known = kind.__struct_fields__
    for name in [name for name in value if name not in known][:16]:
        meant = ["args"] if name == "arguments" and "args" in known else []
        if meant := meant or difflib.get_close_matches(name[:40].lower(), known, 1, _NEAR_MISS):
            raise RequestError(f"There is no field {name[:40]!a}. Did you mean '{meant[0]}'?")
