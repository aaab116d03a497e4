"""The notes that a provider has seen in each conversation, kept apart from any run.

A saved conversation may be continued weeks later, under another run and process. Its thinking blocks are
bound to the messages before them, notes included, so without those it could never be continued.

It is stored. A conversation's key is a fingerprint of its team, opening and first reply. A slot is a
message's index and anchor, and holds the note that follows the message, or nothing if that was withdrawn.
"""

import time
from collections.abc import Mapping
from contextlib import suppress

from msgspec import Struct

from headway_detectors.features.sketches import Fingerprinter
from headway_proxy.engine.llm.matching import conversation_key
from headway_proxy.engine.llm.notes import anchor_of
from headway_proxy.protocols.llm.base import Message
from headway_proxy.protocols.llm.history import History
from headway_proxy.stores.base import Store, StoreError
from headway_proxy.stores.cache import Lru

_INDEX_BYTES = 4
_MOST_SLOTS = 1024  # Of a conversation and all its forks.
_FRESH_FOR = 60.0  # Seconds. Reading again renews the notes, and finds out if the store has lost them.


class _Page(Struct):
    slots: dict[bytes, bytes] = {}
    stored: dict[bytes, bytes] = {}
    stale_at: float = 0.0

    def unsaved(self) -> dict[bytes, bytes]:
        return {slot: text for slot, text in self.slots.items() if self.stored.get(slot) != text}


class NoteStore:
    """It raises no `StoreError`: what this process has seen outlasts an outage, and is saved afterwards."""

    def __init__(self, store: Store, capacity: int) -> None:
        self._store = store
        self._pages: Lru[bytes, _Page] = Lru(capacity)

    async def recall(self, history: History, prints: Fingerprinter) -> dict[int, str] | None:
        """By index, those that the model has answered in this history. None if it has never had a note."""
        first_reply, latest = history.first_reply(), history.turn(0)
        if history.prompt.continues or first_reply is None or latest is None:
            return None
        key = notes_key(history, first_reply, prints)
        page = self._pages.get(key) or _Page()
        await self._read(key, page)
        await self._save(key, page)
        found = [(_index_of(slot), page.slots[slot]) for slot in _slots_in(page, history, 0, prints)]
        return {at: text.decode() for at, text in found if text and at < latest.index} if found else None

    async def record(
        self, key: bytes, history: History, start: int, notes: Mapping[int, str], prints: Fingerprinter
    ) -> None:
        """After a provider has accepted these messages, which follow `start` others, with these notes."""
        page = self._pages.get(key) or _Page()
        if time.monotonic() >= page.stale_at:
            await self._read(key, page)
        page.slots |= dict.fromkeys(_slots_in(page, history, start, prints), b"")
        for index, text in notes.items():
            slot = _slot(history, start, index, prints)
            if slot in page.slots or len(page.slots) < _MOST_SLOTS:
                page.slots[slot] = text.encode()
        await self._save(key, page)

    async def _read(self, key: bytes, page: _Page) -> None:
        with suppress(StoreError):
            stored = await self._store.notes(key)
            page.slots, page.stored = page.slots | stored | page.unsaved(), stored
            page.stale_at = time.monotonic() + _FRESH_FOR

    async def _save(self, key: bytes, page: _Page) -> None:
        if not page.slots:
            return
        self._pages.put(key, page)
        if unsaved := page.unsaved():
            with suppress(StoreError):
                await self._store.keep_notes(key, unsaved)
                page.stored |= unsaved


def notes_key(history: History, first_reply: Message, prints: Fingerprinter) -> bytes:
    name = conversation_key(history, first_reply)
    return prints.of(name) + prints.of(f"\0{name}")  # One alone is too short for so many conversations.


def _slots_in(page: _Page, history: History, start: int, prints: Fingerprinter) -> list[bytes]:
    """The others are those of forks, or of messages that the request does not hold."""
    there = (slot for slot in page.slots if 0 <= _index_of(slot) - start < len(history.prompt))
    return [slot for slot in there if slot == _slot(history, start, _index_of(slot) - start, prints)]


def _slot(history: History, start: int, index: int, prints: Fingerprinter) -> bytes:
    return (start + index).to_bytes(_INDEX_BYTES) + anchor_of(history, index, prints)


def _index_of(slot: bytes) -> int:
    return int.from_bytes(slot[:_INDEX_BYTES])
