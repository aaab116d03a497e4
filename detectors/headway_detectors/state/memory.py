"""What a run has already seen."""

from collections.abc import Iterable

from msgspec import Struct, field

_BUCKETS = 32


def _empty_buckets() -> list[bytes]:
    return [b""] * _BUCKETS


class Memory(Struct, array_like=True, gc=False):
    """An exact, bounded set of fingerprints. Forgetting can only make something look new.

    It keeps two generations and drops the older when the younger fills. What is evicted therefore depends
    on order alone, never on the fingerprints' values. Buckets are packed bytes: a tenth the size of a set.
    """

    generation_size: int
    young: list[bytes] = field(default_factory=_empty_buckets)
    old: list[bytes] = field(default_factory=_empty_buckets)
    young_count: int = 0

    def __contains__(self, fingerprint: bytes) -> bool:
        bucket = fingerprint[0] % _BUCKETS
        # On bytes, `in` first tries to read its operand as a number, and is slower than `find`.
        return self.young[bucket].find(fingerprint) >= 0 or self.old[bucket].find(fingerprint) >= 0

    def add(self, fingerprints: Iterable[bytes]) -> None:
        young, count = self.young, self.young_count
        for fingerprint in fingerprints:
            bucket = fingerprint[0] % _BUCKETS
            if (known := young[bucket]).find(fingerprint) < 0:
                young[bucket] = known + fingerprint
                count += 1
        if count >= self.generation_size:
            self.young, self.old, count = _empty_buckets(), young, 0
        self.young_count = count
