"""Find the errors in a JSON body: its own, or those of the queries and items that it reports on."""

import re
from collections.abc import Collection
from functools import lru_cache
from itertools import islice

from headway_detectors.calls import Outcome
from headway_detectors.classify.lexicon import (
    REFUSED_STATES,
    JsonObject,
    envelope_fields,
    own_field_count,
    state_of,
)
from headway_detectors.classify.payload import opened
from headway_detectors.classify.reading import LINE_LENGTH, PARTIAL, ErrorReport, Reading, Source, plain_words
from headway_detectors.classify.waits import field_wait

_MAX_PARTS = 12
_MAX_MEMBERS = 4
_MESSAGE_ROLES = ("error_message", "message", "detail", "title", "error", "errors", "result")
_LABEL_ROLES = ("error_code", "code", "type", "status")
_NESTING_ROLES = ("error", "errors", "detail", "more", "result", "data")
_NO_ERROR = frozenset({"", "0", "ok", "none", "null", "false", "success", "no error", "noerror"})
# JSON-RPC 2.0, section 5.1.
_RPC_STATUSES = {-32700: 400, -32600: 400, -32601: 400, -32602: 400, -32603: 500}

# An answer about several queries or items is a failure if all of them failed, and partial if some did.
_MOST_SAMPLED = 32
_MAX_QUERY_FIELDS = 10
_MAX_OWN_FIELDS = 2
_MAX_DEPTH = 4
_LONGEST_NAME = 60
_XML_LENGTH = 16_384

_ADDRESS = ("path", "headers")  # Lists among a relayed call's arguments that are no part of its body.
_VERDICT_ROLES = frozenset({"ok", "error", "errors", "error_code", "code", "status", "status_code"})
_RECORD_ROLES = frozenset({"time", "level", "state", "title"})
_LOST = re.compile(r"\b(?:failed|failures?|errors|unsuccessful|unprocessed|rejected|invalid|error count)\b")
_DONE = re.compile(
    r"\b(?:success(?:es|ful)?|succeeded|passed|accepted|processed|created|inserted|updated|modified|upserted"
    r"|deleted|indexed|imported|written|sent)\b|^n$"
)
_LOST_ELEMENT = re.compile(r"<(failed|error|\w{1,40}errorentry|unsuccessful)>(.*?)(?:</\1>|\Z)", re.I | re.S)
_XML_VALUE = re.compile(r"<(\w{1,80}+)>\s*+([^<]++)")


def holds_error(value: object) -> bool:
    """Whether an error field is filled in. A number there is a count or a measurement."""
    if isinstance(value, str):
        return value[:LINE_LENGTH].lower() not in _NO_ERROR
    if isinstance(value, dict):
        fields = envelope_fields(value)
        if "code" in fields and fields["code"] in (0, "0", "ok", 200):
            return False
        return bool(fields.get("code")) or any(
            item and not isinstance(item, int | float) for item in value.values()
        )
    return value is True or (
        isinstance(value, list) and bool(value) and isinstance(opened(value[0]), str | dict)
    )


def field_status(fields: JsonObject) -> int | None:
    for role in ("status_code", "status", "code", "error_code"):
        value = fields.get(role)
        if type(value) is str and len(value) == 3 and value.isascii() and value.isdigit():
            value = int(value)
        if type(value) is int and (400 <= value < 600 or value in _RPC_STATUSES):
            return _RPC_STATUSES.get(value, value)
    return None


def find_error(value: object, source: Source) -> ErrorReport:
    value = opened(value)
    if isinstance(value, dict) and envelope_fields(value).get("trace"):
        source = Source.PROGRAM
    messages: list[str] = []
    labels: list[str] = []
    status = wait = None
    parts = [value]
    for part in parts:
        if isinstance(part, str):
            messages.append(part)
        elif isinstance(part, list) and len(parts) < _MAX_PARTS:
            parts += map(opened, part[:_MAX_MEMBERS])
        elif isinstance(part, dict):
            fields = envelope_fields(part)
            messages += _strings(fields, _MESSAGE_ROLES)
            labels += _strings(fields, _LABEL_ROLES)
            status = status or field_status(fields)
            wait = field_wait(fields) if wait is None else wait
            if len(parts) < _MAX_PARTS:
                parts += [
                    fields[role] for role in _NESTING_ROLES if isinstance(fields.get(role), dict | list)
                ]
    message, *others = messages or labels or [""]
    rest = " | ".join(text[:LINE_LENGTH] for text in labels + others)
    return ErrorReport(source, message[: 2 * LINE_LENGTH], rest, status, wait)


def read_queries(results: object, source: Source, *, of_a_write: bool = False) -> Reading | None:
    """One result for each query or item. What a write returns is no stored record of earlier failures."""
    if not isinstance(results, dict | list):
        return None
    keyed = isinstance(results, dict)
    members: Collection[object] = results.values() if isinstance(results, dict) else results
    first = map(opened, islice(members, _MOST_SAMPLED))
    if of_a_write:
        failed = [one for one in first if _item_failed(one)]
    else:
        failed = [
            one
            for one in first
            if type(one) is dict and ("error" in one or "body" in one) and _query_failed(one, keyed)
        ]
    if not failed:
        return None
    if not all(
        _item_failed(one) if of_a_write else _query_failed(one, keyed) for one in map(opened, members)
    ):
        return PARTIAL
    outcome = Outcome.UPSTREAM if source is Source.BACKEND else Outcome.RUNTIME
    return Reading(outcome, find_error(_without_action(failed[0]), source))


def read_batch(answer: object, arguments: object, *, is_write: bool) -> Reading | None:
    """For a call that is not known to only read. Unless it `is_write`, the answer must tally both ways."""
    for wrapper in ("data", "result"):
        if isinstance(answer, dict) and "errors" not in answer and type(answer.get(wrapper)) is dict:
            answer = answer[wrapper]
    if not isinstance(answer, dict):
        return read_queries(answer, Source.NESTED, of_a_write=True) if is_write else None
    if len(answer) > _MAX_QUERY_FIELDS * 2 or answer.get("errors") is False:
        return None
    answer = {key: opened(item) for key, item in answer.items()}
    lost = [item for key, item in answer.items() if item and _tallies(key) is _LOST and _size(item)]
    lists = {
        key: item
        for key, item in answer.items()
        if type(item) is list and _tallies(key) is not _LOST and key.lower() != "warnings"
    }
    if is_write or answer.get("errors") is True or any(type(item) is int for item in lost):
        for results in lists.values() if lists or lost else [answer]:
            if reading := read_queries(results, Source.NESTED, of_a_write=True):
                return reading
    return _read_tally(answer, lost, lists, arguments, is_write=is_write) if lost else None


def found_none(answer: object, arguments: object) -> bool:
    """Whether a read of several things lists every one of them as failed, and nothing else."""
    if type(answer) is not dict or len(answer) > _MAX_OWN_FIELDS + 1:
        return False
    lost = sum(len(item) for key, item in answer.items() if type(item) is list and _tallies(key) is _LOST)
    return lost > 0 and lost == _size(answer) == _items_in(arguments)


def read_xml_batch(document: str) -> Reading | None:
    """Items that failed, each with its code, and beside them either other items or only the request's id."""
    head = document[:_XML_LENGTH]
    lost = _LOST_ELEMENT.search(head)
    values = {name.lower(): text for name, text in reversed(_XML_VALUE.findall(lost[2]))} if lost else {}
    if "code" not in values:
        return None
    if any(name.lower() != "requestid" for name, _ in _XML_VALUE.findall(_LOST_ELEMENT.sub("", head))):
        return PARTIAL
    error = ErrorReport(Source.NESTED, values.get("message", values["code"]), values["code"])
    return Reading(Outcome.RUNTIME, error) if head == document else None


def _strings(fields: JsonObject, roles: tuple[str, ...]) -> list[str]:
    return [value for role in roles if isinstance(value := fields.get(role), str) and value]


def _read_tally(
    answer: JsonObject, lost: list[object], lists: JsonObject, arguments: object, *, is_write: bool
) -> Reading | None:
    done = [
        _size(item) for key, item in answer.items() if _tallies(key) is _DONE and type(item) in (int, list)
    ]
    if is_write and not done:
        # What was done stands in a list of any name, or is left to be worked out from what was sent.
        done = [len(item) for item in lists.values()]
        if not done and (sent := _items_in(arguments)):
            done = [max(sent - max(map(_size, lost)), 0)]
    if not done:
        return None
    if any(done):
        return PARTIAL
    error = find_error([item for item in lost if type(item) is not int], Source.NESTED)
    return Reading(Outcome.RUNTIME, error if error.message else ErrorReport(Source.NESTED, "all failed"))


@lru_cache(maxsize=1024)
def _tally_named(name: str) -> re.Pattern[str] | None:
    words = plain_words(name)
    return _LOST if _LOST.search(words) else _DONE if _DONE.search(words) else None


def _tallies(name: str) -> re.Pattern[str] | None:
    return _tally_named(name) if len(name) <= _LONGEST_NAME else None


def _size(tally: object) -> int:
    """A count, a list, or lists by table."""
    if isinstance(tally, dict):
        return sum(len(item) for item in tally.values() if type(item) is list)
    return len(tally) if isinstance(tally, list) else tally if type(tally) is int else 0


def _items_in(arguments: object, depth: int = 0) -> int:
    if isinstance(arguments, dict) and depth < _MAX_DEPTH:
        return sum(_items_in(item, depth + 1) for key, item in arguments.items() if key not in _ADDRESS)
    return len(arguments) if isinstance(arguments, list) else 0


def _without_action(member: object) -> object:
    """A bulk answer holds each result under the name of its action."""
    if type(member) is dict and len(member) == 1 and type(inner := next(iter(member.values()))) is dict:
        return member if envelope_fields(member) else inner
    return member


def _item_failed(member: object) -> bool:
    member = _without_action(member)
    if not isinstance(member, dict) or len(member) > _MAX_QUERY_FIELDS:
        return False
    fields = envelope_fields(member)
    if _VERDICT_ROLES.isdisjoint(fields):
        return False
    says_so = (
        fields.get("ok") is False
        or any(holds_error(fields.get(role)) for role in ("error", "errors", "error_code"))
        or field_status(fields) is not None
        or state_of(fields.get("status")) in REFUSED_STATES
    )
    own = sum(not key.startswith("_") for key in member) - len(fields)
    return says_so and own <= _MAX_OWN_FIELDS and _RECORD_ROLES.isdisjoint(fields)


def _query_failed(member: object, keyed: bool) -> bool:
    if not isinstance(member, dict) or len(member) > _MAX_QUERY_FIELDS:
        return False
    fields = envelope_fields(member)
    status = field_status(fields)
    # A time, a level or a state of its own makes it a stored record of some earlier failure.
    if (not holds_error(fields.get("error")) and status is None) or not _RECORD_ROLES.isdisjoint(fields):
        return False
    if keyed or "rpc" in fields:
        return own_field_count(member) <= _MAX_OWN_FIELDS
    if status is not None:
        return sum(not key.startswith("_") for key in member) - len(fields) <= 1
    return own_field_count(member) == 0 and "status" not in fields and "id" not in fields
