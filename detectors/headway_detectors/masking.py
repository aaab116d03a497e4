"""Hide the values that differ between two answers which say the same: times, durations and random ids.

Every pattern starts at the edge of a word and is possessive or bounded, so masking takes linear time.
"""

import re

MASK = "\N{OBJECT REPLACEMENT CHARACTER}"

_TIME_UNITS = (
    r"(?:[nuµm]?s|secs?|mins?|hrs?|(?:milli|micro|nano)?seconds?|minutes?|hours?"
    r"|(?:[kKMG]?i?[bB]|[a-z]{2,10})/s(?:ec)?|s/[a-z]{2,6})"
)
_VOLATILE = re.compile(
    rf"""
    (?<![0-9A-Za-z]) (?=[A-Za-z_-]{{0,24}}+\d) (?:
        \d{{4}}[-/]\d\d[-/]\d\d[T\ _]\d\d[:-]\d\d (?:[:-]\d\d(?:[.,]\d++)?)? (?:Z|\ ?[+-]\d\d:?\d\d)?
      | (?:\d{{1,2}}:\d\d:|(?<=_)\d\d-\d\d-)\d\d (?:[.,]\d++)?
      | \d\d:\d\d<[\d:?]++                                              # a progress bar's elapsed<left
      | [0-9a-fA-F]{{8}} (?:-[0-9a-fA-F]{{4}}){{3}} -[0-9a-fA-F]{{12}}
      | 0x[0-9a-fA-F]{{6,}}+
      | (?:1[5-9]|2[01])\d{{8}} (?:\.\d++|(?:\d{{3}}){{1,3}})?          # seconds to nanoseconds since 1970
      | (?:\d{{1,4}}[dhm]\ ?){{0,3}} \d++(?:\.\d++)? \ ?{_TIME_UNITS}
      | (?:\d{{1,4}}[dh]){{1,2}}\d{{1,2}}[hm]
      | (?P<float>(?<!\.)\d++\.\d{{3,}}+(?:[eE][-+]?\d{{1,3}})?(?!\.\d))
      | (?P<word>(?=[A-Za-z]*+\d)(?=\d*+[A-Za-z])[0-9A-Za-z]{{6,}}+)
    ) (?![0-9A-Za-z])
    """,
    re.VERBOSE | re.ASCII,
)
_LABELLED_ID = re.compile(
    r"""
    (?<![a-z])
    ( (?:process|request|req|trace|span|correlation|transaction|ray|call|invocation)[\ _-]?id
    | incident | pid | nonce | attempt | retry | trace | ref(?:erence)? | elapsed | took | cursor )
    ["']?[\ :=\#]{1,3}["']? (?=[A-Za-z_-]{0,24}+\d) [\w.-]++
    """,
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_LABEL_STEMS = ("id", "nonce", "attempt", "retry", "trace", "ref", "elapsed", "took", "cursor")
_TEMPORARY_NAME = re.compile(r"(/tmp/(?:tmp\.?|(?:[a-z]{2,12}-){1,4}))(?:\w{8}|\w{10})(?!\w)")
_TERMINAL_CODE = re.compile(r"\x1b(?:\[[0-?]*+[ -/]*+[@-~]|\][^\x07\x1b]*+\x07?)")
_SOURCE_POSITION = re.compile(
    r"(?:\b[Ll]ine |\bIn ?\[|(?<=[A-Za-z]):|\bipython-input-)\d++(?::\d++)?|^[-> ]*+\d++ |(?<=\bid=)\S++"
)
_HEX = re.compile(r"[0-9a-f]++|[0-9A-F]++")
_DIGIT_RUN = re.compile(r"[0-9]++")
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[^A-Za-z0-9]+")
_LONGEST_ID = 96  # A longer run of letters and digits is encoded data.


def mask_text(text: str) -> str:
    if "\x1b" in text:
        text = _TERMINAL_CODE.sub("", text)
    if "/tmp" in text:
        text = _TEMPORARY_NAME.sub(rf"\1{MASK}", text)
    if not _has_digit(text):
        return text
    lowered = text.lower()
    if any(stem in lowered for stem in _LABEL_STEMS):
        text = _LABELLED_ID.sub(rf"\1 {MASK}", text)
    return _VOLATILE.sub(_replacement, text)


def _has_digit(text: str) -> bool:
    # Several times faster than a pattern, and most text has none.
    encoded = text.encode("ascii", "ignore")
    return len(encoded.translate(None, b"0123456789")) < len(encoded)


def mask_failure(text: str) -> str:
    """Hide line numbers and the failure's own id: an error that has only moved is the same error."""
    return _SOURCE_POSITION.sub(MASK, text)


def mask_numbers(text: str) -> str:
    return _DIGIT_RUN.sub(MASK, text)


def steady(number: float) -> str:
    """A measurement without its jitter. Amounts, which have at most two decimals, stay exact."""
    return repr(number) if round(number, 2) == number else f"{number:.2g}"


def looks_random(word: str) -> bool:
    """Whether a run of letters and digits is a generated id rather than a name such as `sha256sum`."""
    if not 6 <= len(word) <= _LONGEST_ID or word.isalpha() or word.isdigit():
        return False
    digit_runs = len(_DIGIT_RUN.findall(word))
    if _HEX.fullmatch(word):
        return digit_runs > 1 or len(word) >= 8
    return len(word) >= 12 and (digit_runs > 1 or not (word[1:].islower() or word.isupper()))


def snake_case(name: str) -> str:
    """One spelling for `requestId`, `Request-ID` and `request_id`. Only the name's end is kept."""
    return "_".join(part.lower() for part in _WORD_BREAK.split(name[-64:]) if part)


def _replacement(match: re.Match[str]) -> str:
    if match.lastgroup == "float":
        return steady(float(match[0]))
    if match.lastgroup == "word" and not looks_random(match[0]):
        return match[0]
    return MASK
