"""What keeps a call's work and a run's state small must not change what the judge knows."""

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headway_detectors.calls import Call, Classification, Outcome, Result, Transport
from headway_detectors.features.arguments import read_arguments
from headway_detectors.features.observation import WIRE, Observer
from headway_detectors.features.sketches import Fingerprinter
from headway_detectors.judging.commands import RelayedStep, Reservation
from headway_detectors.judging.decide import decide
from headway_detectors.state.run import RunState
from headway_detectors.state.steps import Grade, Lane, Step
from tests.judging.script import Script, play

CHAPTER = "".join(chr(0x4E00 + n * n % 5003) if n % 40 else "\n" for n in range(60_000))


def read(arguments):
    return read_arguments(arguments, frozenset(), 0.0)


@pytest.mark.parametrize("parts", [1, 10, 400])
def test_a_bounded_part_of_large_arguments_is_analysed(parts):
    arguments = read({f"part{n}": CHAPTER for n in range(parts)})
    assert sum(len(value) for _, value in arguments.asked) < 35_000
    assert arguments.sent.count(CHAPTER) == parts


@pytest.mark.parametrize("place", [10, 30_000, 59_999])
def test_a_change_anywhere_in_a_large_value_makes_a_new_question(place):
    edited = f"{CHAPTER[:place]}改{CHAPTER[place + 1 :]}"
    assert read({"text": edited}).asked != read({"text": CHAPTER}).asked


def test_the_order_of_large_arguments_makes_no_difference():
    arguments = {"old": CHAPTER[:9000], "new": CHAPTER, "path": "book.md"}
    assert read(arguments).asked == read(dict(reversed(arguments.items()))).asked


def test_a_wide_object_is_one_value_whatever_the_order_of_its_keys():
    table = {f"key{n}": n for n in range(5000)}
    assert len(read(table).asked) == 1
    assert read(table).sent == read(dict(reversed(table.items()))).sent
    assert read(table).asked != read({**table, "key4999": 0}).asked


@pytest.mark.parametrize(("grows", "halts"), [(True, False), (False, True)])
def test_a_large_file_may_be_written_again_only_if_it_changes(grows, halts):
    script = Script()
    for number in range(12):
        script("write", {"path": "book.md", "text": CHAPTER + CHAPTER[: 50 * number * grows]}, "Saved.")
    assert any(step.verdict.halts for step in play(script.steps)) is halts


def step_numbered(number, tool):
    reading = Classification(Transport.OK, Outcome.SUCCESS, summary=f"{number} lines")
    return Step(
        number, number, "api", tool, b"c", b"q", b"r", b"", number, number + 0.5, reading, Grade.QUIET
    )


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(1, 40), st.integers(1, 60), st.booleans()), max_size=4), st.booleans())
def test_a_window_holds_the_latest_steps_however_they_are_packed(stretches, has_odd_names):
    lane, expected, widest = Lane(), [], 0
    for window, length, is_cleared in stretches:
        widest = max(widest, window)
        for _ in range(length):
            number = lane.count + 1
            step = step_numbered(number, "\ud800" if has_odd_names and number % 29 == 0 else "find")
            lane.append(step, window)
            expected = [*expected, step][-widest:]
            assert lane.steps == expected
            assert lane.latest[-1] == step
        if not has_odd_names:
            lane = msgspec.msgpack.decode(msgspec.msgpack.encode(lane), type=Lane)
        if is_cleared:
            lane.clear_window()
            expected = []
        assert lane.steps == expected


@pytest.mark.parametrize("failing", [False, True])
def test_sketches_leave_a_long_runs_state_small(failing):
    s, run = Script(), RunState()
    prints = Fingerprinter(b"key", "run")
    for n in range(1, 1001):
        lines = [f"{s.prose(3)} {s.randint(1, 9999)} {s.randint(1, 9999)}" for _ in range(6)]
        result = Result("\n".join(["Error: no room" if failing else "Shelves", *lines]), is_error=failing)
        seen = Observer(Call("look", {"at": "the shelves"}), prints, 5.0 * n).observe(result, 5.0 * n + 1)
        run.apply(decide(run, RelayedStep(seen, n.to_bytes(6), Reservation(n))))
        assert n < 3 or run.lane(WIRE).latest[-1].sketch
        assert n % 10 or len(msgspec.msgpack.encode(run)) < 82_000  # With the evidence of its halt.
