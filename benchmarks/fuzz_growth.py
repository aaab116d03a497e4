"""Show how the CPU time of masking and parsing grows with adversarial input. It exits with 1 if not linearly.

    python -m benchmarks.fuzz_growth [runs|near-matches|crowds]...

Sizes double until a job takes a while or reaches 1 MB. Growth is the exponent over the last two doublings:
1 is linear, 2 is quadratic. Near-matches of each expression are tried on the expression alone, and those that
are slow there go through every parser, since a caller may anchor an expression or bound its input.
"""

import argparse
import gc
import math
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from benchmarks.fuzz_shapes import CARRIERS, RUNS, Pump, crowds, near_matches, patterns

Job = Callable[[int], Callable[[], object]]

_SMALLEST, _LARGEST = 2048, 1 << 20
_LINEAR = 1.4  # Caches and the allocator keep a linear job from measuring exactly 1.
_TOO_QUICK = 0.005  # Seconds. Below this the exponent is noise.


class Growth(NamedTuple):
    exponent: float
    size: int
    seconds: float

    @property
    def is_linear(self) -> bool:
        return self.exponent <= _LINEAR


def _seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return max(time.process_time() - started, 1e-6)


def _measured(job: Job, enough: float, largest: int, tries: int) -> Growth:
    size, times = _SMALLEST // 2, list[float]()
    while len(times) < 3 or (size < largest and times[-1] < enough):
        size *= 2
        work = job(size)
        times.append(min(_seconds(work) for _ in range(tries)))
    return Growth(math.log(times[-1] / times[-3], 4) if times[-1] > _TOO_QUICK else 0, size, times[-1])


def growth_of(job: Job, enough: float, largest: int = _LARGEST) -> Growth:
    """A suspect is measured again, further and with more care."""
    first = _measured(job, enough, largest, 1)
    return first if first.is_linear else _measured(job, max(enough, 0.2), _LARGEST, 2)


def _carried(pump: Pump) -> Iterator[tuple[str, Growth]]:
    for place, carry in CARRIERS.items():

        def job(size: int, carry: Callable[[str], object] = carry) -> Callable[[], object]:
            return partial(carry, pump(size))

        yield f"{pump.head!a} + {pump.unit!a} * n in {place}", growth_of(job, 0.02, 1 << 17)


def _runs() -> Iterator[tuple[str, Growth]]:
    for pump in RUNS:
        yield from _carried(pump)


def _near_matches() -> Iterator[tuple[str, Growth]]:
    slow: dict[Pump, str] = {}
    found = list(patterns())
    for name, pattern in found:
        for pump in near_matches(pattern):

            def job(size: int, pump: Pump = pump, pattern: Any = pattern) -> Callable[[], object]:
                return partial(
                    pattern.findall, pump(size).encode() if isinstance(pattern.pattern, bytes) else pump(size)
                )

            if not _measured(job, 0.02, 1 << 14, 1).is_linear:
                slow.setdefault(pump, name)
    print(f"{len(found)} expressions; slow if unbounded: {', '.join(dict.fromkeys(slow.values()))}")
    for pump, name in slow.items():
        yield from ((f"{name}: {case}", growth) for case, growth in _carried(pump))


def _crowds() -> Iterator[tuple[str, Growth]]:
    return ((name, growth_of(job, 0.3)) for name, job in crowds())


def main() -> int:
    groups = {"runs": _runs, "near-matches": _near_matches, "crowds": _crowds}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("groups", nargs="*", metavar="GROUP")
    chosen = parser.parse_args().groups or list(groups)
    if not set(chosen) <= set(groups):
        parser.error(f"the groups are {', '.join(groups)}")
    gc.disable()  # A full collection falls on whichever job happens to be running.
    is_linear = True
    for group in chosen:
        cases = {}
        for case, growth in groups[group]():
            cases[case] = growth
            gc.collect(0)
            if not growth.is_linear:
                is_linear = False
                print(
                    f"  growth {growth.exponent:.1f}, {growth.seconds:.2f} s at {growth.size} bytes: {case}",
                    flush=True,
                )
        if cases:
            case, dearest = max(cases.items(), key=lambda each: each[1].seconds / each[1].size)
            steepest = max(one.exponent for one in cases.values())
            print(
                f"{group}: {len(cases)} cases, steepest growth {steepest:.2f},"
                f" dearest {dearest.seconds / dearest.size * 1e6:.1f} s/MB ({case})",
                flush=True,
            )
    return 0 if is_linear else 1


if __name__ == "__main__":
    sys.exit(main())
