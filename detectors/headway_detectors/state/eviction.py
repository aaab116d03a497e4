"""What a run with many conversations gives up, so that its state stays bounded.

Conversations take turns, so dropping the longest idle would drop each just before it comes back. A window
is therefore first cut short, and dropped only when it has gone quiet or there are very many.
"""

from collections.abc import Mapping, Sequence
from itertools import islice

from msgspec.structs import replace

from headway_detectors.features.observation import DIRECT
from headway_detectors.state.conversations import Conversation, Note
from headway_detectors.state.halts import Halt
from headway_detectors.state.steps import Lane

WHOLE_LANES = 32  # The latest used.
KEPT_CONVERSATIONS = 64  # However long they have been idle.

_MOST_LIVE = 256  # Of windows, and of records.
_IDLE = 600.0  # Seconds.
_SHORT_WINDOW = 16  # Steps. A window is cut when it has about twice as many.
_SHORT_MEMORY = 768  # Fingerprints: more than one answer gives, so that an exact loop is never forgotten.


def evict_lanes(
    lanes: dict[str, Lane], conversations: Mapping[str, Conversation], now: float, *, has_grown: bool
) -> None:
    """After a lane has moved to the end of `lanes`, which has pushed at most one from among the latest."""
    pushed_out = next(islice(reversed(lanes), WHOLE_LANES, None))
    if pushed_out not in DIRECT:
        lanes[pushed_out] = _cut_short(lanes[pushed_out])
    if not has_grown:
        return
    older = [name for name in islice(lanes, len(lanes) - WHOLE_LANES) if name not in DIRECT]
    if idle := [name for name in older if now - lanes[name].attempt_answered >= _IDLE]:
        for name in idle:
            del lanes[name]
    elif len(lanes) > _MOST_LIVE:
        del lanes[min(older, key=lambda name: (name in conversations, _is_wasting(lanes[name])))]


def conversations_to_forget(
    conversations: Mapping[str, Conversation],
    lanes: Mapping[str, Lane],
    notes: Mapping[str, tuple[Note, ...]],
    halts: Sequence[Halt],
) -> list[str]:
    """After one was added. Of equals, the longest idle go first."""
    halted, older = {halt.lane for halt in halts}, list(conversations)[:-1]
    spare = [name for name in older if not (name in lanes or name in halted or notes.get(name))]
    if spare or len(conversations) <= _MOST_LIVE:
        # Most openings are all there is to their conversations.
        return sorted(spare, key=lambda name: bool(conversations[name].latest_turn.key))[
            : len(conversations) - KEPT_CONVERSATIONS
        ]

    def loss(name: str) -> tuple[bool, ...]:
        """It would escape its halt, go on with a loop, start its counts again, or lose its cached prefix."""
        lane = lanes.get(name)
        return name in halted, lane is not None and _is_wasting(lane), lane is not None, bool(notes.get(name))

    return [min(older, key=loss)]


def _cut_short(lane: Lane) -> Lane:
    if lane.seen.young_count > _SHORT_MEMORY or any(lane.seen.old):
        lane = replace(lane, seen=Lane().seen, exchanges=Lane().exchanges)
    if lane.packed + len(lane.latest) > 2 * _SHORT_WINDOW:
        lane = replace(lane, latest=lane.steps[-_SHORT_WINDOW:], blocks=[], packed=0)
    return lane


def _is_wasting(lane: Lane) -> bool:
    return bool(lane.latest) and lane.latest[-1].waste > 0
