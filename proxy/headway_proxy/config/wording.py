"""Puts pydantic's errors in the words of someone who is editing YAML."""

import re

from pydantic_core import ErrorDetails

from headway_proxy.config.conflicts import is_conflict
from headway_proxy.config.suggestions import advise_on_key, nearest

_SECTION_ERRORS = ("model_type", "dict_type")
_FIXED_WORDING = {
    "missing": "this key is required",
    "string_type": "expected text; quote a value that starts with [ or {",
    "string_too_short": "the value is empty",
    "string_unicode": "the value is not valid UTF-8",
    "bool_parsing": "expected true or false",
    "bool_type": "expected true or false",
    "tuple_type": "expected a list, as in [one, two]",
}
_MAY_HOLD_SECRETS = ("token", "secret", "store", "url", "proxy", "key_file", "cert_file")


def describe(error: ErrorDetails) -> str:
    kind, context, value = error["type"], error.get("ctx", {}), error["input"]
    if kind == "extra_forbidden":
        return f"unknown key; {advise_on_key(error['loc'])}"
    if value is None and error["loc"][-2:-1] != ("limits",) and not is_conflict(error):
        return "the value is missing; give one, or remove the key"
    if kind in _SECTION_ERRORS:
        found = "a list; remove the dashes" if isinstance(value, list) else "a single value"
        return f"expected 'key: value' lines indented under this key, not {found}"
    if kind in ("enum", "literal_error"):
        guess = nearest(str(value), re.findall(r"'([^']+)'", context["expected"]), cutoff=0.5)
        return f"expected {context['expected']}" + (f"; did you mean '{guess}'?" if guess else "")
    if kind == "greater_than_equal":
        return f"must be at least {context['ge']}"
    if kind == "less_than_equal":
        return f"must be at most {context['le']}"
    if kind == "value_error":
        return str(context["error"])
    return _FIXED_WORDING.get(kind, error["msg"])


def may_quote_value(error: ErrorDetails) -> bool:
    """Text in the wrong place may be anything, so only a value under its own harmless key is quoted."""
    key = str(error["loc"][-1])
    is_harmless = key not in (*_MAY_HOLD_SECRETS, "[key]") and not key.endswith("_when")
    is_harmless = is_harmless and error["loc"][0] != "client_keys"
    is_in_place = error["type"] not in ("extra_forbidden", *_SECTION_ERRORS)
    return is_harmless and is_in_place and isinstance(error["input"], str) and "@" not in error["input"]
