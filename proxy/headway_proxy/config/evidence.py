"""What a run must have seen before it may complete."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import Field

from headway_detectors.outcomes import Outcome
from headway_proxy.config.fields import EmptyMapping, Section, Text


class Evidence(Section):
    """One required result."""

    tool: Text
    """A pattern over tool names."""
    arguments: Annotated[Mapping[Text, Text], EmptyMapping] = {}
    """Globs that the call's arguments must match, by name."""
    outcomes: Annotated[tuple[Outcome, ...], Field(min_length=1)] = (Outcome.SUCCESS,)
    """The outcomes that count."""
