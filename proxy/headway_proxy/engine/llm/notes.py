"""Notes to the model. The client never sees one, so each is put back, unchanged, into every later request."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from headway_detectors.features.sketches import Fingerprinter
from headway_detectors.judging.commands import ClaimWrapUp, SaveConversation
from headway_detectors.judging.conversations import is_stopped, speaks_for_the_run
from headway_detectors.judging.restarts import is_about_rounds
from headway_detectors.state.conversations import Conversation, Note, WrapUp
from headway_detectors.state.run import RunState
from headway_detectors.verdict import ALLOW, Reason, Scope, Verdict, most_severe, note_for
from headway_proxy.engine.forwarding import wrap_up_note
from headway_proxy.engine.llm.context import RequestContext
from headway_proxy.engine.llm.matching import Match, opening_print
from headway_proxy.protocols.llm.base import STOPPED_LINE, Role
from headway_proxy.protocols.llm.history import History, abridged

_MOST_NOTES = 128  # Past this none is added, since dropping an old one would change the cached prefix.
_LABEL = "[Headway] "


def carried_notes(state: RunState, match: Match, history: History, prints: Fingerprinter) -> tuple[Note, ...]:
    """The earlier notes whose messages are still in the history, at the indexes that those now have."""
    if not state.notes:
        return ()
    if history.is_chained:  # The provider keeps the older ones, but the client may send all again.
        start = match.kept.length
        return tuple(
            note
            for note in state.notes.get(match.lane, ())
            if not note.is_shelved
            and (note.index < start or _stands_at(note.index - start, note, history, prints))
        )
    opening = opening_print(history, prints)
    if match.is_known:
        earlier = [note for note in state.notes.get(match.lane, ()) if not note.is_shelved]
    else:  # It may be a fork of a conversation that had notes.
        earlier = [note for notes in state.notes.values() for note in notes if note.opening == opening]
    carried = []
    for note in earlier:
        for index in dict.fromkeys((note.index - match.shift, note.index)):
            if _stands_at(index, note, history, prints):
                carried.append(replace(note, index=index, opening=opening, is_shelved=False))
                break
    return tuple(dict.fromkeys(carried))


def _stands_at(index: int, note: Note, history: History, prints: Fingerprinter) -> bool:
    return 0 <= index < len(history.prompt) and anchor_of(history, index, prints) == note.anchor


def with_recalled(
    notes: tuple[Note, ...], recalled: Mapping[int, str], history: History, prints: Fingerprinter
) -> tuple[Note, ...]:
    """The run's notes, with those that the conversation was given under other runs."""
    if not recalled:
        return notes
    opening, own = opening_print(history, prints), {note.index for note in notes}
    others = (
        Note(index, anchor_of(history, index, prints), text.removeprefix(_LABEL), opening=opening)
        for index, text in sorted(recalled.items())
        if index not in own
    )
    return (*others, *notes)


def with_note(
    notes: tuple[Note, ...], text: str, history: History, context: RequestContext, *, is_wrap_up: bool = False
) -> tuple[Note, ...]:
    """The notes, with one more after the latest user message."""
    index, match, prints = history.last_user_index, context.match, context.run.prints
    if not text or index is None or (len(notes) >= _MOST_NOTES and not is_wrap_up):
        return notes
    opening = match.conversation.opening if history.is_chained else opening_print(history, prints)
    note = Note(match.kept.length + index, anchor_of(history, index, prints), text, is_wrap_up, opening)
    return notes if note in notes else (*notes, note)


def without_unanswered_wrap_up(notes: tuple[Note, ...], history: History, match: Match) -> tuple[Note, ...]:
    """A resumed run may send the stopped request again, and its model must not hear that tools are off."""
    latest = history.turn(0)
    last_reply = latest.index if latest else match.kept.length - 1
    return tuple(note for note in notes if not (note.is_wrap_up and note.index > last_reply))


def texts_by_index(notes: Sequence[Note], start: int) -> dict[int, str]:
    """For a request whose messages begin at `start` in the whole history."""
    texts: dict[int, list[str]] = {}
    for note in notes:
        if not note.is_shelved and note.index >= start:
            texts.setdefault(note.index - start, []).append(note.text)
    return {index: _LABEL + " ".join(parts) for index, parts in sorted(texts.items())}


def anchor_of(history: History, index: int, prints: Fingerprinter) -> bytes:
    message = history.message(index)
    if message.role is not Role.USER:
        return b""
    # By id where there is one, because clients clear the text of old results.
    results = "\0".join(result.id or abridged(result.text) for result in message.results)
    return prints.of(results or abridged(message.text))


def conversation_after(
    state: RunState,
    context: RequestContext,
    history: History,
    conversation: Conversation,
    doubts: Sequence[str],
) -> SaveConversation:
    """With any note that is due. `conversation` is as the new turns leave it; `doubts` are about the last."""
    match, prints = context.match, context.run.prints
    notes = carried_notes(state, match, history, prints)
    notes = with_recalled(notes, context.recalled, history, prints)
    if is_stopped(state, match.lane):
        conversation = _while_stopped(state, context, conversation)
    else:
        conversation, notes = (
            replace(conversation, wrap_up=WrapUp()),
            notes and without_unanswered_wrap_up(notes, history, match),
        )
    advice = _waiting_advice(state, context)
    if not (match.turns or advice):
        return SaveConversation(context.at, match.lane, conversation, notes, is_opening=match.is_opening)
    verdict = most_severe((conversation.verdict, conversation.advice, advice or ALLOW))
    if (advice or verdict != ALLOW or any(doubts)) and context.may_add_note:
        # The last turn may have had no room for its note.
        was_told = history.is_chained or any(verdict.advice in note.text for note in notes)
        words = [*doubts, _words_for(verdict, told_before=match.conversation.verdict if was_told else ALLOW)]
        if advice and advice.reason == Reason.OPERATOR:
            words.append(note_for(advice))
        notes = with_note(notes, " ".join(filter(None, dict.fromkeys(words))), history, context)
    conversation = replace(conversation, verdict=verdict, advice=ALLOW, answered=False)
    return SaveConversation(context.at, match.lane, conversation, notes, advice is not None, match.is_opening)


def _while_stopped(state: RunState, context: RequestContext, conversation: Conversation) -> Conversation:
    match = context.match
    if stored := state.conversations.get(match.lane):
        conversation = replace(conversation, wrap_up=stored.wrap_up)
    if match.conversation.verdict.scope is Scope.CONVERSATION and context.policy.enforce:
        # It stays known by the turn that was stopped, so that dropping later ones does not escape the halt.
        conversation = replace(
            conversation, latest_turn=match.conversation.latest_turn, verdict=match.conversation.verdict
        )
    return conversation


def _waiting_advice(state: RunState, context: RequestContext) -> Verdict | None:
    """A retry takes only a person's note, since a resumed run sends the refused request again."""
    advice, match = state.advice, context.match
    if advice is None or not context.may_add_note:
        return None
    if is_about_rounds(advice) and (history := context.call.history) and history.prompt.has_tools:
        return advice  # An agent that keeps starting afresh may never send a turn that can take it.
    if not speaks_for_the_run(state, is_opening=match.is_opening):
        return None
    return advice if match.turns or match.is_opening or advice.reason == Reason.OPERATOR else None


def _words_for(verdict: Verdict, told_before: Verdict) -> str:
    """A note that has just been given is still in the history, so it is not given again."""
    is_said = (verdict.decision, verdict.advice) == (told_before.decision, told_before.advice)
    return "" if is_said or verdict.scope in (Scope.CONVERSATION, Scope.RUN) else note_for(verdict)


def wrap_up_claim(context: RequestContext, notes: tuple[Note, ...], halt: Verdict) -> ClaimWrapUp | None:
    """For the last turn of a stopped conversation, in which the model says what it has."""
    history, match = context.call.history, context.match
    if history is None or not (context.policy.limits.wrap_up and context.may_add_note):
        return None
    latest = history.turn(0)
    if history.prompt.needs_structure or (latest is not None and latest.said.text.startswith(STOPPED_LINE)):
        return None
    notes = with_note(notes, wrap_up_note(halt), history, context, is_wrap_up=True)
    return ClaimWrapUp(
        SaveConversation(context.at, match.lane, match.conversation, notes, is_opening=match.is_opening), halt
    )
