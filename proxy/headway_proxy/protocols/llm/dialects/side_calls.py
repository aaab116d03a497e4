"""The providers' routes that an agent calls again and again, and that are no tool calls."""

import re

# An ordinary API may have `/models` or `/responses/7` too, so a plain word counts only directly below a
# provider's kind of root, and an id only in the provider's spelling.
_ROOT = r"(?:/v1(?:alpha|beta)?\d?|/openai)"
_GOOGLE_ROOT = r"(?:/v1(?:alpha|beta)?\d?(?:/projects/[^/]+/locations/[^/]+)?)"
_MODEL = r"(?:gpt|chatgpt|o\d|claude|gemini|gemma|text-embedding|ft:)[^/]*"
_STORED_RESPONSE = r"/responses/resp_[^/]+"
_CACHE = rf"{_GOOGLE_ROOT}/cachedContents(?:/[^/]+)?"


def _ending_in(*routes: str) -> re.Pattern[str]:
    return re.compile(f"(?:{'|'.join(routes)})/?$")


_ROUTES = {
    "GET": _ending_in(
        rf"{_ROOT}/models(?:/{_MODEL})?",
        r"/codex/models",
        r"/publishers/[^/]+/models(?:/[^/]+)?",
        rf"{_STORED_RESPONSE}(?:/input_items)?",
        r"/conversations/conv_[0-9a-f]{32,}(?:/items(?:/[^/]+)?)?",
        r"/chat/completions(?:/[^/]+(?:/messages)?)?",
        _CACHE,
    ),
    "POST": _ending_in(
        rf"{_ROOT}(?:/deployments/[^/]+)?/(?:embeddings|moderations)",
        r"/messages/count_tokens",
        r"/responses/(?:compact|input_tokens)",
        rf"{_STORED_RESPONSE}/cancel",
        r"/models/[^/]+:(?:countTokens|computeTokens|embedContent|batchEmbedContents)",
        r"/publishers/[^/]+/models/(?:[^/]*embedding[^/]*:predict|count-tokens:rawPredict)",
        _CACHE,
    ),
    "PATCH": _ending_in(_CACHE),
    "DELETE": _ending_in(_STORED_RESPONSE, _CACHE),
}


def is_side_call(method: str, path: str) -> bool:
    routes = _ROUTES.get(method)
    return routes is not None and routes.search(path) is not None
