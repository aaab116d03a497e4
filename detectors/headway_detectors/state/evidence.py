"""What a run must have seen before it may complete. It is stored: new fields go last, with defaults."""

from hashlib import blake2s

from msgspec import Struct

from headway_detectors.outcomes import Classification, Outcome, Transport

INCOMPLETE, HIDDEN_FAILURE = "incomplete", "hidden-failure"


class Requirement(Struct, frozen=True, array_like=True, gc=False):
    tool: str  # A pattern.
    arguments: tuple[tuple[str, str], ...] = ()  # Names and globs, sorted.
    outcomes: tuple[Outcome, ...] = (Outcome.SUCCESS,)

    @property
    def key(self) -> str:
        """Equal for requirements that match the same calls."""
        return blake2s(ascii((self.tool, self.arguments)).encode(), digest_size=8).hexdigest()


def check_outcomes(outcomes: tuple[Outcome, ...]) -> tuple[Outcome, ...]:
    if Outcome.PENDING in outcomes or Outcome.UNKNOWN in outcomes:
        raise ValueError("a pending or unknown result shows nothing, so it cannot be evidence")
    return outcomes


def worth_of(classification: Classification) -> str:
    """The outcome that a result is evidence of, or why it is evidence of none."""
    if classification.cause is not None and classification.transport is Transport.OK:
        return HIDDEN_FAILURE
    if classification.truncated or classification.partial or classification.outcome is Outcome.UNKNOWN:
        return INCOMPLETE
    return classification.outcome
