"""What a run must have seen before it may complete."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import AfterValidator, Field

from headway_detectors.outcomes import Outcome
from headway_detectors.state.evidence import Requirement, check_outcomes
from headway_proxy.config.fields import EmptyMapping, Section, Text


class Evidence(Section):
    """One required result."""

    tool: Text
    """A pattern over tool names."""
    arguments: Annotated[Mapping[Text, Text], EmptyMapping] = {}
    """Globs that the call's arguments must match, by name."""
    outcomes: Annotated[tuple[Outcome, ...], Field(min_length=1), AfterValidator(check_outcomes)] = (
        Outcome.SUCCESS,
    )
    """The outcomes that count."""

    def requirement(self) -> Requirement:
        return Requirement(self.tool, tuple(sorted(self.arguments.items())), self.outcomes)
