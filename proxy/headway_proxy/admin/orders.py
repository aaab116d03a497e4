"""What a person may send with a pause, a stop or a resume."""

from typing import Annotated

from msgspec import Meta, Struct

from headway_detectors.state.oversight import Grant
from headway_proxy.config import parse_duration

_LONGEST_NOTE = 1000  # Bytes. Percent-encoded, it must still fit a response header.

_MOST = 10**12  # Sums of these must stay within the stored integers.
_Count = Annotated[int, Meta(ge=0, le=_MOST)]
_Amount = Annotated[float, Meta(ge=0, le=_MOST)]


class Order(Struct, forbid_unknown_fields=True):
    cause: Annotated[
        str, Meta(max_length=500, description="Who gave the order and why. The agent is not told.")
    ] = ""


class Resume(Order):
    note: Annotated[str, Meta(description=f"Passed to the model. Up to {_LONGEST_NOTE} bytes of UTF-8.")] = ""
    extra_steps: Annotated[_Count, Meta(description="Added to each of the run's step budgets.")] = 0
    extra_tokens: Annotated[_Count, Meta(description="Added to each of its token budgets.")] = 0
    extra_cost: Annotated[_Amount, Meta(description="US dollars, added to each of its cost budgets.")] = 0.0
    extra_time: Annotated[
        _Amount | str,
        Meta(description="Seconds or a duration such as `10m`, from its time limit or from now if later."),
    ] = 0.0
    leave_alone: Annotated[
        bool | None,
        Meta(description="True stops judging the run for loops, false starts again. Budgets still count."),
    ] = None

    def __post_init__(self) -> None:
        if (size := len(self.note.encode())) > _LONGEST_NOTE:
            raise ValueError(f"the note has {size} bytes; the most allowed is {_LONGEST_NOTE}")
        if isinstance(self.extra_time, str):
            try:
                self.extra_time = parse_duration(self.extra_time)
            except ValueError as error:
                raise ValueError(f"extra_time: {error}") from None

    def grant(self, so_far: Grant, deadline: float) -> Grant | None:
        """`deadline` is the age of the run from which extra time counts."""
        run_time = deadline + float(self.extra_time) if self.extra_time else 0.0
        left_alone = so_far.left_alone if self.leave_alone is None else self.leave_alone
        grant = Grant(self.extra_steps, self.extra_tokens, self.extra_cost, run_time, left_alone)
        return None if grant == Grant(left_alone=so_far.left_alone) else grant
