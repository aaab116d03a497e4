"""Find which conversation a request goes on with, and which of its turns are new.

Clients resend, trim, summarise and fork their histories, so a conversation is known by its latest turn.
A history that holds no known latest turn starts a lane of its own, so one lane never mixes two agents.
"""

from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from headway_detectors.fingerprints import Fingerprinter
from headway_detectors.run import RunState
from headway_detectors.threads import Thread, Tip
from headway_proxy.conversations.speech import heard_print
from headway_proxy.protocols.llm.base import Message
from headway_proxy.protocols.llm.history import History, Turn, identity_of

_RANDOM_ID = 12  # Characters. A shorter call id may be a counter, or the same in every turn.
_OPENING_ENDS = 4096  # Characters from each end that stand for a long opening.


class NewTurn(Struct, frozen=True):
    turn: Turn
    tip: Tip
    name: str  # The same whenever this turn of this history is read, in any lane.
    # By call id: the fingerprints of calls whose arguments only another proxy saw.
    known_calls: Mapping[str, tuple[bytes, bytes]] = {}


class Place(Struct, frozen=True):
    lane: str
    thread: Thread
    turns: Sequence[NewTurn] = ()  # Oldest first.
    is_known: bool = False
    shift: int = 0  # How far the history has moved towards its start since the last request.


def opening_text(history: History) -> str:
    text = history.opening.text
    return (
        text
        if len(text) <= 2 * _OPENING_ENDS
        else f"{text[:_OPENING_ENDS]}{len(text)}{text[-_OPENING_ENDS:]}"
    )


def first_lane(state: RunState, opening: bytes, reply: Message, prints: Fingerprinter) -> str:
    """A name for the conversation that has this reply as its latest."""
    name = prints.of(f"{opening.hex()}\0{identity_of(reply)}").hex()
    taken = state.threads.get(name)
    return name if taken is None or not taken.tip.key else f"{name}-{state.told_steps}"


def place_in(state: RunState, history: History, prints: Fingerprinter) -> Place:
    opening, latest = prints.of(opening_text(history)), history.turn(0)
    if latest is None:
        return Place("", Thread(opening, heard=(heard_print(history.opening.text, prints),)))
    keys = _Keys(history, prints)
    if found := _grown_from(state, keys, opening) or _moved_from(state, keys):
        lane, age, index = found
        thread = state.threads[lane]
        shift = thread.tip.index - index
        tip = replace(thread.tip, index=index, dropped=thread.tip.dropped + shift)
        thread = replace(thread, opening=opening, tip=tip)
        return Place(lane, thread, _new_turns(keys, age, thread), is_known=True, shift=shift)
    lane = first_lane(state, opening, latest.said, prints)
    blank = Thread(opening, heard=(heard_print(history.opening.text, prints),))
    thread = state.threads.get(lane, blank)
    return Place(lane, thread, _new_turns(keys, sum(1 for _ in history.turns()), thread))


class _Keys:
    def __init__(self, history: History, prints: Fingerprinter) -> None:
        self.history, self.prints = history, prints
        self._by_age: dict[int, bytes] = {}

    def at(self, age: int) -> bytes | None:
        if age not in self._by_age and (turn := self.history.turn(age)):
            self._by_age[age] = self.prints.of(identity_of(turn.said))
        return self._by_age.get(age)


def _grown_from(state: RunState, keys: _Keys, opening: bytes) -> tuple[str, int, int] | None:
    """The lane whose latest turn is still where it was, with that turn's age and index."""
    tips = {
        (thread.tip.index, thread.tip.key): lane
        for lane, thread in state.threads.items()
        if thread.opening == opening and thread.tip.key
    }
    earliest = min(tips)[0] if tips else None
    for age, turn in enumerate(keys.history.turns()):
        if earliest is None or turn.index < earliest:
            break
        if lane := tips.get((turn.index, keys.at(age) or b"")):
            return lane, age, turn.index
    return None


def _moved_from(state: RunState, keys: _Keys) -> tuple[str, int, int] | None:
    """The same after the history was trimmed or summarised. Two agents may well make the same one call."""
    lanes: dict[bytes | None, list[str]] = {}
    for lane, thread in state.threads.items():
        lanes.setdefault(thread.tip.key, []).append(lane)
    for age, turn in enumerate(keys.history.turns() if lanes else ()):
        for lane in reversed(lanes.get(keys.at(age), ())):
            tip = state.threads[lane].tip
            if tip.is_unique or tip.previous_key == keys.at(age + 1):
                return lane, age, turn.index
    return None


def _new_turns(keys: _Keys, count: int, thread: Thread) -> list[NewTurn]:
    turns, tip = [], thread.tip
    for age in reversed(range(count)):
        turn, key = keys.history.turn(age), keys.at(age)
        assert turn
        assert key
        stated_id = turn.said.calls[0].id if turn.said.calls else ""
        call_id = keys.prints.of(stated_id) if stated_id else b""
        varies = bool(call_id and tip.call_id) and call_id != tip.call_id
        is_unique = varies or (len(stated_id) >= _RANDOM_ID and not tip.call_id)
        tip = Tip(key, turn.index, tip.dropped, tip.key, call_id, is_unique)
        turns.append(NewTurn(turn, tip, f"{thread.opening.hex()} {key.hex()} {turn.index + tip.dropped}"))
    return turns
