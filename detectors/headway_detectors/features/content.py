"""Cut a result into pieces, its lines and records, that can be recognised when they come again.

The call's own words are taken out of them, since hearing those back teaches the agent nothing.
"""

import re
from functools import lru_cache
from hashlib import sha256
from typing import Any
from urllib.parse import quote, quote_plus

from headway_detectors.classify import Payload
from headway_detectors.classify.payload import find_json
from headway_detectors.features.arguments import Arguments
from headway_detectors.features.masking import (
    MASK,
    ResultField,
    has_nothing_to_mask,
    ignoring,
    mask_labelled_values,
    mask_numbers,
    mask_text,
    result_field,
)

_DEEPEST = 32
_LONG_LINE = 160
_FEWEST_ROWS = 3  # Fewer lines than this are a message, not a listing.
_FRAME = 3  # Lines at each end of a text, where a tool says how the call went.
_FEWEST_SPACES = 4  # With fewer it is a name, not a passage.
_WIDEST_SCHEMA, _LONGEST_KEY = 64, 32  # Beyond these, an object's keys are data.
_EARLIEST_TIMESTAMP = 10**9
_CONTAINERS, _NUMBERS = (dict, list), (int, float)

_HIT_FIELDS = frozenset(
    {"title", "url", "text", "snippet", "content", "doc", "document", "source", "_source"}
)
_OUTPUT_FIELDS = frozenset({"output", "stdout"})

_TAB = "\t"  # Between fields. Lines have none left.
_KEEP, _MASK, _HIDE, _HIDE_FRACTION = "keep", "mask", "hide", "hide a fraction"
_Plan = list[tuple[str, str, str, str]]  # A key, its treatment, its label, and the label with a mask.

_RANK = re.compile(r"(?:\d{1,6}(?:[.)] |\t|: | ?\|)|\[\d{1,3}\] )\s*+")
_SCORE = re.compile(r"\(0\.\d++\)|(?:[Ss]core|[Ss]imilarity|[Rr]elevance)[:= ]{1,2}\d\.\d++|\b\d\d?% match")
_RECORD_BREAK = re.compile(r"(?<=[)}\]]), ?|(?<=>)(?=<)|(?<=[.。]) ")
_HOLDS_JSON = re.compile(r'\{ ?\\*+"')
_ENCODED_DATA = re.compile(r"[\w+/=-]++")
_WORD_CHARACTER = re.compile(r"\w")

# Echoes of the call.
_MOST_VALUES = 16
_SHORTEST_TEXT = 4  # Shorter values turn up inside other words by chance.
_LONGEST_TEXT = 2000
_LONGEST_FILE = 20_000
_LONGEST_FILES = 2 * _LONGEST_FILE  # Together, as the two sides of an edit.
_LONGEST_ROUTE = 80
_LONGEST_HEADING = 160
_MESSAGE_PIECES = 3  # A result of more pieces has a body, and only its first and last can be headings.
_QUOTATION = re.compile(r"""['"`](.{8,})['"`]""")
_NUMBER = re.compile(r"([0-9]++)")


def cut_into_pieces(payload: Payload, ignored: frozenset[str], *, masked: bool = True) -> list[str]:
    if payload.is_binary:
        return [sha256(payload.raw).hexdigest()]
    cutter = _Cutter(ignored, masked)
    if payload.is_json:
        data = payload.data
        if isinstance(data, dict) and "jsonrpc" in data:
            data = {**data, "id": None}  # It only numbers the request.
        cutter.add_document(data, 0, listed=False)
    else:
        cutter.add_text(payload.text, 0)
        if payload.is_lossy:
            cutter.pieces.append(sha256(payload.raw).hexdigest())  # Bytes that were not read may differ.
    return cutter.pieces


def without_echoes(pieces: list[str], arguments: Arguments, tool: str) -> list[str]:
    """The pieces in the same order, with echoes masked. If there are none, the very same list."""
    if not pieces:
        return pieces
    plain, whole, numbers = pieces, "\n".join(pieces), set()
    values = sorted(arguments.values[:_MOST_VALUES], key=len, reverse=True)
    name = tool.rpartition(" ")[2]  # Of a route, the path.
    if "_" in name and name in whole:  # A plain word may be there by chance.
        values.append(name)
    for value in values:
        if value.isdigit():
            numbers.add(value)
        elif "\n" in value:
            files = sum("\n" in other and len(other) > _LONGEST_TEXT for other in values)
            own_lines = set(_cut_into_lines(value[: _LONGEST_FILES // max(files, 2)]))
            plain = [MASK if piece in own_lines else piece for piece in plain]
        elif _SHORTEST_TEXT <= len(value) <= _LONGEST_TEXT:
            for echo in _spellings(value, whole):
                if len(echo) >= _SHORTEST_TEXT and echo in whole:
                    plain = [piece.replace(echo, MASK) for piece in plain]
    if numbers or arguments.paged:
        plain = _without_numbers(list(plain), numbers, paged=arguments.paged)
    return pieces if plain == pieces else plain


def without_quotations(pieces: list[str], arguments: Arguments) -> list[str]:
    """Mask a stretch of the call that a failure quotes, as parsers do. One quoted name is a finding."""
    sent = " ".join(mask_text(" ".join(arguments.values[:_MOST_VALUES])[:_LONGEST_FILE]).split())

    def masked(piece: str) -> str:
        found = _QUOTATION.search(piece) if len(piece) <= _LONGEST_TEXT else None
        quoted = found[1] if found else ""
        return piece.replace(quoted, MASK) if " " in quoted and quoted in sent else piece

    plain = [*map(masked, pieces[:_MESSAGE_PIECES]), *pieces[_MESSAGE_PIECES:]]
    return pieces if plain == pieces else plain


def _cut_into_lines(text: str) -> list[str]:
    cutter = _Cutter(frozenset(), masked=True)
    cutter.add_text(text, 0)
    return cutter.pieces


class _Cutter:
    def __init__(self, ignored: frozenset[str], masked: bool) -> None:
        self.pieces: list[str] = []
        self._ignored = ignoring(ignored) if ignored else None
        self._masked = masked

    def add_text(self, text: str, depth: int) -> None:
        """JSON inside the text is cut as JSON, whether it is one document or one a line."""
        if "{" not in text or depth > _DEEPEST:
            self._add_lines(text)
        elif not self._add_embedded_json(text, depth):
            lines = text.split("\n") if _HOLDS_JSON.search(text) else [text]
            self._add_lines("\n".join([line for line in lines if not self._add_embedded_json(line, depth)]))

    def _add_embedded_json(self, text: str, depth: int) -> bool:
        found = find_json(text) if "{" in text else None
        if found:
            before, data, after = found
            self._add_lines(before)
            self.add_document(data, depth + 1, listed=not self._masked)
            self._add_lines(after)
        return found is not None

    def add_document(self, data: object, depth: int, *, listed: bool) -> None:
        self.add_value("", self._ignored.from_value(data) if self._ignored else data, depth, listed=listed)

    def _add_lines(self, text: str) -> None:
        if self._ignored:
            text = self._ignored.from_text(text)
        originals = text.split("\n")
        lines = mask_text(text).split("\n") if self._masked else originals
        is_listing = len(originals) == len(lines) >= _FEWEST_ROWS
        last_bar = text.count("\n", 0, text.rfind("%|")) if "%|" in text else -1
        for index, whole_line in enumerate(lines):
            if not whole_line or (index < last_bar and "%|" in whole_line):
                continue  # Which frames of a progress bar get printed is chance; only the last is a state.
            # A terminal shows only what follows the last carriage return.
            line = whole_line.rstrip().rpartition("\r")[2].lstrip()
            if is_listing and MASK in line and not _WORD_CHARACTER.search(line):
                line = originals[index].strip()  # In a list of bare ids, the ids are the content.
            elif self._masked and line[:1] in "[0123456789" and (rank := _RANK.match(line)):
                line = line[rank.end() :]
                line = _SCORE.sub(MASK, line) if is_listing and ("." in line or "%" in line) else line
            if self._masked and not _FRAME <= index < len(lines) - _FRAME:
                line = mask_labelled_values(line)
            if len(line) > _LONG_LINE:
                self.pieces.extend(part.strip("[]") for part in _RECORD_BREAK.split(line))
            elif line.startswith(("[(", "[{")):
                self.pieces.append(" ".join(sorted(_RECORD_BREAK.split(line.strip("[]")))))
            elif line:
                self.pieces.append(" ".join(line.split()))

    def add_value(self, name: str, value: object, depth: int, *, listed: bool) -> None:
        if depth > _DEEPEST:
            self.pieces.append(str(value))
        elif isinstance(value, dict):
            self._add_record(name, value, depth, listed)
        elif isinstance(value, list):
            self._add_list(name, value, depth)
        elif isinstance(value, str) and (not listed or " " in value or _HOLDS_JSON.search(value)):
            self.add_text(value, depth)
        else:
            self.pieces.append(f"{name}={value}")

    def _add_list(self, name: str, items: list[object], depth: int) -> None:
        kinds = set(map(type, items))
        if kinds.isdisjoint(_CONTAINERS) and not kinds.isdisjoint(_NUMBERS):  # A row, whose order matters.
            row = " ".join(map(str, items))
            self.pieces.append(f"{name}={mask_text(row) if self._masked else row}")
            return
        for item in items:
            if type(item) is dict and depth < _DEEPEST:
                self._add_record(name, item, depth + 1, True)
            else:
                self.add_value(name, item, depth + 1, listed=True)

    def _add_record(self, name: str, record: dict[str, Any], depth: int, listed: bool) -> None:
        """One piece for the plain fields together, so that familiar values in a new combination are news."""
        keys = tuple(record)
        is_a_schema = len(keys) <= _WIDEST_SCHEMA and len("".join(keys)) <= _WIDEST_SCHEMA * _LONGEST_KEY
        fields = []
        for key, treatment, label, hidden in (_plan_once if is_a_schema else _plan)(
            keys, self._masked, listed
        ):
            value = record[key]
            kind = type(value)
            if kind is str:
                if treatment is _HIDE and value:  # A missing cursor is news.
                    fields.append(hidden)
                elif "\n" in value or ("{" in value and _HOLDS_JSON.search(value)):
                    self.add_text(value, depth)
                elif (
                    treatment is _KEEP
                    or value.isalpha()
                    or has_nothing_to_mask(value)
                    or _is_encoded_data(value)
                ):
                    fields.append(label + value)
                else:
                    fields.append(label + mask_text(value))
            elif kind is dict or kind is list:
                self.add_value(key, value, depth + 1, listed=listed)
            elif treatment is _HIDE and (kind in _NUMBERS or value):
                fields.append(hidden)
            elif kind is int and value <= _EARLIEST_TIMESTAMP:
                fields.append(f"{label}{value}")
            else:
                is_a_score = kind is float and listed and _is_a_score(value, treatment, record)
                fields.append(hidden if is_a_score else label + _scalar(value, treatment))
        if fields:
            self.pieces.append(f"{name}: {_TAB.join(fields)}")


def _scalar(value: float | None, treatment: str) -> str:
    if treatment is _KEEP or value is None:
        return str(value)
    if value > _EARLIEST_TIMESTAMP:
        return mask_text(str(value))
    return str(value)


def _is_encoded_data(text: str) -> bool:
    return len(text) > _LONG_LINE and _ENCODED_DATA.fullmatch(text) is not None


def _plan(keys: tuple[str, ...], masked: bool, listed: bool) -> _Plan:
    """What to do with each field of a record, in an order that does not depend on the server's."""
    plan = []
    is_ranked = listed and masked and len(keys) > 1
    is_hit = is_ranked and not _HIT_FIELDS.isdisjoint(keys)
    # An id beside what a program printed numbers that printing, even if it happens to be all digits.
    is_output = not listed and not _OUTPUT_FIELDS.isdisjoint(keys)
    for key in sorted(keys):
        kind = result_field(key)
        if kind is ResultField.DIAGNOSTICS:
            continue
        if (
            (kind is ResultField.VOLATILE and (masked or not listed))
            or (kind is ResultField.RANKING and is_hit)
            or (kind is ResultField.IDENTITY and is_output and key.lower().endswith("id"))
        ):
            plan.append((key, _HIDE))
        elif kind is ResultField.RANKING and is_ranked:
            plan.append((key, _HIDE_FRACTION))
        elif not masked or (listed and kind is ResultField.IDENTITY):
            plan.append((key, _KEEP))
        else:
            plan.append((key, _MASK))
    return [(key, treatment, f"{key}=", f"{key}={MASK}") for key, treatment in plan]


_plan_once = lru_cache(maxsize=1024)(_plan)  # An API's records come in few shapes.


def _is_a_score(number: float, treatment: str, record: dict[str, object]) -> bool:
    """A fraction that is named like one, or a long one beside a passage, whatever its name."""
    if treatment is _KEEP or not 0 < number < 1:
        return False
    return treatment is _HIDE_FRACTION or (
        round(number, 2) != number
        and any(isinstance(value, str) and value.count(" ") >= _FEWEST_SPACES for value in record.values())
    )


def _spellings(value: str, within: str) -> list[str]:
    if " " not in value:
        is_route = "/" in value and len(value) <= _LONGEST_ROUTE
        return [_route_as_in_a_piece(value) if is_route else _as_in_a_piece(value)]
    if "+" in within or "%20" in within:
        return [_as_in_a_piece(value), quote_plus(value, errors="replace"), quote(value, errors="replace")]
    return [_as_in_a_piece(value)]


def _as_in_a_piece(value: str) -> str:
    return " ".join((value if has_nothing_to_mask(value) else mask_text(value)).split())


_route_as_in_a_piece = lru_cache(maxsize=1024)(_as_in_a_piece)  # Routes and paths come again and again.


def _without_numbers(pieces: list[str], numbers: set[str], *, paged: bool) -> list[str]:
    has_body = len(pieces) > _MESSAGE_PIECES
    for index in (0, -1) if has_body else range(len(pieces)):
        piece = pieces[index]
        if has_body and len(piece) > _LONGEST_HEADING:
            continue
        if has_body and paged:
            pieces[index] = mask_numbers(piece)  # Such as "lines 21-40 of 48".
        elif any(map(piece.__contains__, numbers)):
            parts = _NUMBER.split(piece)
            pieces[index] = "".join([MASK if part in numbers and part.isascii() else part for part in parts])
    return pieces
