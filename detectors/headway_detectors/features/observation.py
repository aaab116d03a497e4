"""Turn a call and its result into fingerprints and sketches, which is all that the judge sees of them."""

import heapq
import re
from enum import Enum, auto
from typing import Protocol

from msgspec import Struct

from headway_detectors.calls import Call, Classification, Outcome, Result, bare_name
from headway_detectors.classify import NO_RULES, Payload, ToolRules, classify, read_payload
from headway_detectors.classify.effects import Effect, effect_of
from headway_detectors.classify.payload import LARGE
from headway_detectors.features.arguments import read_arguments
from headway_detectors.features.content import cut_into_pieces, without_echoes, without_quotations
from headway_detectors.features.embedding import Embedder, embed
from headway_detectors.features.hints import (
    AFTER_A_MENTION,
    asks_for_the_next,
    counts_work_done,
    is_acknowledgement,
    is_bare_exchange,
    presses_something,
    sounds_refused,
    under_way_for,
    without_receipt_numbers,
)
from headway_detectors.features.large import Checksums, Sample
from headway_detectors.features.masking import MASK, mask_failure
from headway_detectors.features.sketches import Answer, Fingerprinter, Question, sampling_order, words_in

# A lane is a sequence of steps that are judged together. All but these are conversations.
WIRE = "wire"  # The calls that Headway relays itself.
REPORTED = "reported"  # Those that an application makes in-process and tells of.
OBSERVED = "observed"  # Relayed calls to upstreams that are only observed, in a run that is enforced.
RELAYED = (WIRE, OBSERVED)
DIRECT = (WIRE, REPORTED, OBSERVED)

_EMPTY, _PENDING = Outcome.EMPTY, Outcome.PENDING  # Bound once, since looking up a member of an enum is slow.
_MOST_PIECES = 256
_BRIEF = 120  # Characters.
_SHORT = 400
_EXPLANATION = 6  # Words.
_EDGE = 5  # Pieces at the end of an answer, where a harness says how the call went.
_FEWEST_ROWS = 3
_DIGIT = re.compile("[0-9]")
_NO_DIGITS = b"0123456789,. " + MASK.encode()
_TELLING_HEADERS = ("content-range", "location", "etag")


class Form(Enum):
    """What kind of answer it is, which decides how much its being familiar means."""

    NOTHING = auto()
    ACKNOWLEDGEMENT = auto()
    RECEIPT = auto()  # An acknowledgement with a number of its own.
    BRIEF = auto()
    FULL = auto()
    UNREAD = auto()


ACTIONS = (Form.ACKNOWLEDGEMENT, Form.RECEIPT)
_FULL = Form.FULL  # Bound once, as `_EMPTY` is.


class ReadingHooks(Protocol):
    """The plug-ins that have a say in reading a call."""

    def classify(
        self, call: Call, result: Result, payload: Payload, found: Classification, now: float
    ) -> Classification: ...

    def embedder_before(self, built_in: Embedder) -> Embedder: ...


class Intent(Struct, frozen=True):
    """A call before it is answered."""

    tool: str
    upstream: str
    lane: str
    call: bytes  # Equal for calls that do exactly the same.
    question: bytes  # Equal also when only the page, a sliding time or a comment differs.
    credential: bytes
    started: float


class Observation(Struct, frozen=True):
    intent: Intent
    ended: float
    classification: Classification
    form: Form
    result: bytes  # Equal for answers that say the same.
    exchange: bytes  # The call and the result together.
    pieces: list[bytes]  # Lines and records, or a sample of them.
    echo_free_pieces: list[bytes]  # The same pieces, with the call's own words masked.
    sampled: bool
    moved: bool  # The call states a later page or a moment.
    is_short: bool  # The answer is.
    progress_hint: bool | None
    question: Question
    content: Answer
    shape: bytes  # Equal for answers that differ only in their digits.
    edges: dict[int, bytes]  # The same for each of its first and last pieces that has digits, by its place.
    paged: bool
    is_a_keystroke: bool  # A short call got a bare acknowledgement, so sending it again may do more.
    under_way: int  # If the call or its answer says that something is: for how many other questions.
    is_refused: bool  # It failed, or reads as if it had.
    asks_for_the_next: bool  # The call says so, and so each answer may be of another thing.
    is_large: bool = False  # Only a sample was read. The last three pieces are `Checksums.pieces`.

    @property
    def steers(self) -> bool:
        intent = self.intent
        return self.asks_for_the_next or presses_something(bare_name(intent.tool, intent.upstream), "")


class _Content(Struct, frozen=True):
    """An answer's text, just before it is fingerprinted."""

    form: Form
    gist: str  # All that it says, in an order of our own.
    pieces: list[str]
    echo_free: list[str]  # The very same list if there are no echoes.
    echoed: bool = False
    sampled: bool = False
    large: Checksums | None = None


class Observer:
    """Observes one call: its `intent` at once, and the rest when the result has come."""

    def __init__(
        self,
        call: Call,
        fingerprinter: Fingerprinter,
        started: float,
        *,
        lane: str = WIRE,
        rules: ToolRules = NO_RULES,
        hooks: ReadingHooks | None = None,
    ) -> None:
        self.call, self._fingerprinter, self._rules = call, fingerprinter, rules
        self._hooks, self._embedder = hooks, hooks.embedder_before(embed) if hooks else embed
        self._arguments = read_arguments(call.arguments, rules.ignore_fields, started)
        self._tool = tool = f"{call.upstream}\0{call.full_name or call.tool}\0{call.account}"
        asked = "\0".join(map("=".join, self._arguments.asked))
        self.intent = Intent(
            tool=call.tool,
            upstream=call.upstream,
            lane=lane,
            call=fingerprinter.of(f"call\0{tool}\0{self._arguments.sent}"),
            question=fingerprinter.of(f"question\0{tool}\0{asked}"),
            credential=fingerprinter.of(call.credential) if call.credential else b"",
            started=started,
        )

    def observe(self, result: Result, ended: float) -> Observation:
        arguments, fingerprinter, rules = self._arguments, self._fingerprinter, self._rules
        payload = read_payload(result, whole=rules.has_expressions or self._hooks is not None)
        classification = classify(self.call, result, payload, rules, ended)
        if self._hooks:
            classification = self._hooks.classify(self.call, result, payload, classification, ended)
        content = self._content(result, payload, classification)
        form, gist, pieces, echo_free = content.form, content.gist, content.pieces, content.echo_free
        prints = echo_free_prints = fingerprinter.of_each(pieces)
        if echo_free is not pieces:
            echo_free_prints = [
                known if plain == piece else fingerprinter.of(plain)
                for piece, plain, known in zip(pieces, echo_free, prints, strict=True)
            ]
        large = content.large
        result_print = fingerprinter.of(classification.outcome + "\0" + (large.result if large else gist))
        is_short = len(gist) <= _SHORT and form is not Form.UNREAD and not large
        intent, moved = self.intent, arguments.paged or arguments.timed
        answer = fingerprinter.of(f"{classification.outcome}\0{large.result_twin}") if large else result_print
        exchange = fingerprinter.of((intent.call + answer).hex())
        is_bare = form is Form.ACKNOWLEDGEMENT or (
            form is Form.NOTHING and not (self.call.read_only or payload.text.strip())
        )
        # Unlike a search that matches nothing, a command that needed what it names says so, and fails.
        is_unfound = form is Form.NOTHING and result.is_error is True and result.status in (None, 200)
        is_unfound = is_unfound and len(words_in(payload.text[:_SHORT])) >= _EXPLANATION
        under_way = max(
            under_way_for(arguments.sent, gist), AFTER_A_MENTION * (classification.outcome is _PENDING)
        )
        return Observation(
            intent,
            ended,
            classification,
            form,
            result_print,
            exchange,
            prints,
            echo_free_prints,
            content.sampled,
            moved,
            is_short,
            result.progress_hint,
            Question(self._tool, arguments.asked, fingerprinter, self._embedder),
            Answer(payload.text, echo_free, fingerprinter, large.rows if large else None),
            fingerprinter.of("shape\0" + (large.shape if large else _shape(gist))),
            {} if content.sampled else self._edges(echo_free),
            arguments.paged,
            is_bare and self._is_a_keystroke(gist, result.status, echoed=content.echoed),
            under_way,
            classification.failed or is_unfound or sounds_refused(gist),
            asks_for_the_next(self.call.name, arguments.values),
            large is not None,
        )

    def _content(self, result: Result, payload: Payload, classification: Classification) -> _Content:
        arguments, ignored, failed = self._arguments, self._rules.ignore_fields, classification.failed
        if result.unread_checksum is not None and not failed:
            pieces = [result.unread_checksum]
            return _Content(Form.UNREAD, result.unread_checksum, pieces, pieces)
        if classification.outcome is _EMPTY:
            pieces = []  # Whatever surrounds an empty answer, it says "nothing here".
            return _Content(Form.NOTHING, "", pieces, pieces)
        if len(payload.text) > LARGE and not payload.is_binary:
            return self._large_content(result, Sample(payload, ignored), failed)
        pieces = self._pieces(result, payload, failed=failed)
        echo_free = without_echoes(pieces, arguments, self.call.name)
        echoed = echo_free is not pieces
        if failed:
            echo_free = without_quotations(echo_free, arguments)
        form, gist = self._form(result, "\n".join(sorted(echo_free)), failed, echoed)
        if arguments.paged and not failed and _has_masked_rows(pieces):
            # On a later page, rows that differ only in their times and ids are different rows.
            pieces = cut_into_pieces(payload, ignored, masked=False)
            echo_free = without_echoes(pieces, arguments, self.call.name)
        sampled = len(pieces) > _MOST_PIECES
        if sampled:
            pieces = echo_free = heapq.nsmallest(_MOST_PIECES, set(echo_free), key=sampling_order)
        return _Content(form, gist, pieces, echo_free, echoed, sampled)

    def _large_content(self, result: Result, sample: Sample, failed: bool) -> _Content:
        arguments, ignored = self._arguments, self._rules.ignore_fields

        def plain(pieces: list[str]) -> list[str]:
            echo_free = without_echoes(pieces, arguments, self.call.name)
            return without_quotations(echo_free, arguments) if failed else echo_free

        records = self._pieces(result, sample.records, failed=failed)
        lines = self._pieces(result, sample.ends, failed=failed) if sample.ends.text else []
        envelope = "\n".join(sorted(plain(self._pieces(result, sample.envelope, failed=failed))))
        ends = plain(lines)
        pieces = plain(records) + ends
        paged = arguments.paged and not failed
        sums = sample.checksums(records + lines, ends, envelope, _shape(envelope), paged=paged)
        gist = "\n".join(sorted(pieces))
        if paged and _has_masked_rows(records + lines):
            parts = (cut_into_pieces(part, ignored, masked=False) for part in (sample.records, sample.ends))
            pieces = [piece for part in parts for piece in plain(part)]
        if len(pieces) > _MOST_PIECES:  # Between them they must cover all of it.
            pieces = [*pieces[:_MOST_PIECES], "\n".join(pieces[_MOST_PIECES:])]
        pieces = [*pieces, *sums.pieces]
        return _Content(_FULL, gist, pieces, pieces, sampled=True, large=sums)

    def _is_a_keystroke(self, answer: str, status: int | None, *, echoed: bool) -> bool:
        if counts_work_done(answer):
            return True
        if not is_bare_exchange(self._arguments.values, answer, status, echoed=echoed):
            return False
        # Neither does more when it is sent again.
        is_known = effect_of(self.call) in (Effect.READ, Effect.WRITE)
        return not is_known or presses_something(self.call.name, self._arguments.sent)

    def _edges(self, pieces: list[str]) -> dict[int, bytes]:
        places = (0, *range(max(len(pieces) - _EDGE, 1), len(pieces))) if len(pieces) > 1 else ()
        lines = ((at, pieces[at]) for at in places if len(pieces[at]) <= _BRIEF and _DIGIT.search(pieces[at]))
        shapes = {at: _shape(line) for at, line in lines}
        listed = list(shapes.values())  # A shape that recurs is that of the answer's own rows.
        return {
            at: self._fingerprinter.of(f"edge\0{one}") for at, one in shapes.items() if listed.count(one) == 1
        }

    def _pieces(self, result: Result, payload: Payload, *, failed: bool) -> list[str]:
        pieces = cut_into_pieces(payload, self._rules.ignore_fields)
        if failed:
            return [mask_failure(piece) for piece in pieces] or [f"failed {result.status}"]
        if result.status not in (None, 200) or not pieces:
            # A range, a redirect or a HEAD says what it has to say in its headers.
            pieces += [
                f"{name}: {result.headers[name]}" for name in _TELLING_HEADERS if name in result.headers
            ]
        return pieces

    def _form(self, result: Result, gist: str, failed: bool, echoed: bool) -> tuple[Form, str]:
        """With the gist, from which a receipt's numbers are taken."""
        if not self.call.read_only and not failed:
            receipt = gist
            if self._arguments.sent:
                receipt = without_receipt_numbers(gist, result.status, self._arguments.values, echoed=echoed)
            if receipt != gist:
                return Form.RECEIPT, receipt
            if is_acknowledgement(gist, result.status):
                return Form.ACKNOWLEDGEMENT, gist
        return Form.BRIEF if len(gist) <= _BRIEF and "\n" not in gist else _FULL, gist


def _shape(text: str) -> str:
    return text.encode("utf-8", "surrogatepass").translate(None, _NO_DIGITS).decode("utf-8", "surrogatepass")


def _has_masked_rows(pieces: list[str]) -> bool:
    return sum(MASK in piece for piece in pieces) >= _FEWEST_ROWS
