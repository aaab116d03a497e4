"""Plain HTTP, which is what any request is if no other protocol knows it. Each response is one step."""

import hashlib
import re
import zlib
from functools import lru_cache
from urllib.parse import unquote

from headway_detectors.calls import Call, Result
from headway_detectors.classify.payload import parse_json
from headway_detectors.classify.summaries import is_listed, is_plain_segment
from headway_detectors.features.embedding import is_common_word
from headway_detectors.features.masking import mask_text
from headway_proxy.protocols.base import Advice, Reading, Refusal
from headway_proxy.protocols.encodings import decoded
from headway_proxy.protocols.identity import find_account, find_credential, is_credential_header
from headway_proxy.protocols.messages import Annotation, Body, Reply, Request, Response, header_text
from headway_proxy.protocols.refusals import http_refusal

_LONGEST_NAME = 160
_NAMES_BY_PATH = 3
_MOST_SHOWN = 32  # Segments of a path.
_MOST_UNQUOTED = 32_768  # Characters of a form. Unquoting is slow, and the rest compares as well quoted.
_SAFE_METHODS = frozenset({"GET", "HEAD", "OPTIONS", "QUERY"})

# Words, versions, and names with one digit such as oauth2. Any other segment may be an id or a secret.
_FIXED_SEGMENT = re.compile(
    r"(?:[_$.]?(?:[a-z]{1,24}+(?:[A-Z][a-z]{2,24}+){0,5}|(?:[A-Z][a-z]{2,24}+){1,6}|[A-Z]{1,8}+)[-_.:]?){0,5}+"
    r"|v?\d\.\d|v\d{1,2}(?:(?:alpha|beta)\d?)?|oauth2|[a-z]{1,2}\d[a-z]?"
)
_OWNERS = re.compile(
    r"u|people|home|repos|(?:user(?:name)?|person|member|customer|client|account|profile|author|owner|patient"
    r"|employee|student|contact|org|organi[sz]ation|team|tenant)s?",
    re.IGNORECASE,
)
_GRAPHQL = re.compile(
    r"\s*+(?:#[^\n]*+\s*+)*+(?:(query|mutation|subscription)\b\s*+(\w*+)[^{]*+)?\{\s*+([A-Za-z_]\w*+)"
)
_BOUNDARY = re.compile(r'boundary="?([^";]+)')
_PLUMBING_HEADER = re.compile(
    r"x-(forwarded|real|b3|stainless|amzn?|datadog|goog-api|ms-client|litellm)-.*"
    r"|.*[-_](request|trace|correlation|session|idempotency|signature|nonce|time|date|retry|attempt|[cx]srf)"
    r"(s|id|key|token|count|stamp|time|parent|state|context)?([-_].*)?"
    r"|.*-(call|step|turn|iteration|seq|sequence|count|counter)(-(id|no|number|index))?"
)


def plain_result(response: Response, limit: int) -> Result:
    headers = {name.lower(): value for name, value in response.headers.items()}
    body = decoded(response.body, headers.get("content-encoding", ""), limit)
    return Result(body.data, response.status, headers, None, response.fault, body.unread_checksum)


class Rest:
    name = "rest"

    def __init__(self, inspect_limit: int) -> None:
        self._inspect_limit = inspect_limit

    def is_announced(self, headers: object, query: str) -> bool:
        return False

    def read_request(self, request: Request, *, declared: bool = False) -> Reading:
        return Reading(request, *read_call(request, self._inspect_limit))

    def read_response(self, reading: Reading, response: Response) -> Result:
        return plain_result(response, self._inspect_limit)

    def read_stream(self, reading: Reading, head: Response) -> None:
        """Any stream is judged by its start, once it has ended."""

    def advise(self, reading: Reading, response: Response, advice: Advice) -> Annotation:
        return Annotation([("Headway-Advice", header_text(f"{advice.doubt} {advice.note}".strip()))])

    def refuse(self, reading: Reading, refusal: Refusal) -> Reply:
        return http_refusal(refusal)


def read_call(request: Request, limit: int) -> tuple[Call, list[str]]:
    """The call, and the names by which the configuration may know its tool."""
    headers = request.headers
    read_path = _template_once if len(request.path) < _LONGEST_NAME else _template
    template, path_values, shown = read_path(request.path)
    arguments: dict[str, object] = {"route": f"{request.method}:{template}", "path": path_values}
    if request.query:
        arguments["query"] = _form(request.query)
    if any(map(_is_argument, headers)):
        telling = ((name, value) for name, value in headers.items() if _is_argument(name))
        arguments["headers"] = [{name.lower(): mask_text(value)} for name, value in telling]
    names = [f"{request.method} {path}" for path in (shown, template, request.path or "/")]
    read_only = request.method in _SAFE_METHODS
    if request.body.data:
        body = decoded(request.body, headers.get("Content-Encoding", ""), limit)
        operation, arguments["body"], reads = _operation(_parsed(body, headers.get("Content-Type", "")))
        read_only = read_only or reads
        if operation := operation or headers.get("X-Amz-Target") or headers.get("SOAPAction", "").strip('"'):
            names.insert(0, operation)
    if stated := headers.get("Headway-Tool"):
        names.insert(0, stated)
    tool = _readable((stated or f"{request.upstream} {names[0]}")[:_LONGEST_NAME])
    hides_words = shown != template and len(names) == _NAMES_BY_PATH
    full_name = _readable(f"{request.upstream} {names[1]}"[:_LONGEST_NAME]) if hides_words else ""
    key = find_credential(request)
    credential, account = key or headers.get("Cookie", ""), find_account(request, key)
    return Call(tool, arguments, request.upstream, credential, read_only, account, full_name), names


def _template(path: str) -> tuple[str, list[object], str]:
    """The path without its ids, those ids, and the path as a tool's name may show it."""
    segments = path.split("/")
    values: list[object] = []
    for index, segment in enumerate(segments):
        if segment and not _FIXED_SEGMENT.fullmatch(segment):
            is_page = segments[index - 1] in ("page", "pages")
            values.append({"page": segment} if is_page else unquote(segment, errors="surrogateescape"))
            segments[index] = "{}"
    shown = "/".join(map(_shown, segments[:_MOST_SHOWN], ["", *segments]))
    return "/".join(segments) or "/", values, shown or "/"


_template_once = lru_cache(maxsize=1024)(_template)


def _shown(segment: str, previous: str) -> str:
    """A name is stored and sent in alerts, so it keeps only words that are known to be no one's own."""
    if segment in ("", "{}") or is_plain_segment(segment):
        return segment
    if _OWNERS.fullmatch(previous):
        return "{}"
    if is_plain_segment(segment, lambda word: is_listed(word) or is_common_word(word)):
        return segment
    return f"{{{zlib.crc32(segment.encode()) % 256:02x}}}"  # Tells routes apart, yet fits countless words.


def _form(encoded: str) -> dict[str, object]:
    fields: dict[str, object] = {}
    repeated: dict[str, list[str]] = {}
    room = _MOST_UNQUOTED
    for pair in encoded.replace("+", " ").split("&"):
        name, _, value = pair.partition("=")
        if "%" in pair and len(pair) <= room:
            room -= len(pair)
            name, value = unquote(name, errors="surrogateescape"), unquote(value, errors="surrogateescape")
        if name in fields:
            repeated.setdefault(name, [str(fields[name])]).append(value)
        else:
            fields[name] = value
    for name, values in repeated.items():
        fields[name] = "\0".join(values)
    return fields


@lru_cache(maxsize=1024)
def _is_argument(header: str) -> bool:
    """Whether a header may say what is asked, as a range or a tenant does."""
    name = header.lower()
    if name in ("range", "content-range", "destination", "accept-language") or name.endswith("-arg"):
        return True
    return name.startswith("x-") and not _PLUMBING_HEADER.fullmatch(name) and not is_credential_header(name)


def _parsed(body: Body, content_type: str) -> object:
    data = body.data
    if body.unread_checksum is not None:
        return body.unread_checksum
    if boundary := _BOUNDARY.search(content_type):
        data = data.replace(boundary[1].encode("utf-8", "replace"), b"")  # It is random for each request.
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return hashlib.sha256(data).hexdigest()  # A file, which is equal only to itself.
    is_json, value = parse_json(text)
    if is_json:
        return value
    return _form(text) if "x-www-form-urlencoded" in content_type and "=" in text else text


def _operation(body: object) -> tuple[str | None, object, bool]:
    """The JSON-RPC method or GraphQL operation, the body's arguments, and whether it only reads."""
    if not isinstance(body, dict):
        return None, body, False
    method, query = body.get("method"), body.get("query")
    if "jsonrpc" in body and isinstance(method, str):
        return method, {"method": method, "params": body.get("params")}, False  # Each call has a new id.
    if isinstance(query, str) and (graphql := _GRAPHQL.match(query)):
        kind, name, first_field = graphql.groups()
        stated = body.get("operationName")
        return stated if isinstance(stated, str) and stated else name or first_field, body, kind != "mutation"
    return None, body, False


def _readable(name: str) -> str:
    return name if name.isascii() else name.encode("utf-8", "replace").decode()
