"""What a run has shown of how many workers make its calls. It is stored: new fields go last."""

from collections import Counter
from collections.abc import Iterable

from msgspec import Struct

from headway_detectors.state.steps import Lane, Step

_BURST, _BURST_TIME = 3, 1.0  # Distinct calls, and seconds. One model does not call that fast.
_MOST_WATCHED = 32
FEW_TRIES_TIME = 3.0  # Seconds over which the tries of a shared call are counted, unless a wait is stated.
_GONE = 10.0  # Seconds after which a call that has not come again is not being hammered.


def copies_of(call: bytes, steps: Iterable[Step]) -> int:
    """The most that were under way at once."""
    return max(Counter(step.attempt for step in steps if step.call == call).values(), default=0)


class Crowd(Struct, array_like=True):
    widest: int = 1  # The most calls that were under way at once.
    is_quick: bool = False  # Distinct calls have come in a burst.
    watched: list[Step] = []  # The tries of one failing call, which a wide pool pushes out of the window.
    shared: bytes = b""  # The latest failing call that several workers make, as in asking a queue for work.
    # A wide pool is allowed more tries than the window holds, so they are counted here.
    first_tries: int = 0  # Attempts in a row that found the service unavailable, with no retry among them.
    shared_tries: int = 0
    shared_since: float = 0.0

    def note(self, lane: Lane, step: Step, *, is_new: bool) -> None:
        """`lane` has just taken the step."""
        self.widest = max(self.widest, lane.attempt_size)
        watched = self.watched
        if not step.classification.transient:
            if watched and (step.same_tool(watched[-1]) or step.ended - watched[-1].ended >= _GONE):
                self.forget_tries()
            return
        if watched and step.call == watched[-1].call:
            self.watched = [*watched[1 - _MOST_WATCHED :], step]
        elif not watched or step.ended - watched[-1].ended >= _GONE:
            self.watched = [step]
        steps = lane.steps
        if step.call != self.shared and copies_of(step.call, steps) > 1:
            self.shared, self.shared_tries = step.call, 0
        self.first_tries = self.first_tries + (lane.attempt_size == 1) if is_new else 0
        if step.call == self.shared:
            self._count_a_shared_try(step)
        if not self.is_quick:
            self.is_quick = any(
                burst[-1].ended - burst[0].ended < _BURST_TIME and len({one.call for one in burst}) == _BURST
                for burst in zip(*(steps[start:] for start in range(_BURST)), strict=False)
            )

    def forget_tries(self) -> None:
        self.watched, self.first_tries, self.shared_tries = [], 0, 0

    def _count_a_shared_try(self, step: Step) -> None:
        span = max(step.classification.wait or 0.0, FEW_TRIES_TIME)
        if not self.shared_tries or step.ended - self.shared_since >= span:
            self.shared_tries, self.shared_since = 0, step.ended
        self.shared_tries += 1
