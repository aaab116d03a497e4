"""Whether a call is one that the completion gate requires."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import msgspec

from headway_detectors.calls import Call
from headway_detectors.state.ledger import Requirement
from headway_proxy.config.patterns import Glob, ToolPattern

_REST_PLACES = ("", "query.", "body.", "body.params.", "body.variables.")

_tool_pattern = lru_cache(maxsize=1024)(ToolPattern)
_glob = lru_cache(maxsize=1024)(Glob)


def names_the_tool(pattern: str, tool: str, other_names: tuple[str, ...] = ()) -> bool:
    """A pattern may leave out the upstream that opens a tool's name."""
    return _tool_pattern(pattern).matches([tool, tool.partition(" ")[2] or tool, *other_names])


def is_met_by(requirement: Requirement, call: Call, names: Sequence[str]) -> bool:
    """`names` are others by which a pattern may know the tool."""
    if not names_the_tool(
        requirement.tool, call.tool, (*names, *(f"{call.upstream} {one}" for one in names))
    ):
        return False
    arguments = call.arguments if isinstance(call.arguments, dict) else {"text": call.arguments}
    places = _REST_PLACES if "route" in arguments else ("",)
    return all(
        any(_glob(glob).matches(text) for place in places for text in _values_at(arguments, place + name))
        for name, glob in requirement.arguments
    )


def _values_at(value: object, path: str) -> Iterator[str]:
    """The values under a dotted name. A list stands for each of its items."""
    for item in value if isinstance(value, list) else [value]:
        if not path:
            if item is not None:
                yield from as_text(item).split("\0")  # As a repeated query parameter is joined.
        elif isinstance(item, dict):
            name, _, rest = (path, "", "") if path in item else path.partition(".")
            yield from _values_at(item.get(name), rest)


def as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    try:
        return msgspec.json.encode(value).decode()
    except (ValueError, TypeError, RecursionError):
        return ""
