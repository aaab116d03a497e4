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
        key, page = self._page_of(history, first_reply, prints)
        await self._read(key, page)
        await self._save(key, page)
        found = [(_index_of(slot), page.slots[slot]) for slot in _slots_in(page, history, prints)]
        return {at: text.decode() for at, text in found if text and at < latest.index} if found else None

    async def record(
        self, history: History, answer: Message | None, notes: Mapping[int, str], prints: Fingerprinter
    ) -> None:
        """After a provider has accepted this history with just these notes."""
        first_reply = history.first_reply() or answer
        if history.prompt.continues or first_reply is None:
            return
        key, page = self._page_of(history, first_reply, prints)
        if time.monotonic() >= page.stale_at:
            await self._read(key, page)
        page.slots |= dict.fromkeys(_slots_in(page, history, prints), b"")
        for index, text in notes.items():
            slot = _slot(history, index, prints)
            if slot in page.slots or len(page.slots) < _MOST_SLOTS:
                page.slots[slot] = text.encode()
        await self._save(key, page)

    def _page_of(self, history: History, first_reply: Message, prints: Fingerprinter) -> tuple[bytes, _Page]:
        name = conversation_key(history, first_reply)
        key = prints.of(name) + prints.of(f"\0{name}")  # One alone is too short for so many conversations.
        return key, self._pages.get(key) or _Page()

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


def _slots_in(page: _Page, history: History, prints: Fingerprinter) -> list[bytes]:
    """The others are those of forks, or of messages that are still to come."""
    there = (slot for slot in page.slots if _index_of(slot) < len(history.prompt))
    return [slot for slot in there if slot == _slot(history, _index_of(slot), prints)]


def _slot(history: History, index: int, prints: Fingerprinter) -> bytes:
    return index.to_bytes(_INDEX_BYTES) + anchor_of(history, index, prints)


def _index_of(slot: bytes) -> int:
    return int.from_bytes(slot[:_INDEX_BYTES])
