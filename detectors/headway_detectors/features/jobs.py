"""Tell which job a call is about, since one call starts a job and another finds it finished."""

import re
from collections.abc import Iterator

from msgspec import Struct

from headway_detectors.calls import Call, Result
from headway_detectors.classify import read_payload
from headway_detectors.classify.lexicon import ENDED_STATES, WITH_A_JOB_ID, any_of, state_of
from headway_detectors.features.sketches import Fingerprinter

_MOST_FIELDS = 64
_DEEPEST = 3
_MOST_HANDLES = 4
_LONGEST_READ = 4096  # Characters. A job's status is short.
_UNMISTAKABLE = 5  # Characters. A shorter id, such as 7, may as well be an order's.

_JOB = any_of(WITH_A_JOB_ID)
_JOB_WORD = re.compile(_JOB, re.IGNORECASE)
_JOB_FIELD = re.compile(rf"(?:{_JOB})[-_]?(?:id|name|ur[li]|arn)?$", re.IGNORECASE)
_ID_FIELD = re.compile(r"(?:^|[-_])(?i:id|uuid|handle|location|name)$|[a-z]I[dD]$")
_TRACING = re.compile(r"request|trace|correlation|span", re.IGNORECASE)
_ID_IN_TEXT = re.compile(rf"\b(?:{_JOB}|id)[\s:#=]{{1,3}}([\w-]*\d[\w-]*)", re.IGNORECASE)
_TOKEN = re.compile(r"[\w-]+")
_STATE_FIELDS = ("status", "state")


class JobClues(Struct, frozen=True, array_like=True, gc=False):
    """The ids are fingerprints."""

    handles: tuple[bytes, ...]  # The ids of the job that the call is about, if it is about one.
    mentions: frozenset[bytes]  # Whatever in it may be the id of an earlier job.
    says_ended: bool


def read_clues(call: Call, result: Result, prints: Fingerprinter, *, pending: bool) -> JobClues:
    asked, answered = _fields_of(call.arguments), _answer_fields(result)
    says_ended = any(name in _STATE_FIELDS and state_of(value) in ENDED_STATES for name, value in answered)
    path = [value for name, value in asked if name == "path"][-1:]
    stated, given = _ids(asked) or [_last_token(value) for value in path], _ids(answered)
    words = [word for name, value in asked if name != "route" for word in _TOKEN.findall(value)]
    mentions = [word for word in [*words[:_MOST_FIELDS], *given] if _is_unmistakable(word)]
    if pending or says_ended or _JOB_WORD.search(call.name):
        mentions += [*stated, *given, *_TOKEN.findall(call.tool)[-1:]]
    handles = prints.of_each((given or stated)[:_MOST_HANDLES])
    return JobClues(tuple(handles), frozenset(prints.of_each(mentions)), says_ended)


def _is_unmistakable(word: str) -> bool:
    return len(word) >= _UNMISTAKABLE and not word.isalpha()


def _answer_fields(result: Result) -> list[tuple[str, str]]:
    fields = [
        ("job", result.headers[name]) for name in ("operation-location", "location") if name in result.headers
    ]
    if len(result.body) > _LONGEST_READ:
        return fields
    payload = read_payload(result)
    if payload.is_json:
        return fields + _fields_of(payload.data)
    return fields + [("job", found) for found in _ID_IN_TEXT.findall(payload.text)]


def _ids(fields: list[tuple[str, str]]) -> list[str]:
    """A job's own ids if it has any; a project's or an account's is shared by other calls."""
    named = [(name, value) for name, value in fields if name not in _STATE_FIELDS and " " not in value]
    values = [value for name, value in named if name == "id" or _JOB_FIELD.search(name)]
    values = values or [
        value for name, value in named if _ID_FIELD.search(name) and not _TRACING.search(name)
    ]
    return list(filter(None, map(_last_token, values)))


def _last_token(value: str) -> str:
    tokens: list[str] = _TOKEN.findall(value.partition("?")[0])
    return next((token for token in reversed(tokens) if not token.isalpha()), tokens[-1] if tokens else "")


def _fields_of(value: object) -> list[tuple[str, str]]:
    return [field for _, field in zip(range(_MOST_FIELDS), _walk("", value, 0), strict=False)]


def _walk(name: str, value: object, depth: int) -> Iterator[tuple[str, str]]:
    if isinstance(value, str | int) and not isinstance(value, bool):
        yield name, str(value)[:_LONGEST_READ]
    elif depth < _DEEPEST and isinstance(value, dict):
        for key, member in value.items():
            yield from _walk(str(key), member, depth + 1)
    elif depth < _DEEPEST and isinstance(value, list):
        for item in value:
            yield from _walk(name, item, depth + 1)
