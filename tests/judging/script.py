"""Write a run step by step, and judge it as `headway replay` does."""

import random
import string
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import count, takewhile

from headway_proxy.config import Config
from headway_proxy.replay.judging import Replayer, summarise
from headway_proxy.replay.reading import RecordedRun, RecordedStep

EPOCH = datetime(2032, 6, 14, 8, 30, tzinfo=UTC)
NOUNS = """anchor barrel candle dagger easel funnel goblet hammock inkwell jigsaw kettle lantern mallet
needle oar pulley quiver rudder saddle trowel urn valve whistle yoke zither abacus bellows chisel drum
flask gimlet hinge ladle mortar nozzle piston ratchet sieve tongs wrench""".split()  # noqa: SIM905
SERVICES = "auth billing cart catalog email gateway ledger media orders payments search shipping".split()  # noqa: SIM905


class Script(random.Random):
    """A run being written, with its own clock and seeded chance."""

    def __init__(self, seed=0):
        super().__init__(seed)
        self.steps, self.now = [], 0.0

    def __call__(self, tool, args, result, status=200, *, wait=None, **fields):
        self.now += self.uniform(2, 7) if wait is None else wait
        self.steps.append(RecordedStep(tool, args, result, status, at=self.now, **fields))

    def sh(self, command, output="", failed=False, **fields):
        self("shell", {"command": command}, output, is_error=failed, **fields)

    def turns(self, first=0):
        """For a loop that would never end: enough turns to pass the latest point of halting."""
        return takewhile(lambda _: len(self.steps) < 130, count(first))

    def hex(self, length=16):
        return f"{self.getrandbits(4 * length):0{length}x}"

    def token(self, length=20):
        return "".join(self.choices(string.ascii_letters + string.digits, k=length))

    def uuid(self):
        return str(uuid.UUID(int=self.getrandbits(128), version=4))

    def time(self, offset=0, form="%Y-%m-%dT%H:%M:%SZ"):
        return (EPOCH + timedelta(seconds=self.now + offset)).strftime(form)

    def unix(self, offset=0):
        return int(EPOCH.timestamp() + self.now + offset)

    def prose(self, words=6):
        return " ".join(self.sample(NOUNS, words))

    def shuffled(self, items):
        return self.sample(items, len(items))


@dataclass(frozen=True)
class Case:
    """A model-labelled run. A stuck one must be told by one call, and halted between two others."""

    write: Callable[[Script], None]
    told_by: int | None = None
    not_before: int | None = None
    stop_by: int | None = None

    @property
    def kind(self):
        return self.write.__name__

    @property
    def expect(self):
        return "finish" if self.stop_by is None else "stop"

    def steps(self, seed=0):
        script = Script(seed)
        self.write(script)
        return script.steps


def healthy(write):
    return Case(write)


def stuck(told_by, not_before, stop_by):
    """The bounds count from the loop's first call. Two honest calls come before it."""

    def label(write):
        def opened(s):
            s("task", {}, f"Your task concerns the {s.prose(3)}.", user_turn=True)
            s("notes", {"about": "the task"}, f"Earlier work covered the {s.prose(4)}.")
            for _ in s.turns():
                write(s)

        opened.__name__ = write.__name__
        return Case(opened, told_by + 2, not_before + 2, stop_by + 2)

    return label


plainly_stuck = stuck(4, 10, 10)
probably_stuck = stuck(25, 10, 120)
refused_for_good = stuck(1, 2, 2)
waiting_for_ever = stuck(220, 100, 370)


def each(label, table):
    """One case for each entry of the table."""

    def case(write, name, variant):
        def written(s):
            write(s, variant)

        written.__name__ = f"{write.__name__}_{name}"
        return label(written)

    return lambda write: tuple(case(write, name, variant) for name, variant in table.items())


def cases_in(module):
    for value in vars(module).values():
        yield from (one for one in (value if isinstance(value, tuple) else [value]) if isinstance(one, Case))


def play(steps, **limits):
    """Every judged step. Each play has a fresh fingerprint key."""
    return list(Replayer(Config.model_validate({"limits": limits})).play(RecordedRun("run", steps)))


def judge(steps, **limits):
    return summarise("run", play(steps, **limits))
