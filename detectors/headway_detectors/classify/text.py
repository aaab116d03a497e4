"""Read a body that is not JSON: a short message, markup, or what a program printed."""

import html
import re

from headway_detectors.calls import Outcome
from headway_detectors.classify.lexicon import (
    ABSENT,
    FAILED_STATES,
    MACHINERY,
    WORKING_STATES,
    says_failed,
    says_nothing_found,
    says_still_working,
    state_of,
    stated_status,
)
from headway_detectors.classify.reading import (
    BLANK,
    CONFIRMED,
    CONTENT,
    EXCERPT_LENGTH,
    LINE_LENGTH,
    NOT_FOUND,
    NOTHING,
    WAITING,
    ErrorReport,
    Reading,
    Source,
    failure,
    first_line,
    head_lines,
    pattern,
    plain_words,
    tail_lines,
)

_SHORT_MESSAGE_LINES = 3
_SHORT_MESSAGE_LENGTH = 600

_EMPTY_LITERALS = frozenset({"None", "()", "set()", "[()]", "nil", "(nil)", "undefined"})
_NO_ROWS = re.compile(r"\(0 rows\)|0 rows (?:in set|returned|selected)")
_LOG_RECORD = re.compile(
    r"\[?(?:\d{4}[-/]\d\d[-/]\d\d|\d\d:\d\d|[A-Z][a-z]{2} [ \d]\d \d\d:|[IWEF]\d{4} \d\d:)"
    r"|\[?(?:INFO|DEBUG|TRACE)\b|\[?(?:ERROR|WARN|WARNING|FATAL)\]? +\[?\d\d|(?:time|ts|level)="
)
_LOG_LEVEL = re.compile(r"\[?(?:INFO|DEBUG|WARN|WARNING|ERROR|FATAL)\b")
# A diff, numbered lines, search hits, source code or Markdown: someone else's words, read correctly.
_DOCUMENT = pattern(r"""
    diff --git |--- \S+(?:\t|$)|@@ -\d| *\d+(?:[\t|:→]|\. )
    |[\w./-]{1,200}\.\w+[:-]\d+[:-](?!\d+: | (?:fatal )?error)
    |#{1,6} [A-Z]|#!|//|/\*|```|(?:import|from|def|class|package|function) [\w{]|(?i:title|subject|from):\s
""")
_HARNESS_NOTE = re.compile(r"[(\[]?(?:(?:the|your) )?(?:command|process|task|job)\b", re.IGNORECASE)
_CUT_OFF_FAILURE = re.compile(
    r'\{\s*(?:"(?:ok|success)"\s*:\s*false|"status"\s*:\s*"error"|"error"\s*:\s*(?:"[^"]|\{\s*"))'
)
_CUT_OFF_MESSAGE = re.compile(r'"(?:message|error)"\s*:\s*"([^"]{1,200})')
_LACKS_MACHINERY = re.compile(rf"{MACHINERY}.{{0,60}} not found|(?:find|no such) (?:\w+ ){{0,2}}{MACHINERY}")

# HTML error and sign-in pages, XML and SOAP faults. Nothing is parsed, so nothing expands.
# Error pages are small; an article about an error is not.
_PAGE_LENGTH = 16_384
_XML_LENGTH = 4096

_HTML = re.compile(r"<(?:!doctype html|html)\b|^<(?:head|body|title|h1)\b", re.IGNORECASE)
_HEADING = re.compile(r"<(?:title|h1)\b[^<>]{0,200}>([^<]{1,200})<", re.IGNORECASE)
_TITLE_SEPARATOR = re.compile(r" [|\u00b7\u2013\u2014-] ")
_SIGN_IN_TITLE = re.compile(
    r"(?:please |\w+ )?(?:sign[ -]?[io]n|log[ -]?[io]n|anmeld(?:en|ung)|connexion|iniciar sesión"
    r"|登录|ログイン)(?: (?:to|with) .*| required| page)?|authentication required|session (?:has )?expired",
    re.IGNORECASE,
)
_SIGN_IN_FORM = re.compile(r"<form\b|type=[\"']?password", re.IGNORECASE)
_TEMPLATE = re.compile(r"\{%|<\?php|<%|\{\{ ?[\w.]+ ?\}\}")
_ERROR_TITLE = re.compile(
    r"(?:(?:http |http status |error )?[45]\d\d\b[ :.-]*)?(?:"
    r"(?P<s404>(?:page |file )?not found)|(?P<s401>unauthorized|authorization required)"
    r"|(?P<s403>forbidden|access denied|just a moment|attention required)|(?P<s429>too many requests)"
    r"|(?P<s400>bad request)|(?P<s503>bad gateway|gateway time-?out|service (?:temporarily )?unavailable"
    r"|(?:site )?(?:down for|under) maintenance|connection timed out|web server is down)"
    r"|(?P<s500>(?:internal |application |runtime )?(?:server )?error(?: \(500\))?|something went wrong)"
    r")[.!…]*",
    re.IGNORECASE,
)
_TAG = re.compile(r"<(/?)(?:[\w.-]{1,40}:)?([\w.-]{1,80}+)[^<>]{0,1000}+>([^<]*+)")
_NOT_PROSE = re.compile(r"<(style|script)\b.*?(?:</\1>|$)|<[^<>]*+>", re.DOTALL | re.IGNORECASE)
_WRAPPERS = frozenset({"envelope", "body", "response", "methodresponse", "result"})
_FAULT = re.compile(r"fault|errors?|\w*_error|error_?response|exception(?:report)?|problem")
_MESSAGE_TAGS = ("faultstring", "message", "text", "detail", "description", "string", "title")
_CODE_TAGS = ("faultcode", "code", "value", "type")
_COLLECTION = re.compile(
    r"<(?:\w+:)?(results?|items|records|rows|entries|hits|matches|\w+(?:Set|List))\b[^<>]{0,200}(?:/>|>\s*+</)"
    r"|<(?:\w+:)?(?:key_?count|count|total|total_?results)\b[^<>]{0,200}>0<"
    r"|<List\w{1,60}Result>\s*+(?:<IsTruncated>false</IsTruncated>\s*+)?<\w{1,60}s ?/>",
    re.IGNORECASE,
)
_MAX_ENVELOPE_VALUES = 5

# What commands, interpreters and test runners print.
_EXIT_TAG = re.compile(r"<(return_?code|exit_?code|exit_?status)>\s?(-?\d{1,10})\s?</\1>")
_OUTPUT_TAG = re.compile(r"</?(?:output|stdout|stderr)>")
# The harness's own line: a few plain words around the code, unlike a log record or a line of source.
_EXIT_LINE = re.compile(
    r"(?P<before>[\[(]?(?:[a-z][a-z ;,.:()]{0,60}?)??)[\[(]?"
    r"(?:(?:command|process|task|the command) (?:\w+ )?(?:with )?)?"
    r"(?:exit(?:ed)?(?: with)?(?: exit)?[ _-]?(?:code|status)|return ?code)[ :=]{1,3}(?P<code>-?\d{1,10})"
    r"(?P<after>\b[\w ().,:\]]{0,40})",
    re.IGNORECASE,
)
_OUTPUT_LABEL = re.compile(
    r"(?:output|stdout|stderr|error): ?(?:\((?:empty|none)\))?|wall time: .*", re.IGNORECASE
)
_TRACE_OPENING = re.compile(
    r"Traceback \(most recent call last\)|Exception in thread |panic: |thread '.*' .*panicked at"
    r"|Unhandled exception|(?:PHP )?Fatal error: "
)
_FRAME = re.compile(
    r'\s+(?:File ".*", line \d+|at \S.*(?::\d+\)?|\))$|from \S+:\d+:in )|goroutine \d+ \[|-+> +\d+ |[│╰]'
)
_EXCEPTION = re.compile(r"(?:\w+\.){0,8}(?:[A-Z]\w*)?(?:Error|Exception|Interrupt|Exit|NotExist)(?::| \[|$)")
_FAILED_RUN = pattern(r"""
    [= ]*+(?:Tests?(?: Suites| Files)?:? +)?(?:\d+ \w+, )*[1-9]\d* (?:failed|failing|errors? in \d)
    |FAILED\b|FAIL(?:\s|$)|--- FAIL|test result: FAILED|(?:\[\w+\] )?BUILD FAIL
    |\d+ (?:examples|tests|runs), (?:\d+ assertions, )?[1-9]\d* failures?|Found [1-9]\d* errors?
    |make(?:\[\d+\])?: \*\*\*|npm (?:ERR!|error)|error: could not compile
    |ERROR: .*(?:Failed to|Could not) build|Segmentation fault|Killed$
""")
_SHELL_ERROR = pattern(r"""
    : (?:command not found|No such file or directory|Permission denied|bad substitution|Input/output error
        |(?:Is|Not) a directory)$
    |: line \d+: (?:syntax error|unexpected )|^\S*sh: line \d+: |^Try '\S+ --help'
""")
# The Unix convention "program: message", and compilers' "file:line: error".
_DIAGNOSTIC = pattern(r"""
    (?!(?:description|title|summary|subject|message|note|reason|status|body|text|name|warning|comment|error):)
    [a-z/.][\w./+-]{0,80}: (?:[^:]{1,80}: ){0,3}
    (?i:(?:cannot|can't|couldn't|could not|unable to|failed to|refusing to|invalid|illegal|unknown|missing
        |unrecognized|unexpected|unterminated|unmatched|too many|\w+ must) \S
        |extra operand|syntax error|error:|option requires|no module named|not found$|\(\d+\) )
    |[\w./\\-]{1,200}(?::\d+(?::\d+)?|\(\d+,\d+\)): (?:fatal )?error\b
    |[\w./-]{1,200}\.go:\d+:\d+: |error\[E\d+\]|fatal: |\S+: Permission denied \(
""")
_NO_MATCH_EXIT = 1  # What grep, pgrep and their kin return when they find nothing, and diff when it does.
_BROKEN_PIPE_EXIT = 141  # The reader, such as `head`, had seen enough.
_DIFFERENCE = re.compile(
    r"diff -|--- \S|\d+(?:,\d+)?[acd]\d+(?:,\d+)?$|(?:Binary f|F)iles .* differ$|Only in \S+: "
)


def read_text(text: str, *, whole: bool = True) -> Reading:
    """`whole` is false for a prefix, whose last lines are not the end of anything."""
    text = text.strip()
    head = head_lines(text, _SHORT_MESSAGE_LINES + 1)
    if not head:
        return BLANK
    if text in _EMPTY_LITERALS:
        return NOTHING
    if text.startswith(('{"', "{\n", '{ "')):
        return _read_broken_json(text[:EXCERPT_LENGTH])
    tail = (tail_lines(text, 12) if whole else None) or head[:1]
    quoted = _is_quoted_material(head)
    reading = _read_exit_report(text, head[:1] if quoted else head, tail[-1:] if quoted else tail)
    if reading is not None:
        return reading
    if text[0] == "<":
        return _read_markup(text)
    # A harness says after the output so far, in a note of its own, that the command has not ended.
    if any(map(says_still_working, filter(_HARNESS_NOTE.match, tail))) and not says_failed(head[0]):
        return WAITING
    return CONTENT if quoted else _read_output(text, head, tail)


def read_message(line: str) -> Reading | None:
    """The reading of a message's opening line, if it is not ordinary content."""
    if says_nothing_found(line):
        # What follows the first sentence is advice or suggestions, in anyone's words.
        sentence = plain_words(line.partition(". ")[0])
        if _LACKS_MACHINERY.search(sentence):
            return failure(Source.PROSE, line)
        return NOT_FOUND if ABSENT.search(sentence) else NOTHING
    if says_failed(line):
        return failure(Source.PROSE, line, stated_status(line))
    return WAITING if says_still_working(line) else None


def read_exit(code: int, output: str) -> Reading:
    head = head_lines(output, 2)
    silent = not head or (len(head) == 1 and says_nothing_found(head[0]) and "not found" not in head[0])
    if code == 0:
        return CONFIRMED if not silent else NOTHING if head else BLANK
    if code == _NO_MATCH_EXIT and silent:
        return NOTHING
    tail = tail_lines(output, 12)
    if code < 0 and tail and says_still_working(tail[-1]):
        return WAITING
    crash = _crash_line(head, tail)
    if not (silent or crash) and (code == _BROKEN_PIPE_EXIT or (code == 1 and _DIFFERENCE.match(head[0]))):
        return CONFIRMED
    return failure(Source.PROGRAM, crash or first_line(output) or f"exit code {code}")


def is_short_message(text: str) -> bool:
    return len(text) <= _SHORT_MESSAGE_LENGTH and len(head_lines(text, 4)) <= _SHORT_MESSAGE_LINES


def visible_text(markup: str) -> str:
    return " ".join(html.unescape(_NOT_PROSE.sub(" ", markup[:_PAGE_LENGTH])[:_XML_LENGTH]).split())


def stack_trace_line(head: list[str], tail: list[str]) -> str | None:
    """Python names the exception after its frames; most other runtimes name it before them."""
    opens = _TRACE_OPENING.match(head[0]) is not None
    if opens or any(map(_FRAME.match, tail)):
        for line in reversed(tail if opens or _FRAME.match(tail[-1]) else tail[-4:]):
            if _EXCEPTION.match(line):
                return line
    if opens:
        return tail[-1] if head[0].startswith("Traceback") else head[0]
    if len(head) > 1 and _FRAME.match(head[1]) and _EXCEPTION.match(head[0]):
        return head[0]
    if len(tail) > 2 and _EXCEPTION.match(tail[-1]) and tail[-2].startswith(" "):
        return tail[-1]
    return None


def _is_quoted_material(head: list[str]) -> bool:
    if _LOG_RECORD.match(head[0]) or _DOCUMENT.match(head[0]):
        return True
    if len(head) > 1 and _LOG_RECORD.match(head[1]):
        return not says_failed(head[0])
    # One line that opens with "ERROR" is a message; several lines that open with levels are a log.
    return (
        len(head) > 2
        and all(map(_LOG_LEVEL.match, head))
        and not all(line.startswith("ERROR:") for line in head)
    )


def _read_output(text: str, head: list[str], tail: list[str]) -> Reading:
    if crash := _crash_line(head, tail):
        return failure(Source.PROGRAM, crash)
    opening = first_line(text)
    if is_short_message(text):
        reading = read_message(opening)
        if reading is not None and reading.error is not None:
            return failure(Source.PROSE, text, reading.error.status)
        if reading is not None and (reading is WAITING or _ends_there(head)):
            return reading
    elif says_failed(opening) and (len(opening) < _SHORT_MESSAGE_LENGTH // 2 or ":" in opening[:40]):
        return failure(Source.PROSE, opening, stated_status(opening))
    if _NO_ROWS.match(tail[-1]):
        return NOTHING
    return WAITING if is_short_message(text) and any(map(says_still_working, tail)) else CONTENT


def _ends_there(lines: list[str]) -> bool:
    """A list of near matches after "no exact match" is something found."""
    return not any(_DOCUMENT.match(line) or line.startswith(("- ", "* ")) for line in lines[1:])


def _read_broken_json(opening: str) -> Reading:
    """JSON Lines, or a document that was cut off: only an error that opens a lone document counts."""
    if _CUT_OFF_FAILURE.match(opening) and "}\n{" not in opening:
        message = _CUT_OFF_MESSAGE.search(opening)
        return failure(Source.PROSE, message[1] if message else "error in a cut-off body")
    return CONTENT


def _read_markup(text: str) -> Reading:
    page = text[:_PAGE_LENGTH]
    if _HTML.search(page[:LINE_LENGTH]):
        return _read_page(page, small=len(text) <= _PAGE_LENGTH)
    return _read_xml(page[:_XML_LENGTH], small=len(text) <= _XML_LENGTH)


def _read_page(page: str, *, small: bool) -> Reading:
    if _TEMPLATE.search(page):
        return CONTENT
    for heading in _HEADING.findall(page)[:2]:
        title = " ".join(html.unescape(heading).split())
        for part in _TITLE_SEPARATOR.split(title):
            if _SIGN_IN_TITLE.fullmatch(part) and _SIGN_IN_FORM.search(page):
                return failure(Source.SERVICE, "sign-in page", 401)
            if small and (error := _ERROR_TITLE.fullmatch(part)):
                status = stated_status(title) or int(str(error.lastgroup)[1:])
                labels = visible_text(page)[:LINE_LENGTH]
                return Reading(Outcome.UPSTREAM, ErrorReport(Source.PROSE, title, labels, status))
    return CONTENT


def _read_xml(document: str, *, small: bool) -> Reading:
    document = document.replace("<![CDATA[", "").replace("]]>", "")
    elements = [(name.lower(), text.strip()) for closing, name, text in _TAG.findall(document) if not closing]
    values = {name: html.unescape(text) for name, text in reversed(elements) if text}
    names = [name for name, _ in elements]
    if names[:2] == ["envelope", "header"] and "body" in names:
        names = names[names.index("body") :]
    subject = next((name for name in names if name not in _WRAPPERS), "")
    state = state_of(values.get("status") or values.get("state") or values.get("severity"))
    envelope = small and len(values) <= _MAX_ENVELOPE_VALUES and len(set(names)) == len(names)
    if (_FAULT.fullmatch(subject) and values) or (
        envelope and (state in FAILED_STATES or values.get("success") == "false")
    ):
        return _fault(values, values.get(subject, ""))
    if envelope and state in WORKING_STATES:
        return WAITING
    if small and len(values) <= _MAX_ENVELOPE_VALUES and _COLLECTION.search(document):
        return NOTHING
    return CONTENT


def _fault(values: dict[str, str], own_text: str) -> Reading:
    message = next((values[tag] for tag in _MESSAGE_TAGS if tag in values), own_text)
    codes = [values[tag] for tag in _CODE_TAGS if tag in values]
    if not codes:
        reading = read_message(message[:LINE_LENGTH])
        return reading or failure(Source.PROSE, message)
    # SOAP sends every fault as a 500 and says in the code whose fault it is.
    blames_caller = codes[0].rpartition(":")[2].partition(".")[0] in ("Client", "Sender")
    error = ErrorReport(Source.SERVICE, message, " | ".join(codes), 400 if blames_caller else None)
    return Reading(Outcome.UPSTREAM, error)


def _read_exit_report(text: str, head: list[str], tail: list[str]) -> Reading | None:
    """The reading of output that a harness wrapped with the command's exit code."""
    tag = _EXIT_TAG.match(head[0]) or _EXIT_TAG.search(tail[-1])
    if tag:
        output = _OUTPUT_TAG.sub("", _EXIT_TAG.sub("", _both_ends(text)))
        return read_exit(int(tag[2]), output)
    for line in (*head[:3], *tail[-2:]):
        lowered = line.lower()
        if ("exit" in lowered or "return" in lowered) and (report := _EXIT_LINE.fullmatch(line)):
            lines = [other for other in head_lines(_both_ends(text), 100) if other != line]
            output = "\n".join(other for other in lines if not _OUTPUT_LABEL.fullmatch(other))
            if not output and says_nothing_found(report["before"] + report["after"]):
                output = "no output"
            return read_exit(int(report["code"]), output)
    return None


def _crash_line(head: list[str], tail: list[str]) -> str | None:
    """The line that says why a program failed, when its output opens or closes as a failure's does."""
    if not head or not tail:
        return None
    return (
        stack_trace_line(head, tail)
        or next((line.strip("= ") for line in tail[:-4:-1] if _FAILED_RUN.match(line)), None)
        or next((line for line in (head[0], tail[-1]) if _is_diagnostic(line)), None)
    )


def _is_diagnostic(line: str) -> bool:
    return bool(_DIAGNOSTIC.match(line) or _SHELL_ERROR.search(line))


def _both_ends(text: str) -> str:
    if len(text) <= 2 * EXCERPT_LENGTH:
        return text
    return f"{text[:EXCERPT_LENGTH]}\n{text[-EXCERPT_LENGTH:]}"
