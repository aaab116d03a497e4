"""Removes secrets from a line of text before it is stored or logged."""

import re

REDACTED = "[redacted]"

# Each pattern can start only at the edge of a run of its own characters, which keeps it linear.
_SECRET_NAME = r"(?:key|token|secret|passw(?:or)?d|passphrase|pwd|credentials?|signature|cookie|session_?id)"
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY.*", re.DOTALL)
_URL_CREDENTIALS = re.compile(r"(?<=://)[^\s/]{1,512}@")
_QUERY_VALUE = re.compile(r"([?&][\w.\[\]%-]{1,64}+=)[^\s&\"'<>)]++")
_AUTHORIZATION = re.compile(
    r"(?i:\b(authorization[\"']?\s?[:=]\s?[\"']?(?:[a-z]{3,10} )?))[^\s\"',]++"
    r"|\b((?i:bearer|basic) )(?![a-z]{1,14}\b(?![\w.~+/=-]{2}))[\w.~+/=-]{6,}+"
)
_QUOTED_OR_BARE = r"(?:\"[^\"\n]{0,512}+\"|'[^'\n]{0,512}+'|[^\s,;&]++)"
_NAMED_VALUE = re.compile(
    rf"({_SECRET_NAME}(?: provided| given)?[\"']? {{0,3}}[:=] {{0,3}}|--[a-z-]{{0,20}}{_SECRET_NAME} )"
    + _QUOTED_OR_BARE,
    re.IGNORECASE,
)
_MENTIONED_VALUE = re.compile(
    rf"({_SECRET_NAME} (?:is )?)(?:\"[^\"\n]{{1,512}}+\"|'[^'\n]{{1,512}}+'|(?=[^\s\d]{{0,40}}\d)\S{{6,}}+)",
    re.IGNORECASE,
)
_EMAIL = re.compile(r"(?<![\w.+%-])[\w.+%-]++@[\w-]++(?:\.[\w-]++)++")
_PREFIXED_KEY = re.compile(
    r"(?<![\w-])(?:[sprw]k[-_]|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|hf_|AKIA|ASIA|AIza|eyJ)[\w.*-]{8,}+"
)
_CARD_NUMBER = re.compile(r"(?<![\w-])\d{4}(?:[ -]?\d{4}){2}[ -]?\d{3,4}(?![\w-])")
_LONG_RUN = re.compile(r"[A-Za-z0-9+/_=-]{16,}+")
_WORD = re.compile(r"[A-Z]?[a-z]++|[A-Z]++(?![a-z])|[A-Z]|\d++")
_HEXADECIMAL = re.compile(r"[0-9a-fA-F-]{24}")
_MIN_MEAN_WORD_LENGTH = 3


def redact(text: str) -> str:
    """Replace keys, tokens, passwords, URL credentials and query values, e-mail addresses, random strings."""
    text = _PRIVATE_KEY.sub(REDACTED, text)
    if "@" in text:
        text = _EMAIL.sub(REDACTED, _URL_CREDENTIALS.sub(REDACTED + "@", text))
    if "=" in text:
        text = _QUERY_VALUE.sub(_keep_label, text)
    for pattern in (_AUTHORIZATION, _NAMED_VALUE, _MENTIONED_VALUE):
        text = pattern.sub(_keep_label, text)
    text = _CARD_NUMBER.sub(REDACTED, _PREFIXED_KEY.sub(REDACTED, text))
    return _LONG_RUN.sub(_hide_if_random, text)


def _keep_label(match: re.Match[str]) -> str:
    return match[match.lastindex or 1] + REDACTED


def _hide_if_random(match: re.Match[str]) -> str:
    """Names and paths split into words; random strings change between cases and digits all the time."""
    run = match[0]
    words = _WORD.findall(run)
    choppy = sum(map(len, words)) < _MIN_MEAN_WORD_LENGTH * len(words)
    unbroken = any(len(word) >= 20 for word in words)
    if choppy or unbroken or (words and _HEXADECIMAL.search(run)):
        return REDACTED
    # The words of a path would outweigh one random step in it, such as a webhook's token.
    return "/".join(_LONG_RUN.sub(_hide_if_random, step) for step in run.split("/")) if "/" in run else run
