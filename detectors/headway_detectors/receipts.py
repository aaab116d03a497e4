"""Recognise the answers that only confirm an action."""

import re

from headway_detectors.masking import MASK

_LONGEST = 300  # Characters; a longer answer has content of its own.
_CREATED = 201
_ACKNOWLEDGING_STATUSES = frozenset({_CREATED, 204})

_MADE = r"created|sent|(?:en)?queued|filed|submitted|posted|added|inserted|scheduled|booked|placed|opened|recorded"
_DONE = r"ok(?:ay)?|true|none|null|done|ack\w*|accepted|success\w*|saved|stored|written|\w{3,12}ed"
_RECEIPT = re.compile(rf"\b(?:{_MADE})\b|(?:\b|_)(?:id|ref|receipt|confirmation|ticket)=", re.I)
_ACKNOWLEDGEMENT = re.compile(rf"\b(?:{_MADE}|{_DONE})\b", re.I)
_COUNT_OR_NUMBER = re.compile(
    r"(?P<count>\d++ ?(?:of|/) ?\d++|\d++ ?%|\b(?:remaining|left|waiting|pending|progress)\W{1,2}\d++"
    r"|\d++ (?:remaining|left|to go))|(?<![\w-])[\w-]*?\d[\w-]*+"
)


def is_acknowledgement(answer: str, status: int | None) -> bool:
    if not answer or status in _ACKNOWLEDGING_STATUSES:
        return True
    return len(answer) <= _LONGEST and answer.count("\n") < 2 and bool(_ACKNOWLEDGEMENT.search(answer))


def without_receipt_numbers(answer: str, status: int | None) -> str:
    """Mask what numbers a receipt, since filing one thing twice gets two numbers. Counts of work stay."""
    if len(answer) > _LONGEST * (8 if status == _CREATED else 1):
        return answer
    if status != _CREATED and (answer.count("\n") > 2 or not _RECEIPT.search(answer)):
        return answer
    return _COUNT_OR_NUMBER.sub(lambda found: found["count"] or MASK, answer)
