"""Join the parts that `--record-bodies` writes into runs."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from headway_proxy.replay.reading import RecordedPart, RecordedRun


def joined(parts: Iterable[RecordedPart]) -> Iterator[RecordedRun]:
    """The wire and each conversation are runs of their own, since one call may be seen in both."""
    runs: dict[tuple[str | int, float, str], RecordedRun] = {}
    cleared: set[tuple[str | int, float, str]] = set()
    for part in sorted(parts, key=lambda part: part.headway.order):
        cleared.update((part.id, part.headway.began, lane) for lane in part.headway.cleared)
        key = (part.id, part.headway.began, part.headway.lane)
        for step in part.steps:
            run = runs.setdefault(key, RecordedRun(part.id, []))
            run.steps.append(replace(step, user_turn=True) if key in cleared else step)
            cleared.discard(key)
    return iter(runs.values())
