"""Hide the values that differ between two answers which say the same: times, durations and random ids.

Every pattern starts at the edge of a word and is possessive or bounded, so masking takes linear time.
"""

import re
from collections.abc import Iterable
from enum import Enum, auto
from functools import lru_cache
from itertools import groupby

MASK = "\N{SUBSTITUTE}"  # In ASCII, since one wider character would slow every use of its string.

_TIME_UNITS = (
    r"(?:[nuµm]?s|secs?|mins?|hrs?|(?:milli|micro|nano)?seconds?|minutes?|hours?"
    r"|(?:[kKMG]?i?[bB]|[a-z]{2,10})/s(?:ec)?|s/[a-z]{2,6}"
    r"|[Ss]e[kg]und[eo][ns]?|secondes?|мс|сек|毫秒|ミリ秒|秒|밀리초|초)"
)
_VOLATILE = re.compile(
    rf"""
    (?<![0-9A-Za-z]) (?=[A-Za-z_-]{{0,24}}+\d) (?:
        \d{{4}}[-/]\d\d[-/]\d\d[T\ _]\d\d[:-]\d\d (?:[:-]\d\d(?:[.,]\d++)?)? (?:Z|\ ?[+-]\d\d:?\d\d)?
      | (?:\d{{1,2}}:\d\d:|(?<=_)\d\d-\d\d-)\d\d (?:[.,]\d++)?
      | \d\d?[時时시]\ ?\d\d?[分분]\ ?\d\d?[秒초]
      | \d\d:\d\d<[\d:?]++                                              # a progress bar's elapsed<left
      | [0-9a-fA-F]{{8}} (?:-[0-9a-fA-F]{{4}}){{3}} -[0-9a-fA-F]{{12}}
      | 0x[0-9a-fA-F]{{6,}}+
      | (?:1[5-9]|2[01])\d{{8}} (?:\.\d++|(?:\d{{3}}){{1,3}})?          # seconds to nanoseconds since 1970
      | (?:\d{{1,4}}[dhm]\ ?){{0,3}} \d++(?:\.\d++)? \ ?{_TIME_UNITS} (?!\ (?:remaining|left|to\ go))
      | (?:\d{{1,4}}[dh]){{1,2}}\d{{1,2}}[hm]
      | (?P<word>(?=[A-Za-z]*+\d)(?=\d*+[A-Za-z])[0-9A-Za-z]{{6,}}+)
    ) (?![0-9A-Za-z])
    """,
    re.VERBOSE | re.ASCII,
)
_ENCODED_TOKEN = re.compile(r"(?<![\w+-])(?=[\w+-]{0,30}?[a-z][A-Z0-9])[\w+-]{20,96}+(?![\w+-])", re.ASCII)
_LABELLED_ID = re.compile(
    r"""
    (?<![a-z])
    ( (?:process|request|req|trace|span|correlation|transaction|ray|call|invocation|chunk|session|run)
      [\ _-]?id
    | incident | request | pid | nonce
    | attempt | retry | trace | ref(?:erence)? | elapsed | took | cursor | rss )
    ["']?[\ :=\#>]{1,3}["']? (?=[A-Za-z_-]{0,24}+\d) [\w.-]++
    """,
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_LABEL_STEMS = (
    "id",
    "request",
    "nonce",
    "attempt",
    "retry",
    "trace",
    "ref",
    "elapsed",
    "took",
    "cursor",
    "rss",
)
_STAMP = re.compile(
    r"""
      (?<=as\ of\ )\d\d?:\d\d(?![:\d])(?:\ ?[AP]M)? | (?<=Out\[)\d++ | (?<=About\ )[\d,.]++(?=\ results)
    | (?<=\ score=")\d++\.\d++
    | (?<=nonce=")[^"\s]{8,96}+ | (?:(?<=token"\ value=")|(?<=token"\ content="))[^"\s]{8,128}+
    """,
    re.VERBOSE,
)
_STAMP_STEMS = ("as of", "Out[", "About ", 'nonce="', ' score="', 'token" ')
# A harness that keeps a large result aside gives it a new label each time.
_SPILL_LABEL = re.compile(
    r"((?:too (?:large|long|big)|truncated|spilled|full (?:output|result))[^\n]{0,60}?\b(?:to|at|in|as):? )"
    r"(?=[^\s\d]{1,120}+\d)\S++",
    re.IGNORECASE,
)
_SPILL_STEMS = ("too ", "truncated", "spilled", "full ")
_ASCII_DIGITS = {zero + n: ord("0") + n for zero in (0x660, 0x6F0, 0x966, 0xE50, 0xFF10) for n in range(10)}
_OTHER_DIGIT = re.compile(f"[{''.join(map(chr, _ASCII_DIGITS))}]")
_TEMPORARY_NAME = re.compile(r"(/tmp/(?:tmp\.?|(?:[a-z]{2,12}-){1,4}))(?:\w{8}|\w{10})(?!\w)")
_FRAME_LINE = re.compile(r'(?<=", )line \d++(?=, in )')  # A stack trace may be part of any output.
_TERMINAL_CODE = re.compile(r"\x1b(?:\[[0-?]*+[ -/]*+[@-~]|\][^\x07\x1b]*+\x07?)")
_SOURCE_POSITION = re.compile(
    r"(?:\b[Ll]ine |\bIn ?\[|\bipython-input-|/proc/|/task/)\d++(?::\d++)?"
    r"|^(?:-++> ?\d++ |\d++ (?![a-z]++(?:,| in |\.?$)))|(?<=\bid=)\S++"
    r"|(?<=[A-Za-z]):(?P<line>\d{1,9}+)(?::\d++)?"
)
# Each try has a number of its own. In an answer that worked, that number may be what was asked for.
_FAILURE_NUMBER = re.compile(
    r"\b(run|job|build|pipeline|ticket|event|support|seed|error(?=[ _]?id))(?:[ _]?(?:id|no|code))?"
    r"(?: ?\#|[=>]|: | (?=[\w-]{4}))(?=[A-Za-z_-]{0,24}+\d)[\w-]++"
    r"|(?<=[a-z]{2} )[a-f]{0,3}\d{3,}+(?<=\w{6})(?=[)\]])",  # A hex id in brackets, with few letters or none.
    re.IGNORECASE,
)
_NEIGHBOURHOOD = 50  # Lines. An edit nudges an error; a checker that reports one far away has moved on.
_HEX = re.compile(r"[0-9a-f]++|[0-9A-F]++")
_CODE = re.compile(r"[A-Fa-f]{1,3}[0-9]++")  # Such as the order number A12345.
_DIGIT_RUN = re.compile(r"[0-9]++")
_LONG_RUN = re.compile(r"[0-9]{5}|[A-Z]?[a-z]{7}|[A-Z]{8}")
_SYLLABLE = re.compile(r"[A-Z]?[a-z]++|[A-Z]|[0-9]")
_RUN = re.compile(r"[A-Z]?[a-z]++|[A-Z]++|[0-9]++")
_PRONOUNCEABLE = re.compile(
    r"(?:[A-Z]?(?=[a-z]*[aeiouy])[a-z]{2,}+)++[A-Z]{0,3}+[0-9]*+"
)  # As in `getById2`.
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[^A-Za-z0-9]+")
_NOT_PLAIN = b"0123456789/\x1b"
_SHORTEST_ID = 6
_LONGEST_ID = 96  # A longer run of letters and digits is encoded data.

LONGEST_FIELD_NAME = 64  # Longer keys are data, and would bloat the caches.

_LONGEST_LINE = 2000

# The names that text gives its values, so that a field means the same in a log line, XML or JSON.
_LABELLED = re.compile(
    r"""
    (?<![\w-]) (?P<name>[A-Za-z][\w-]{0,40}+) (?:\ (?P<noun>[A-Za-z]{2,8}+))?
    (?:=["']?|:\ {1,8}+|>) (?P<value>[\w.+%-]++)
    """,
    re.VERBOSE | re.ASCII,
)
_DIGIT = re.compile(r"[0-9]")

# The fields that a tool's rules ignore.
_DEEPEST = 32
_EVERY_ITEM = re.compile(r"^\$\.|\[\*?\]")
_Path = tuple[str, ...]


class ResultField(Enum):
    CONTENT = auto()
    VOLATILE = auto()  # Differs from one answer to the next whatever the answer says.
    DIAGNOSTICS = auto()  # The same, and so is all that is nested in it.
    IDENTITY = auto()  # Tells one record from another, even if it looks random.
    RANKING = auto()  # How well a listed hit matches, which moves with the wording of the question.


# What a field's name says about its value. The names are those that APIs of every domain share.
_RESULT_FIELDS = {
    ResultField.DIAGNOSTICS: r"""
        timings? | (query|execution|exec)_stat(istic)?s | response_metadata | rate_?limits? | tracing
      | debug(_info)? | diagnostics | audit | telemetry | perf | resource_usage | rusage
    """,
    ResultField.VOLATILE: r"""
        (.*_)?(request|req|trace|span|correlation|invocation|execution|call|ray|query|search|response)_?id
      | (run|exec|chunk)_?id | req | (served|handled)_by | worker | shard | trace(parent)? | p[pg]?id
      | (cf_)?ray | nonce | etag | rid | resource_version | rev | ttl | rtt | (spill|artifact)_.*
      | execution_count | (requests|calls|credits|quota)_(remaining|left|used)
      | (cpu|wall|run|user|sys|real|total)_?time(_.*)? | (max_)?rss(_.*)? | (peak_)?mem(ory)?_([km]b|bytes)
      | q_?time | time_(taken|spent|used)(_.*)? | runtime_(s|secs?|seconds) | (.*_)?tokens_used
      | seconds | secs | ms | (idle|waited|wall)(_.*)? | .*_ago | (seconds|secs)_since_.*
      | (.*_)?(cursor|(page|next|continuation|scroll|sync)_(token|id)) | continu(e|ation)
      | .*_at | (.*_)?(timestamp|ts) | now | (server|current|response|query|exec|execution|processing)_time
      | (.*_)?(elapsed|took|latency|uptime|duration)(_.*)? | .*_(ms|millis|us|ns) | age(_s|_seconds)?
      | attempts? | retry_count | polls? | poll_count
    """,
    ResultField.IDENTITY: r"(.*_)?(id|uuid|guid|uid|key|sha|hash|digest|name|path|url|arn)",
    ResultField.RANKING: r"(.*_)?(score|similarity|relevance|distance|rank) | position",
}
_RESULT_PATTERNS = [(kind, re.compile(names, re.VERBOSE)) for kind, names in _RESULT_FIELDS.items()]
_NOISE = (ResultField.VOLATILE, ResultField.DIAGNOSTICS)


class Ignored:
    """A name stands for that field at any depth, and a path for the fields whose own paths end in it."""

    def __init__(self, fields: Iterable[str]) -> None:
        # A key may have a dot of its own.
        self._paths = {path for field in fields for path in ((field,), path_of(field))}
        names = "|".join(sorted(re.escape(".".join(path)) for path in self._paths))
        self._labelled = re.compile(
            rf"""(?<![\w.-])((?:{names})["']?) ?(?:>[^<\n]*+|= ?(?:"[^"\n]*+"|\S*+)|[:：][^\n,;|)\]]*+)""",
            re.IGNORECASE,
        )

    def from_value(self, value: object, path: _Path = ()) -> object:
        if len(path) > _DEEPEST:
            return value
        if isinstance(value, list):
            return [self.from_value(item, (*path, "")) for item in value]
        if not isinstance(value, dict):
            return value
        members = ((key, (*path, key), member) for key, member in value.items())
        return {key: self.from_value(member, at) for key, at, member in members if not self._covers(at)}

    def from_text(self, text: str) -> str:
        """Hide the value in `name=7`, `Name: 7` and `<name>7`."""
        return self._labelled.sub(rf"\1 {MASK}", text)

    def _covers(self, path: _Path) -> bool:
        keys = [key for key in path if key != ""]
        return any(
            len(one) <= len(keys)
            and all(wanted in ("*", key) for wanted, key in zip(one[::-1], keys[::-1], strict=False))
            for one in self._paths
        )


def mask_text(text: str) -> str:
    if "\x1b" in text:
        text = _TERMINAL_CODE.sub("", text)
    if "/tmp" in text:
        text = _TEMPORARY_NAME.sub(rf"\1{MASK}", text)
    if not text.isascii() and _OTHER_DIGIT.search(text):
        text = text.translate(_ASCII_DIGITS)
    if text.isalpha() or not _has_digit(text):
        return text
    lowered = text.lower()
    if "-" in text or "_" in text or "+" in text:
        text = _ENCODED_TOKEN.sub(_unless_readable, text)
    if " " in text:
        text = _mask_in_sentences(text, lowered)
    if _has_stem(lowered, _LABEL_STEMS):
        text = _LABELLED_ID.sub(rf"\1 {MASK}", text)
    return _VOLATILE.sub(_replacement, text)


def mask_labelled_values(line: str) -> str:
    """Hide the value in `name=7`, `Name: 7` and `<name>7` if a JSON field of that name would be hidden."""
    if len(line) > _LONGEST_LINE or not ("=" in line or ": " in line or "</" in line):
        return line
    return _LABELLED.sub(_masked_label, line)


def mask_failure(text: str) -> str:
    """Hide line numbers and the failure's own id: an error that has only moved is the same error."""
    if _has_digit(text):
        text = _FAILURE_NUMBER.sub(rf"\1 {MASK}", text)
    text = _SOURCE_POSITION.sub(_neighbourhood, text)
    return " ".join(map(without_copied_steps, text.split(" "))) if "/" in text else text


def mask_numbers(text: str) -> str:
    return _DIGIT_RUN.sub(MASK, text)


def has_nothing_to_mask(text: str) -> bool:
    """Whether it has no digit, slash or escape, and so nothing to mask. It is quicker to ask than to try."""
    return text.isascii() and len(text.encode().translate(None, _NOT_PLAIN)) == len(text)


def without_copied_steps(path: str) -> str:
    """`a/a/a/b` as `a/b`: a path that grows by copying itself leads nowhere new."""
    return "/".join(step for step, _ in groupby(path.split("/"))) if "/" in path else path


def looks_opaque(word: str) -> bool:
    """Looser than `_looks_random`, for a word that something else suggests is noise."""
    if not _SHORTEST_ID <= len(word) <= _LONGEST_ID or word.isdigit() or not word.isalnum():
        return False
    if _looks_random(word):
        return True
    runs = len(_RUN.findall(word))
    return runs >= 3 and len(word) < 3 * runs and _PRONOUNCEABLE.fullmatch(word) is None


def snake_case(name: str) -> str:
    """One spelling for `requestId`, `Request-ID` and `request_id`. Only the name's end is kept."""
    return "_".join(part.lower() for part in _WORD_BREAK.split(name[-64:]) if part)


def result_field(name: str) -> ResultField:
    return _result_field(name) if len(name) <= LONGEST_FIELD_NAME else ResultField.CONTENT


@lru_cache(maxsize=256)
def ignoring(fields: frozenset[str]) -> Ignored:
    return Ignored(fields)


def path_of(field: str) -> _Path:
    return tuple(_EVERY_ITEM.sub("", field).split("."))


def _mask_in_sentences(text: str, lowered: str) -> str:
    if '", line ' in text:
        text = _FRAME_LINE.sub(MASK, text)
    if _has_stem(text, _STAMP_STEMS):
        text = _STAMP.sub(MASK, text)
    if _has_stem(lowered, _SPILL_STEMS):
        text = _SPILL_LABEL.sub(rf"\1{MASK}", text)
    return text


def _has_stem(text: str, stems: tuple[str, ...]) -> bool:
    for stem in stems:  # noqa: SIM110  # Twice as fast as any(), and it runs for every field.
        if stem in text:
            return True
    return False


def _has_digit(text: str) -> bool:
    # Several times faster than a pattern, and most text has none.
    encoded = text.encode("ascii", "ignore")
    return len(encoded.translate(None, b"0123456789")) < len(encoded)


def _neighbourhood(position: re.Match[str]) -> str:
    return f"{MASK}{int(position['line']) // _NEIGHBOURHOOD}" if position["line"] else MASK


def _looks_random(word: str) -> bool:
    """Whether a run of letters and digits is a generated id rather than a name such as `sha256sum`."""
    if not _SHORTEST_ID <= len(word) <= _LONGEST_ID or word.isalpha() or word.isdigit():
        return False
    digit_runs = len(_DIGIT_RUN.findall(word))
    if _HEX.fullmatch(word):
        return len(word) >= 8 or not _CODE.fullmatch(word)
    if not (word[1:].islower() or word.isupper()):
        return len(word) >= 12 or _has_no_syllables(word)
    return len(word) >= 12 and digit_runs > 1


def _has_no_syllables(word: str) -> bool:
    """Unlike `Base64Url` or `getV2User`, its case and digits change every letter or two."""
    return len(word) >= 8 and 2 * len(_SYLLABLE.findall(word)) > len(word)


def _unless_readable(token: re.Match[str]) -> str:
    """In Base64 the case changes every letter or two."""
    text = token[0]
    is_mixed = text not in (text.lower(), text.upper())
    return (
        MASK
        if is_mixed and 5 * len(_SYLLABLE.findall(text)) > 2 * len(text) and not _LONG_RUN.search(text)
        else text
    )


def _replacement(match: re.Match[str]) -> str:
    if match.lastgroup == "word" and not _looks_random(match[0]):
        return match[0]
    return MASK


@lru_cache(maxsize=4096)
def _result_field(name: str) -> ResultField:
    spelled = snake_case(name)
    return next((kind for kind, names in _RESULT_PATTERNS if names.fullmatch(spelled)), ResultField.CONTENT)


def _masked_label(found: re.Match[str]) -> str:
    name, noun, value = found.groups()
    if not (_DIGIT.search(value) or _looks_random(value)):
        return found[0]
    names = (noun, f"{name}_{noun}") if noun else (name,)
    return found[0][: -len(value)] + MASK if any(result_field(one) in _NOISE for one in names) else found[0]
