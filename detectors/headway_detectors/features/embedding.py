"""A coarse, offline measure of meaning: the signs of WordLlama's 256 static dimensions."""

import math
from collections.abc import Callable
from functools import cache

Embedder = Callable[[str], bytes]

_LONGEST_TEXT = 1000


def embed(text: str) -> bytes:
    return load_embedder()(text)


@cache
def load_embedder() -> Embedder:
    """Load the model. That takes a tenth or two of a second, so a server does it before it listens."""
    from importlib.metadata import distribution

    import numpy as np
    from safetensors import safe_open

    # Only the package's data is used: importing it would configure logging, and its loader goes online.
    locate = distribution("wordllama").locate_file
    weights = str(locate("wordllama/weights/l2_supercat_256.safetensors"))
    with safe_open(weights, "np") as tensors:
        rows, columns = tensors.get_slice("embedding.weight").get_shape()
    # The only tensor ends the file. Mapping it saves a copy, and lets workers share it.
    vectors = np.asarray(np.memmap(weights, np.float16, "r"))[-rows * columns :].reshape(rows, columns)
    vectors[:, 0].max()  # Touches every page, so that no call waits for the disk.
    tokenize = _load_tokenizer()

    def embed_text(text: str) -> bytes:
        readable = text[:_LONGEST_TEXT].lower().encode("utf-8", "replace").decode()
        return np.packbits(vectors[tokenize(readable)].sum(axis=0, dtype=np.float32) > 0).tobytes()

    return embed_text


@cache
def _load_tokenizer() -> Callable[[str], list[int]]:
    from importlib.metadata import distribution

    from tokenizers import Tokenizer

    path = distribution("wordllama").locate_file("wordllama/tokenizers/l2_supercat_tokenizer_config.json")
    tokenizer = Tokenizer.from_file(str(path)).compile()
    return lambda text: tokenizer.encode(text, add_special_tokens=False).ids


def is_common_word(word: str) -> bool:
    """Whether a lower-case word is frequent enough to be one token. Names are so only with their capital."""
    return len(word) > 3 and len(_load_tokenizer()(word)) == 1


def closeness(first: bytes, second: bytes) -> float:
    """An estimate of the cosine between two embeddings: 1 for the same meaning, about 0 for unrelated."""
    differing = (int.from_bytes(first) ^ int.from_bytes(second)).bit_count()
    return math.cos(math.pi * differing / (8 * len(first)))
