"""Notes to the model. The client never sees one, so each is put back, unchanged, into every later request."""

from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from headway_detectors.features.sketches import Fingerprinter
from headway_detectors.judging.conversation import is_stopped
from headway_detectors.judging.halts import most_severe
from headway_detectors.judging.restarts import is_about_rounds
from headway_detectors.state.conversations import Conversation, Note, WrapUp
from headway_detectors.state.run import Entry, RunState
from headway_detectors.verdict import ALLOW, Reason, Scope, Verdict, note_for
from headway_proxy.engine.forwarding import wrap_up_note
from headway_proxy.engine.llm.context import RequestContext
from headway_proxy.engine.llm.matching import Match, opening_print
from headway_proxy.protocols.llm.base import STOPPED_LINE, Role
from headway_proxy.protocols.llm.history import History, abridged

_MOST_NOTES = 128  # Past this none is added, since dropping an old one would change the cached prefix.
_MOST_SHELVED = 32
_LABEL = "[Headway] "


def carried_notes(state: RunState, match: Match, history: History, prints: Fingerprinter) -> tuple[Note, ...]:
    """The earlier notes whose messages are still in the history, at the indexes that those now have."""
    if not state.notes:
        return ()
    if history.is_chained and match.turns:
        return ()  # The provider has kept them, with the rest of the history.
    opening = opening_print(history, prints)
    if match.is_known:
        earlier = [note for note in state.notes.get(match.lane, ()) if not note.is_shelved]
    else:  # It may be a fork of a conversation that had notes.
        earlier = [note for notes in state.notes.values() for note in notes if note.opening == opening]
    carried = []
    for note in earlier:
        for index in dict.fromkeys((note.index - match.shift, note.index)):
            if 0 <= index < len(history.prompt) and anchor_of(history, index, prints) == note.anchor:
                carried.append(replace(note, index=index, opening=opening, is_shelved=False))
                break
    return tuple(dict.fromkeys(carried))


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


def notes_to_store(state: RunState, lane: str, notes: tuple[Note, ...]) -> tuple[Note, ...]:
    """The request's notes, after those that it no longer has where they were."""
    gone = (note for note in state.notes.get(lane, ()) if note not in notes and not note.is_wrap_up)
    return (*[replace(note, is_shelved=True) for note in gone][-_MOST_SHELVED:], *notes)


def with_note(
    notes: tuple[Note, ...], text: str, history: History, prints: Fingerprinter, *, is_wrap_up: bool = False
) -> tuple[Note, ...]:
    """The notes, with one more after the latest user message."""
    index = history.last_user_index
    if not text or index is None or (len(notes) >= _MOST_NOTES and not is_wrap_up):
        return notes
    note = Note(index, anchor_of(history, index, prints), text, is_wrap_up, opening_print(history, prints))
    return notes if note in notes else (*notes, note)


def without_unanswered_wrap_up(notes: tuple[Note, ...], history: History) -> tuple[Note, ...]:
    """A resumed run may send the stopped request again, and its model must not hear that tools are off."""
    latest = history.turn(0)
    last_reply = latest.index if latest else -1
    return tuple(note for note in notes if not (note.is_wrap_up and note.index > last_reply))


def texts_by_index(notes: Sequence[Note]) -> dict[int, str]:
    texts: dict[int, list[str]] = {}
    for note in notes:
        if not note.is_shelved:
            texts.setdefault(note.index, []).append(note.text)
    return {index: _LABEL + " ".join(parts) for index, parts in sorted(texts.items())}


def anchor_of(history: History, index: int, prints: Fingerprinter) -> bytes:
    message = history.message(index)
    if message.role is not Role.USER:
        return b""
    # By id where there is one, because clients clear the text of old results.
    results = "\0".join(result.id or abridged(result.text) for result in message.results)
    return prints.of(results or abridged(message.text))


# Bring a conversation's record up to date after a request's turns were judged, with any note that is due.


class Findings(Struct, frozen=True):
    thread: Conversation  # As the new turns leave it.
    doubts: Sequence[str]  # About the results of the latest turn.


class Record(Struct, frozen=True):
    thread: Conversation
    notes: tuple[Note, ...] = ()  # Those that belong in the request.
    took_advice: bool = False


def updated_record(state: RunState, context: RequestContext, history: History, found: Findings) -> Record:
    match, prints = context.match, context.run.prints
    thread, notes = found.thread, carried_notes(state, match, history, prints)
    notes = with_recalled(notes, context.recalled, history, prints)
    if is_stopped(state, match.lane):
        thread = _while_stopped(state, context, thread)
    else:
        thread, notes = (
            replace(thread, wrap_up=WrapUp()),
            notes and without_unanswered_wrap_up(notes, history),
        )
    advice = _waiting_advice(state, context)
    if not (match.turns or advice):
        return Record(thread, notes)
    verdict = most_severe((thread.verdict, thread.advice, advice or ALLOW))
    if (advice or verdict != ALLOW or any(found.doubts)) and context.may_add_note:
        # The last turn may have had no room for its note.
        was_told = history.is_chained or any(verdict.advice in note.text for note in notes)
        words = [*found.doubts, _words_for(verdict, told_before=match.thread.verdict if was_told else ALLOW)]
        if advice and advice.reason == Reason.OPERATOR:
            words.append(note_for(advice))
        notes = with_note(notes, " ".join(filter(None, dict.fromkeys(words))), history, prints)
    return Record(replace(thread, verdict=verdict, advice=ALLOW, answered=False), notes, advice is not None)


def entry_for(state: RunState, context: RequestContext, record: Record) -> Entry | None:
    """None if there is nothing to store, as for a retry or a plain opening."""
    lane = context.match.lane
    notes = changed_notes(state, lane, record)
    stored = state.threads.get(lane, record.thread if context.match.is_opening else None)
    if notes is None and record.thread == stored and not record.took_advice:
        return None
    return Entry(
        context.at, state.verdict, lane, thread=record.thread, notes=notes, advised=record.took_advice
    )


def changed_notes(state: RunState, lane: str, record: Record) -> tuple[Note, ...] | None:
    stored = state.notes.get(lane, ())
    to_store = notes_to_store(state, lane, record.notes) if stored else record.notes
    return None if to_store == stored else to_store


def speaks_for_the_run(state: RunState, context: RequestContext) -> bool:
    """An opening is a side call, such as for a title, unless the agent sends nothing but openings."""
    return not context.match.is_opening or not any(thread.tip.key for thread in state.threads.values())


def _while_stopped(state: RunState, context: RequestContext, thread: Conversation) -> Conversation:
    match = context.match
    if stored := state.threads.get(match.lane):
        thread = replace(thread, wrap_up=stored.wrap_up)
    if match.thread.verdict.scope is Scope.CONVERSATION and context.is_enforced:
        # It stays known by the turn that was stopped, so that dropping later ones does not escape the halt.
        thread = replace(thread, tip=match.thread.tip, verdict=match.thread.verdict)
    return thread


def _waiting_advice(state: RunState, context: RequestContext) -> Verdict | None:
    """A retry takes only a person's note, since a resumed run sends the refused request again."""
    advice, match = state.advice, context.match
    if advice is None or not context.may_add_note:
        return None
    if is_about_rounds(advice) and (history := context.call.history) and history.prompt.has_tools:
        return advice  # An agent that keeps starting afresh may never send a turn that can take it.
    if not speaks_for_the_run(state, context):
        return None
    return advice if match.turns or match.is_opening or advice.reason == Reason.OPERATOR else None


def _words_for(verdict: Verdict, told_before: Verdict) -> str:
    """A note that has just been given is still in the history, so it is not given again."""
    is_said = (verdict.decision, verdict.advice) == (told_before.decision, told_before.advice)
    return "" if is_said or verdict.scope in (Scope.CONVERSATION, Scope.RUN) else note_for(verdict)


# The last turn of a stopped conversation, in which the model says what it has.

_MOST_TRIES = 3  # If the provider fails: as many as the SDKs make.
_MOST_CONVERSATIONS = 8  # That get a wrap-up for one stop of their whole run.


def claim_wrap_up(
    state: RunState, context: RequestContext, history: History, verdict: Verdict, notes: tuple[Note, ...]
) -> Entry | None:
    """The entry holds the notes for the last turn. None unless this request is the one that gets it."""
    lane = context.match.lane
    thread = state.threads.get(lane, context.match.thread)
    earlier = thread.wrap_up if thread.wrap_up.halt == verdict else WrapUp()
    if earlier.is_given or earlier.tries >= _MOST_TRIES:
        return None
    if not (_can_take_one(context, history) and _is_owed(state, context, verdict)):
        return None
    thread = replace(thread, wrap_up=WrapUp(verdict, earlier.tries + 1, is_given=True))
    last = with_note(notes, wrap_up_note(verdict), history, context.run.prints, is_wrap_up=True)
    return Entry(context.at, verdict, lane, thread=thread, notes=notes_to_store(state, lane, last))


def _can_take_one(context: RequestContext, history: History) -> bool:
    latest = history.turn(0)
    has_had_one = latest is not None and latest.said.text.startswith(STOPPED_LINE)
    is_allowed = context.policy.limits.wrap_up and context.may_add_note
    return is_allowed and not (has_had_one or history.prompt.needs_structure)


def _is_owed(state: RunState, context: RequestContext, verdict: Verdict) -> bool:
    lane = context.match.lane
    is_a_loop = any(halt.verdict == verdict and halt.stops_conversation(lane) for halt in state.halts)
    is_bound = any(halt.is_binding and halt.verdict.scope is Scope.RUN for halt in state.halts)
    if not is_a_loop or is_bound:
        return False
    others = sum(thread.wrap_up.halt == verdict for name, thread in state.threads.items() if name != lane)
    most = 1 if context.match.is_opening else _MOST_CONVERSATIONS
    return verdict.scope is Scope.CONVERSATION or (others < most and speaks_for_the_run(state, context))
