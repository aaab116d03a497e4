"""Token counts for a call whose provider reported none. No tokenizer is run, so they are rough."""

import re

from headway_proxy.protocols.llm.base import Completion
from headway_proxy.protocols.llm.history import canonical
from headway_proxy.protocols.messages import Request

BYTES_PER_TOKEN = 4
_ATTACHMENT_BYTES = 1500 * BYTES_PER_TOKEN  # What a large image costs, however long its base64 is.
_BASE64 = re.compile(rb'"[\w+/=:;,.-]{%d,}+' % _ATTACHMENT_BYTES)
_LONGEST_PROMPT = 1_000_000  # Tokens. A provider refuses much more.
_TOKENS_PER_SECOND = 50
_LONGEST_ANSWER = 16_000  # Tokens, unless the request sets a limit.
_OUTPUT_LIMIT = re.compile(rb'"max_?(?:output_?|completion_?)?tokens"\s*:\s*(\d{1,6})\b', re.IGNORECASE)


def prompt_tokens(request: Request) -> int:
    """Nothing for an upload, such as audio, whose size says little."""
    data = request.body.data
    if not data.lstrip().startswith(b"{"):
        return 0
    size = len(data) - sum(
        found.end() - found.start() - _ATTACHMENT_BYTES for found in _BASE64.finditer(data)
    )
    length = request.headers.get("Content-Length", "")
    if request.body.unread_checksum is not None and length.isdecimal():
        size = max(size, size * int(length) // len(data))  # The rest is taken to be like the start.
    return min(-(-size // BYTES_PER_TOKEN), _LONGEST_PROMPT)


def answer_tokens(completion: Completion) -> int:
    """Of as much of the answer as was read."""
    message = completion.message
    text = message.text + "".join(call.name + canonical(call.arguments) for call in message.calls)
    size = max(len(text.encode(errors="replace")), completion.streamed_characters)
    return -(-size // BYTES_PER_TOKEN)


def unseen_tokens(request: Request, seconds: float) -> int:
    """What a model writes in this time, for a call that was given up before any of its answer came."""
    limit = _OUTPUT_LIMIT.search(request.body.data)
    return min(round(max(seconds, 0) * _TOKENS_PER_SECOND), int(limit[1]) if limit else _LONGEST_ANSWER)
