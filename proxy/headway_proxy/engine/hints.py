"""What a trusted upstream may say about its own answer."""

from msgspec.structs import replace

from headway_detectors.calls import Result
from headway_detectors.outcomes import Outcome

_OUTCOMES = {outcome.value: outcome for outcome in Outcome}
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def with_hints(result: Result) -> Result:
    """A hint with a value that this release does not know is left out."""
    outcome = result.headers.get("headway-hint-outcome", "").strip().lower()
    progress = result.headers.get("headway-hint-progress", "").strip().lower()
    return replace(result, outcome_hint=_OUTCOMES.get(outcome), progress_hint=_FLAGS.get(progress))
