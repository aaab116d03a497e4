"""`${NAME}` and `${NAME:-default}` in one value. What is filled in is never read again."""

import re
from collections.abc import Mapping

_REFERENCE = re.compile(
    r"\$\$\{|\$\{(?:(?P<name>[A-Za-z_][A-Za-z0-9_]*+)(?::-(?P<default>(?:(?!\$\{)[^}])*+))?\})?"
)


def variables_in(text: str) -> list[str]:
    return [match["name"] for match in _REFERENCE.finditer(text) if match["name"]]


def substitute(text: str, environ: Mapping[str, str]) -> str | None:
    """Return the text filled in, or None if that leaves nothing. Raise ValueError with every problem."""
    if re.fullmatch(r"\$[A-Z_][A-Z0-9_]*", text):
        raise ValueError("a variable needs braces, as in ${NAME}")
    problems: list[str] = []

    def fill(match: re.Match[str]) -> str:
        name, default = match["name"], match["default"]
        if match[0] == "$${":
            return "${"
        if name is None:
            problems.append("write ${NAME} or ${NAME:-default}, not nested; $${ gives a literal ${")
        elif value := environ.get(name):
            return value
        elif default is None:
            # An empty variable is usually a failed look-up, and must not quietly remove a token or a budget.
            state = "empty" if name in environ else "not set"
            problems.append(f"the variable {name} is {state}; set it, or write ${{{name}:-default}}")
        return default or ""

    filled = _REFERENCE.sub(fill, text)
    if problems:
        raise ValueError("; ".join(dict.fromkeys(problems)))
    return None if text and not filled else filled
