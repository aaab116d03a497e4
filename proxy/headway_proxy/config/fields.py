"""The kinds of value that a setting can hold. Each reads text, which is all that a file or a flag gives."""

import math
import re
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    PlainValidator,
    SecretStr,
    StringConstraints,
    WithJsonSchema,
    model_validator,
)

from headway_detectors.classify import ToolRules
from headway_proxy.config.addresses import Address
from headway_proxy.config.document import CURLY_QUOTES
from headway_proxy.config.patterns import check_tool_pattern
from headway_proxy.config.units import parse_duration, parse_size

NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}"

_LONGEST_DAYS = 3650  # Far beyond any use, and well within what timers and Redis expiries accept.
_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://[^\s/?#@*]+")
_JMESPATH_LITERAL = re.compile(r"'(?:\\.|[^'\\])*'|`(?:\\.|[^`\\])*`")


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _read_short_form(cls, value: Any) -> Any:
        return cls.spelled_out(value)

    @classmethod
    def spelled_out(cls, value: object) -> object:
        return {} if value is None else value


def _as_text(value: object, expected: str) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError(f"expected {expected}")
    return str(value).strip()


def _count(value: object) -> int:
    text = _as_text(value, "a whole number")
    if re.fullmatch(r"[0-9]{1,3}([,.'\s][0-9]{3})+", text):
        raise ValueError("write a whole number without separators, as in 1000")
    if not re.fullmatch(r"[+-]?[0-9](_?[0-9]){0,14}(\.0{1,2})?", text):
        raise ValueError("expected a whole number")
    return int(text.partition(".")[0])


def _duration(value: object) -> float:
    if isinstance(value, float) and math.isfinite(value):
        seconds = value
    else:
        seconds = parse_duration(_as_text(value, "a duration such as 30s"))
    if seconds <= 0:
        raise ValueError("must be more than zero")
    if seconds > _LONGEST_DAYS * 86400:
        raise ValueError(f"must be at most {_LONGEST_DAYS}d")
    return seconds


def _size(value: object) -> int:
    size = parse_size(_as_text(value, "a size such as 10MB"))
    if size <= 0:
        raise ValueError("must be more than zero")
    return size


def _dollars(value: object) -> float:
    if type(value) is float and 0 <= value < math.inf:
        return value
    text = _as_text(value, "US dollars, such as 2.50")
    amount = re.fullmatch(r"\$? ?([0-9]{1,12}(?:\.[0-9]{1,12})?|\.[0-9]{1,12}) ?(?:USD|usd|\$)?", text)
    if amount is None:
        raise ValueError("expected US dollars with a decimal point and no separators, such as 2.50")
    return float(amount[1])


def _address(value: object) -> Address:
    if isinstance(value, Address):
        return value
    if isinstance(value, list):
        raise ValueError('YAML reads brackets as a list; put the address in quotes, as in "[::1]:8787"')
    return Address.parse(_as_text(value, "HOST:PORT"))


def _secret(value: object) -> object:
    if not isinstance(value, str):
        return value
    if re.search("[\ud800-\udfff]", value):
        raise ValueError("the value has bytes that are not UTF-8; encode it as hex or base64")
    # A secret that was read from a file often ends in a newline, which no header can carry.
    return value.strip() or None


def _secrets(value: object) -> object:
    """An empty one is left out of a list, so that `[${KEY}, ${OLD_KEY:-}]` serves between rotations too."""
    given = [_secret(one) for one in value] if isinstance(value, list | tuple) else [_secret(value)]
    if not (kept := [one for one in given if one is not None]):
        raise ValueError("the value is empty")
    return kept


def _as_list(value: object) -> object:
    if isinstance(value, str):
        if "," in value:
            raise ValueError("a list needs brackets, as in [one, two]")
        return [value]
    return [] if value is None else value


def _plain_name(name: str) -> str:
    if not re.fullmatch(NAME_PATTERN, name):
        raise ValueError(
            "a name starts with a letter or digit, and has up to 64 ASCII letters, digits, '.', '-' and '_'"
        )
    return name


def _upstream_name(name: str) -> str:
    if name == "r" or name.startswith("_"):
        raise ValueError("'r' and names that start with '_' are reserved for Headway's own paths")
    return _plain_name(name)


def _tool_name(name: str) -> str:
    if not re.fullmatch(r"[!-~][ -~]{0,199}", name):
        raise ValueError("a tool's name goes in a header, so it has 1 to 200 printable ASCII characters")
    return name


def _field_names(names: tuple[str, ...]) -> tuple[str, ...]:
    if not all(re.fullmatch(r"[\w-]{0,39}[^\W_]", name) for name in names):
        raise ValueError(
            "expected the name of a field alone, such as ssn or date_of_birth, not a path or glob"
        )
    return names


def _origins(origins: tuple[str, ...]) -> tuple[str, ...]:
    """Return each as a browser writes it."""
    written = [origin.lower().removesuffix("/") for origin in origins]
    if not all(map(_ORIGIN.fullmatch, written)):
        raise ValueError("an origin is a scheme and a host, with no path or *, as in https://app.example.com")
    return tuple(re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", origin) for origin in written)


def _field_paths(fields: tuple[str, ...]) -> tuple[str, ...]:
    try:
        ToolRules(ignore_fields=frozenset(fields))
    except ValueError as error:
        raise ValueError(str(error).removeprefix("ignore_fields: ")) from None
    return fields


def _expression(expression: str) -> str:
    """It also refuses slips that are valid JMESPath and mean something else."""
    code = _JMESPATH_LITERAL.sub("''", expression)
    if any(quote in code for quote in CURLY_QUOTES):
        raise ValueError("the expression has curly (smart) quotes; retype them as straight ones")
    try:
        ToolRules(failed_when=expression)
    except ValueError as error:
        raise ValueError(str(error).removeprefix("failed_when: ")) from None
    if bare := re.search(r"[=!]=\s*(true|false|null)\b", code, re.IGNORECASE):
        raise ValueError(
            f"JMESPath reads {bare[1]} as a field's name; write `{bare[1].lower()}` in backticks"
        )
    if quoted := re.search(r'[=!]=\s*"([^"]*)"(?![.\[])', code):
        raise ValueError(
            f"JMESPath reads \"{quoted[1]}\" as a field's name; write '{quoted[1]}' for text, "
            f'or @."{quoted[1]}" for the field'
        )
    return expression


def _accepts(*, number: str, pattern: str) -> WithJsonSchema:
    forms = [{"type": number, "minimum": 0}, {"type": "string", "pattern": pattern}]
    return WithJsonSchema({"anyOf": forms})


EmptyMapping = BeforeValidator(lambda value: {} if value is None else value)
OrOff = BeforeValidator(lambda value: None if str(value).lower() in ("off", "none", "null") else value)
WholeNumber = BeforeValidator(_count)
AnyCase = BeforeValidator(lambda value: value.strip().lower() if type(value) is str else value)

Duration = Annotated[
    float,
    BeforeValidator(_duration),
    _accepts(number="number", pattern=r"^([0-9_.]+|([0-9_.]+\s*([mM][sSiI]|m|[sShHdDwW])[A-Za-z, ]*)+)$"),
]
Size = Annotated[
    int,
    BeforeValidator(_size),
    _accepts(number="integer", pattern=r"^[0-9_.]+\s*([kKmMgG][A-Za-z]+|[bB][a-z]*)?$"),
]
Dollars = Annotated[
    float, BeforeValidator(_dollars), _accepts(number="number", pattern=r"^\$? ?[0-9.]+ ?(USD|usd|\$)?$")
]
ListenAddress = Annotated[
    Address,
    PlainValidator(_address),
    PlainSerializer(str),
    _accepts(number="integer", pattern=r"^((\[[^\]]+\]|[^:/]*):)?[0-9]+$"),
]
Secret = Annotated[SecretStr | None, BeforeValidator(_secret)]
Secrets = Annotated[
    tuple[SecretStr, ...],
    BeforeValidator(_secrets),
    WithJsonSchema({"type": ["string", "number", "array"], "items": {"type": ["string", "number"]}}),
]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Texts = Annotated[
    tuple[Text, ...],
    BeforeValidator(_as_list),
    WithJsonSchema({"type": ["array", "string", "null"], "items": {"type": ["string", "number"]}}),
]
ProfileName = Annotated[str, AfterValidator(_plain_name)]
TeamName = Annotated[str, AfterValidator(_plain_name)]
UpstreamName = Annotated[str, AfterValidator(_upstream_name)]
ToolName = Annotated[str, AfterValidator(_tool_name)]
ToolPatternText = Annotated[str, AfterValidator(check_tool_pattern)]
Expression = Annotated[Text, AfterValidator(_expression)]
FieldPaths = Annotated[Texts, AfterValidator(_field_paths)]
FieldNames = Annotated[Texts, AfterValidator(_field_names)]
Origins = Annotated[Texts, AfterValidator(_origins)]
