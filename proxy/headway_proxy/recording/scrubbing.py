"""Take credentials out of recorded bodies, and leave all else: new rules are tried on what remains."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from urllib.parse import quote

from headway_detectors.observing.fingerprints import Fingerprinter
from headway_proxy.protocols.credentials import is_credential_header

_SHORTEST = 6  # Characters. A shorter value would be found inside ordinary words.
_DEEPEST = 64
_LETTERS = str.maketrans("0123456789abcdef", "ghjklmnpqrstvwxz")

# Not a bare "token" or "key", which as often name a page or a record.
_NAME = (
    r"(?:(?:api|access|secret|private|signing|subscription)[-_]?key"
    r"|(?:access|refresh|id|auth|api|session|security|private|bot)[-_]?token"
    r"|secret|passw(?:or)?d|passphrase|authorization|credentials?|cookie|signature|appid)"
)
_FIELD = re.compile(rf"{_NAME}$", re.IGNORECASE)
_BARE_FIELD = re.compile(r"(?:token|key|sig)", re.IGNORECASE)
_LONG_ENOUGH = 20  # For the value of a bare field.
_VALUE = re.compile(
    r"\\?[\"']? {0,3}[:=] {0,3}"
    r"(?:\"((?:[^\"\\\n]|\\.){1,2048})\"|\\\"([^\"\\\n]++)\\\"|'([^'\n]++)')"
    r"|(?:=|: )(?!Bearer |Basic )([^\s\"'\\,;&]++)"
)
_SCHEME = re.compile(r"[A-Z]\w++ (?![a-z]{1,14}\b(?![\w.~+/=-]{2}))([\w.~+/=-]{6,}+)")
_PREFIXED = re.compile(
    r"(?<![\w-])((?:[sr]k[-_]|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|hf_|AKIA|AIza|eyJ)[\w.-]{16,}+)"
)
_BARE = re.compile(r"(?:(?<=[?&])(?:token|key|sig)=|(?<=\")token\": ?\")([\w.~+/=%-]{20,}+)")
# A pattern is tried only where its cue stands, since a search of a whole body would hold the interpreter's
# lock, and so every call, for too long. In each, the group that matched last is the secret.
_BY_CUE = {
    b"-----begin ": re.compile(r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY-----([^-]*+)"),
    b"://": re.compile(r"://[^\s/:@]{0,256}+:([^\s/@]{1,256}+)@"),
    **dict.fromkeys([b"bearer ", b"basic "], _SCHEME),
    **dict.fromkeys([b"token", b"key=", b"sig="], _BARE),
    **dict.fromkeys(
        b"sk- sk_ rk- rk_ ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glpat- xox hf_ akia aiza eyj".split(),
        _PREFIXED,
    ),
}
_NAME_ENDINGS = (
    b"key token secret password passwd passphrase authorization credential credentials cookie signature appid"
).split()
_LONGEST_NAME = 16


class Scrubber:
    """Equal secrets get equal stand-ins within a run, so the judge can still tell calls apart."""

    def __init__(self, credential: str | None, prints: Fingerprinter) -> None:
        self._prints = prints
        # Without the scheme, and each cookie alone.
        parts = [part.split()[-1] for part in (credential or "").split(";") if part.strip()]
        parts += [part.partition("=")[2] for part in parts]
        forms = {form for part in parts for form in (part, quote(part, safe="", errors="replace"))}
        self._presented = sorted((form for form in forms if len(form) >= _SHORTEST), key=len, reverse=True)

    def stand_in(self, secret: str) -> str:
        if secret.startswith("[redacted-"):
            return secret
        # In letters, since the judge masks what looks like a random id.
        return f"[redacted-{self._prints.of(secret).hex()[:6].translate(_LETTERS)}]"

    def text(self, text: str) -> str:
        for secret in self._presented:
            text = text.replace(secret, self.stand_in(secret))
        kept, done = [], 0
        for start, end in sorted(_secrets_in(text)):
            if start >= done:
                kept += [text[done:start], self.stand_in(text[start:end])]
            done = max(done, end)
        return "".join([*kept, text[done:]])

    def value(self, value: object, depth: int = 0) -> object:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict | list) and depth > _DEEPEST:
            return self.text(str(value))
        if isinstance(value, list):
            return [self.value(item, depth + 1) for item in value]
        if not isinstance(value, dict):
            return value
        return {
            self.text(name): self.stand_in(str(item))
            if _is_secret(name, item)
            else self.value(item, depth + 1)
            for name, item in value.items()
        }


def _secrets_in(text: str) -> Iterator[tuple[int, int]]:
    lowered = text.encode("ascii", "replace").lower()  # One byte for each character.

    def spans(cue: bytes, match_at: Callable[[int], re.Match[str] | None]) -> Iterator[tuple[int, int]]:
        at = lowered.find(cue)
        while at >= 0:
            if match := match_at(at):
                yield match.span(match.lastindex or 0)
            at = lowered.find(cue, match.end() if match else at + 1)

    def value_after(size: int, at: int) -> re.Match[str] | None:
        end = at + size
        return _VALUE.match(text, end) if _FIELD.search(text, max(end - _LONGEST_NAME, 0), end) else None

    for cue, pattern in _BY_CUE.items():
        yield from spans(cue, partial(pattern.match, text))
    for ending in _NAME_ENDINGS:
        yield from spans(ending, partial(value_after, len(ending)))


def is_secret_header(name: str) -> bool:
    return is_credential_header(name) or _FIELD.search(name) is not None


def _is_secret(name: str, value: object) -> bool:
    if _BARE_FIELD.fullmatch(name):
        return isinstance(value, str) and len(value) >= _LONG_ENOUGH and value.isascii() and " " not in value
    return bool(value) and value is not True and _FIELD.search(name) is not None
