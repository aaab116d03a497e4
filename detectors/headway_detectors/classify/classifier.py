"""Classify one response by its evidence: a hint first, then the operator's rules, the status and the body."""

import json
import re

from msgspec.structs import replace

from headway_detectors.calls import FAILURES, Call, Cause, Classification, Outcome, Result, Transport
from headway_detectors.classify.causes import diagnose
from headway_detectors.classify.effects import (
    Effect,
    effect_of,
    hands_over_a_message,
    in_view_of_call,
    opens_with_a_sleep,
)
from headway_detectors.classify.envelopes import read_json
from headway_detectors.classify.errors import find_error
from headway_detectors.classify.lexicon import JsonObject, envelope_fields, says_truncated, stated_status
from headway_detectors.classify.payload import Payload, find_json, opened, parse_json
from headway_detectors.classify.reading import (
    BLANK,
    CONTENT,
    EXCERPT_LENGTH,
    NOTHING,
    ErrorReport,
    Reading,
    Source,
    failure,
    first_line,
)
from headway_detectors.classify.rules import NO_RULES, ToolRules
from headway_detectors.classify.summaries import failure_summary, shape_of
from headway_detectors.classify.text import is_short_message, read_text, visible_text
from headway_detectors.classify.waits import limit_reset, retry_after, worded_wait

_OK, _PENDING = Transport.OK, Outcome.PENDING  # Bound once, since looking up a member of an enum is slow.
_RECEIPT = 600  # Characters.
_TAKEN_IN = re.compile(r"queued|accepted|submitted|scheduled", re.IGNORECASE)
_SIGN_IN_ADDRESS = re.compile(
    r"//(?:login|signin|sso)\.|/(?:log[_-]?[io]n|sign[_-]?in|sso|servicelogin|authorize|sessions?/new)"
    r"(?:\.\w{2,5})?(?:/|$)(?!.*(?:callback|success|complete))",
    re.IGNORECASE,
)
_SIGN_IN_REDIRECT = failure(Source.SERVICE, "redirect to a sign-in page", 401)

_MAX_BLOCKS = 16
_LONGEST_PREAMBLE = 200
_OUTPUT_HEADING = re.compile(r"(?:output|result):\s*+(?:```(?:json)?\s*+)?\Z", re.IGNORECASE)
_TOOL_RESULT_FIELDS = frozenset(
    {"content", "isError", "is_error", "structuredContent", "_meta", "resultType"}
)
_PYTHON_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?|True|False|None|[()]""")
_JSON_FOR_PYTHON = {"True": "true", "False": "false", "None": "null", "(": "[", ")": "]"}


def classify(call: Call, result: Result, payload: Payload, rules: ToolRules, now: float) -> Classification:
    """Read one response. `now` is in epoch seconds; the response's own Date header is preferred to it."""
    if result.fault is not None:
        found = Classification(result.fault, Outcome.UPSTREAM, Cause.OUTAGE, summary=result.fault.value)
    else:
        found = _classify_answer(call, result, payload, now)
        if rules is not NO_RULES and (ruled := rules.match(payload)) is not None:
            found = _apply_rule(ruled, found, call, result, payload, now)
    if result.outcome_hint is not None:
        return _overrule(result.outcome_hint, found, call, result, payload, now)
    return found


def _classify_answer(call: Call, result: Result, payload: Payload, now: float) -> Classification:
    status = result.status or 200
    whole = result.unread_checksum is None
    if 300 <= status < 400:
        address = result.headers.get("location", "")[:EXCERPT_LENGTH].partition("?")[0]
        if _SIGN_IN_ADDRESS.search(address):
            return _classify_failure(call, result, payload, _SIGN_IN_REDIRECT, now)
        return Classification(Transport.OK, Outcome.SUCCESS, summary=shape_of(payload))
    reading = _read_body(call, payload, result.is_error if status < 400 else None, whole=whole)
    if reading.error is not None or status >= 400:
        return _classify_failure(call, result, payload, reading, now)
    if not whole:
        return Classification(Transport.OK, Outcome.UNKNOWN, summary="not read in full")
    outcome, wait = reading.outcome, None
    if status != 200:
        outcome = _outcome_by_status(status, reading)
    elif reading is BLANK and effect_of(call) is Effect.READ:
        outcome = Outcome.EMPTY
    if outcome is _PENDING:
        wait = _pending_wait(result, payload, reading.wait, now)
        if (
            wait is None
            and hands_over_a_message(call.arguments)
            and _TAKEN_IN.search(payload.text[:_RECEIPT])
        ):
            outcome = Outcome.SUCCESS
    elif opens_with_a_sleep(call.arguments):
        outcome = Outcome.PENDING  # Whatever it then looked at, the agent says that it is waiting.
    return Classification(_OK, outcome, None, wait, reading.truncated, reading.partial, shape_of(payload))


def _outcome_by_status(status: int, reading: Reading) -> Outcome:
    if status == 202:
        return Outcome.PENDING
    # What was just created is not "nothing there", however bare it still is.
    return Outcome.SUCCESS if status == 201 and reading.outcome is Outcome.EMPTY else reading.outcome


def _pending_wait(result: Result, payload: Payload, stated: float | None, now: float) -> float | None:
    wait = retry_after(result.headers, now)
    if wait is None:
        wait = stated
    return worded_wait(payload.text[-EXCERPT_LENGTH:]) if wait is None else wait


def _classify_failure(
    call: Call, result: Result, payload: Payload, reading: Reading, now: float
) -> Classification:
    status = result.status or 200
    transport = (
        Transport.OK if status < 400 else Transport.CLIENT_ERROR if status < 500 else Transport.SERVER_ERROR
    )
    error = reading.error
    if error is None:
        error = _error_in(payload)
        if status >= 400:
            error = replace(error, source=Source.SERVICE)
    wait = _failure_wait(result, error, now)
    outcome, cause = diagnose(call, status, result.headers, error, reading.outcome, wait)
    if cause is None:
        if result.unread_checksum is not None and status < 400:
            return Classification(transport, Outcome.UNKNOWN, summary="not read in full")
        return Classification(transport, outcome, summary=shape_of(payload))
    if cause is Cause.THROTTLE and wait is None:
        wait = limit_reset(result.headers, now, throttled=True)
    summary = (
        failure_summary(error.message, call.credential)
        or failure_summary(error.labels.partition(" | ")[0], call.credential)
        or (f"HTTP {status}" if status >= 400 else "failed")
    )
    return Classification(transport, outcome, cause, wait, reading.truncated, summary=summary)


def _failure_wait(result: Result, error: ErrorReport, now: float) -> float | None:
    wait = retry_after(result.headers, now)
    if wait is None and result.status in (403, 429):
        wait = limit_reset(result.headers, now, throttled=result.status == 429)
    if wait is not None or error.source is Source.PROGRAM:
        return wait
    return worded_wait(f"{error.message} | {error.labels}") if error.wait is None else error.wait


def _apply_rule(
    ruled: Outcome, found: Classification, call: Call, result: Result, payload: Payload, now: float
) -> Classification:
    if ruled not in FAILURES:
        # A prefix cannot show that the rest is empty or unfinished.
        return (
            found
            if result.unread_checksum is not None
            else _overrule(ruled, found, call, result, payload, now)
        )
    if not found.failed:
        # The rule says that it failed; the words may still say why.
        found = _classify_failure(call, result, payload, Reading(ruled), now)
    return found if found.failed else _overrule(ruled, found, call, result, payload, now)


def _overrule(
    outcome: Outcome, found: Classification, call: Call, result: Result, payload: Payload, now: float
) -> Classification:
    if outcome is found.outcome:
        return found
    if outcome not in FAILURES:
        wait = _pending_wait(result, payload, found.wait, now) if outcome is Outcome.PENDING else None
        return replace(found, outcome=outcome, cause=None, wait=wait, summary=shape_of(payload))
    summary = found.summary if found.failed else failure_summary(_error_in(payload).message, call.credential)
    wait = retry_after(result.headers, now)
    passing = {Outcome.REJECTED: Cause.THROTTLE, Outcome.UPSTREAM: Cause.OUTAGE}
    cause = passing.get(outcome, Cause.OTHER) if wait is not None or found.transient else Cause.OTHER
    return replace(found, outcome=outcome, cause=cause, wait=wait, partial=False, summary=summary)


def _read_body(call: Call, payload: Payload, is_error: bool | None, *, whole: bool = True) -> Reading:
    data = payload.data
    if isinstance(data, dict):
        result = data.get("result") if "jsonrpc" in data else data
        if isinstance(result, dict) and "content" in result and _is_tool_result(result):
            return _read_tool_result(call, result, is_error)
    return _read_unwrapped(call, payload, is_error, whole=whole)


def _error_in(payload: Payload) -> ErrorReport:
    """The words of a body that is known from elsewhere to report a failure."""
    if payload.is_json:
        return find_error(payload.data, Source.SERVICE)
    text = "" if payload.is_binary else payload.text[: 8 * EXCERPT_LENGTH].strip()
    if text.startswith("<"):
        return ErrorReport(Source.PROSE, visible_text(text))
    if is_short_message(text):
        return ErrorReport(Source.PROSE, text, status=stated_status(text))
    return ErrorReport(Source.PROGRAM, first_line(text))


def _read_unwrapped(call: Call, payload: Payload, is_error: bool | None, *, whole: bool) -> Reading:
    data, text = None, payload.text
    if payload.is_json:
        reading = read_json(data := _unquoted(payload.data))
    elif payload.is_binary:
        reading, text = CONTENT, ""
    else:
        data = _python_literal(text)
        reading = read_text(text, whole=whole) if data is None else read_json(data)
        if reading is CONTENT and whole and (report := _command_report(text)):
            reading = read_json(report)
    if whole:
        reading = in_view_of_call(call, reading, data, text, flagged=bool(is_error))
    if is_error and reading.outcome is Outcome.SUCCESS and not reading.firm:
        # A flag with no words is how a search that matched nothing comes back from a shell.
        reading = NOTHING if reading is BLANK else Reading(Outcome.RUNTIME, _error_in(payload))
    if whole and not payload.is_json and says_truncated(text):
        return replace(reading, truncated=True)
    return reading


def _unquoted(data: object) -> object:
    """What a body holds that was encoded twice."""
    if isinstance(data, str) and data.startswith(("{", "[")):
        is_json, inner = parse_json(data, whole=False)
        return opened(inner) if is_json else data
    return opened(data)


def _command_report(text: str) -> JsonObject | None:
    """A command's exit code and output as JSON after a harness's few words. Other JSON there is content."""
    found = find_json(text, whole=False) if "{" in text[:_LONGEST_PREAMBLE] else None
    if found is None:
        return None
    before, report, after = found
    if not isinstance(report, dict) or not _OUTPUT_HEADING.search(before) or after.strip("` \r\n"):
        return None
    return report if "exit_code" in envelope_fields(report) else None


def _is_tool_result(value: JsonObject) -> bool:
    blocks = opened(value["content"])
    return (
        _TOOL_RESULT_FIELDS.issuperset(value)
        and isinstance(blocks, list)
        and all(isinstance(block, dict) and "type" in block for block in map(opened, blocks[:_MAX_BLOCKS]))
    )


def _read_tool_result(call: Call, result: JsonObject, is_error: bool | None) -> Reading:
    is_error = is_error or result.get("isError") is True or result.get("is_error") is True
    blocks = [opened(block) for block in opened(result["content"])[:_MAX_BLOCKS]]
    texts = [block["text"] for block in blocks if isinstance(block.get("text"), str)]
    if not texts and result.get("structuredContent") is not None:
        payload = Payload(data=result["structuredContent"], is_json=True)
    elif len(texts) < len(blocks) and not is_error:
        return CONTENT
    elif not blocks and not is_error:
        payload = Payload(data=[], is_json=True)
    else:
        text = "\n".join(texts)
        is_json, data = parse_json(text, whole=False)
        payload = Payload(text, data, is_json)
    if is_error and not payload.is_json and not payload.text:
        return Reading(Outcome.RUNTIME, ErrorReport(Source.PROGRAM, ""))
    return _read_unwrapped(call, payload, is_error, whole=True)


def _python_literal(text: str) -> object:
    """A short dictionary printed by Python, as JSON would give it. None for anything else."""
    if len(text) > EXCERPT_LENGTH or not text.startswith(("{'", "[{'")):
        return None
    return parse_json(_PYTHON_TOKEN.sub(_as_json, text))[1]


def _as_json(token: re.Match[str]) -> str:
    return _JSON_FOR_PYTHON.get(token[0]) or json.dumps(token[0][1:-1].replace("\\n", "\n"))
