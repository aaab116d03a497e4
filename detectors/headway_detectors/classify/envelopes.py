"""Read a JSON body. Only the envelope speaks for the call: the records inside it are content."""

import re
from enum import IntEnum

from msgspec.structs import replace

from headway_detectors.calls import Outcome
from headway_detectors.classify.errors import field_status, find_error, holds_error, read_queries
from headway_detectors.classify.lexicon import (
    EMPTY_STATES,
    FAILED_STATES,
    GOOD_STATES,
    PASSING_STATES,
    REFUSED_STATES,
    WORKING_STATES,
    JsonObject,
    envelope_fields,
    has_own_content,
    names_a_job,
    names_a_lasting_thing,
    own_field_count,
    says_nothing_found,
    says_truncated,
    spellings,
    state_of,
)
from headway_detectors.classify.payload import opened
from headway_detectors.classify.reading import (
    CONFIRMED,
    CONTENT,
    EXCERPT_LENGTH,
    LINE_LENGTH,
    NOTHING,
    PARTIAL,
    Reading,
    Source,
    failure,
)
from headway_detectors.classify.text import read_exit, read_message, read_text
from headway_detectors.classify.waits import field_wait

_MAX_DEPTH = 3
_MAX_ENVELOPE_FIELDS = 200
_MAX_WRAPPER_FIELDS = 8

_ERROR_ROLES = ("error", "errors", "error_message", "error_code", "is_error")
_FAILURE_ROLES = frozenset({*_ERROR_ROLES, "ok", "status", "status_code", "code"})
_COMMAND_ROLES = frozenset({"exit_code", "stdout", "stderr"})
_TELLING_ROLES = (_FAILURE_ROLES | _COMMAND_ROLES | {"state", "done"}) - {"ok", "status"}
_RECORD_ROLES = frozenset({"level", "time", "id", "title"})
_GAP_ROLES = frozenset({"partial", "warnings", "shards", "truncated"})
_MISSING_PARTS = re.compile(r"partial|incomplete|unavailable|timed out|failed|truncat|dropped", re.IGNORECASE)

# With this many fields of its own, an object is a record rather than an envelope.
_RECORD_FIELDS = 4

# These tell an envelope with nothing in it from a record that happens to have an empty list.
_DEEPEST_EMPTY = 8
_MAX_MEMBERS = 8
_MAX_FIELDS = 32
# Next to plainly empty results, this many unknown values are taken for an echo of the question.
_MAX_ECHOES = 3

_RESULTS = frozenset(
    spellings(
        "results result hits matches data items item rows records record entries documents value values nodes"
        " edges series datapoints docs logs events search_results"
    )
)
_COUNTS = frozenset(
    spellings(
        "count total total_count total_results total_hits total_size total_items total_rows result_count"
        " row_count num_results num_found nb_hits key_count result_size_estimate"
    )
)
_IDENTITY = frozenset(spellings("name title email login username full_name created_at"))
_SURROUNDINGS = frozenset(
    spellings(
        "id ok success status code message msg object kind type api_version result_type jsonrpc url href self"
        " query q search term terms filter filters params parameters sort order index source"
        " page pages per_page page_size total_pages limit offset skip take size"
        " start end from to since until range step"
        " next previous prev cursor continue continuation has_more more is_last"
        " paging pagination page_info links _links"
        " max_results meta metadata response_metadata stats statistics summary_stats extensions debug usage"
        " _shards took elapsed duration latency time timing timings timestamp ts trace etag version"
        " schema columns fields column_names errors user_errors error warnings warning infos notices"
        " failures failed skipped consumed_capacity __typename"
    )
)
_METADATA = frozenset(spellings("request_id statement_id response_metadata consumed_capacity took"))
_SOMETIMES_CONTENT = frozenset({"message", "search", "fields"})
_FAILED_ITEMS = frozenset(spellings("failures failed"))
_SURROUNDING_NAME = re.compile(
    r"(?:_(?:id|ms|at|time|seconds|token|cursor|url|stats|query)"
    r"|[A-Za-z](?:Id|ID|Ms|MS|At|Time|Token|Cursor|Stats))$"
)


class _Holds(IntEnum):
    NOTHING_TELLING = 0
    EMPTY_COLLECTION = 1
    EMPTY_RESULTS = 2
    ZERO_COUNT = 3
    CONTENT = 4


def read_json(value: object) -> Reading:
    if isinstance(value, dict):
        if not value:
            return NOTHING
        return _read_object(value, 0, "") if len(value) <= _MAX_ENVELOPE_FIELDS else CONTENT
    if isinstance(value, list):
        return read_queries(value, Source.SERVICE) or (NOTHING if _is_empty(value) else CONTENT)
    if isinstance(value, str):
        return read_text(value)
    return NOTHING if value is None else CONTENT


def holds_only_metadata(value: object) -> bool:
    """Whether it holds only bookkeeping, as when an encoder leaves out the empty fields."""
    return (
        type(value) is dict
        and bool(value)
        and all(key in _METADATA or (key == "header" and _is_counters(item)) for key, item in value.items())
    )


def _read_object(value: JsonObject, depth: int, name: str) -> Reading:
    """`name` is the key under which a wrapper held the object."""
    fields = envelope_fields(value)
    reading = None if _says_all_is_well(fields) else _read_verdict(value, fields, depth, name)
    if reading is None and len(value) <= _MAX_WRAPPER_FIELDS:
        reading = _read_wrapped(value, fields, depth)
    if reading is None:
        reading = (
            NOTHING if depth == 0 and _is_empty(value) else CONFIRMED if fields.get("ok") is True else CONTENT
        )
    return reading if _GAP_ROLES.isdisjoint(fields) else _note_gaps(reading, fields)


def _says_all_is_well(fields: JsonObject) -> bool:
    """The common case, decided without the closer readers."""
    if not _TELLING_ROLES.isdisjoint(fields) or fields.get("ok", True) is not True:
        return False
    return fields.get("status", "ok") in ("ok", "success", 200)


def _read_verdict(value: JsonObject, fields: JsonObject, depth: int, name: str) -> Reading | None:
    reading = None
    if not _COMMAND_ROLES.isdisjoint(fields):
        reading = _read_command(value, fields)
    if reading is None and ("status" in fields or "state" in fields or "done" in fields):
        reading = _read_job(value, fields, name)
    if reading is None and not _FAILURE_ROLES.isdisjoint(fields):
        reading = _read_failure(value, fields, depth)
    return reading


def _read_command(value: JsonObject, fields: JsonObject) -> Reading | None:
    streams = [
        text for role in ("stdout", "output", "stderr", "error") if isinstance(text := fields.get(role), str)
    ]
    if not streams and own_field_count(value) >= _RECORD_FIELDS:
        return None
    output = "\n".join(streams).strip()
    code = fields.get("exit_code")
    if type(code) is int:
        reading = read_exit(code, output)
    elif not streams or "status" in fields or "state" in fields:
        return None
    else:
        reading = read_text(output)
        if reading.error is not None or fields.get("ok") is False:
            reading = failure(Source.PROGRAM, reading.error.message if reading.error else output)
    return replace(reading, truncated=True) if says_truncated(output) else reading


def _read_failure(value: JsonObject, fields: JsonObject, depth: int) -> Reading | None:
    ok = fields.get("ok")
    state = state_of(fields.get("status"))
    if state in EMPTY_STATES and own_field_count(value) < _RECORD_FIELDS:
        return NOTHING
    denied = ok is False or ok == "false" or (type(ok) is int and ok == 0 and "error_message" in fields)
    has_error = any(
        holds_error(fields[role]) or _is_error_number(role, fields) for role in _ERROR_ROLES if role in fields
    )
    has_status = field_status(fields) is not None and _has_words(value, fields)
    if not (denied or has_error or has_status or state in FAILED_STATES) or "level" in fields:
        return None
    if fields.get("errors") is True:
        return PARTIAL  # A bulk answer, whose items are read in view of the call.
    declared = denied or has_status or state in FAILED_STATES
    if not declared and (ok is True or state in GOOD_STATES or _has_data(value, fields)):
        return PARTIAL
    if own_field_count(value) >= _RECORD_FIELDS and not (denied and has_error):
        return None
    # Beside fields of its own, and with nothing else to confirm it, an error may be what was asked about.
    doubtful = not declared and has_own_content(value)
    if doubtful and isinstance(fields.get("errors"), list) and "error" not in fields and "data" not in fields:
        return CONTENT
    error = find_error(value, Source.NESTED if depth or doubtful else Source.SERVICE)
    return Reading(Outcome.VALIDATION if depth and "errors" in fields else Outcome.RUNTIME, error)


def _is_error_number(role: str, fields: JsonObject) -> bool:
    return role == "error_code" and type(fields[role]) is int and fields[role] not in (0, 200)


def _has_words(value: JsonObject, fields: JsonObject) -> bool:
    """A number alone may be the result of a check on something else; an error also explains itself."""
    explained = any(fields.get(role) for role in ("message", "detail", "title", "result", *_ERROR_ROLES))
    return explained and "url" not in value


def _has_data(value: JsonObject, fields: JsonObject) -> bool:
    if "errors" not in fields and "error" not in fields:
        return False
    if "errors" in fields and _has_content(fields.get("data")):
        return True
    return any(
        isinstance(item := opened(value.get(key)), list) and item
        for key in ("data", "results", "items", "rows")
    )


def _read_wrapped(value: JsonObject, fields: JsonObject, depth: int) -> Reading | None:
    """Look through a thin wrapper at the one thing that it holds."""
    if "results" in fields:
        return read_queries(fields["results"], Source.BACKEND)
    name = "data" if "data" in fields else "result" if "result" in fields else ""
    inner = fields.get(name)
    if not name and len(value) == 1 + ("extra" in fields):
        name = next(iter(value))
        inner = opened(value[name])
    if isinstance(inner, dict) and 0 < len(inner) <= _MAX_ENVELOPE_FIELDS and depth < _MAX_DEPTH:
        reading = _read_object(inner, depth + 1, name)
        return None if reading is CONTENT else reading
    if depth or isinstance(inner, list):
        return None
    return _read_said(
        value, fields, inner if name == "result" else fields.get("message") or fields.get("detail")
    )


def _read_said(value: JsonObject, fields: JsonObject, message: object) -> Reading | None:
    """An object that is no more than a sentence in braces."""
    if not isinstance(message, str) or len(message) > LINE_LENGTH or "\n" in message:
        return None
    own_fields = own_field_count(value)
    if own_fields > 1 or fields.get("data") or not _RECORD_ROLES.isdisjoint(fields):
        return None
    reading = read_message(message)
    return None if reading and reading.error and (own_fields or fields.get("ok") is True) else reading


def _note_gaps(reading: Reading, fields: JsonObject) -> Reading:
    shards = fields.get("shards")
    warnings = fields.get("warnings")
    notes = map(opened, warnings[:4]) if isinstance(warnings, list) else [warnings]
    partial = (
        fields.get("partial") is True
        or (isinstance(shards, dict) and bool(shards.get("failed")))
        or any(isinstance(note, str) and _MISSING_PARTS.search(note[:EXCERPT_LENGTH]) for note in notes)
    )
    truncated = fields.get("truncated") is True
    if not partial and not truncated:
        return reading
    partial = reading.partial or (partial and reading.error is None)
    return replace(reading, partial=partial, truncated=reading.truncated or truncated)


def _read_job(value: JsonObject, fields: JsonObject, name: str) -> Reading | None:
    held = fields.get("status", fields.get("state"))
    nested = isinstance(held, dict)
    if isinstance(held, dict):
        inner = envelope_fields(held)
        held = inner.get("state", inner.get("status"))
    state = state_of(held)
    if state in GOOD_STATES and "state" in fields:
        state = state_of(fields["state"])
    if "done" in fields and not state:
        state = _state_from_flag(value, fields)
    if state not in WORKING_STATES and state not in FAILED_STATES:
        return None
    names = [name, str(fields.get("type", ""))[:40], *value]
    if state in FAILED_STATES:
        return _read_failed(value, fields, names, state)
    if fields.get("ok") is False or not _is_awaited(value, names, state, nested=nested):
        return None
    return Reading(Outcome.PENDING, wait=field_wait(fields))


def _state_from_flag(value: JsonObject, fields: JsonObject) -> str:
    if fields["done"] is True:
        return "failed" if holds_error(fields.get("error")) else ""
    # Beside a page of records the flag means "more pages"; beside a title it is a box to tick.
    has_records = any(isinstance(item, list) and item for item in map(opened, value.values()))
    return "pending" if fields["done"] is False and not has_records and "text" not in value else ""


def _is_awaited(value: JsonObject, names: list[str], state: str, *, nested: bool) -> bool:
    if state in PASSING_STATES:
        return True
    small = own_field_count(value) < _RECORD_FIELDS
    if names_a_job(names):
        return "assignee" not in value
    if any(isinstance(opened(value.get(parts)), list) for parts in ("statuses", "checks")):
        return state == "pending"  # The sum of several checks, of which one has yet to report.
    if nested:
        return small and state == "pending"
    return small and not names_a_lasting_thing(names)


def _read_failed(value: JsonObject, fields: JsonObject, names: list[str], state: str) -> Reading | None:
    is_job = names_a_job(names) or "done" in fields
    identified = "id" in fields or "name" in value or "status" not in fields
    if "level" in fields or (not is_job and not identified):
        return None
    if not is_job and state in REFUSED_STATES and "name" not in value and "status" in fields:
        return None
    if not is_job and (own_field_count(value) >= _RECORD_FIELDS or names_a_lasting_thing(names)):
        return CONTENT
    return Reading(Outcome.RUNTIME, find_error(value, Source.PROGRAM))


def _is_empty(value: object) -> bool:
    if type(value) is dict:
        for key in _RESULTS.intersection(value):
            if type(found := value[key]) is list and found and type(found[0]) is dict and "id" in found[0]:
                return False  # The common case, decided without the closer reading.
    return _holds(value, 0) not in (_Holds.CONTENT, _Holds.NOTHING_TELLING)


def _is_counters(header: object) -> bool:
    return isinstance(header, dict) and all(
        type(item) is int or (type(item) is str and item.isdigit()) for item in header.values()
    )


def _has_content(value: object) -> bool:
    """Whether anything but nulls and empty collections came back."""
    pending = [value]
    for item in pending:
        if isinstance(item, dict | list):
            if len(item) + len(pending) > _MAX_FIELDS * 2:
                return True
            pending += [item[key] for key in item if key != "__typename"] if isinstance(item, dict) else item
        elif item is not None:
            return True
    return False


def _holds(value: object, depth: int) -> _Holds:
    if depth > _DEEPEST_EMPTY:
        return _Holds.CONTENT
    if type(value) is dict:
        return _object_holds(value, depth) if len(value) <= _MAX_FIELDS else _Holds.CONTENT
    if type(value) is not list or len(value) > _MAX_MEMBERS:
        return _Holds.CONTENT
    for member in value:
        # A member that has an identity is a record that was found, however bare.
        if type(member) is dict and "id" in member:
            return _Holds.CONTENT
        if _holds(member, depth + 1) in (_Holds.CONTENT, _Holds.NOTHING_TELLING) and not holds_only_metadata(
            member
        ):
            return _Holds.CONTENT
    return _Holds.EMPTY_COLLECTION


def _object_holds(value: JsonObject, depth: int) -> _Holds:
    most = _Holds.NOTHING_TELLING
    echoes, affirms = 0, False
    for key, item in value.items():
        if key in _FAILED_ITEMS and type(item) is list and item:
            return _Holds.CONTENT
        if key in _SURROUNDINGS and not (key in _SOMETIMES_CONTENT and _is_substantial(item)):
            continue
        if key in _COUNTS or key in _RESULTS or isinstance(item, dict | list):
            found = _field_holds(key, item, depth)
            if found is _Holds.CONTENT:
                return found
            most = max(most, found)
        elif _is_statement(key, item):
            echoes += 1
            affirms = affirms or item is True
            if echoes > _MAX_ECHOES or (key in _IDENTITY and ("id" in value or depth)):
                return _Holds.CONTENT
    # The more that is said beside the emptiness, the plainer the emptiness must be.
    needed = _Holds.ZERO_COUNT if affirms else _Holds.EMPTY_RESULTS
    return _Holds.CONTENT if echoes and most < needed else most


def _is_statement(key: str, item: object) -> bool:
    if item is False:
        return not key.lower().startswith(("has", "is", "incomplete", "timed", "truncated"))
    return bool(item) and not _SURROUNDING_NAME.search(key[-10:])


def _is_substantial(item: object) -> bool:
    if isinstance(item, str):
        return " " in item and not says_nothing_found(item[:200])
    return isinstance(item, dict)


def _field_holds(key: str, item: object, depth: int) -> _Holds:
    if key in _COUNTS and not isinstance(item, list):
        count = item.get("value") if isinstance(item, dict) else item
        if count == 0:
            return _Holds.ZERO_COUNT
        # A plain total beside an empty page is a page past the end; a structured one is the answer.
        return _Holds.CONTENT if isinstance(item, dict) else _Holds.NOTHING_TELLING
    if key not in _RESULTS:
        return _holds(item, depth + 1)
    if item is None:
        return _Holds.EMPTY_RESULTS
    found = _holds(item, depth + 1)
    if found is _Holds.NOTHING_TELLING:
        return _Holds.CONTENT if _has_content(item) else _Holds.EMPTY_RESULTS
    return _Holds.EMPTY_RESULTS if found is _Holds.EMPTY_COLLECTION else found
