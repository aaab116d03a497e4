"""Weighs the evidence about one response: a hint, then the operator's rules, the status and the body."""

import json
import re
from collections.abc import Mapping

from msgspec.structs import replace

from headway_detectors.calls import FAILURES, Call, Cause, Classification, Outcome, Result, Transport
from headway_detectors.classify import lexicon
from headway_detectors.classify.effects import (
    Effect,
    effect_of,
    hands_over_a_message,
    in_view_of_call,
    opens_with_a_sleep,
    runs_code,
)
from headway_detectors.classify.envelopes import read_json
from headway_detectors.classify.errors import find_complaint, limit_reset, retry_after, worded_wait
from headway_detectors.classify.lexicon import SIGN_IN_ADDRESS, JsonObject, envelope_fields, says_truncated
from headway_detectors.classify.payload import (
    BLANK,
    CONTENT,
    EXCERPT_LENGTH,
    NOTHING,
    Complaint,
    Payload,
    Reading,
    Voice,
    failure,
    find_json,
    first_line,
    parse_json,
    plain_words,
)
from headway_detectors.classify.rules import NO_RULES, ToolRules
from headway_detectors.classify.summaries import failure_summary, shape_of
from headway_detectors.classify.text import is_short_message, read_text, stated_status, visible_text

_OK, _PENDING = Transport.OK, Outcome.PENDING  # Bound once, since looking up a member of an enum is slow.
_RECEIPT = 600  # Characters.
_TAKEN_IN = re.compile(r"queued|accepted|submitted|scheduled", re.IGNORECASE)
_SIGN_IN_REDIRECT = failure(Voice.SERVICE, "redirect to a sign-in page", 401)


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
        if SIGN_IN_ADDRESS.search(address):
            return _classify_failure(call, result, payload, _SIGN_IN_REDIRECT, now)
        return Classification(Transport.OK, Outcome.SUCCESS, summary=shape_of(payload))
    reading = read_body(call, payload, result.is_error if status < 400 else None, whole=whole)
    if reading.complaint is not None or status >= 400:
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
    complaint = reading.complaint
    if complaint is None:
        complaint = complaint_in(payload)
        if status >= 400:
            complaint = replace(complaint, voice=Voice.SERVICE)
    wait = _failure_wait(result, complaint, now)
    outcome, cause = diagnose(call, status, result.headers, complaint, reading.outcome, wait)
    if cause is None:
        if result.unread_checksum is not None and status < 400:
            return Classification(transport, Outcome.UNKNOWN, summary="not read in full")
        return Classification(transport, outcome, summary=shape_of(payload))
    if cause is Cause.THROTTLE and wait is None:
        wait = limit_reset(result.headers, now, throttled=True)
    summary = (
        failure_summary(complaint.message, call.credential)
        or failure_summary(complaint.labels.partition(" | ")[0], call.credential)
        or (f"HTTP {status}" if status >= 400 else "failed")
    )
    return Classification(transport, outcome, cause, wait, reading.truncated, summary=summary)


def _failure_wait(result: Result, complaint: Complaint, now: float) -> float | None:
    wait = retry_after(result.headers, now)
    if wait is None and result.status in (403, 429):
        wait = limit_reset(result.headers, now, throttled=result.status == 429)
    if wait is not None or complaint.voice is Voice.PROGRAM:
        return wait
    return (
        worded_wait(f"{complaint.message} | {complaint.labels}") if complaint.wait is None else complaint.wait
    )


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
    summary = (
        found.summary if found.failed else failure_summary(complaint_in(payload).message, call.credential)
    )
    wait = retry_after(result.headers, now)
    passing = {Outcome.REJECTED: Cause.THROTTLE, Outcome.UPSTREAM: Cause.OUTAGE}
    cause = passing.get(outcome, Cause.OTHER) if wait is not None or found.transient else Cause.OTHER
    return replace(found, outcome=outcome, cause=cause, wait=wait, partial=False, summary=summary)


# Chooses the reader for a body, after taking off the wrappers of tool protocols.

_MAX_BLOCKS = 16
_LONGEST_PREAMBLE = 200
_OUTPUT_HEADING = re.compile(r"(?:output|result):\s*+(?:```(?:json)?\s*+)?\Z", re.IGNORECASE)
_TOOL_RESULT_FIELDS = frozenset(
    {"content", "isError", "is_error", "structuredContent", "_meta", "resultType"}
)
_PYTHON_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?|True|False|None|[()]""")
_JSON_FOR_PYTHON = {"True": "true", "False": "false", "None": "null", "(": "[", ")": "]"}


def read_body(call: Call, payload: Payload, is_error: bool | None, *, whole: bool = True) -> Reading:
    data = payload.data
    if isinstance(data, dict):
        result = data.get("result") if "jsonrpc" in data else data
        if isinstance(result, dict) and "content" in result and _is_tool_result(result):
            return _read_tool_result(call, result, is_error)
    return _read_unwrapped(call, payload, is_error, whole=whole)


def complaint_in(payload: Payload) -> Complaint:
    """The words of a body that is known from elsewhere to report a failure."""
    if payload.is_json:
        return find_complaint(payload.data, Voice.SERVICE)
    text = payload.text[: 8 * EXCERPT_LENGTH].strip()
    if text.startswith("<"):
        return Complaint(Voice.PROSE, visible_text(text))
    if is_short_message(text):
        return Complaint(Voice.PROSE, text, status=stated_status(text))
    return Complaint(Voice.PROGRAM, first_line(text))


def _read_unwrapped(call: Call, payload: Payload, is_error: bool | None, *, whole: bool) -> Reading:
    data = None
    if payload.is_json:
        reading = read_json(data := _unquoted(payload.data))
    elif payload.binary is not None:
        reading = CONTENT
    else:
        data = _python_literal(payload.text)
        reading = read_text(payload.text, whole=whole) if data is None else read_json(data)
        if reading is CONTENT and whole and (report := _command_report(payload.text)):
            reading = read_json(report)
    if whole:
        reading = in_view_of_call(call, reading, data, payload.text, flagged=bool(is_error))
    if is_error and reading.outcome is Outcome.SUCCESS and not reading.firm:
        # A flag with no words is how a search that matched nothing comes back from a shell.
        reading = NOTHING if reading is BLANK else Reading(Outcome.RUNTIME, complaint_in(payload))
    if whole and not payload.is_json and says_truncated(payload.text):
        return replace(reading, truncated=True)
    return reading


def _unquoted(data: object) -> object:
    """What a body holds that was encoded twice."""
    if isinstance(data, str) and data.startswith(("{", "[")):
        is_json, inner = parse_json(data)
        return inner if is_json else data
    return data


def _command_report(text: str) -> JsonObject | None:
    """A command's exit code and output as JSON after a harness's few words. Other JSON there is content."""
    found = find_json(text) if "{" in text[:_LONGEST_PREAMBLE] else None
    if found is None:
        return None
    before, report, after = found
    if not isinstance(report, dict) or not _OUTPUT_HEADING.search(before) or after.strip("` \r\n"):
        return None
    return report if "exit_code" in envelope_fields(report) else None


def _is_tool_result(value: JsonObject) -> bool:
    blocks = value["content"]
    return (
        _TOOL_RESULT_FIELDS.issuperset(value)
        and isinstance(blocks, list)
        and all(isinstance(block, dict) and "type" in block for block in blocks[:_MAX_BLOCKS])
    )


def _read_tool_result(call: Call, result: JsonObject, is_error: bool | None) -> Reading:
    is_error = is_error or result.get("isError") is True or result.get("is_error") is True
    blocks = result["content"][:_MAX_BLOCKS]
    texts = [block["text"] for block in blocks if isinstance(block.get("text"), str)]
    if not texts and result.get("structuredContent") is not None:
        payload = Payload(data=result["structuredContent"], is_json=True)
    elif len(texts) < len(blocks) and not is_error:
        return CONTENT
    elif not blocks and not is_error:
        payload = Payload(data=[], is_json=True)
    else:
        text = "\n".join(texts)
        is_json, data = parse_json(text)
        payload = Payload(text, data, is_json)
    if is_error and not payload.is_json and not payload.text:
        return Reading(Outcome.RUNTIME, Complaint(Voice.PROGRAM, ""))
    return _read_unwrapped(call, payload, is_error, whole=True)


def _python_literal(text: str) -> object:
    """A short dictionary printed by Python, as JSON would give it. None for anything else."""
    if len(text) > EXCERPT_LENGTH or not text.startswith(("{'", "[{'")):
        return None
    return parse_json(_PYTHON_TOKEN.sub(_as_json, text))[1]


def _as_json(token: re.Match[str]) -> str:
    return _JSON_FOR_PYTHON.get(token[0]) or json.dumps(token[0][1:-1].replace("\\n", "\n"))


# Decides whose fault a failure is and whether waiting cures it.
#
# A dead credential or spent credit stops a whole upstream, so both need firm evidence; in doubt, a milder
# cause is given and the failure cap catches a real loop a little later.

Diagnosis = tuple[Outcome, Cause | None]

_LONGEST_THROTTLE = 86_400.0
_ACCOUNT_STATUSES = frozenset({None, 400, 402, 403, 429})

_ABSENT: Diagnosis = (Outcome.EMPTY, None)
_OUTAGE: Diagnosis = (Outcome.UPSTREAM, Cause.OUTAGE)
_THROTTLE: Diagnosis = (Outcome.REJECTED, Cause.THROTTLE)
_RESOURCE: Diagnosis = (Outcome.REJECTED, Cause.RESOURCE)
_REFUSED: Diagnosis = (Outcome.REJECTED, Cause.OTHER)
_INVALID: Diagnosis = (Outcome.VALIDATION, Cause.OTHER)
_CRASHED: Diagnosis = (Outcome.RUNTIME, Cause.OTHER)
_BROKEN: Diagnosis = (Outcome.UPSTREAM, Cause.OTHER)
_MISSING_TARGET = {Effect.SUBMIT: _INVALID, Effect.WRITE: _INVALID, Effect.DELETE: _RESOURCE}
_BY_STATUS: Mapping[int, Diagnosis] = {
    **dict.fromkeys((404, 410), _ABSENT),
    **dict.fromkeys((401, 403, 409, 412, 423, 451), _RESOURCE),
    **dict.fromkeys((402, 407, 511), _REFUSED),
    **dict.fromkeys((408, 425, 499), _OUTAGE),
    **dict.fromkeys((424, 501, 505), _BROKEN),
    429: _THROTTLE,
}


def diagnose(
    call: Call,
    status: int,
    headers: Mapping[str, str],
    complaint: Complaint,
    default: Outcome,
    wait: float | None,
) -> Diagnosis:
    found = _diagnose(call, status, headers, complaint, wait) or (default, Cause.OTHER)
    if found is _ABSENT:
        # A write whose target is missing did not happen. The next thing to delete may well be there.
        return _MISSING_TARGET.get(effect_of(call), _ABSENT)
    return found


def _diagnose(
    call: Call, status: int, headers: Mapping[str, str], complaint: Complaint, wait: float | None
) -> Diagnosis | None:
    words = plain_words(f"{complaint.message} | {complaint.labels}".strip(" |"))
    if status == 401:
        return _sign_in(call, headers, words)
    if status in (404, 410):
        return _ABSENT
    if status == 400 and lexicon.ABSENT_CODE.match(plain_words(complaint.labels)):
        return _INVALID if effect_of(call) is Effect.UNKNOWN else _ABSENT
    if status >= 500:
        return _server_failure(call, status, headers, complaint, words)
    if complaint.voice is Voice.BACKEND and status not in (403, 429):
        return _backend_failure(complaint, words)
    if status >= 400:
        return _account_refusal(call, status, headers, words, wait) or _client_failure(status, words, wait)
    return _failure_in_success(call, headers, complaint, words, wait)


def _failure_in_success(
    call: Call, headers: Mapping[str, str], complaint: Complaint, words: str, wait: float | None
) -> Diagnosis | None:
    voice, stated = complaint.voice, complaint.status
    if voice is Voice.PROGRAM or (voice is Voice.PROSE and runs_code(call.arguments)):
        return _CRASHED
    if voice is Voice.SERVICE and stated == 401:
        return _sign_in(call, headers, words)
    if voice is not Voice.NESTED:
        # In prose a status may be a third party's, so only the words count.
        own_status = stated if voice is Voice.SERVICE else None
        if refusal := _account_refusal(call, own_status, headers, words, wait):
            return refusal
        if voice is Voice.SERVICE and stated is None and lexicon.NO_CREDENTIAL.search(words):
            return _sign_in(call, headers, words) if not call.credential else _RESOURCE
    if stated is not None:
        return _OUTAGE if stated >= 500 else _client_failure(stated, words, wait)
    return _by_words(words)


def _by_words(words: str) -> Diagnosis | None:
    if lexicon.THROTTLED.search(words):
        return _THROTTLE
    if lexicon.TEMPORARY.search(words):
        return _CRASHED if lexicon.COMMAND_TIMEOUT.search(words) else _OUTAGE
    if lexicon.FORBIDDEN.search(words):
        return _RESOURCE
    if lexicon.ABSENT.search(words) and not lexicon.MISSING_MACHINERY.search(words):
        return _ABSENT
    if lexicon.MALFORMED.search(words):
        return _INVALID
    if lexicon.BACKEND_FAILED.search(words):
        return _BROKEN
    return _REFUSED if lexicon.DECLINED.search(words) else None


def _sign_in(call: Call, headers: Mapping[str, str], words: str) -> Diagnosis:
    is_narrow = lexicon.LACKS_PERMISSION.search(words) or lexicon.THIRD_PARTY.search(words)
    if call.credential != "" and (is_narrow or "insufficient_" in headers.get("www-authenticate", "")):
        return _RESOURCE  # The key lives, and may open other routes (RFC 6750, section 3.1; RFC 9470).
    # With no challenge, talk of a dead token means that one travelled where we do not look.
    presented = call.credential != "" or (
        "www-authenticate" not in headers
        and lexicon.DEAD_CREDENTIAL.search(words)
        and not lexicon.NO_CREDENTIAL.search(words)
    )
    return Outcome.REJECTED, Cause.CREDENTIAL if presented else Cause.CHALLENGE


def _account_refusal(
    call: Call, status: int | None, headers: Mapping[str, str], words: str, wait: float | None
) -> Diagnosis | None:
    """A refusal of the caller's own key or account."""
    if status not in _ACCOUNT_STATUSES:
        return None
    if status != 429 and lexicon.DEAD_CREDENTIAL.search(words) and not lexicon.THIRD_PARTY.search(words):
        return _sign_in(call, headers, words)
    if status == 403 and call.credential == "" and lexicon.NO_CREDENTIAL.search(words):
        return Outcome.REJECTED, Cause.CHALLENGE
    if lexicon.BUSINESS_LIMIT.search(words):
        return None
    spent = (
        lexicon.SPENT_CREDIT.search(words)
        or (lexicon.SPENT_QUOTA.search(words) and not lexicon.THROTTLED.search(words))
        or (status == 402 and (not words or lexicon.UNPAID.search(words)))
    )
    if not spent:
        return None
    if lexicon.SHORT_WINDOW.search(words):
        return _THROTTLE
    if lexicon.TOO_DEAR.search(words):
        return _REFUSED
    return _THROTTLE if wait is not None and wait <= _LONGEST_THROTTLE else (Outcome.REJECTED, Cause.CREDIT)


def _client_failure(status: int, words: str, wait: float | None) -> Diagnosis:
    if status in (400, 403, 420) and lexicon.THROTTLED.search(words) and not lexicon.MALFORMED.search(words):
        return _THROTTLE
    if status == 403 and wait is not None:
        return _THROTTLE
    if status in _BY_STATUS:
        return _BY_STATUS[status]
    return _RESOURCE if lexicon.FORBIDDEN.search(words) else _INVALID


def _server_failure(
    call: Call, status: int, headers: Mapping[str, str], complaint: Complaint, words: str
) -> Diagnosis:
    if lexicon.THROTTLED.search(words):
        return _THROTTLE
    if status != 500:
        return _BY_STATUS.get(status, _OUTAGE)
    if "retry-after" in headers:
        return _OUTAGE
    if complaint.status == 400:
        return _account_refusal(call, 400, headers, words, None) or _client_failure(400, words, None)
    # The stock phrase is on every 500, so it is no sign that this one will pass.
    if lexicon.TEMPORARY.search(words.replace("internal server error", "")):
        return _OUTAGE
    return _CRASHED if complaint.voice is Voice.PROGRAM or lexicon.DEFECT.search(words) else _OUTAGE


def _backend_failure(complaint: Complaint, words: str) -> Diagnosis:
    passing = complaint.status in (408, 429, 502, 503, 504)
    return (
        _OUTAGE if passing or lexicon.TEMPORARY.search(words) or lexicon.THROTTLED.search(words) else _BROKEN
    )
