"""What a call does, for the answers whose meaning depends on it.

`{}` is "nothing there" to a read, and "done" to a write.
"""

import re
from enum import Enum, auto
from functools import lru_cache

from headway_detectors.calls import Call, Outcome
from headway_detectors.classify.envelopes import holds_only_metadata
from headway_detectors.classify.errors import found_none, read_batch, read_xml_batch
from headway_detectors.classify.payload import parse_json
from headway_detectors.classify.reading import (
    BLANK,
    CONTENT,
    NOT_FOUND,
    NOTHING,
    Reading,
    Source,
    failure,
    first_line,
    head_lines,
    pattern,
    plain_words,
    tail_lines,
)
from headway_detectors.classify.text import stack_trace_line

_QUALIFIER = re.compile(r"__|[ .:/]")
_CHANGING_STATEMENT = pattern(
    r"""
    \s{0,40}(?:mutation\b[\s\w]{0,80}[({]|insert into |update \S{1,80} set |delete from
        |(?:create|drop|alter) (?:table|database|schema|index|view|user|measurement|retention)\b)
    """,
    re.IGNORECASE,
)
_STATEMENT_ARGUMENTS = ("query", "q", "sql", "statement")
_OPERATION_ARGUMENTS = ("Action", "action", "operation", "route")
_FILE_ARGUMENTS = ("path", "file", "file_path", "filePath", "filename", "absolute_path")
_PRINTS_A_FILE = re.compile(r"(?:cat|head|tail)(?: -?\w{1,8}){0,2} ([\w./~-]{1,400})")
_LONGEST_NAME = 200
_CODE_ARGUMENTS = ("command", "cmd", "script", "code")
_SLEEP = re.compile(r"sleep (?:[1-9]\d|[1-9]m)")  # Under ten seconds only lets a server start.
_MESSAGE_ARGUMENTS = frozenset(
    {"body", "text", "message", "content", "subject", "summary", "title", "prompt"}
)
_TELLING_ARGUMENTS = frozenset({*_STATEMENT_ARGUMENTS, *_OPERATION_ARGUMENTS, *_CODE_ARGUMENTS, "method"})
_VERDICT_FIELDS = ("applied", "[applied]", "committed", "acquired", "swapped")
_NOT_APPLIED = failure(Source.NESTED, "the condition was not met", 412)
_MOST_LINES = 1000


class Effect(Enum):
    UNKNOWN = auto()
    READ = auto()
    SUBMIT = auto()  # A POST or a batch whose name has no verb. It may be a search.
    WRITE = auto()
    DELETE = auto()


_VERBS = {
    verb: effect
    for effect, verbs in {
        Effect.READ: "get list read search find query describe fetch lookup view show range scan select count"
        " receive retrieve browse download inspect exists peek msearch mget cat",
        Effect.WRITE: "create add insert put post set update patch write edit modify replace upsert save send"
        " publish upload append move rename copy merge assign attach cancel charge pay refund transfer book",
        Effect.DELETE: "delete deleterange remove drop destroy purge revoke",
    }.items()
    for verb in verbs.split()
}
_METHODS = {
    **dict.fromkeys(("GET", "HEAD", "OPTIONS", "QUERY"), Effect.READ),
    **dict.fromkeys(("PUT", "PATCH"), Effect.WRITE),
    "POST": Effect.SUBMIT,
    "DELETE": Effect.DELETE,
}
_ROUTE = re.compile(rf"(?<![\w/])({'|'.join(_METHODS)})[ :](/\S*)")

# Bound once, since looking up a member of an enum is slow.
_READ, _UNKNOWN, _SUCCESS, _EMPTY = Effect.READ, Effect.UNKNOWN, Outcome.SUCCESS, Outcome.EMPTY
_CHANGES, _UNSURE = (Effect.WRITE, Effect.DELETE), (Effect.UNKNOWN, Effect.SUBMIT)


def effect_of(call: Call) -> Effect:
    """Whether the call reads or changes something, by its method, its name or the statement that it sends."""
    if call.read_only:
        return Effect.READ
    effect = _effect_named(call.tool[-_LONGEST_NAME:])
    for holder in _holders(call.arguments):
        if _TELLING_ARGUMENTS.isdisjoint(holder):
            continue
        for name in _STATEMENT_ARGUMENTS:
            if type(text := holder.get(name)) is str and _CHANGING_STATEMENT.match(text):
                return Effect.WRITE
        if not holder.keys().isdisjoint(_CODE_ARGUMENTS) and runs_code(holder):
            return _UNKNOWN
        if effect in _UNSURE:
            effect = _effect_stated(holder) or effect
    return effect


def in_view_of_call(call: Call, reading: Reading, data: object, text: str, *, flagged: bool) -> Reading:
    if reading.error is not None and data is None and not flagged and _is_stored_trace(call, text):
        return CONTENT
    effect = effect_of(call)
    if effect is _READ:
        return (
            NOTHING
            if reading is CONTENT and (holds_only_metadata(data) or found_none(data, call.arguments))
            else reading
        )
    if _was_not_applied(call, effect, data):
        return _NOT_APPLIED
    if reading.outcome not in (_SUCCESS, _EMPTY):
        return CONTENT if effect is not _UNKNOWN and not flagged and _echoes_state(call, data) else reading
    if batch := _read_items(call, data, text, is_write=effect is not _UNKNOWN):
        return batch
    if effect in _CHANGES and (reading.outcome is _EMPTY or (flagged and reading is BLANK)):
        if reading is NOT_FOUND:
            return failure(Source.NESTED, first_line(text), 404)
        return CONTENT
    return reading


def runs_code(arguments: object) -> bool:
    """Whether the call handed over a command, so that a bare message is that command's output."""
    return any(
        isinstance(source := holder.get(name), str | list) and (name != "code" or "(" in source)
        for holder in _holders(arguments)
        for name in _CODE_ARGUMENTS
    )


def opens_with_a_sleep(arguments: object) -> bool:
    for value in arguments.values() if isinstance(arguments, dict) else (arguments,):
        if type(value) is str and value.startswith("sleep ") and _SLEEP.match(value):
            return True
    return False


def hands_over_a_message(arguments: object) -> bool:
    """A poll only names its job. A call that carries something to deliver starts another each time."""
    return any(
        isinstance(value, str) and " " in value and name.lower() in _MESSAGE_ARGUMENTS
        for holder in _holders(arguments)
        for name, value in holder.items()
    )


def _effect_stated(holder: dict[str, object]) -> Effect | None:
    """By the arguments of a tool that can make any request."""
    names = [holder[name] for name in _OPERATION_ARGUMENTS if name in holder]
    if type(method := holder.get("method")) is str and method.upper() in _METHODS:
        address = holder.get("url") or holder.get("path")
        names.append(f"{method.upper()} /{address.partition('?')[0] if type(address) is str else ''}")
    for name in names:
        if type(name) is str and (effect := _effect_named(name[:_LONGEST_NAME])) is not _UNKNOWN:
            return effect
    return None


@lru_cache(maxsize=1024)
def _effect_named(name: str) -> Effect:
    default = Effect.UNKNOWN
    if route := _ROUTE.search(name):
        default, name = _METHODS[route[1]], route[2].rstrip("/{}")
        if default is not Effect.SUBMIT:
            return default
    words = plain_words(_QUALIFIER.split(name)[-1]).split()
    if "batch" in words or "bulk" in words:
        default = Effect.SUBMIT
    return next((_VERBS[word] for word in words if word in _VERBS), default)


def _file_read_by(call: Call) -> str:
    """The name of the file whose content the call asks for, or empty."""
    for holder in _holders(call.arguments):
        for name, value in holder.items():
            if type(value) is not str:
                continue
            if name in _CODE_ARGUMENTS and (command := _PRINTS_A_FILE.fullmatch(value)):
                return command[1].rpartition("/")[2]
            if name in _FILE_ARGUMENTS and effect_of(call) is Effect.READ:
                return value.rpartition("/")[2] if "." in value or "file" in call.name.lower() else ""
    return ""


def _is_conditional(arguments: object) -> bool:
    """Whether it is a transaction that applies only if its comparisons hold."""
    return any(isinstance(tests := holder.get("compare"), list) and tests for holder in _holders(arguments))


def _sets_state(arguments: object, state: object) -> bool:
    return any(state in (holder.get("state"), holder.get("status")) for holder in _holders(arguments))


def _holders(arguments: object) -> list[dict[str, object]]:
    if not isinstance(arguments, dict):
        return []
    return [arguments, *(value for value in arguments.values() if isinstance(value, dict))]


def _is_stored_trace(call: Call, text: str) -> bool:
    """A tool that itself crashed on a file names that file."""
    name = _file_read_by(call)
    head, tail = head_lines(text, 2), tail_lines(text, 12)
    line = stack_trace_line(head, tail) if name and head and tail else None
    return line is not None and name not in line


def _was_not_applied(call: Call, effect: Effect, data: object) -> bool:
    """A refused conditional write inside a 200."""
    if not isinstance(data, dict):
        return data is False and effect in _CHANGES
    if "header" in data and _is_conditional(call.arguments):
        return data.get("succeeded") is not True  # Protobuf's JSON leaves out a field that is false.
    is_verdict = effect is not _UNKNOWN and len(data) <= 2 and "error" not in data
    return is_verdict and any(data.get(key) is False for key in _VERDICT_FIELDS)


def _echoes_state(call: Call, data: object) -> bool:
    """The call set a status of "failed" or "pending", and the answer is the record that it wrote."""
    if not isinstance(data, dict) or data.get("error"):
        return False
    state = data.get("state") or data.get("status")
    return isinstance(state, str) and _sets_state(call.arguments, state)


def _read_items(call: Call, data: object, text: str, *, is_write: bool) -> Reading | None:
    if data is None and is_write:
        if text.startswith("<"):
            return read_xml_batch(text)
        if text.startswith('{"') and text.count("\n") < _MOST_LINES:
            data = [parse_json(line)[1] for line in text.splitlines()]
    return read_batch(data, call.arguments, is_write=is_write)
