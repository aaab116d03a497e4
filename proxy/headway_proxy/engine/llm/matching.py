"""Find which conversation a request goes on with, and which of its turns are new.

Clients resend, trim, summarise and fork their histories, so a conversation is known by its latest turn.
A history that holds no known latest turn starts a lane of its own, so one lane never mixes two agents.
"""

from collections.abc import Mapping, Sequence
from operator import itemgetter

from msgspec import Struct
from msgspec.structs import replace

from headway_detectors.features.sketches import Fingerprinter
from headway_detectors.state.conversations import Awaited, Conversation, KeptHistory, LatestTurn
from headway_detectors.state.run import RunState
from headway_proxy.engine.llm.speech import heard_print
from headway_proxy.protocols.llm.base import Message, Role, ToolCall
from headway_proxy.protocols.llm.history import History, Turn, abridged, identity_of
from headway_proxy.stores.cache import Lru

_RANDOM_ID = 12  # Characters. A shorter call id may be a counter, or the same in every turn.
_RECENT_IDS = 8


class NewTurn(Struct, frozen=True):
    turn: Turn
    latest_turn: LatestTurn
    name: str  # The same whenever this turn is read, in any lane, so that it is judged once.
    # By call id: the fingerprints of calls whose arguments only another proxy saw.
    known_calls: Mapping[str, Awaited] = {}
    has_reply: bool = True  # Not if only another proxy saw what the model wrote.


class Match(Struct, frozen=True):
    lane: str
    conversation: Conversation
    request: bytes = b""  # Equal for a request and its retries.
    turns: Sequence[NewTurn] = ()  # Oldest first.
    is_known: bool = False
    is_opening: bool = False  # The model has not spoken yet. All requests with one opening share a lane.
    shift: int = 0  # How far the history has moved towards its start since the last request.
    kept: KeptHistory = KeptHistory()  # What the provider puts before the request's messages.

    @property
    def pace_lane(self) -> str:
        """Where the provider's failures of this request are kept. Each request backs off alone."""
        return f"pace {self.request.hex()}"


UNREAD = Match("unread", Conversation(), is_opening=True)


def conversation_key(history: History, first_reply: Message) -> str:
    """The first reply holds call ids, so two runs of one prompt stay apart."""
    return f"{abridged(history.opening.text)}\0{identity_of(first_reply)}"


def opening_print(history: History, prints: Fingerprinter) -> bytes:
    return prints.of(abridged(history.opening.text))


def first_lane(state: RunState, opening: bytes, reply: Message, prints: Fingerprinter) -> str:
    """A name for a new conversation that has this reply as its latest."""
    name = _plain_name(opening, reply, prints)
    taken = state.conversations.get(name)
    return name if taken is None or not taken.latest_turn.key else f"{name}-{state.conversation_steps}"


def match_history(state: RunState, history: History, prints: Fingerprinter) -> Match:
    opening, latest = opening_print(history, prints), history.turn(0)
    if latest is None:
        return _opening_place(state, history, opening, prints)
    keys = _Keys(history, prints)
    request = prints.of(f"{opening.hex()} {keys.at(0).hex()} {latest.index} {abridged(latest.heard.text)}")
    if found := _grown_from(state, keys, opening) or _moved_from(state, keys):
        lane, age, index = found
        conversation = state.conversations[lane]
        shift = conversation.latest_turn.index - index
        latest_turn = replace(
            conversation.latest_turn, index=index, dropped=conversation.latest_turn.dropped + shift
        )
        conversation = replace(conversation, opening=opening, latest_turn=latest_turn)
        return Match(
            lane, conversation, request, _new_turns(keys, age, conversation), is_known=True, shift=shift
        )
    count = sum(1 for _ in history.turns())
    if answered := _answered_with(state, keys.at(count - 1)):
        conversation = replace(state.conversations[answered], opening=opening)
        return Match(answered, conversation, request, _new_turns(keys, count, conversation), is_known=True)
    if count > 1 and state.conversation_steps and _is_a_transcript(history, latest):
        return _opening_place(state, history, request, prints)
    lane = first_lane(state, opening, latest.said, prints)
    conversation = state.conversations.get(lane) or _blank(history, opening, prints)
    if count == 1 and lane != _plain_name(opening, latest.said, prints):
        conversation = replace(conversation, rerun=state.conversation_steps)
    return Match(lane, conversation, request, _new_turns(keys, count, conversation))


def _opening_place(state: RunState, history: History, opening: bytes, prints: Fingerprinter) -> Match:
    lane = f"opening-{opening.hex()}"
    conversation = state.conversations.get(lane) or _blank(history, opening, prints)
    return Match(lane, conversation, opening, is_known=lane in state.conversations, is_opening=True)


def _is_a_transcript(history: History, latest: Turn) -> bool:
    """A model with no tools is asked to review or summarise calls, which are not its own steps."""
    is_asked = bool(latest.heard.text) and not history.prompt.has_tools
    return is_asked and any(turn.said.calls for turn in history.turns())


def reply_key(reply: Message, prints: Fingerprinter) -> bytes:
    """Empty if another conversation could get the same reply."""
    return prints.of(identity_of(reply)) if _has_a_random_id(reply) else b""


def _has_a_random_id(reply: Message) -> bool:
    calls = reply.calls
    return bool(calls) and len(calls[0].id) >= _RANDOM_ID and calls[0].name not in calls[0].id


def _plain_name(opening: bytes, reply: Message, prints: Fingerprinter) -> str:
    return prints.of(f"{opening.hex()}\0{identity_of(reply)}").hex()


def _blank(history: History, opening: bytes, prints: Fingerprinter) -> Conversation:
    return Conversation(opening, heard=(heard_print(history.opening.text, prints),))


class _Keys:
    def __init__(self, history: History, prints: Fingerprinter) -> None:
        self.history, self.prints = history, prints
        self._by_age: dict[int, bytes] = {}

    def at(self, age: int) -> bytes:
        """Empty beyond the start of the history."""
        if age not in self._by_age and (turn := self.history.turn(age)):
            self._by_age[age] = self.prints.of(identity_of(turn.said))
        return self._by_age.get(age, b"")


def _grown_from(state: RunState, keys: _Keys, opening: bytes) -> tuple[str, int, int] | None:
    """The lane whose latest turn is still where it was, with that turn's age and index."""
    lanes: dict[int, list[tuple[str, LatestTurn]]] = {}
    for lane, conversation in reversed(state.conversations.items()):
        if conversation.opening == opening and conversation.latest_turn.key:
            lanes.setdefault(conversation.latest_turn.index, []).append((lane, conversation.latest_turn))
    earliest = min(lanes, default=len(keys.history.prompt))
    halted = None
    for age, turn in enumerate(keys.history.turns()):
        if turn.index < earliest or (halted and age > 1):
            break
        for lane, latest_turn in lanes.get(turn.index, ()):
            if latest_turn.key != keys.at(age) or not (
                latest_turn.is_unique or keys.at(age + 1) in (b"", latest_turn.previous_key)
            ):
                continue
            conversation = state.conversations[lane]
            # Without call ids, a restart comes to the very history at which an earlier one was halted.
            if not age and conversation.verdict.halts and not latest_turn.is_unique:
                halted = halted or (lane, age, turn.index)
            elif not halted or (age and not conversation.verdict.halts and _followed(state, lane, halted[0])):
                return lane, age, turn.index
    return halted


def _followed(state: RunState, lane: str, earlier: str) -> bool:
    """Whether one conversation began after the other's last step."""
    steps = state.lane(lane).steps
    return bool(steps) and steps[0].started >= state.lane(earlier).attempt_answered


def _moved_from(state: RunState, keys: _Keys) -> tuple[str, int, int] | None:
    """The same after the history was trimmed or summarised. Two agents may well make the same one call."""
    lanes: dict[bytes, list[tuple[str, LatestTurn]]] = {}
    for lane, conversation in reversed(state.conversations.items()):
        lanes.setdefault(conversation.latest_turn.key, []).append((lane, conversation.latest_turn))
    for age, turn in enumerate(keys.history.turns() if lanes else ()):
        for lane, latest_turn in lanes.get(keys.at(age), ()):
            previous = keys.at(age + 1)
            if latest_turn.is_unique or (previous == latest_turn.previous_key if previous else age > 0):
                return lane, age, turn.index
    return None


def _answered_with(state: RunState, key: bytes) -> str | None:
    """The lane whose latest answer opens a history that has kept nothing older."""
    return next(
        (
            lane
            for lane, conversation in state.conversations.items()
            if conversation.reply == key and conversation.latest_turn.key
        ),
        None,
    )


def _new_turns(keys: _Keys, count: int, conversation: Conversation) -> list[NewTurn]:
    turns, latest_turn = [], conversation.latest_turn
    for age in reversed(range(count)):
        turn, key = keys.history.turn(age), keys.at(age)
        assert turn
        latest_turn = _tip_after(latest_turn, turn, key, keys.prints)
        # A random id names its turn wherever it stands. Any other turn is named by where it first stood.
        position = (
            ""
            if _is_named_by_its_id(turn, latest_turn)
            else f"{conversation.opening.hex()} {conversation.rerun} {turn.index + latest_turn.dropped}"
        )
        turns.append(NewTurn(turn, latest_turn, f"{key.hex()} {position}"))
    return turns


def _tip_after(latest_turn: LatestTurn, turn: Turn, key: bytes, prints: Fingerprinter) -> LatestTurn:
    call = next(iter(turn.said.calls), None)
    call_id = prints.of(call.id) if call and call.id else b""
    is_fresh = bool(call_id) and call_id not in latest_turn.call_ids
    is_unique = is_fresh and (bool(latest_turn.call_ids) or _has_a_random_id(turn.said))
    call_ids = (*latest_turn.call_ids[1 - _RECENT_IDS :], call_id) if call_id else latest_turn.call_ids
    return LatestTurn(key, turn.index, latest_turn.dropped, latest_turn.key, call_ids, is_unique)


def _is_named_by_its_id(turn: Turn, latest_turn: LatestTurn) -> bool:
    return latest_turn.is_unique and _has_a_random_id(turn.said)


# Conversations whose history the provider keeps, so that a request holds only what is new.
#
# Arguments are never stored. The proxy that relayed a reply keeps it in memory for a while; any other proxy
# has the calls' fingerprints from the store, which is enough to see them repeat.
#
# A client may send the whole history again at any time, as when the provider has dropped it. So a turn gets
# the key, and a message the index, that it will have there.

_MOST_CHARACTERS = 32_000_000
_OVERHEAD = 500  # Of one kept reply, in the same unit.


class KeptReply(Struct):
    id: str
    message: Message
    run_key: str | None  # What its run's id was inferred from.
    history: KeptHistory
    answers_an_opening: bool  # Until a request has gone on from it.


class KeptReplies:
    """By the name under which a later request will go on from each."""

    def __init__(self) -> None:
        self._replies: Lru[tuple[str, str], tuple[KeptReply, int]] = Lru(_MOST_CHARACTERS, itemgetter(1))

    def get(self, upstream: str, name: str) -> KeptReply | None:
        kept = self._replies.get((upstream, name))
        return kept[0] if kept else None

    def keep(self, upstream: str, name: str, reply: KeptReply) -> None:
        self._replies.put((upstream, name), (reply, _OVERHEAD + len(repr(reply))))


def match_chain(state: RunState, history: History, kept: KeptReply | None, prints: Fingerprinter) -> Match:
    heard, link = history.all_heard(), prints.of(history.prompt.continues or "")
    results = [(result.id, abridged(result.text)) for result in heard.results]
    request = prints.of(repr((link, abridged(heard.text), results)))
    lane = _lane_of(state, link, request)
    conversation = state.conversations.get(lane, Conversation())
    chain, name = conversation.chain, request.hex()
    if request == chain.request:
        return Match(lane, conversation, request, is_known=True, kept=chain.before)
    if history.prompt.conversation:
        # Its name stays the same, so the same words may be a new turn, and another proxy may have gone on.
        name += chain.reply.hex()
        kept = kept if kept and prints.of(kept.id) == chain.reply else None
    before = kept.history if kept else chain.after
    is_bare = history.prompt.resumes and not len(history.prompt)
    turns = [] if is_bare else [_turn_after(kept, heard, conversation, before.length - 1, prints, name)]
    conversation = replace(conversation, chain=replace(chain, link=link, request=request, before=before))
    return Match(lane, conversation, request, turns, is_known=lane in state.conversations, kept=before)


def has_unknown_calls(match: Match) -> bool:
    """Whether results have come for calls that no proxy of this run has seen."""
    return any(new.turn.heard.results and not new.turn.said.calls for new in match.turns)


def _lane_of(state: RunState, link: bytes, request: bytes) -> str:
    for lane, conversation in reversed(state.conversations.items()):
        if link == conversation.chain.link or request == conversation.chain.request:
            return lane
    return request.hex()


def _turn_after(
    kept: KeptReply | None,
    heard: Message,
    conversation: Conversation,
    index: int,
    prints: Fingerprinter,
    name: str,
) -> NewTurn:
    chain, latest_turn, known = conversation.chain, conversation.latest_turn, {}
    if kept:
        said, key = kept.message, prints.of(identity_of(kept.message))
    else:
        awaited = {call.id: call for call in chain.awaited}
        known = {one.id: awaited[key] for one in heard.results if (key := prints.of(one.id)) in awaited}
        calls = [ToolCall(call_id, call.tool, None) for call_id, call in known.items()]
        said, key = Message(Role.MODEL, calls=calls), chain.said or prints.of(name)
    turn = Turn(index, said, heard)
    if (latest_turn.key, latest_turn.index) != (
        key,
        index,
    ):  # Or a request that got no answer was changed and sent again.
        latest_turn = _tip_after(latest_turn, turn, key, prints)
    name = f"{key.hex()} " if _is_named_by_its_id(turn, latest_turn) else name
    return NewTurn(turn, latest_turn, name, known, has_reply=kept is not None)
