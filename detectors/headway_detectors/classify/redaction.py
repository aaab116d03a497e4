"""Find and replace secrets in content that is kept: recorded bodies, excerpts and summaries."""

import base64
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from urllib.parse import quote, quote_plus, unquote

from headway_detectors.classify.reading import pattern, plain_words

REDACTED = "[redacted]"

_Span = tuple[int, int]

_DEEPEST = 64
_LONGEST_NAME = 48
_SHORTEST = 4  # Characters. A shorter secret is replaced only where it stands under its name.
_SHORTEST_TOKEN = 6
_DISTINCT = 8  # From this length, a secret is replaced even inside a longer word.
_MOST_SOUGHT = 100  # Further secrets are found as whole words, which keeps the work linear.
_NO_SECRET = frozenset({"", "true", "false", "null", "none"})

# Names are read as `plain_words`. "Token" and "key" as often name a page or a record.
_SECRET_NAME = pattern(r"""
    (?:passw(?:or)?d|passphrase|secret|credentials?|cookies?|authorization|signature|\b(?:pwd|appid|otp|cvv|cvc)
        |(?:api|access|secret|private|signing|subscription|licen[cs]e|encryption|auth|master|account) ?key
        |(?:access|refresh|id|auth|api|session|security|private|bot|bearer) ?token|\w pass)$
""")
_LIKELY_NAME = re.compile(r"(?:token|\b(?:pass|auth|sig|sid|jwt|session|session ?id))$")
_PAGE_NAME = re.compile(r"page|pagination|next|continu|cursor|sync|idempoten")
_POSSIBLE_NAME = re.compile(r"\b(?:key|code)$")
_NAME_CUES = (
    "password passwd passphrase pass secret credentials credential cookies cookie authorization auth"
    " signature sig pwd appid otp cvv cvc key token sid jwt session sessionid session_id code"
)
_NOT_IN_A_NAME = re.compile(r"[^\w -]")
# What follows a name in JSON, a query, a header, an option, a list of options, XML or a form's part.
_SEPARATOR = re.compile(r"""\\?["']? {0,3}[:=] {0,3}|(?P<option> |["'], ?)|>|"\r?\n\r?\n""")
# A bare value is tested by its start, so that a long run of names that are no secrets is not read many times.
_VALUE = pattern(r"""
    (?<=>)([^<>]++)</|(?<=\n)([^\r\n]++)|"((?:[^"\\\n]|\\.){1,8192}+)"|\\"([^"\\\n]++)\\"|'([^'\n]++)'
    |(?<!>)(?:(?i:bearer|basic|token) )?(?P<bare>[^\s"'\\,;&]{1,64}+)
""")
_BARE_VALUE = re.compile(r"[^\s\"'\\,;&]++")
_COOKIES = re.compile(r"(?i:cookie): ?([\w.-]++=[^\r\n\"'\\]++)")
_SCHEME = re.compile(r"\w++ (?![a-z]{1,14}\b(?![\w.~+/=-]{2}))([\w.~+/=-]{6,}+)")
_PREFIXED = re.compile(
    r"(?<![\w-])((?:[sprw]k[-_]|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|hf_|AKIA|ASIA|AIza|eyJ)[\w.*-]{12,}+)"
)
_ADDRESS = re.compile(r"://(?:[^\s/:@]{0,256}+:(?!\d++[/?])([^\s\"'<>]{1,256})@|([^\s/:@\"']{16,256}+)@)")
_WEBHOOK = re.compile(r"/(?:services|(?:web)?hooks?)/(?:[\w-]{1,40}+/){0,3}?([\w-]{20,}+)(?![\w/-])")
# A pattern is tried only where its cue stands, since a search of a whole body would hold the interpreter's
# lock, and so every call, for too long. In each, the group that matched last is the secret.
_BY_CUE = {
    "-----begin ": re.compile(r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY-----([^-]*+)"),
    "://": _ADDRESS,
    "cookie:": _COOKIES,
    "/bot": re.compile(r"/bot\d++:([\w-]{20,}+)"),
    "mysql": re.compile(r"mysql\w*+[^\n|;&]{0,200}? -p([^\s\"']++)"),
    **dict.fromkeys(["/services/", "/hook", "/webhook"], _WEBHOOK),
    **dict.fromkeys([" -u ", " --user "], re.compile(r" \S++ [\"']?[^\s:]{1,64}+:(?!\d+\b)([^\s\"']++)")),
    **dict.fromkeys(["bearer ", "basic "], _SCHEME),
    **dict.fromkeys(["sk-", "sk_", "rk-", "rk_", "github_pat_", "glpat-", "xox", "hf_"], _PREFIXED),
    **dict.fromkeys(["ghp_", "gho_", "ghu_", "ghs_", "ghr_", "akia", "asia", "aiza", "eyj"], _PREFIXED),
}
# Private, or perhaps secret. Each can start only at the edge of a run of its characters, so it is linear.
_DOUBTFUL = (
    re.compile(r"[?&][\w.\[\]%-]{1,64}+=([^\s&\"'<>)]++)"),
    re.compile(r"(?<![\w.+%-])([\w.+%-]++@[\w-]++(?:\.[\w-]++)++)"),
    re.compile(r"(?<![\w-])(\d{4}(?:[ -]?\d{4}){2}[ -]?\d{3,4})(?![\w-])"),
    pattern(
        r"""
        (?:key|token|secret|password)(?: provided:| given:| is)? (?!\[redacted)
        (?:"([^"\n]{1,512}+)"|'([^'\n]{1,512}+)'|(?=[^\s\d]{0,40}\d)(\S{6,}+))|(?:key|token)=(\S++)
        """,
        re.IGNORECASE,
    ),
)
_LONG_RUN = re.compile(r"[A-Za-z0-9+_=-]{16,}+")
_WORD = re.compile(r"[A-Z]?[a-z]++|[A-Z]++(?![a-z])|[A-Z]|\d++")
_HEXADECIMAL = re.compile(r"[0-9a-fA-F-]{24}")
_MIN_MEAN_WORD_LENGTH = 3
_WHOLE_WORD = re.compile(r"[^\s\"'\\,;&=:?<>()\[\]{}]{4,}+")


class Redactor:
    """Learns the secrets of one call, then replaces them wherever they stand.

    `fields` are further names whose values are secret. `stand_in` gives what replaces a secret.
    """

    def __init__(
        self, fields: Collection[str] = (), stand_in: Callable[[str], str] = lambda _: REDACTED
    ) -> None:
        self._fields, self._stand_in = tuple(fields), stand_in
        self._cues, self._any_cue = _cues_for(self._fields)
        self._known: dict[str, str] = {}  # Each secret, by the forms in which it may be repeated.

    def add(self, secret: str) -> None:
        if len(secret) >= _SHORTEST and secret.lower() not in _NO_SECRET and "[redacted" not in secret:
            encoded = (quote(secret, safe="", errors="replace"), quote_plus(secret, errors="replace"))
            for form in (secret, *encoded, unquote(secret), json.dumps(secret)[1:-1]):
                self._known.setdefault(form, secret)

    def add_credential(self, credential: str) -> None:
        """The value of a header such as Authorization or Cookie."""
        if ";" in credential or "=" in credential.rstrip("="):
            self.add(credential)
            for pair in credential.replace(",", ";").split(";"):
                if len(value := pair.partition("=")[2].strip(' "')) >= _DISTINCT:
                    self.add(value)
            return
        scheme, _, token = credential.strip().rpartition(" ")
        self.add(token)
        if scheme.lower() == "basic":
            with suppress(ValueError):
                user, _, password = base64.b64decode(token).decode().partition(":")
                self.add(password or user)

    def add_path(self, path: str) -> None:
        """Any random part of a path may be what grants access, as in a webhook's."""
        for run in filter(_may_be_a_secret, _LONG_RUN.findall(unquote(path))):
            self.add(run)

    def learn(self, value: object, depth: int = 0, *, within_secret: bool = False) -> None:
        """Note the secrets in a text or a JSON value."""
        if isinstance(value, dict | list):
            members = value.items() if isinstance(value, dict) else (("", item) for item in value)
            for name, item in members if depth <= _DEEPEST else ():
                is_secret = self.is_secret(name, item)
                if is_secret and not isinstance(item, dict | list):
                    self._add_whole_and_parts(str(item))
                else:
                    self.learn(item, depth + 1, within_secret=within_secret or is_secret)
        elif within_secret and len(str(value)) >= _DISTINCT:
            self._add_whole_and_parts(str(value))
        elif isinstance(value, str):
            for start, end in self._spans(value):
                self._add_whole_and_parts(value[start:end])

    def is_secret(self, name: str, value: object) -> bool:
        if not name or not value or value is True:
            return False
        test = _test_for(name[-_LONGEST_NAME:], self._fields)
        return test is not None and test(value)

    def text(self, text: str, *, strict: bool = False) -> str:
        """`strict` also takes e-mail addresses, card numbers, every query value and every random string."""
        spans = [*self._spans(text), *self._repeats(text), *(_doubtful_spans(text) if strict else ())]
        kept, done = [], 0
        for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
            if start >= done and not text.startswith("[redacted", start):
                secret = text[start:end]
                kept += [text[done:start], self._stand_in(self._known.get(secret, secret))]
                done = end
            elif start < done:
                done = max(done, end)
        return "".join([*kept, text[done:]])

    def value(self, value: object, depth: int = 0) -> object:
        if isinstance(value, str):
            return self.text(value)
        if not isinstance(value, dict | list):
            return self._stand_in(str(value)) if str(value) in self._known else value
        if depth > _DEEPEST:
            return self._stand_in(str(value))
        if isinstance(value, list):
            return [self.value(item, depth + 1) for item in value]
        return {
            self.text(name): self._stand_in(str(item))
            if self.is_secret(name, item)
            else self.value(item, depth + 1)
            for name, item in value.items()
        }

    def _add_whole_and_parts(self, secret: str) -> None:
        self.add(secret)
        self.add_credential(secret)

    def _repeats(self, text: str) -> Iterator[_Span]:
        for form in islice(self._known, _MOST_SOUGHT):
            at = text.find(form)
            while at >= 0:
                end = at + len(form)
                if len(form) >= _DISTINCT or not (
                    text[at - 1 : at].isalnum() or text[end : end + 1].isalnum()
                ):
                    yield at, end
                at = text.find(form, end)
        if len(self._known) > _MOST_SOUGHT:
            words = _WHOLE_WORD.finditer(text)
            yield from (word.span() for word in words if word[0].rstrip(".!") in self._known)

    def _spans(self, text: str) -> Iterator[_Span]:
        lowered = text.encode("ascii", "replace").lower().decode()  # One character for each.
        if len(text) < 256 and not self._any_cue.search(lowered):
            return
        for cue in self._cues:
            at = lowered.find(cue)
            while at >= 0:
                match = _BY_CUE[cue].match(text, at) if cue in _BY_CUE else self._named(text, at + len(cue))
                if match:
                    yield match.span(match.lastindex or 0)
                at = lowered.find(cue, match.end() if match else at + 1)

    def _named(self, text: str, end: int) -> re.Match[str] | None:
        """The value of the name that ends here, if it is a secret."""
        follows = _SEPARATOR.match(text, end)
        if follows is None:
            return None
        before = _NOT_IN_A_NAME.split(text[max(end - _LONGEST_NAME, 0) : end])[-1]
        name = before.rpartition(" ")[2]
        if follows["option"] and not name.startswith("--"):
            return None
        in_words = name.lower() != "pass" and _test_for(before, self._fields) is bool  # As in "API key".
        test = bool if in_words else _test_for(name, self._fields)
        match = _VALUE.match(text, follows.end()) if test else None
        value = match[match.lastindex or 0] if match else ""
        if not (match and test and test(value)) or value.lower().rstrip("})]") in _NO_SECRET:
            return None
        return _BARE_VALUE.match(text, match.start("bare")) if match["bare"] else match


def redact(text: str) -> str:
    """A line without anything that looks secret or private."""
    return Redactor().text(text, strict=True)


def _may_be_a_secret(run: str) -> bool:
    """Names split into words; random strings change between cases and digits all the time."""
    words = _WORD.findall(run)
    choppy = sum(map(len, words)) < _MIN_MEAN_WORD_LENGTH * len(words)
    mixed = len(words) > 4 and run.isalnum() and not run.isalpha() and run not in (run.lower(), run.upper())
    return choppy or mixed or any(len(word) >= 20 for word in words) or bool(_HEXADECIMAL.search(run))


def _doubtful_spans(text: str) -> Iterable[_Span]:
    found = [match.span(match.lastindex or 0) for each in _DOUBTFUL for match in each.finditer(text)]
    return found + [run.span() for run in _LONG_RUN.finditer(text) if _may_be_a_secret(run[0])]


@lru_cache(maxsize=16)
def _cues_for(fields: tuple[str, ...]) -> tuple[tuple[str, ...], re.Pattern[str]]:
    endings = (plain_words(field).split()[-1].encode("ascii", "replace").decode() for field in fields)
    cues = tuple(dict.fromkeys([*_BY_CUE, *_NAME_CUES.split(), *endings]))
    return cues, re.compile("|".join(map(re.escape, cues)))


@lru_cache(maxsize=4096)
def _test_for(name: str, fields: tuple[str, ...]) -> Callable[[object], bool] | None:
    """What a value under this name must be like to be a secret."""
    words = plain_words(name).replace(".", " ").split()
    endings = {"".join(words[at:]) for at in range(len(words))}
    spoken = " ".join(words)
    if _SECRET_NAME.search(spoken) or any(plain_words(one).replace(" ", "") in endings for one in fields):
        return bool
    if _LIKELY_NAME.search(spoken) and not _PAGE_NAME.search(spoken):
        return lambda value: isinstance(value, str) and len(value) >= _SHORTEST_TOKEN and " " not in value
    if _POSSIBLE_NAME.search(spoken) and not _PAGE_NAME.search(spoken):
        return lambda value: (
            isinstance(value, str) and bool(_LONG_RUN.fullmatch(value)) and _may_be_a_secret(value)
        )
    return None
