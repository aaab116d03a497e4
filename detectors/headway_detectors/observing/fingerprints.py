"""Keyed fingerprints: equal for equal text within one run, and meaningless without the secret."""

from collections.abc import Iterable
from hashlib import blake2s

from siphashc import siphash

FINGERPRINT_BYTES = 6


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
