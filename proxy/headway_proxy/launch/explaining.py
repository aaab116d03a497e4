"""The calls behind a halt, for the person at the terminal."""

from collections.abc import Iterator, Sequence

from headway_detectors.state.steps import Grade
from headway_detectors.verdict import Verdict
from headway_proxy.engine.events import RunEvent
from headway_proxy.stores.cache import Lru

_MOST_STEPS, _MOST_HALTS, _MOST_SHOWN = 128, 64, 3


class LoopingCalls:
    """A consumer of events. Its redacted excerpts stay in this process's memory."""

    def __init__(self, run_id: str) -> None:
        self._run_id = run_id
        self._steps: Lru[tuple[str, int], tuple[bytes, str]] = Lru(_MOST_STEPS)
        self._halts: Lru[Verdict, list[str]] = Lru(_MOST_HALTS)

    def __call__(self, events: Sequence[RunEvent]) -> None:
        for event in events:
            step, lane = event.entry.step, event.entry.lane
            if not (step and event.content) or event.run_id != self._run_id:
                continue
            # Redacting takes time, which a healthy step must not cost.
            if step.grade is not Grade.PROGRESS or step.waste or step.classification.failed or event.raised:
                self._steps.put((lane, step.number), (step.call, f"{step.tool} {event.content.excerpt()}"))
            for finding in event.raised:
                cited = (self._steps.get((lane, number)) for number in finding.verdict.evidence)
                self._halts.put(finding.verdict, list(dict(filter(None, cited)).values()))

    def behind(self, verdict: Verdict) -> Iterator[str]:
        calls = self._halts.get(verdict) or []
        yield from (f"  {call}" for call in calls[-_MOST_SHOWN:])
        if len(calls) > _MOST_SHOWN:
            yield f"  and {len(calls) - _MOST_SHOWN} more"
