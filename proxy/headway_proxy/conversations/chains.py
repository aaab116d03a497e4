"""Conversations whose history the provider keeps, so that a request holds only the results of calls.

Arguments are never stored. The proxy that relayed a reply keeps it in memory for a while; any other proxy
has the calls' fingerprints from the store, which is enough to see them repeat.
"""

from collections import OrderedDict

from msgspec import Struct
from msgspec.structs import replace

from headway_detectors.fingerprints import Fingerprinter
from headway_detectors.run import RunState
from headway_detectors.threads import Chain, Thread, Tip
from headway_proxy.conversations.placing import NewTurn, Place
from headway_proxy.protocols.llm.base import Message, Role, ToolCall
from headway_proxy.protocols.llm.history import History, Turn, identity_of

_MOST_CHARACTERS = 32_000_000
_OVERHEAD = 500  # Of one kept reply, in the same unit.


class KeptReply(Struct, frozen=True):
    message: Message
    conversation: str | None  # What its run's id was inferred from.


class KeptReplies:
    def __init__(self) -> None:
        self._replies: OrderedDict[tuple[str, str], tuple[KeptReply, int]] = OrderedDict()
        self._size = 0

    def get(self, upstream: str, completion_id: str) -> KeptReply | None:
        kept = self._replies.get((upstream, completion_id))
        return kept[0] if kept else None

    def keep(self, upstream: str, completion_id: str, reply: KeptReply) -> None:
        message = reply.message
        size = _OVERHEAD + len(message.text) + len(identity_of(message)) + len(reply.conversation or "")
        size += sum(len(result.text) for result in message.results)
        _, replaced = self._replies.pop((upstream, completion_id), (reply, 0))
        self._replies[upstream, completion_id] = reply, size
        self._size += size - replaced
        while self._size > _MOST_CHARACTERS:
            self._size -= self._replies.popitem(last=False)[1][1]


def place_in_chain(
    state: RunState, history: History, continues: str, kept: KeptReply | None, prints: Fingerprinter
) -> Place:
    heard, link = history.opening, prints.of(continues)
    request = prints.of(repr((continues, heard.text, [(result.id, result.text) for result in heard.results])))
    lane, thread = next(
        (
            (lane, thread)
            for lane, thread in reversed(state.threads.items())
            if link == thread.chain.completion or request == thread.chain.request
        ),
        (request.hex(), Thread()),
    )
    if request == thread.chain.request:
        return Place(lane, thread, is_known=True)
    awaited = {call.id: call for call in thread.chain.awaited}
    known = {result.id: awaited[key] for result in heard.results if (key := prints.of(result.id)) in awaited}
    said = kept.message if kept else None
    if said and len(said.calls) - len(said.results) >= len(known):
        known = {}
    else:
        said = Message(Role.MODEL, calls=[ToolCall(name, call.tool, None) for name, call in known.items()])
    turns = []
    if said.calls or said.text:
        fingerprints = {name: (call.call, call.question) for name, call in known.items()}
        turns.append(NewTurn(Turn(0, said, heard), Tip(request), request.hex(), fingerprints))
    chain = Chain(link, request, thread.chain.awaited)
    return Place(lane, replace(thread, chain=chain), turns, is_known=lane in state.threads)
