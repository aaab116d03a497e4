"""Entries for a store to keep. A store holds no policy, so they need not come from the judge."""

from hashlib import sha256

from headway_detectors.calls import Classification, Outcome, Transport
from headway_detectors.state.halts import Halt
from headway_detectors.state.run import Entry
from headway_detectors.state.steps import Grade, Step
from headway_detectors.verdict import Decision, Scope, Verdict
from headway_proxy.stores.base import Expiry, StepCounter

IDLE, HALTED, NOTES = 1000, 50_000, 900_000
EXPIRY = Expiry(IDLE, HALTED, NOTES)
WINDOW = 50
STEPS = [StepCounter("steps")]

STOP = Entry(1.0, halts=(Halt(Verdict(Decision.STOP, "repeat", scope=Scope.RUN)),))
TIMED_PAUSE = Entry(1.0, halts=(Halt(Verdict(Decision.PAUSE, "repeat", scope=Scope.RUN, until=31.0)),))
RESUME = Entry(2.0, halts=())


def step(number, name=None):
    mark = sha256(str(name or number).encode()).digest()[:8]
    made = Step(
        number=number,
        attempt=number,
        upstream="api",
        tool="search",
        call=mark,
        question=mark,
        result=mark,
        credential=b"",
        started=float(number),
        ended=number + 0.5,
        classification=Classification(Transport.OK, Outcome.SUCCESS),
        grade=Grade.PROGRESS,
    )
    return Entry(made.ended, step_id=mark, step=made, learned=[mark], window=WINDOW)


async def put(store, *entries, run="job"):
    for entry in entries:
        assert await store.commit(run, lambda state, entry=entry: entry) == entry


def numbers(state):
    return [kept.number for kept in state.lane("wire").steps]
