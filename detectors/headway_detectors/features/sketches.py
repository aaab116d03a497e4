"""Keyed fingerprints of text, and the sketches of questions and answers that are made of them.

A sketch tells a changed answer from a new one, and a new question from an old one in new words. It is
costly, so it is made only once something repeats. The structs are stored: new fields go last.
"""

import math
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from hashlib import blake2s
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace
from siphashc import siphash

from headway_detectors.features.columns import column_sums, stripe_checksums
from headway_detectors.features.embedding import Embedder
from headway_detectors.features.masking import MASK, without_copied_steps

FINGERPRINT_BYTES = 6

# Words of any language. None is known here: only scripts and shapes are.
# Thai, Lao, Khmer, Burmese, Japanese and Chinese put no spaces in, so pairs of characters stand for words.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc\u3400-\u9fff"
_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0980-\u0dff"  # `\w` leaves out vowel signs.
_LETTER = rf"(?:[^\W{_UNSPACED}]|[{_MARKS}])"
_TOKEN = re.compile(rf"([{_UNSPACED}]++)|({_LETTER}++)")
_TERM = re.compile(rf"([{_UNSPACED}]++)|({_LETTER}++(?:[./@:-]{_LETTER}++)*+)")
_ASCII_TERM = re.compile(r"\w++(?:[./@:-]\w++)*+", re.ASCII)  # The same, and several times faster.
_VALUE = re.compile(
    r"\d|[a-z][A-Z]{2}.*[a-z]|[a-z][A-Z][a-z]?[A-Z].*[a-z]|[b-df-hj-np-tv-xz]{6}|[B-DF-HJ-NP-TV-XZ]{5}"
)
_HANDLE = re.compile(r"[\w+-]{3,}+", re.ASCII)
_ENCODED = re.compile(r"(?<![\w+/=])(?=[\w+/]{0,24}?[a-z]\d?[A-Z][a-z]?\d?[A-Z\d])[A-Za-z\d+/]{24,}+")
_UNSPACED_RUN = re.compile(rf"[{_UNSPACED}]++")
_FIRST_KANA = "\u3041"
_CHARACTERS, _LETTERS = 2.5, 4.5  # To a word: in Chinese and Japanese, and in the other unspaced scripts.

# Answers.
PRINT_BYTES = 3  # Enough among the few that are compared with each other.
_LONGEST_READ = 16_384  # Characters.
_READ_OF_AN_END = 1024  # Of a large answer.
_MOST_ANSWER_WORDS = 512
_MOST_ANSWER_TOKENS = 16  # From each end.
_SAMPLED_WORDS, _SAMPLED_SENTENCES = 24, 6
_SENTENCE = 4  # Words.
_MOST_NUMBERS, _MOST_OF_A_PIECE = 12, 32
_TO_A_TOTAL = 8  # Characters.
SCALE = 10_000  # Numbers are compared to four decimals.
_FEWEST_BITS = (100 * SCALE).bit_length()  # Numbers up to a hundred count as one size.
_BITS_OF_A_VALUE = 56
UNREAD_TOTAL = b"?"  # That of a column's sum: a count among rows that were not read may well have one.

_CLAUSE_BREAK = re.compile(r"[\t\n|()\[\]<>。！？；·]|[.!?;।](?!\S)")
# Longer numbers are ids, and some are secret.
_NUMBER = re.compile(
    r"(?<![0-9A-Za-z.,])[A-Za-z]{0,2}+((?<![\w-])-)?(\d{1,3}(?:,\d{3})++|\d{1,9}+)(?:[.,](\d{1,9}+))?"
    r"(?![A-Za-z]*+\d)(\s?[%％])?"
)
_ANSWER_LETTERS = re.compile(r"[^\W\d]++")
_SIGN = re.compile(rf"[\w{MASK}]")

# Questions.
_MOST_WORDS = 48
_MOST_TERMS = 96
_MOST_TOKENS = 32
_WORD_BYTES = 4
_PROSE = 3  # Words. Fewer may be a name.
_WORD_PRINT = re.compile(b".{1,%d}" % _WORD_BYTES, re.DOTALL)

_PHRASE = re.compile(rf"\S\s++\S|[{_UNSPACED}]{{5}}")
_OPTION = re.compile(r"(?<=\s)--?[A-Za-z][A-Za-z0-9-]*+")  # It changes how a command runs, not what on.
_NAME = re.compile(r"[\d_./@:]|[a-z][A-Z]")


class Fingerprinter:
    """Fingerprints text for one run. Only their equality matters, so no verdict depends on the key."""

    __slots__ = ("_key",)

    def __init__(self, secret: bytes, run_id: str) -> None:
        keyed = b"%d:%b%b" % (len(secret), secret, run_id.encode("utf-8", "surrogatepass"))
        self._key = blake2s(keyed, digest_size=16).digest()

    def of(self, text: str) -> bytes:
        """SipHash-2-4, which is made for keyed hashes of short texts."""
        return siphash(self._key, text.encode("utf-8", "surrogatepass")).to_bytes(8)[:FINGERPRINT_BYTES]

    def of_each(self, texts: Iterable[str]) -> list[bytes]:
        key = self._key
        return [
            siphash(key, text.encode("utf-8", "surrogatepass")).to_bytes(8)[:FINGERPRINT_BYTES]
            for text in texts
        ]

    def conceal(self, bits: bytes) -> bytes:
        """Flip a secret choice of up to 256 bits, which keeps the distance between any two values."""
        mask = int.from_bytes(blake2s(self._key, person=b"conceal").digest()[: len(bits)])
        return (int.from_bytes(bits) ^ mask).to_bytes(len(bits))


class Number(Struct, frozen=True, array_like=True, gc=False):
    """Enough of a number to follow its course, and too little to give it away."""

    place: bytes  # A fingerprint of the word before it, and of which number after that word it is.
    bits: int  # Its size, to within a factor of two, with its sign.
    value: int  # Plus a secret of its place and size, so that a known small number discloses no large one.
    total: bytes = b""  # A fingerprint of a larger number that stands with it,
    bits_to_total: int = 0  # and how far off that is.

    @property
    def rank(self) -> int:
        """In the order of the numbers. Between two of one size, the difference is theirs."""
        return (self.bits << _BITS_OF_A_VALUE) + self.value


class Sketch(Struct, frozen=True, array_like=True, gc=False):
    """What a step keeps of its answer. Fingerprints are packed end to end."""

    words: bytes  # A sample, as are the sentences.
    sentences: bytes
    numbers: tuple[Number, ...] = ()  # Of the pieces that were new.
    stripes: bytes = b""  # Of a large answer's rows, a byte each.


class Answer:
    def __init__(
        self, text: str, pieces: list[str], fingerprinter: Fingerprinter, rows: bytes | None
    ) -> None:
        """Only a large answer has `rows`. Its last piece stands for them."""
        self._unmasked, self._pieces, self._fingerprinter = text, pieces, fingerprinter
        self._rows, self._is_large = rows, rows is not None

    @cached_property
    def words(self) -> list[bytes] | None:
        """None if there are too many to read."""
        too_many = self._is_large or len(self._text) > _LONGEST_READ or len(self._words) > _MOST_ANSWER_WORDS
        return None if too_many else self._fingerprinter.of_each(f"word\0{word}" for word in self._words)

    @cached_property
    def tokens(self) -> bytes:
        """What a later call may pass back: ids, cursors and generated names."""
        found = _tokens_in(self._part_of(self._unmasked))
        found[_MOST_ANSWER_TOKENS:-_MOST_ANSWER_TOKENS] = []
        prints = self._fingerprinter.of_each(f"token\0{token}" for token in found)
        return b"".join(one[:PRINT_BYTES] for one in prints)

    @cached_property
    def sketch(self) -> Sketch:
        clauses = {clause.strip() for clause in _CLAUSE_BREAK.split(self._part_of(self._text))}
        sentences = (clause for clause in clauses if " " in clause or not clause.isascii())
        return Sketch(
            self._sample(self._words, _SAMPLED_WORDS),
            self._sample((one for one in sentences if length_in_words(one) >= _SENTENCE), _SAMPLED_SENTENCES),
            stripes=bytes(
                (checksum + self._fingerprinter.of(f"stripe\0{at}")[0]) % 256
                for at, checksum in enumerate(stripe_checksums(self._rows) if self._rows else ())
            ),
        )

    def numbers(self, places: Sequence[int]) -> tuple[Number, ...]:
        """The first and last few of those pieces."""
        found, counts = [], Counter[str]()
        for at in sorted({*places[:_MOST_NUMBERS], *places[-_MOST_NUMBERS:]}):
            for label, value, total in _numbers_in(self._pieces[at][:_LONGEST_READ]):
                found.append((f"{label}\0{counts[label]}", value, total))
                counts[label] += 1
        found[_MOST_NUMBERS // 2 : -_MOST_NUMBERS // 2] = []
        numbers = [self._concealed(*number) for number in found]
        if self._rows and len(self._pieces) - 1 in places:
            numbers += self.sums
        return tuple(numbers)

    @cached_property
    def sums(self) -> list[Number]:
        """Of a large answer's columns. They take up to 25 ms a megabyte."""
        sums = column_sums(self._rows or b"", SCALE).items()
        return [replace(self._concealed(f"\0sum {at}", one, None), total=UNREAD_TOTAL) for at, one in sums]

    def _part_of(self, text: str) -> str:
        if self._is_large and len(text) > 2 * _READ_OF_AN_END:
            return f"{text[:_READ_OF_AN_END]}\n{text[-_READ_OF_AN_END:]}"
        return text[:_LONGEST_READ]

    def _concealed(self, label: str, value: int, total: int | None) -> Number:
        bits = max(value.bit_length(), _FEWEST_BITS)
        bits = -bits if value < 0 and bits > _FEWEST_BITS else bits
        place, secret = self._fingerprinter.of_each([f"place\0{label}", f"offset\0{label}\0{bits}"])
        number = Number(place[:PRINT_BYTES], bits, value + int.from_bytes(secret))
        if total is None:
            return number
        mark = self._fingerprinter.of(f"total\0{total}")[:PRINT_BYTES]
        return replace(number, total=mark, bits_to_total=(total - value).bit_length())

    @cached_property
    def _text(self) -> str:
        return "\n".join(self._pieces)

    @cached_property
    def _words(self) -> list[str]:
        # A row of signs, such as a board's or a progress bar's, is a word.
        drawings = (piece for piece in self._pieces if not _SIGN.search(piece))
        return list(dict.fromkeys([*words_in(self._part_of(self._text)), *drawings]))

    def _sample(self, texts: Iterable[str], size: int) -> bytes:
        chosen = sorted(texts, key=sampling_order)[:size]
        return b"".join(one[:PRINT_BYTES] for one in self._fingerprinter.of_each(chosen))


class Wording(Struct, frozen=True, array_like=True, gc=False):
    """The sketch of a question's free text. It is stored, so new fields go last and have defaults.

    Stored sketches may hold two more values, which nothing reads. A new field must come after those.
    """

    subject: bytes  # A fingerprint of the values that are not free text: ids, paths, options.
    words: bytes  # A short fingerprint of each word in order; empty for a long text.
    meaning: bytes  # Empty where there was no need to work it out.

    def word_list(self) -> list[bytes]:
        return _WORD_PRINT.findall(self.words)


class Question:
    """Sketches of what a call asks. They are costly, so each is worked out only if the judge wants it."""

    def __init__(
        self, tool: str, asked: list[tuple[str, str]], fingerprinter: Fingerprinter, embedder: Embedder
    ) -> None:
        self._tool, self._asked = tool, asked
        self._fingerprinter, self._embedder = fingerprinter, embedder

    @property
    def size(self) -> int:
        """In characters."""
        return sum(len(value) for _, value in self._asked)

    @cached_property
    def subject(self) -> bytes:
        phrases = set(self._phrases)
        fixed = [f"{path}={value}" for path, value in self._asked if value not in phrases]
        return self._fingerprinter.of("\0".join(["subject", self._tool, *fixed]))

    @cached_property
    def topic(self) -> bytes:
        """Equal for questions that differ only in their tokens."""
        return self._fingerprinter.of(f"topic\0{_without_tokens(self._text)}")

    @cached_property
    def tokens(self) -> list[bytes]:
        found = _tokens_in(self._text)
        found[_MOST_TOKENS:] = ["".join(found[_MOST_TOKENS:])] if len(found) > _MOST_TOKENS else []
        return self._fingerprinter.of_each(f"token\0{token}" for token in found)

    @property
    def has_text(self) -> bool:
        return bool(self._phrases)

    @cached_property
    def is_prose(self) -> bool:
        return any(length_in_words(phrase) >= _PROSE for phrase in self._phrases)

    @cached_property
    def names(self) -> list[bytes]:
        """Fingerprints of the subject, and of the numbers and identifiers in the free text."""
        return [self.subject, *self._prints([term for term in self._terms if _NAME.search(term)])]

    @cached_property
    def words(self) -> list[bytes]:
        """Of the rest of the free text, and of each other value."""
        phrases = set(self._phrases)
        values = [f"{path}={value}" for path, value in self._asked if value not in phrases]
        return self._prints([*values, *(term.lower() for term in self._terms if not _NAME.search(term))])

    def wording(self, *, with_meaning: bool) -> Wording | None:
        if not self._phrases:
            return None
        # A command that grows by copying itself stays short if each word is taken once.
        terms = self._terms if len(self._terms) <= _MOST_WORDS else list(dict.fromkeys(self._terms))
        listed = self._fingerprinter.of_each(map(str.lower, terms)) if len(terms) <= _MOST_WORDS else []
        meaning = (
            self._fingerprinter.conceal(self._embedder(" ".join(self._phrases))) if with_meaning else b""
        )
        return Wording(self.subject, b"".join(word[:_WORD_BYTES] for word in listed), meaning)

    def _prints(self, terms: list[str]) -> list[bytes]:
        named = [f"name\0{term}" for term in dict.fromkeys(terms)]
        if len(named) > _MOST_TERMS:
            named[_MOST_TERMS:] = ["".join(named[_MOST_TERMS:])]
        return self._fingerprinter.of_each(named)

    @cached_property
    def _text(self) -> str:
        return "\0".join([self._tool, *(value for _, value in self._asked)])

    @cached_property
    def _phrases(self) -> list[str]:
        return [value for _, value in self._asked if _PHRASE.search(value)]

    @cached_property
    def _terms(self) -> list[str]:
        text = " ".join(self._phrases)
        terms = terms_in(_OPTION.sub("", text) if "-" in text else text)
        return list(map(without_copied_steps, terms)) if "/" in text else terms


def words_in(text: str) -> list[str]:
    """Without numbers and generated tokens."""
    return [
        word.lower()
        for word in _cut(_TOKEN, _ENCODED.sub(" ", text).replace("_", " "))
        if not _VALUE.search(word)
    ]


def terms_in(text: str) -> list[str]:
    """Words and numbers, with a path, an address or an identifier as one."""
    return _ASCII_TERM.findall(text) if text.isascii() else _cut(_TERM, text)


def length_in_words(text: str) -> float:
    spaced = sum(word.strip("\"'.,:;!?")[:2].isalpha() for word in _UNSPACED_RUN.sub(" ", text).split())
    runs = _UNSPACED_RUN.findall(text)
    return spaced + sum(len(run) / (_CHARACTERS if run >= _FIRST_KANA else _LETTERS) for run in runs)


def unpacked(prints: bytes) -> set[bytes]:
    return {prints[at : at + PRINT_BYTES] for at in range(0, len(prints), PRINT_BYTES)}


def sampling_order(text: str) -> tuple[int, str]:
    # Not the keyed fingerprint: the sample, and so the verdict, must not depend on the key.
    return zlib.crc32(text.encode("utf-8", "surrogatepass")), text


def _tokens_in(text: str) -> list[str]:
    """What may be an id, a cursor or a generated name."""
    return list(dict.fromkeys(filter(_is_a_token, _HANDLE.findall(text))))


def _without_tokens(text: str) -> str:
    return _HANDLE.sub(lambda found: "" if _is_a_token(found[0]) else found[0], text)


def _is_a_token(run: str) -> bool:
    return "-" in run or _VALUE.search(run) is not None


def _cut(pattern: re.Pattern[str], text: str) -> list[str]:
    found = []
    for unspaced, word in pattern.findall(text):
        if word:
            found.append(word)
        else:
            found += [unspaced[at : at + 2] for at in range(max(len(unspaced) - 1, 1))]
    return found


def _numbers_in(piece: str) -> Iterator[tuple[str, int, int | None]]:
    """Each with the word before it, and the least of the larger numbers that may be its total."""
    found = list(islice(_NUMBER.finditer(piece), _MOST_OF_A_PIECE))
    values, label, start = [_value_of(match) for match in found], "", 0
    for at, (match, value) in enumerate(zip(found, values, strict=True)):
        before = _ANSWER_LETTERS.findall(piece, max(start, match.start() - 40), match.start(2))
        label, start = before[-1][-12:] if before else label, match.end()
        # In a record any field may be the total. In text it follows closely, as in "3 of 9".
        is_followed = at + 1 < len(found) and found[at + 1].start() - start <= _TO_A_TOTAL
        totals = [100 * SCALE] if match[4] else values if "\t" in piece else values[at + 1 :][:is_followed]
        yield label, value, min((one for one in totals if one > value), default=None)


def _value_of(match: re.Match[str]) -> int:
    size = math.floor(float(f"{match[2].replace(',', '')[:12]}.{match[3] or 0}") * SCALE + 0.5)
    return -size if match[1] else size
