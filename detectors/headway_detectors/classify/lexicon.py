"""The words and field names that the classifier knows."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from headway_detectors.classify.payload import pattern, plain_words

# The words for jobs and their states, whether in a status field, a field's name or a sentence.

_STATE_LENGTH = 40

JOBS = ("job", "task", "run", "operation", "execution", "build", "batch", "export")
# Also what may be a job in a sentence, but as a field's name more often echoes the request.
WORK = (*JOBS, "import", "process", "command", "query", "request", "report", "deployment", "scan")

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


def any_of(words: Iterable[str]) -> str:
    """A pattern for one of the words, in which an underscore may also be a space."""
    return "(?:" + "|".join(sorted(words)).replace("_", "[ _]") + ")"


_JOB_FIELD = re.compile(
    rf"\b(?:{any_of(JOBS)}|workflow|pipeline|progress|percent|eta|poll|conclusion"
    r"|(?:completed|finished) at)\b"
)
_LASTING_THING_FIELD = re.compile(
    r"\b(?:ip|host|hostname|image|uptime|cpus?|memory|pod|vm|instance|container|restarts?|replicas|zone|version"
    r"|service|order|price|amount|currency|customer|assignee|title|due)\b"
)
_STILL_WORKING = pattern(
    rf"""
    \bstill (?:{any_of(WORKING_STATES)}|being \w+)
    |\b{any_of(WORK)}(?: [\w#'"-]{{1,40}})?(?: is| has been| status:|:)?(?: now| currently)?
        (?: {any_of(_UNDER_WAY)}| being \w+)(?: ?[^\w ]|$| (?:for|in|since)\b)
    |^(?:(?:status|state) ?[:=] ?)?{any_of(_UNDER_WAY)}(?:[.…]*$|[.,:]* \(?\d+ ?%|[.,]+ (?:please|check|try))
    |ing\b.{{0,40}}\b(?:allow|(?:may|can|usually) takes?) (?:up to |about )?[\d-]{{1,7}} (?:minutes|hours)
    |\bnot (?:yet (?:ready|finished|complete)|(?:ready|finished|done|completed?) yet)
    """,
    re.IGNORECASE,
)
DECORATION = " \t([*❌✗✖⚠\ufe0f\"'"  # What may stand before a message's first word.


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
    return _STILL_WORKING.search(line.strip(DECORATION)) is not None


# The names that APIs give to the parts of an envelope, in every usual spelling.

JsonObject = dict[str, Any]

_JOB_KINDS = (*JOBS, "query", "processing", "provisioning")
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


def spellings(names: str) -> list[str]:
    """Each snake-case name with its camel, Pascal and lower-case forms."""
    forms: list[str] = []
    for name in names.split():
        pascal = name.title().replace("_", "")
        forms += [name] if name[0] == "_" else [name, pascal, name[0] + pascal[1:], pascal.lower()]
    return forms


_ROLES: Mapping[str, str] = {form: role for role, names in _SYNONYMS.items() for form in spellings(names)}


def envelope_fields(value: JsonObject) -> JsonObject:
    """The fields that have a role, under the role's name."""
    return {_ROLES[key]: item for key, item in value.items() if key in _ROLES}


def has_own_content(value: JsonObject) -> bool:
    return any(key not in _ROLES and item is not None for key, item in value.items())


def own_field_count(value: JsonObject) -> int:
    """How many fields belong to the domain rather than to an envelope."""
    return sum(key not in _ROLES for key in value)


# What the words of a failure say about its cause. Every pattern reads `plain_words`.

_DEAD = r"(?:invalid|expired|revoked|incorrect|disabled|deactivated|not valid|no longer valid|suspended)"
_KEY = r"""(?:api ?key|api token|access (?:key|token)|(?:auth|authentication|authorization|bearer|oauth
    |security|session) token|subscription key|jwt)"""
_FILLER = r"""(?:is|was|has|been|either|missing|or|you|provided|supplied|used|included|in|the|request
    |['"]\S{1,80})"""
_CLAUSE_START = r"(?:^|[|:.,] |\b(?:the|your|this|provided) )"
_CLAUSE_END = r"(?:$| \||[.,;!]| provided| supplied)"

# A bare "token" or "credentials" counts only as a whole clause: parsers, pages and cards have tokens too.
DEAD_CREDENTIAL = pattern(rf"""
    \b(?:{_DEAD}|bad)(?: or \w+)? (?:x |oauth )?{_KEY}
    |\b{_KEY}(?: {_FILLER}){{0,8}} {_DEAD}(?! for (?:this|that|the)\b)
    |\b(?:{_DEAD}|bad)(?: or \w+)? (?:token|credentials?|auth|authentication(?: credentials)?){_CLAUSE_END}
    |{_CLAUSE_START}(?:token|credentials?|session) (?:(?:has|have|is|are|was|been) ){{0,2}}{_DEAD}
    |\bkey revoked|{_CLAUSE_START}account inactive(?:$| \|)|invalid client token id
    |\b(?:your account|this installation) (?:has been|is|was) suspended
""")
NO_CREDENTIAL = pattern(rf"""
    \b(?:missing|no)(?: or \w+)? (?:{_KEY}|token|credentials|authentication|authorization)
    |\b(?:{_KEY}|token|credentials)(?: \w+){{0,3}} (?:missing|not provided|required)
    |\b{_DEAD} or missing|\bunauthenticated|\bnot auth(?:ed|enticated)|\bnot logged in
    |\b(?:authentication|login|sign in) (?:is )?required|requires authentication
""")
LACKS_PERMISSION = pattern(r"""
    \b(?:scopes?|permissions?|privileges?|roles?)\b|\bnot (?:have|been granted) access
    |\bnot (?:authori[sz]ed|allowed|permitted) (?:to (?:perform|read|write|execute|call|use)|for|on)\b
""")
# The key in question is one that the service holds for something behind it.
THIRD_PARTY = pattern(r"\b(?:data ?source|database|webhook|connector|integration|smtp|registry|repository)\b")

_SPENT = r"(?:exhausted|used up|depleted|too low|run out|exceeded|reached|insufficient|spent)"
_PLAN_LIMIT = r"(?:billing|spend|spending|monthly|plan'?s?)(?: \w+){0,2} (?:limit|quota|cap|allowance)"
SPENT_CREDIT = pattern(rf"""
    \b(?:insufficient|out of|not enough|no remaining|no more) (?:\w+ )?(?:credits|quota)
    |\binsufficient credit{_CLAUSE_END}
    |\b(?:credits|credit balance|(?:prepaid|your|api) (?:credit|balance))\b[^|.]{{0,30}}?\b{_SPENT}
    |\b{_PLAN_LIMIT}\b[^|.]{{0,20}}?\b{_SPENT}
    |\b{_SPENT}\b[^|.]{{0,25}}?\b{_PLAN_LIMIT}
    |\b(?:your (?:free )?(?:subscription|trial|plan|licen[cs]e)|trial) (?:has |is )?(?:expired|ended|lapsed)
    |\b{_SPENT} your(?: \w+){{0,3}} api usage limit
    |\bbilling (?:is |has been )?(?:not active|not enabled|disabled)
""")
SPENT_QUOTA = pattern(rf"""
    \bquota\b[^|.]{{0,20}}?\b{_SPENT}|\b{_SPENT}(?: \w+){{0,3}} quota|daily limit exceeded|over daily limit
    |\bused (?:all|up)\b[^|.]{{0,30}}\b(?:requests|calls|searches|credits|quota|allowance)
    |\b(?:no|0) (?:\w+ )?credits? (?:left|remaining)|\b(?:add|buy|purchase) (?:more )?credits
    |\byou have (?:no|0) \w+ (?:left|remaining) (?:this month|today|on your plan)
""")
# These outrank the words for spent credit, which some services use for every limit.
SHORT_WINDOW = pattern(r"""
    \bper (?:second|minute|min)\b|\b(?:[tr]pm|[tq]ps|in flight)\b|throttl|#token limit|\ballocated quota
""")
TOO_DEAR = pattern(
    r"\bfewer\b|\bcan only afford|\bprompt tokens limit|\b(?:reduce|lower) (?:\w+ ){0,2}tokens"
)
UNPAID = pattern(r"payment required|\b(?:balance|credits?|quota|billing)\b")
# Money or room that belongs to the business at hand, not to the caller's account with the service.
BUSINESS_LIMIT = pattern(r"""
    \b(?:card|gift|declined?|customer|wallet|store credit|loyalty|transfer|withdrawal|payout|funds|invoice
    |disk|storage|mailbox|cpu|vcpus?|memory|pods?|namespace|service quota)\b
""")
THROTTLED = pattern(r"""
    rate ?limit|too many (?:\w+ )?requests|throttl|slow down|request limit|over query limit
    |\b(?:requests?|calls?|tokens?|queries|quota|limit)\b[^|]{0,40}\bper (?:second|minute|min|hour)
    |resource (?:has been )?exhausted|throughput exceeded
""")
TEMPORARY = pattern(r"""
    timed out|\b(?:gateway|request|read|connect|connection|query|i/o|socket|lock wait) time ?out
    |(?:^|[|:] )time ?out(?: error| exception)?(?:$| \||[.:]| after| exceeded)|deadline exceeded
    |connection (?:was )?(?:reset|refused|closed|aborted|error|lost)|econn(?:reset|refused)|etimedout
    |(?:service|server|backend|upstream|source|currently)(?: is)? (?:unavailable|busy|down)|temporar(?:y|ily)
    |(?:^|\| )unavailable(?:$| \|)|overloaded|bad gateway|no healthy upstream|upstream connect error
    |(?:under|for) maintenance|try again later|too many connections|internal (?:server )?error|deadlock
    |socket hang up|\b(?:is|still) (?:starting|warming|booting) up|network is unreachable|eai again
""")
FORBIDDEN = pattern(r"""
    forbidden|(?:access|permission|request) denied|(?:not |un)authori[sz]ed|not permitted|not accessible
    |(?:insufficient|missing) (?:permissions?|scopes?|privileges?)|(?:not have|no) (?:permission|access)
    |authentication failed|already (?:exists?|taken|in use)|\bconflict\b|\bis locked|duplicate (?:key|entry)
    |\b(?:pre)?condition(?:al)? (?:check |request )?(?:failed|not met)|\b(?:version|revision|etag) mismatch
""")
DECLINED = pattern(r"\bdeclined\b|\binsufficient\b|not (?:have )?enough|\bpolicy\b|not allowed")
ABSENT = pattern(r"""
    \bnot found(?:$| ?[|.:(]| (?:in|for|with)\b)|\bno (?:\w+ ){1,4}found|\bno such |could(?: not|n't) find
    |\bno results
""")
# An error's code, from a service that answers 400 where others answer 404.
ABSENT_CODE = pattern(r"""
    [\w .#]{0,80}?\b(?:not found|does not exist|(?:no such|non existent) \w+)(?: exception| fault)?(?:$| \|)
""")
# What is missing is part of the request or of the tool, not the thing that was looked for.
MACHINERY = r"\b(?:command|method|tool|module|function|column|table|field|parameter|host|string|lines)\b"
MISSING_MACHINERY = pattern(rf"{MACHINERY}|\b(?:argument|data ?source|replace|errno|query not found)\b")
MALFORMED = pattern(r"""
    invalid|validation|malformed|syntax|pars(?:e|ing) (?:error|exception|failed)
    |bad (?:request|data|user input)|\b(?:missing|required|must|should|expected)\b
    |unexpected (?:keyword|argument|token)|too (?:long|large|short)
    |unknown (?!error)\w|unrecognized|unsupported|cannot query field|ambiguous
    |(?:does not|doesn't) (?:exist|match)|(?:method|tool) [^|]{0,60}not found|no such (?:column|table|tool)
""")
BACKEND_FAILED = pattern(r"\b(?:data ?source|backend|upstream)\b|\bquery (?:\w+ )?(?:failed|error)")
COMMAND_TIMEOUT = pattern(r"\bcommand\b.{0,300}\btimed out")
DEFECT = pattern(r"""
    traceback|null ?pointer|null reference|\b(?:type|key|value|attribute|index|reference) error
    |division by zero|cannot read propert|syntax error|violates .{0,30}constraint|not implemented
""")
SIGN_IN_ADDRESS = re.compile(
    r"//(?:login|signin|sso)\.|/(?:log[_-]?[io]n|sign[_-]?in|sso|servicelogin|authorize|sessions?/new)"
    r"(?:\.\w{2,5})?(?:/|$)(?!.*(?:callback|success|complete))",
    re.IGNORECASE,
)


# Finds the notes with which a tool says that it cut its output short.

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


def _has_cue(text: str) -> bool:
    return any(cue in text for cue in _CUES)
