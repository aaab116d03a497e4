"""The kinds of value that a setting can hold. Each reads text, which is all that a file or a flag gives."""

import math
import re
from typing import Annotated, Any

from pydantic import (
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

from headway_proxy.config.addresses import Address
from headway_proxy.config.units import parse_duration, parse_size

_LONGEST_DAYS = 3650  # Far beyond any use, and well within what timers and Redis expiries accept.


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


def _required_secret(value: object) -> object:
    if (secret := _secret(value)) is None:
        raise ValueError("the value is empty")
    return secret


def _as_list(value: object) -> object:
    if isinstance(value, str):
        if "," in value:
            raise ValueError("a list needs brackets, as in [one, two]")
        return [value]
    return [] if value is None else value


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
RequiredSecret = Annotated[
    SecretStr, BeforeValidator(_required_secret), WithJsonSchema({"type": ["string", "number"]})
]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Texts = Annotated[
    tuple[Text, ...],
    BeforeValidator(_as_list),
    WithJsonSchema({"type": ["array", "string", "null"], "items": {"type": ["string", "number"]}}),
]
