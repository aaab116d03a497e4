"""What an operator knows about one tool, as JMESPath expressions that outrank the built-in reading."""

import re
from dataclasses import dataclass, field

import jmespath
from jmespath.exceptions import EmptyExpressionError, IncompleteExpressionError, JMESPathError
from jmespath.functions import Functions
from jmespath.parser import ParsedResult

from headway_detectors.calls import Outcome
from headway_detectors.classify.payload import Payload

_NO_PATH = re.compile(r"\.\.|\.$|\[(?:-?\d|[?:])|^[\s*]*$")


@dataclass(frozen=True, slots=True)
class ToolRules:
    failed_when: str | None = None
    pending_when: str | None = None
    empty_when: str | None = None
    ignore_fields: frozenset[str] = frozenset()
    _compiled: tuple[tuple[Outcome, ParsedResult], ...] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        for name in self.ignore_fields:
            if _NO_PATH.search(name):
                raise ValueError(
                    f"ignore_fields: {name!r} is not a field's name or path; write `revision`, "
                    "`header.revision` or `items[].seen`"
                )
        sources = (
            ("failed_when", self.failed_when, Outcome.RUNTIME),
            ("pending_when", self.pending_when, Outcome.PENDING),
            ("empty_when", self.empty_when, Outcome.EMPTY),
        )
        compiled = tuple(
            (outcome, _compile(name, source)) for name, source, outcome in sources if source is not None
        )
        object.__setattr__(self, "_compiled", compiled)

    @property
    def has_expressions(self) -> bool:
        return bool(self._compiled)

    def match(self, payload: Payload) -> Outcome | None:
        """The outcome of the first rule that holds; `runtime` stands for any failure."""
        for outcome, expression in self._compiled:
            if _holds(expression, payload.data if payload.is_json else payload.text):
                return outcome
        return None


def _holds(expression: ParsedResult, subject: object) -> bool:
    try:
        value = expression.search(subject)
    except Exception:  # jmespath lets TypeError, OverflowError and others out on bodies of the wrong shape.
        return False
    # In JMESPath, unlike Python, zero is true.
    return bool(value) or type(value) in (int, float)


def _compile(name: str, source: str) -> ParsedResult:
    try:
        expression = jmespath.compile(source)
        _check_functions(expression.parsed)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{name}: {source!r} is not valid JMESPath: {_cause(error)}") from error
    return expression


def _check_functions(node: object) -> None:
    """jmespath finds a misspelt function only when it runs, where the rule would silently never match."""
    if not isinstance(node, dict):
        return
    if node["type"] == "function_expression":
        name, given = node["value"], len(node["children"])
        known = Functions.FUNCTION_TABLE.get(name)
        if known is None:
            raise ValueError(f"there is no function {name}()")
        needed = len(known["signature"])
        if given < needed or (given > needed and not known["signature"][-1].get("variadic")):
            raise ValueError(f"{name}() takes {needed} argument{'s' * (needed != 1)}, not {given}")
    for child in node["children"]:
        _check_functions(child)


def _cause(error: Exception) -> str:
    if isinstance(error, EmptyExpressionError):
        return "it is empty"
    if isinstance(error, IncompleteExpressionError):
        return "it ends too early"
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    position = getattr(error, "lex_position", None)
    if isinstance(error, JMESPathError) and position is not None:
        return f"unexpected text at column {position + 1} (write text as 'text' and numbers as `1`)"
    return str(error).partition("\n")[0]


NO_RULES = ToolRules()
