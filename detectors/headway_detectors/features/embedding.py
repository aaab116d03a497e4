"""A coarse, offline measure of meaning: the signs of WordLlama's 256 static dimensions.

Only the package's two data files are used. Its own code goes online, and with `tokenizers` and numpy it
takes a third of a second and 60 MB to load. Reading the files here is quick enough to do on first need.
"""

import math
import mmap
import re
import struct
from collections.abc import Callable
from functools import cache, lru_cache
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

import msgspec

Embedder = Callable[[str], bytes]

_LONGEST_TEXT = 1000
_SPACE = "\N{LOWER ONE EIGHTH BLOCK}"
_WORD = re.compile(f"{_SPACE}++[^{_SPACE}]*+")  # No token reaches from one of these into the next.
_NO_TOKEN = 1 << 16  # Above every id.

_DIMENSIONS = 256
_ROW = struct.Struct(f"<{_DIMENSIONS}e")
_SCALE = 2.0**24  # It makes any 16-bit float a whole number.
# A vector is one integer with 64 bits to a dimension, so that one addition sums all dimensions.
_PACKED = struct.Struct(f">{_DIMENSIONS}q")
_ONES = int.from_bytes(_PACKED.pack(*[1] * _DIMENSIONS))
_SIGN_BITS = _ONES << 63
_TOP_BIT = b"0" * 128 + b"1" * 128


class _Model(msgspec.Struct):
    vocab: dict[str, int]


class _TokenizerFile(msgspec.Struct):
    model: _Model


def embed(text: str) -> bytes:
    readable = text[:_LONGEST_TEXT].lower().encode("utf-8", "replace").decode()
    words = _WORD.findall(_SPACE + readable.replace(" ", _SPACE)) if readable else []
    # With this start, a dimension's top bit is set exactly if its sum is above zero.
    total = sum((_vector(token) for word in words for token in _tokens(word)), _SIGN_BITS - _ONES)
    return int(total.to_bytes(_PACKED.size)[::8].translate(_TOP_BIT), 2).to_bytes(_DIMENSIONS // 8)


def closeness(first: bytes, second: bytes) -> float:
    """An estimate of the cosine between two embeddings: 1 for the same meaning, about 0 for unrelated."""
    differing = (int.from_bytes(first) ^ int.from_bytes(second)).bit_count()
    return math.cos(math.pi * differing / (8 * len(first)))


def is_common_word(word: str) -> bool:
    """Whether a lower-case word is frequent enough to be one token. Names are so only with their capital."""
    return len(word) > 3 and len(_tokens(_SPACE + word)) == 1


def load_embedder() -> Embedder:
    """Load the model now, rather than on first need."""
    _vocabulary()
    _weights()
    return embed


@lru_cache(maxsize=4096)
def _tokens(word: str) -> list[int]:
    """Byte-pair encoding: join the neighbours that make the commonest token, until none make one."""
    ids = _vocabulary()

    def rank(pair: tuple[str, str]) -> int:
        joined = pair[0] + pair[1]
        # Ids go by frequency, but for those of runs of spaces, which are joined last.
        return ids.get(joined, _NO_TOKEN) if joined.strip(_SPACE) or joined not in ids else _NO_TOKEN - 1

    parts = list(word)
    ranks = [*map(rank, pairwise(parts))]
    while (best := min(ranks, default=_NO_TOKEN)) < _NO_TOKEN:
        at = ranks.index(best)
        parts[at] += parts.pop(at + 1)
        start = max(at - 1, 0)
        ranks[start : at + 2] = map(rank, pairwise(parts[start : at + 2]))
    spelled = ([part] if part in ids else map("<0x{:02X}>".format, part.encode()) for part in parts)
    return [ids[token] for tokens in spelled for token in tokens]


@lru_cache(maxsize=4096)
def _vector(token: int) -> int:
    row = _ROW.unpack_from(_weights(), token * _ROW.size)
    return (int.from_bytes(_PACKED.pack(*[int(one * _SCALE) for one in row])) ^ _SIGN_BITS) - _SIGN_BITS


@cache
def _vocabulary() -> dict[str, int]:
    path = _folder() / "tokenizers/l2_supercat_tokenizer_config.json"
    return msgspec.json.decode(path.read_bytes(), type=_TokenizerFile).model.vocab


@cache
def _weights() -> memoryview:
    """A safetensors file holds the length of its header, the header, and here a single tensor."""
    with (_folder() / "weights/l2_supercat_256.safetensors").open("rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return memoryview(mapped)[8 + int.from_bytes(mapped[:8], "little") :]


def _folder() -> Path:
    found = find_spec("wordllama")
    if found is None or found.origin is None:
        raise ModuleNotFoundError("the package wordllama, which holds the embedding, is not installed")
    return Path(found.origin).parent
