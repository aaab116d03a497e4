"""What a run has shown of how many workers make its calls. It is stored: new fields go last."""

from collections import Counter
from collections.abc import Iterable

from msgspec import Struct

from headway_detectors.state.steps import Lane, Step

_BURST, _BURST_TIME = 3, 1.0  # Distinct calls, and seconds. One model does not call that fast.
_MOST_WATCHED = 32
_GONE = 10.0  # Seconds after which a call that has not come again is not being hammered.


def copies_of(call: bytes, steps: Iterable[Step]) -> int:
    """The most that were under way at once."""
    return max(Counter(step.attempt for step in steps if step.call == call).values(), default=0)


class Crowd(Struct, array_like=True):
    widest: int = 1  # The most calls that were under way at once.
    is_quick: bool = False  # Distinct calls have come in a burst.
    watched: list[Step] = []  # The tries of one failing call, which a wide pool pushes out of the window.
    shared: bytes = (
        b""  # The latest failing call that several workers make, as when they ask a queue for work.
    )

    def note(self, lane: Lane, step: Step) -> None:
        """`lane` has just taken the step."""
        self.widest = max(self.widest, lane.attempt_size)
        watched = self.watched
        if not step.classification.transient:
            if watched and (step.same_tool(watched[-1]) or step.ended - watched[-1].ended >= _GONE):
                self.watched = []
            return
        if watched and step.call == watched[-1].call:
            self.watched = [*watched[1 - _MOST_WATCHED :], step]
        elif not watched or step.ended - watched[-1].ended >= _GONE:
            self.watched = [step]
        steps = lane.steps
        if step.call != self.shared and copies_of(step.call, steps) > 1:
            self.shared = step.call
        if not self.is_quick:
            self.is_quick = any(
                burst[-1].ended - burst[0].ended < _BURST_TIME and len({one.call for one in burst}) == _BURST
                for burst in zip(*(steps[start:] for start in range(_BURST)), strict=False)
            )
