"""A pool of workers and a service, in simulated time, with the judge between them."""

import heapq
import json
from collections import Counter
from itertools import count

from headway_detectors.calls import Call, Result
from headway_detectors.features.observation import Observer
from headway_detectors.features.sketches import Fingerprinter
from headway_detectors.judging.commands import CallPolicy, Reservation
from headway_detectors.judging.local_run import LocalRun
from headway_detectors.limits import Limits
from tests.judging.script import Script

QUICK = 0.005  # Refusals come at once, so they seldom overlap. Real work is slower.
DOWN = 503, {"error": "service unavailable"}, QUICK
TIMED_OUT = 504, {"error": "upstream timed out"}, 2.0
THROTTLED = 429, {"error": "Rate limit reached. Try again in 2 seconds."}, QUICK
EXPIRED = 401, {"error": "invalid_token", "error_description": "The access token expired"}, QUICK


class Pool(Script):
    """A worker is a generator. It yields a pause or a call, and is sent the call's status."""

    def __init__(self, seed=0, *, inferred=False, **limits):
        super().__init__(seed)
        self.run, self.policy = LocalRun(), CallPolicy(limits=Limits(**limits), inferred=inferred)
        self.statuses, self.verdicts = Counter(), []
        self._prints = Fingerprinter(b"key", "job")

    @property
    def halt(self):
        return next((verdict for verdict in self.verdicts if verdict.halts), None)

    def fetch(self, item, token="old"):
        return Call("fetch", {"item": item}, "api", f"Bearer {token}")

    def found(self, slowness=1.0):
        return 200, {"text": self.prose(20)}, slowness * self.uniform(0.05, 0.3)

    def work(self, workers, service):
        """`service` gives a call's status, body and duration. It ends at the first halt."""
        order = count()
        due = [(self.now, next(order), self._judged(worker, service)) for worker in workers]
        while due and not (self.verdicts and self.verdicts[-1].halts):
            self.now, _, worker = heapq.heappop(due)
            if (pause := next(worker, None)) is not None:
                heapq.heappush(due, (self.now + pause, next(order), worker))
        return self

    def _judged(self, worker, service):
        status = None
        while True:
            try:
                act = worker.send(status)
            except StopIteration:
                return
            if not isinstance(act, Call):
                yield act
                continue
            observer = Observer(act, self._prints, self.now)
            reservation = self.run.admit(observer.intent, self.policy)
            assert isinstance(reservation, Reservation)
            status, body, duration = service(act)
            yield duration
            seen = observer.observe(Result(json.dumps(body), status=status), self.now)
            self.verdicts.append(self.run.judge(seen, self.policy, reservation).verdict)
            self.statuses[status] += 1
            yield 0.0005
