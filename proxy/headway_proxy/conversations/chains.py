"""Conversations whose history the provider keeps, so that a request holds only what is new.

Arguments are never stored. The proxy that relayed a reply keeps it in memory for a while; any other proxy
has the calls' fingerprints from the store, which is enough to see them repeat.
"""

from collections import OrderedDict

from msgspec import Struct
from msgspec.structs import replace

from headway_detectors.observing.fingerprints import Fingerprinter
from headway_detectors.state.run import RunState
from headway_detectors.state.threads import Chain, Thread, Tip
from headway_proxy.conversations.placing import NewTurn, Place
from headway_proxy.protocols.llm.base import Message, Role, ToolCall
from headway_proxy.protocols.llm.history import History, Turn, abridged

_MOST_CHARACTERS = 32_000_000
_OVERHEAD = 500  # Of one kept reply, in the same unit.


class KeptReply(Struct, frozen=True):
    id: str
    message: Message
    conversation: str | None  # What its run's id was inferred from.


class KeptReplies:
    """By the name under which a later request will go on from each."""

    def __init__(self) -> None:
        self._replies: OrderedDict[tuple[str, str], tuple[KeptReply, int]] = OrderedDict()
        self._size = 0

    def get(self, upstream: str, name: str) -> KeptReply | None:
        kept = self._replies.get((upstream, name))
        return kept[0] if kept else None

    def keep(self, upstream: str, name: str, reply: KeptReply) -> None:
        size = _OVERHEAD + len(repr(reply))
        _, replaced = self._replies.pop((upstream, name), (reply, 0))
        self._replies[upstream, name] = reply, size
        self._size += size - replaced
        while self._size > _MOST_CHARACTERS:
            self._size -= self._replies.popitem(last=False)[1][1]


def place_in_chain(state: RunState, history: History, kept: KeptReply | None, prints: Fingerprinter) -> Place:
    heard, link = history.all_heard(), prints.of(history.prompt.continues or "")
    results = [(result.id, abridged(result.text)) for result in heard.results]
    request = prints.of(repr((link, abridged(heard.text), results)))
    lane = _lane_of(state, link, request)
    thread = state.threads.get(lane, Thread())
    chain, name = thread.chain, request.hex()
    if request == chain.request:
        return Place(lane, thread, request, is_known=True)
    if history.prompt.conversation:
        # Its name stays the same, so the same words may be a new turn, and another proxy may have gone on.
        name += chain.reply.hex()
        kept = kept if kept and prints.of(kept.id) == chain.reply else None
    turn = _turn_after(kept, heard, chain, prints, name)
    thread = replace(thread, chain=replace(chain, link=link, request=request))
    return Place(lane, thread, request, [turn], is_known=lane in state.threads)


def has_unknown_calls(place: Place) -> bool:
    """Whether results have come for calls that no proxy of this run has seen."""
    return any(new.turn.heard.results and not new.turn.said.calls for new in place.turns)


def _lane_of(state: RunState, link: bytes, request: bytes) -> str:
    for lane, thread in reversed(state.threads.items()):
        if link == thread.chain.link or request == thread.chain.request:
            return lane
    return request.hex()


def _turn_after(
    kept: KeptReply | None, heard: Message, chain: Chain, prints: Fingerprinter, name: str
) -> NewTurn:
    tip = Tip(prints.of(name))
    if kept:
        return NewTurn(Turn(0, kept.message, heard), tip, name)
    awaited = {call.id: call for call in chain.awaited}
    known = {result.id: awaited[key] for result in heard.results if (key := prints.of(result.id)) in awaited}
    said = Message(Role.MODEL, calls=[ToolCall(call_id, call.tool, None) for call_id, call in known.items()])
    return NewTurn(Turn(0, said, heard), tip, name, known, has_reply=False)
