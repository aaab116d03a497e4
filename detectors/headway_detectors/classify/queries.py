"""Reads an answer that holds one result for each query or call of a batch."""

from itertools import islice

from headway_detectors.classify.complaints import find_complaint, holds_error, stated_status
from headway_detectors.classify.fields import envelope_fields, own_field_count
from headway_detectors.classify.reading import PARTIAL, Reading, Voice
from headway_detectors.outcomes import Outcome

_MAX_QUERIES = 32
_MAX_QUERY_FIELDS = 10
_MAX_OWN_FIELDS = 2
_COLLECTIONS = (dict, list)


def read_queries(results: object, voice: Voice) -> Reading | None:
    """A failure when every query failed, a partial success when some did."""
    if not isinstance(results, _COLLECTIONS):
        return None
    keyed = isinstance(results, dict)
    members = (
        [*islice(results.values(), _MAX_QUERIES)] if isinstance(results, dict) else results[:_MAX_QUERIES]
    )
    failed = [
        member
        for member in members
        if type(member) is dict
        and ("error" in member or "body" in member)
        and _query_failed(member, keyed=keyed)
    ]
    if not failed:
        return None
    if len(failed) < len(members):
        return PARTIAL
    outcome = Outcome.UPSTREAM if voice is Voice.BACKEND else Outcome.RUNTIME
    return Reading(outcome, find_complaint(failed[0], voice))


def _query_failed(member: dict[str, object], *, keyed: bool) -> bool:
    if len(member) > _MAX_QUERY_FIELDS:
        return False
    fields = envelope_fields(member)
    status = stated_status(fields)
    if not holds_error(fields.get("error")) and status is None:
        return False
    # A time, a level or a state of its own makes it a stored record of some earlier failure.
    if "time" in fields or "level" in fields or "state" in fields or "title" in fields:
        return False
    if keyed or "rpc" in fields:
        return own_field_count(member) <= _MAX_OWN_FIELDS
    if status is not None:
        return sum(not key.startswith("_") for key in member) - len(fields) <= 1
    return own_field_count(member) == 0 and "status" not in fields and "id" not in fields
