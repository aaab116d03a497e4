"""Decide whose fault a failure is, and whether waiting cures it.

A dead credential or spent credit stops a whole upstream, so both need firm evidence. In doubt a milder
cause is given, and the failure cap catches a real loop a little later.
"""

from collections.abc import Mapping

from headway_detectors.calls import Call, Cause, Outcome
from headway_detectors.classify.effects import Effect, effect_of, runs_code
from headway_detectors.classify.lexicon import ABSENT, MACHINERY
from headway_detectors.classify.reading import ErrorReport, Source, pattern, plain_words

# What the words of a failure say about its cause. Every pattern reads `plain_words`.
_DEAD = r"(?:invalid|expired|revoked|incorrect|disabled|deactivated|not valid|no longer valid|suspended)"
_KEY = r"""(?:api ?key|api token|access (?:key|token)|(?:auth|authentication|authorization|bearer|oauth
    |security|session) token|subscription key|jwt)"""
_FILLER = r"""(?:is|was|has|been|either|missing|or|you|provided|supplied|used|included|in|the|request
    |['"]\S{1,80})"""
_CLAUSE_START = r"(?:^|[|:.,] |\b(?:the|your|this|provided) )"
_CLAUSE_END = r"(?:$| \||[.,;!]| provided| supplied)"

# A bare "token" or "credentials" counts only as a whole clause: parsers, pages and cards have tokens too.
_DEAD_CREDENTIAL = pattern(rf"""
    \b(?:{_DEAD}|bad)(?: or \w+)? (?:x |oauth )?{_KEY}
    |\b{_KEY}(?: {_FILLER}){{0,8}} {_DEAD}(?! for (?:this|that|the)\b)
    |\b(?:{_DEAD}|bad)(?: or \w+)? (?:token|credentials?|auth|authentication(?: credentials)?){_CLAUSE_END}
    |{_CLAUSE_START}(?:token|credentials?|session) (?:(?:has|have|is|are|was|been) ){{0,2}}{_DEAD}
    |\bkey revoked|{_CLAUSE_START}account inactive(?:$| \|)|invalid client token id
    |\b(?:your account|this installation) (?:has been|is|was) suspended
""")
_NO_CREDENTIAL = pattern(rf"""
    \b(?:missing|no)(?: or \w+)? (?:{_KEY}|token|credentials|authentication|authorization)
    |\b(?:{_KEY}|token|credentials)(?: \w+){{0,3}} (?:missing|not provided|required)
    |\b{_DEAD} or missing|\bunauthenticated|\bnot auth(?:ed|enticated)|\bnot logged in
    |\b(?:authentication|login|sign in) (?:is )?required|requires authentication
""")
_LACKS_PERMISSION = pattern(r"""
    \b(?:scopes?|permissions?|privileges?|roles?)\b|\bnot (?:have|been granted) access
    |\bnot (?:authori[sz]ed|allowed|permitted) (?:to (?:perform|read|write|execute|call|use)|for|on)\b
""")
# The key in question is one that the service holds for something behind it.
_THIRD_PARTY = pattern(
    r"\b(?:data ?source|database|webhook|connector|integration|smtp|registry|repository)\b"
)

_SPENT = r"(?:exhausted|used up|depleted|too low|run out|exceeded|reached|insufficient|spent)"
_PLAN_LIMIT = r"(?:billing|spend|spending|monthly|plan'?s?)(?: \w+){0,2} (?:limit|quota|cap|allowance)"
_SPENT_CREDIT = pattern(rf"""
    \b(?:insufficient|out of|not enough|no remaining|no more) (?:\w+ )?(?:credits|quota)
    |\binsufficient credit{_CLAUSE_END}
    |\b(?:credits|credit balance|(?:prepaid|your|api) (?:credit|balance))\b[^|.]{{0,30}}?\b{_SPENT}
    |\b{_PLAN_LIMIT}\b[^|.]{{0,20}}?\b{_SPENT}
    |\b{_SPENT}\b[^|.]{{0,25}}?\b{_PLAN_LIMIT}
    |\b(?:your (?:free )?(?:subscription|trial|plan|licen[cs]e)|trial) (?:has |is )?(?:expired|ended|lapsed)
    |\b{_SPENT} your(?: \w+){{0,3}} api usage limit
    |\bbilling (?:is |has been )?(?:not active|not enabled|disabled)
""")
_SPENT_QUOTA = pattern(rf"""
    \bquota\b[^|.]{{0,20}}?\b{_SPENT}|\b{_SPENT}(?: \w+){{0,3}} quota|daily limit exceeded|over daily limit
    |\bused (?:all|up)\b[^|.]{{0,30}}\b(?:requests|calls|searches|credits|quota|allowance)
    |\b(?:no|0) (?:\w+ )?credits? (?:left|remaining)|\b(?:add|buy|purchase) (?:more )?credits
    |\byou have (?:no|0) \w+ (?:left|remaining) (?:this month|today|on your plan)
""")
# These outrank the words for spent credit, which some services use for every limit.
_SHORT_WINDOW = pattern(r"""
    \bper (?:second|minute|min)\b|\b(?:[tr]pm|[tq]ps|in flight)\b|throttl|#token limit|\ballocated quota
""")
_TOO_DEAR = pattern(
    r"\bfewer\b|\bcan only afford|\bprompt tokens limit|\b(?:reduce|lower) (?:\w+ ){0,2}tokens"
)
_UNPAID = pattern(r"payment required|\b(?:balance|credits?|quota|billing)\b")
# Money or room that belongs to the business at hand, not to the caller's account with the service.
_BUSINESS_LIMIT = pattern(r"""
    \b(?:card|gift|declined?|customer|wallet|store credit|loyalty|transfer|withdrawal|payout|funds|invoice
    |disk|storage|mailbox|cpu|vcpus?|memory|pods?|namespace|service quota)\b
""")
_THROTTLED = pattern(r"""
    rate ?limit|too many (?:\w+ )?requests|throttl|slow down|request limit|over query limit
    |\b(?:requests?|calls?|tokens?|queries|quota|limit)\b[^|]{0,40}\bper (?:second|minute|min|hour)
    |resource (?:has been )?exhausted|throughput exceeded
""")
_TEMPORARY = pattern(r"""
    timed out|\b(?:gateway|request|read|connect|connection|query|i/o|socket|lock wait) time ?out
    |(?:^|[|:] )time ?out(?: error| exception)?(?:$| \||[.:]| after| exceeded)|deadline exceeded
    |connection (?:was )?(?:reset|refused|closed|aborted|error|lost)|econn(?:reset|refused)|etimedout
    |(?:service|server|backend|upstream|source|currently)(?: is)? (?:unavailable|busy|down)|temporar(?:y|ily)
    |(?:^|\| )unavailable(?:$| \|)|overloaded|bad gateway|no healthy upstream|upstream connect error
    |(?:under|for) maintenance|try again later|too many connections|internal (?:server )?error|deadlock
    |socket hang up|\b(?:is|still) (?:starting|warming|booting) up|network is unreachable|eai again
""")
_FORBIDDEN = pattern(r"""
    forbidden|(?:access|permission|request) denied|(?:not |un)authori[sz]ed|not permitted|not accessible
    |(?:insufficient|missing) (?:permissions?|scopes?|privileges?)|(?:not have|no) (?:permission|access)
    |authentication failed|already (?:exists?|taken|in use)|\bconflict\b|\bis locked|duplicate (?:key|entry)
    |\b(?:pre)?condition(?:al)? (?:check |request )?(?:failed|not met)|\b(?:version|revision|etag) mismatch
""")
_DECLINED = pattern(r"\bdeclined\b|\binsufficient\b|not (?:have )?enough|\bpolicy\b|not allowed")
# An error's code, from a service that answers 400 where others answer 404.
_ABSENT_CODE = pattern(r"""
    [\w .#]{0,80}?\b(?:not found|does not exist|(?:no such|non existent) \w+)(?: exception| fault)?(?:$| \|)
""")
_MISSING_MACHINERY = pattern(rf"{MACHINERY}|\b(?:argument|data ?source|replace|errno|query not found)\b")
_MALFORMED = pattern(r"""
    invalid|validation|malformed|syntax|pars(?:e|ing) (?:error|exception|failed)
    |bad (?:request|data|user input)|\b(?:missing|required|must|should|expected)\b
    |unexpected (?:keyword|argument|token)|too (?:long|large|short)
    |unknown (?!error)\w|unrecognized|unsupported|cannot query field|ambiguous
    |(?:does not|doesn't) (?:exist|match)|(?:method|tool) [^|]{0,60}not found|no such (?:column|table|tool)
""")
_BACKEND_FAILED = pattern(r"\b(?:data ?source|backend|upstream)\b|\bquery (?:\w+ )?(?:failed|error)")
_COMMAND_TIMEOUT = pattern(r"\bcommand\b.{0,300}\btimed out")
_DEFECT = pattern(r"""
    traceback|null ?pointer|null reference|\b(?:type|key|value|attribute|index|reference) error
    |division by zero|cannot read propert|syntax error|violates .{0,30}constraint|not implemented
""")

_Diagnosis = tuple[Outcome, Cause | None]

_LONGEST_THROTTLE = 86_400.0
_ACCOUNT_STATUSES = frozenset({None, 400, 402, 403, 429})

_ABSENT: _Diagnosis = (Outcome.EMPTY, None)
_OUTAGE: _Diagnosis = (Outcome.UPSTREAM, Cause.OUTAGE)
_THROTTLE: _Diagnosis = (Outcome.REJECTED, Cause.THROTTLE)
_RESOURCE: _Diagnosis = (Outcome.REJECTED, Cause.RESOURCE)
_REFUSED: _Diagnosis = (Outcome.REJECTED, Cause.OTHER)
_INVALID: _Diagnosis = (Outcome.VALIDATION, Cause.OTHER)
_CRASHED: _Diagnosis = (Outcome.RUNTIME, Cause.OTHER)
_BROKEN: _Diagnosis = (Outcome.UPSTREAM, Cause.OTHER)
_MISSING_TARGET = {Effect.SUBMIT: _INVALID, Effect.WRITE: _INVALID, Effect.DELETE: _RESOURCE}
_BY_STATUS: Mapping[int, _Diagnosis] = {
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
    error: ErrorReport,
    default: Outcome,
    wait: float | None,
) -> _Diagnosis:
    found = _diagnose(call, status, headers, error, wait) or (default, Cause.OTHER)
    if found is _ABSENT:
        # A write whose target is missing did not happen. The next thing to delete may well be there.
        return _MISSING_TARGET.get(effect_of(call), _ABSENT)
    return found


def _diagnose(
    call: Call, status: int, headers: Mapping[str, str], error: ErrorReport, wait: float | None
) -> _Diagnosis | None:
    words = plain_words(f"{error.message} | {error.labels}".strip(" |"))
    if status == 401:
        return _sign_in(call, headers, words)
    if status in (404, 410):
        return _ABSENT
    if status == 400 and _ABSENT_CODE.match(plain_words(error.labels)):
        return _INVALID if effect_of(call) is Effect.UNKNOWN else _ABSENT
    if status >= 500:
        return _server_failure(call, status, headers, error, words)
    if error.source is Source.BACKEND and status not in (403, 429):
        return _backend_failure(error, words)
    if status >= 400:
        return _account_refusal(call, status, headers, words, wait) or _client_failure(status, words, wait)
    return _failure_in_success(call, headers, error, words, wait)


def _failure_in_success(
    call: Call, headers: Mapping[str, str], error: ErrorReport, words: str, wait: float | None
) -> _Diagnosis | None:
    source, stated = error.source, error.status
    if source is Source.PROGRAM or (source is Source.PROSE and runs_code(call.arguments)):
        return _CRASHED
    if source is Source.SERVICE and stated == 401:
        return _sign_in(call, headers, words)
    if source is not Source.NESTED:
        # In prose a status may be a third party's, so only the words count.
        own_status = stated if source is Source.SERVICE else None
        if refusal := _account_refusal(call, own_status, headers, words, wait):
            return refusal
        if source is Source.SERVICE and stated is None and _NO_CREDENTIAL.search(words):
            return _sign_in(call, headers, words) if not call.credential else _RESOURCE
    if stated is not None:
        return _OUTAGE if stated >= 500 else _client_failure(stated, words, wait)
    return _by_words(words)


def _by_words(words: str) -> _Diagnosis | None:
    if _THROTTLED.search(words):
        return _THROTTLE
    if _TEMPORARY.search(words):
        return _CRASHED if _COMMAND_TIMEOUT.search(words) else _OUTAGE
    if _FORBIDDEN.search(words):
        return _RESOURCE
    if ABSENT.search(words) and not _MISSING_MACHINERY.search(words):
        return _ABSENT
    if _MALFORMED.search(words):
        return _INVALID
    if _BACKEND_FAILED.search(words):
        return _BROKEN
    return _REFUSED if _DECLINED.search(words) else None


def _sign_in(call: Call, headers: Mapping[str, str], words: str) -> _Diagnosis:
    is_narrow = _LACKS_PERMISSION.search(words) or _THIRD_PARTY.search(words)
    if call.credential != "" and (is_narrow or "insufficient_" in headers.get("www-authenticate", "")):
        return _RESOURCE  # The key lives, and may open other routes (RFC 6750, section 3.1; RFC 9470).
    # With no challenge, talk of a dead token means that one travelled where we do not look.
    presented = call.credential != "" or (
        "www-authenticate" not in headers
        and _DEAD_CREDENTIAL.search(words)
        and not _NO_CREDENTIAL.search(words)
    )
    return Outcome.REJECTED, Cause.CREDENTIAL if presented else Cause.CHALLENGE


def _account_refusal(
    call: Call, status: int | None, headers: Mapping[str, str], words: str, wait: float | None
) -> _Diagnosis | None:
    """A refusal of the caller's own key or account."""
    if status not in _ACCOUNT_STATUSES:
        return None
    if status != 429 and _DEAD_CREDENTIAL.search(words) and not _THIRD_PARTY.search(words):
        return _sign_in(call, headers, words)
    if status == 403 and call.credential == "" and _NO_CREDENTIAL.search(words):
        return Outcome.REJECTED, Cause.CHALLENGE
    if _BUSINESS_LIMIT.search(words):
        return None
    spent = (
        _SPENT_CREDIT.search(words)
        or (_SPENT_QUOTA.search(words) and not _THROTTLED.search(words))
        or (status == 402 and (not words or _UNPAID.search(words)))
    )
    if not spent:
        return None
    if _SHORT_WINDOW.search(words):
        return _THROTTLE
    if _TOO_DEAR.search(words):
        return _REFUSED
    return _THROTTLE if wait is not None and wait <= _LONGEST_THROTTLE else (Outcome.REJECTED, Cause.CREDIT)


def _client_failure(status: int, words: str, wait: float | None) -> _Diagnosis:
    if status in (400, 403, 420) and _THROTTLED.search(words) and not _MALFORMED.search(words):
        return _THROTTLE
    if status == 403 and wait is not None:
        return _THROTTLE
    if status in _BY_STATUS:
        return _BY_STATUS[status]
    return _RESOURCE if _FORBIDDEN.search(words) else _INVALID


def _server_failure(
    call: Call, status: int, headers: Mapping[str, str], error: ErrorReport, words: str
) -> _Diagnosis:
    if _THROTTLED.search(words):
        return _THROTTLE
    if status != 500:
        return _BY_STATUS.get(status, _OUTAGE)
    if "retry-after" in headers:
        return _OUTAGE
    if error.status == 400:
        return _account_refusal(call, 400, headers, words, None) or _client_failure(400, words, None)
    # The stock phrase is on every 500, so it is no sign that this one will pass.
    if _TEMPORARY.search(words.replace("internal server error", "")):
        return _OUTAGE
    return _CRASHED if error.source is Source.PROGRAM or _DEFECT.search(words) else _OUTAGE


def _backend_failure(error: ErrorReport, words: str) -> _Diagnosis:
    passing = error.status in (408, 429, 502, 503, 504)
    return _OUTAGE if passing or _TEMPORARY.search(words) or _THROTTLED.search(words) else _BROKEN
