"""The words and field names that say how a call went, or that a job is still under way."""

import re
from collections.abc import Iterable, Mapping
from http import HTTPStatus
from typing import Any

from msgspec import Raw

from headway_detectors.classify.payload import opened
from headway_detectors.classify.reading import pattern, plain_words

JsonObject = dict[str, Any]

_STATE_LENGTH = 40

# Jobs and their states, whether in a status field, a field's name or a sentence.
_JOBS = ("job", "task", "run", "operation", "execution", "build", "batch", "export")
# Also what may be a job in a sentence, but as a field's name more often echoes the request.
_WORK = (*_JOBS, "import", "process", "command", "query", "request", "report", "deployment", "scan")
WITH_A_JOB_ID = (*_JOBS, "query", "process", "status", "poll")  # As in `job_id` and `statusUrl`.

GOOD_STATES = frozenset({"ok", "success", "succeeded", "successful"})
EMPTY_STATES = frozenset({"zero_results", "no_results", "no_data", "not_found", "empty"})
# These describe the request; "failed" may as well describe the thing that was asked about.
REFUSED_STATES = frozenset(
    {"error", "err", "fail", "nok", "request_denied", "invalid_request", "over_query_limit", "unknown_error"}
    | {"over_daily_limit", "quota_exceeded", "rate_limited", "unauthorized"}
)
FAILED_STATES = REFUSED_STATES | {"failed", "failure", "errored", "timed_out", "timeout"}
ENDED_STATES = frozenset(
    {"done", "complete", "completed", "finished", "succeeded", "ready", "failed", "canceled", "cancelled"}
)
# Nothing rests in these states, whereas a machine stays "running" and an order may stay "pending".
PASSING_STATES = frozenset(
    {"queued", "enqueued", "in_queue", "starting", "creating", "provisioning", "initializing", "building"}
    | {"validating", "finalizing", "deploying", "executing", "generating", "retrying"}
)
_UNDER_WAY = ("running", "queued", "pending", "processing", "in_progress")
WORKING_STATES = PASSING_STATES | {
    *_UNDER_WAY,
    *("inprogress", "waiting", "started", "working", "submitted", "not_started", "notstarted"),
}
_LASTING_THING_FIELD = re.compile(
    r"\b(?:ip|host|hostname|image|uptime|cpus?|memory|pod|vm|instance|container|restarts?|replicas|zone|version"
    r"|service|order|price|amount|currency|customer|assignee|title|due)\b"
)

# Looser signs of the same, in lower case. They can excuse a wait, but classify nothing.
UNDER_WAY_WORDS = (
    " ".join(_UNDER_WAY)
    + r"""
    waiting awaiting under_way underway under_review
    is_being not_yet not_ready please_wait check_back eta so_far compiling building läuft
    warte\w* in_bearbeitung en_cours en_attente patiente\w* en_curso en_proceso pendiente espere aguard\w*
    em_andamento pendente in_corso in_attesa bezig toku trwa oczek\w* sedang menunggu đang bekl[ei]\w*
    devam_ediyor pågår
    جار[يٍ] قيد در_حال
"""
)
UNDER_WAY_STEMS = r"""
    ing… [^\W\d]中(?![^\W\d]) 中です 正在 等待 排队 稍[后候] 待ち 중(?![^\W\d]) 중입니다 대기
    [яуи]ется [яюу]ється ожида очіку подожд в_процес в_очеред กำลัง प्रगति प्रतीक्षा
"""
_STARTED = re.compile(r"in (?:the )?background|(?<![a-z])(?:started|launched|spawned|submitted)(?![a-z_=])")
# As a state, like "ContainerCreating" or "health: starting", and not as a title or within a sentence.
_PASSING = re.compile(rf"(?:[a-z(]|[: ] )(?:{'|'.join(PASSING_STATES)})(?! ?[a-z])")
_UNFINISHED = re.compile(
    r"(?:status|state|phase|stage)\W{1,4}(?:[a-z_]{2,24}ing\b|in.?progress|queued)"
    r"|(?:ready|done|completed?|finished)\W{1,4}false|still [a-z]+ing|process running"
)
_UNFINISHED_STEMS = ("status", "state", "stage", "phase", "false", "still ", "process running")

_DECORATION = " \t([*❌✗✖⚠\ufe0f\"'"  # What may stand before a message's first word.

# The names that APIs give to the parts of an envelope.
_JOB_KINDS = (*_JOBS, "query", "processing", "provisioning")
_SYNONYMS = {
    "ok": "ok success succeeded successful is_success",
    "is_error": "is_error has_error has_errors",
    "error": "error err fault exception",
    "errors": "errors user_errors error_messages validation_errors",
    "error_message": "error_message error_msg errmsg err_msg error_description error_text",
    "error_code": "error_code errcode err_code error_type __type",
    "message": "message msg",
    "detail": "detail description reason",
    "title": "title",
    "type": "type kind object",
    "code": "code",
    "status_code": "status_code http_status http_code",
    "status": "status stat " + " ".join(f"{kind}_status" for kind in (*_JOB_KINDS, "stack")),
    "state": "state phase " + " ".join(f"{kind}_state" for kind in _JOB_KINDS),
    "done": "done finished is_done job_complete is_finished",
    "exit_code": "exit_code return_code returncode exit_status rc",
    "stdout": "stdout",
    "stderr": "stderr",
    "output": "output",
    "content": "content",
    "structured": "structured_content",
    "rpc": "jsonrpc",
    "data": "data",
    "result": "result response body",
    "results": "results responses",
    "trace": "stack stack_trace traceback",
    "partial": "partial is_partial partial_results incomplete_results timed_out partial_success",
    "warnings": "warnings warning",
    "shards": "_shards",
    "truncated": "truncated was_truncated output_truncated is_truncated",
    "wait": "retry_after retry_after_seconds retry_in retry_delay poll_after poll_interval wait_seconds"
    " resets_in_seconds",
    "wait_ms": "retry_after_ms poll_after_ms poll_interval_ms",
    "level": "level severity log_level",
    "id": "id uuid",
    "time": "timestamp time ts",
    "more": "extensions details parameters",
    # Bookkeeping that says nothing, but does not make the object a record either.
    "extra": "request_id trace_id correlation_id meta metadata path instance took documentation_url"
    " api_version headers frames ref_id error_source statement_id response_metadata",
}

# These two read `plain_words`.
ABSENT = pattern(r"""
    \bnot found(?:$| ?[|.:(]| (?:in|for|with)\b)|\bno (?:\w+ ){1,4}found|\bno such |could(?: not|n't) find
    |\bno results
""")
# What is missing is part of the request or of the tool, not the thing that was looked for.
MACHINERY = r"\b(?:command|method|tool|module|function|column|table|field|parameter|host|string|lines)\b"

# The notes with which a tool says that it cut its output short.
_EDGE_LENGTH = 400
_CUT = r"(?:truncated|clipped|omitted|elided|cut (?:off|from|short))"
# A note stands in brackets, after an ellipsis or alone on its line, unlike the same word in a sentence.
_NOTE = re.compile(
    rf"(?:[\[(<]|\.\.\.|…)[^\n\[(<\])>'\"=]{{0,60}}\b{_CUT}\b[^\n'\"=]{{0,100}}?(?:[\])>]|\.\.\.|…|$)"
    rf"|^\W{{0,4}}(?:(?:warning|note): )?(?:the )?(?:output|results?|response|content|file)"
    rf" (?:was |is |has been )?{_CUT}"
    r"|^(?:[\[(]|\.\.\.|…) ?(?:and )?\d+ more (?:lines|rows|results|items|characters|bytes|matches)"
    r"|<elided_chars>|<output_head>",
    re.MULTILINE,
)
_CUES = ("truncated", "clipped", "omitted", "elided", "cut ", " more ", "<output_head>")

# Messages that report a failure, or that nothing was found.
_REASONS = "|".join(
    [re.escape(status.phrase) for status in HTTPStatus if status >= 400]
    + ["service temporarily unavailable", "gateway time-out", "unprocessable (?:entity|content)"]
)
_STATUS_LINE = re.compile(
    rf"(?:http(?:/[\d.]+)? )?(?:error:? )?([45]\d\d)(?:[ :-]+(?:{_REASONS}|client error|server error)\b)"
    r"|(?:http(?:/[\d.]+)?|http error|error|error code|status code):? ([45]\d\d)\b",
    re.IGNORECASE,
)
_FAILURE_WORDS = (
    r"error|err|fatal|failure|failed|exception|panic|erreur|échec|fehler|errore|erro|fout|błąd|hata|ошибка"
)
# A failure is announced at the start. Prose that merely starts with such a word ("Error handling in Go",
# "Failed states") lacks the punctuation or the particle that follows it in a real message.
_FAILURE_OPENING = pattern(
    rf"""
    (?:(?!(?:no|last|standard|mean|training|test|on) )[a-z]+ ){{0,2}}(?:{_FAILURE_WORDS})
        (?: ?[:!\]](?! *(?:none|null|false|0|\d*\.\d+) *(?:$|,))|\.?$| - | \(| #?\d{{3}})
    |error (?!(?:handl|logg|report|track|monitor|correct)ing)
        (?:\w+ing|while|when|in|on|at|from|during|occurred)\b
    |(?:failed|unable) to\b
    |(?:could not|cannot) \w|(?:couldn't|can't) (?:open|connect|read|parse|load)
    |(?:an? )?(?:\w+ )?(?:error|exception) (?:has )?occurred|something went wrong
    |(?:invalid|malformed|unknown|unsupported|unrecognized|incorrect|missing required) [\w ]{{1,30}}
        (?:[:!'"`]|\.?$|\. )
    |(?:[\w-]+ ){{1,4}}(?:failed|timed out)(?:[:;,(]|[.!]?$|\. | (?:with|after|because|due|while)\b| \()
    |(?:the )?(?:\w+ )?(?:command|request|query) .{{0,300}}\btimed out
    |(?:access|permission) denied|(?:unauthori[sz]ed|forbidden|timed out|bad credentials)(?:[:.!,]|$)
    |too many requests|rate[ -]limit(?:ed| exceeded| reached)|(?:\w+ ){{0,2}}quota exceeded
    |you(?:'ve| have)? (?:exceeded|run out of)|insufficient (?:credits?|quota|permissions?|funds|balance)
    |connection (?:reset|refused|aborted)|upstream (?:connect error|request timeout)|no healthy upstream
    |(?:the )?(?:service|server) (?:is )?(?:temporarily |currently )?(?:unavailable|overloaded|busy)
    |bad gateway|gateway time-?out
    |(?:sorry, )?(?:your |the )?(?:api key|(?:access )?token|credits?|credit balance|prepaid \w+
        |(?<=your )(?:licen[cs]e|session|subscription|trial))
        (?: has| is| was| are)?(?: been)? (?:expired|revoked|invalid|used up|exhausted|too low|lapsed)
    |(?:there is )?no (?:tool|action|function) (?:called|named)\b
    |(?:(?:tool|action|function) )?\S{{1,60}} is not (?:an? )?(?:valid|known|available) (?:tool|action)
    |(?:tool|action) \S{{1,60}} (?:does not exist|is not (?:available|registered|defined))
    |(?:错误|錯誤|エラー|오류|失败) ?[:\uff1a]|\w{{1,6}}(?:失败|失敗しました)|エラーが発生
    """,
    re.IGNORECASE,
)
_EXCEPTION_OPENING = re.compile(r"(?:[\w$]+\.){0,8}[A-Z]\w*(?:Error|Exception)(?: \[\w+\])?(?::|\(|$)")
_ZERO_FAILED = re.compile(r"\b(?:0|none|no \w+) failed", re.IGNORECASE)
_FINDINGS = (
    r"(?:results?|match(?:es)?|hits?|rows?|records?|items?|entries|documents?|data|output|content|text)"
)
_NOTHING = pattern(
    rf"""
    (?:(?:sorry,|there (?:are|is|were)|(?:[\w']+ ){{0,6}}(?:found|returned|produced|yielded|with)) )?
        (?:no|0|zero) (?:(?:more|new|further|matching|relevant|search) ){{0,3}}{_FINDINGS}
        (?: ?[^\w ]|$| (?:for|in|on|to|were|was|found|match\w*|returned|available|yet|since)\b)
    |(?:no|0) (?!(?:\w+ )?(?:errors?|issues?|problems?|warnings?|vulnerabilit|conflicts?))
        (?:(?:[\w-]+ ){{1,5}}(?:found|match(?:e[sd]|ing)?|available|returned)\b|(?:more|new|such) \w+)
    |nothing (?:new|found|was found|matche[sd]|to (?:show|report|display))
    |(?:[\w'"`./-]+ ){{0,5}}(?:not found|(?:did not|didn't) (?:match|return) any)\b
    |(?:your|the) (?:search|query)\b.{{0,200}}?
        (?: did not match| didn't match| returned no| matched no| found no)\b
    |(?:could not|couldn't|unable to|did not) find\b
    |(?:end of (?:the )?(?:file|document|results|list|data|feed)|eof|(?:blank|empty) page)[.)\]]*$
    |empty(?: (?:set|result|response|dataframe)\b|\)?\.?$)
    |keine (?:ergebnisse|treffer)|aucun résultat|(?:sin|no se encontraron) resultados
    |nenhum resultado|nessun risultato|ничего не найдено|未找到|没有找到|.{{0,20}}見つかりません
    """,
    re.IGNORECASE,
)


def any_of(words: Iterable[str]) -> str:
    """A pattern for one of the words, in which an underscore may also be a space."""
    return "(?:" + "|".join(sorted(words)).replace("_", "[ _]") + ")"


_JOB_FIELD = re.compile(
    rf"\b(?:{any_of(_JOBS)}|workflow|pipeline|progress|percent|eta|poll|conclusion"
    r"|(?:completed|finished) at)\b"
)
_STILL_WORKING = pattern(
    rf"""
    \bstill (?:{any_of(WORKING_STATES)}|being \w+)
    |\b{any_of(_WORK)}(?: [\w#'"-]{{1,40}})?(?: is| has been| status:|:)?(?: now| currently)?
        (?: {any_of(_UNDER_WAY)}| being \w+)(?: ?[^\w ]|$| (?:for|in|since)\b)
    |^(?:(?:status|state) ?[:=] ?)?{any_of(_UNDER_WAY)}(?:[.…]*$|[.,:]* \(?\d+ ?%|[.,]+ (?:please|check|try))
    |ing\b.{{0,40}}\b(?:allow|(?:may|can|usually) takes?) (?:up to |about )?[\d-]{{1,7}} (?:minutes|hours)
    |\bnot (?:yet (?:ready|finished|complete)|(?:ready|finished|done|completed?) yet)
    """,
    re.IGNORECASE,
)


def spellings(names: str) -> list[str]:
    """Each snake-case name with its camel, Pascal and lower-case forms."""
    forms: list[str] = []
    for name in names.split():
        pascal = name.title().replace("_", "")
        forms += [name] if name[0] == "_" else [name, pascal, name[0] + pascal[1:], pascal.lower()]
    return forms


_ROLES: Mapping[str, str] = {form: role for role, names in _SYNONYMS.items() for form in spellings(names)}


def state_of(value: object) -> str:
    if not isinstance(value, str) or len(value) > _STATE_LENGTH:
        return ""
    state = value.lower().replace(" ", "_").replace("-", "_")
    return "in_progress" if state.endswith("_in_progress") else state


def names_a_job(keys: Iterable[str]) -> bool:
    return _JOB_FIELD.search(plain_words(" | ".join(keys))) is not None


def names_a_lasting_thing(keys: Iterable[str]) -> bool:
    return _LASTING_THING_FIELD.search(plain_words(" | ".join(keys))) is not None


def says_still_working(line: str) -> bool:
    return _STILL_WORKING.search(line.strip(_DECORATION)) is not None


def mentions_a_start(lowered: str) -> bool:
    return ("ed" in lowered or "background" in lowered) and bool(_STARTED.search(lowered))


def mentions_a_passing_state(lowered: str) -> bool:
    return any(map(lowered.__contains__, PASSING_STATES)) and bool(_PASSING.search(lowered))


def mentions_unfinished_work(lowered: str) -> bool:
    return any(map(lowered.__contains__, _UNFINISHED_STEMS)) and bool(_UNFINISHED.search(lowered))


def envelope_fields(value: JsonObject) -> JsonObject:
    """The fields that have a role, under the role's name."""
    return {
        _ROLES[key]: opened(item) if type(item) is Raw else item
        for key, item in value.items()
        if key in _ROLES
    }


def has_own_content(value: JsonObject) -> bool:
    return any(key not in _ROLES and item is not None for key, item in value.items())


def own_field_count(value: JsonObject) -> int:
    """How many fields belong to the domain rather than to an envelope."""
    return sum(key not in _ROLES for key in value)


def says_truncated(text: str) -> bool:
    """Tools cut the end or the middle, and say so there or at the top."""
    middle = len(text) // 2
    windows = [text]
    if len(text) > 4 * _EDGE_LENGTH:
        windows = [
            text[: 2 * _EDGE_LENGTH],
            text[middle - _EDGE_LENGTH : middle + _EDGE_LENGTH],
            text[-_EDGE_LENGTH:],
        ]
    seen = "\n".join(windows).lower()
    if _has_cue(seen) and any(_has_cue(line) and _NOTE.search(line) for line in seen.split("\n")):
        return True
    return text.startswith(('{"', '[{"')) and not text[-_EDGE_LENGTH:].rstrip().endswith(("}", "]"))


def says_failed(line: str) -> bool:
    line = line.lstrip(_DECORATION)
    opens = _FAILURE_OPENING.match(line) or _EXCEPTION_OPENING.match(line) or _STATUS_LINE.match(line)
    return opens is not None and not _ZERO_FAILED.search(opens[0])


def says_nothing_found(line: str) -> bool:
    return _NOTHING.match(line.lstrip(_DECORATION)) is not None


def stated_status(line: str) -> int | None:
    match = _STATUS_LINE.search(line)
    return int(match[1] or match[2]) if match else None


def _has_cue(text: str) -> bool:
    return any(cue in text for cue in _CUES)
