"""Reads what a call says about itself, for the few answers whose meaning depends on it."""

import re

_CODE_ARGUMENTS = ("command", "cmd", "script", "code")
_SLEEP = re.compile(r"sleep (?:[1-9]\d|[1-9]m)")  # Under ten seconds only lets a server start.
_MESSAGE_ARGUMENTS = frozenset(
    {"body", "text", "message", "content", "subject", "summary", "title", "prompt"}
)


def runs_code(arguments: object) -> bool:
    """Whether the call handed over a command, so that a bare message is that command's output."""
    return any(
        isinstance(source := holder.get(name), str | list) and (name != "code" or "(" in source)
        for holder in _holders(arguments)
        for name in _CODE_ARGUMENTS
    )


def opens_with_a_sleep(arguments: object) -> bool:
    for value in arguments.values() if isinstance(arguments, dict) else (arguments,):
        if type(value) is str and value.startswith("sleep ") and _SLEEP.match(value):
            return True
    return False


def hands_over_a_message(arguments: object) -> bool:
    """A poll only names its job. A call that carries something to deliver starts another each time."""
    return any(
        isinstance(value, str) and " " in value and name.lower() in _MESSAGE_ARGUMENTS
        for holder in _holders(arguments)
        for name, value in holder.items()
    )


def _holders(arguments: object) -> list[dict[str, object]]:
    if not isinstance(arguments, dict):
        return []
    return [arguments, *(value for value in arguments.values() if isinstance(value, dict))]
