"""What must hold for any run."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from headway_detectors.verdict import Decision
from tests.judging.cases import noise
from tests.judging.script import NOUNS, Script, cases_in, judge, play

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)
seeds = st.integers(0, 2**32)
sensitivities = st.sampled_from(["patient", "balanced", "strict"])

ANSWERS = [
    ("", 200),
    ("[]", 200),
    ("ok", 200),
    ("42", 200),
    ("The kettle is on the second shelf.\nThe ladle is in the drawer.", 200),
    ('{"items": [{"name": "urn"}, {"name": "yoke"}]}', 200),
    ("Error: unknown column 'weight'", 200),
    ('{"error": "size must be positive"}', 422),
    ("Not Found", 404),
]
QUESTIONS = [{}, {"id": 7}, {"q": "where is the kettle"}, {"q": "where is the kettle kept"}, "ls -l shelf"]
NOISES = [
    lambda s: f"at {s.time()}",
    lambda s: f"at {s.time(form='%H:%M:%S')}",
    lambda s: f"{s.unix()}{s.randint(100, 999)}",
    lambda s: s.uuid(),
    lambda s: f"trace {s.hex(32)}",
    lambda s: f"took {s.uniform(0, 90):.2f}s",
    lambda s: f"({s.randint(1, 5000)} ms)",
    lambda s: f"pid {s.randint(2, 99999)}",
    lambda s: f"<Shelf object at 0x{s.hex(12)}>",
    lambda s: f"\x1b[{s.randint(30, 37)}m*\x1b[0m",
]
WRAPPINGS = [
    json.dumps,
    lambda text: json.dumps({"reply": text}),
    lambda text: json.dumps({"reply": f"Finished.\nOutput:\n{text}"}),
]


@st.composite
def muddled_runs(draw):
    """A few calls and answers in any order and at any pace, so that every detector gets its turn."""
    s = Script(draw(seeds))
    calls = [
        (s.choice("abc"), s.choice(QUESTIONS), s.choice([*ANSWERS, None]))
        for _ in range(draw(st.integers(1, 6)))
    ]
    for _ in range(40):
        tool, arguments, answer = s.choice(calls)
        result, status = answer or (s.choice([s.prose(), f"Error: {s.prose(2)}"]), 200)
        s(f"tool_{tool}", arguments, result, status, wait=s.choice([0.01, 1, 5, 5, 5, 60]))
    return s.steps


def verdicts(steps, **limits):
    return [(step.grade, step.verdict.decision, step.verdict.reason) for step in play(steps, **limits)]


@quick
@given(seeds, st.lists(st.sampled_from(NOISES), min_size=1, max_size=4), st.integers(1, 4), st.booleans())
def test_volatile_noise_never_hides_a_loop(seed, noises, period, as_json):
    def halt_after(noisy):
        s = Script(seed)
        answers = [s.prose(30) for _ in range(period)]
        for n in range(12 * period):
            extra = " ".join(make(s) for make in noises) if noisy else "steady"
            answer = answers[n % period]
            text = json.dumps({"text": answer, "log": extra}) if as_json else f"{answer}\n{extra}"
            s("read", {"shelf": n % period}, text, wait=5)
        return judge(s.steps).halt_after

    assert halt_after(noisy=True) == halt_after(noisy=False) is not None


@quick
@given(seeds, st.lists(st.sampled_from(WRAPPINGS), min_size=1, max_size=3), st.booleans())
def test_wrapping_json_neither_hides_a_loop_nor_makes_one(seed, wrappings, advancing):
    s = Script(seed)
    for n in range(14):
        answer = json.dumps({"shelf": "north", "kettles": n * advancing, "took": s.randint(0, 999)})
        for wrap in wrappings:
            answer = wrap(answer)
        s("count", {}, answer)
    assert (judge(s.steps).halt_after is None) == advancing


@quick
@given(muddled_runs(), st.permutations(["poll", "sleep", "bash", "oracle", "finish", "読む"]))
def test_renaming_the_tools_changes_no_verdict(steps, names):
    """Apart from a verb that tells a read from a write, or that asks for the next thing."""
    renamed = [replace(step, tool=names["abc".index(step.tool[-1])]) for step in steps]
    assert verdicts(renamed) == verdicts(steps)


@quick
@given(muddled_runs())
def test_verdicts_do_not_depend_on_the_key(steps):
    assert play(steps) == play(steps)


def test_the_sample_of_a_long_answer_does_not_depend_on_the_key():
    s = Script()
    lines = [s.prose() for _ in range(1500)]
    for n in range(12):
        s("read", {}, "\n".join([*lines, *NOUNS[:n]]))
    assert play(s.steps) == play(s.steps)


@quick
@given(seeds, sensitivities, st.lists(st.sampled_from(QUESTIONS), min_size=1), st.floats(0, 1))
def test_a_run_whose_every_step_brings_new_content_is_never_halted(seed, sensitivity, questions, failing):
    s = Script(seed)
    for _ in range(60):
        familiar = "The kettle is on the second shelf.\n" * s.randint(0, 3)
        news = " ".join("".join(s.choice("bdgklmnprst") + s.choice("aeiou") for _ in "123") for _ in "1234")
        answer = f"Error: {news}" if s.random() < failing else familiar + news
        s("look", s.choice(questions), answer, wait=s.choice([0.01, 0.5, 5]))
    assert judge(s.steps, sensitivity=sensitivity).halt_after is None


@settings(quick, max_examples=200)
@given(muddled_runs(), sensitivities)
def test_every_halted_loop_was_told_first(steps, sensitivity):
    *earlier, last = play(steps, sensitivity=sensitivity)
    assert not last.verdict.halts or any(step.verdict.decision is Decision.REPLAN for step in earlier)


@quick
@given(seeds, st.sampled_from(QUESTIONS), st.sampled_from(ANSWERS), st.floats(0.2, 13), st.integers(0, 5))
def test_an_exact_loop_is_told_at_call_four_and_halted_at_ten(seed, question, answer, gap, before):
    s = Script(seed)
    for n in range(before):
        s("other", {"n": n}, s.prose(), wait=gap)
    is_a_keystroke = answer[0] in ("", "ok")
    for _ in range(90 if is_a_keystroke else 12):
        s("tool", question, *answer, wait=gap)
    verdict = judge(s.steps)
    assert verdict.replan_at - before == 4
    assert verdict.halt_after - before in (range(80, 83) if is_a_keystroke else [10])


@quick
@given(muddled_runs())
def test_a_stricter_setting_never_halts_later(steps):
    halts = [judge(steps, sensitivity=name).halt_after or 99 for name in ("strict", "balanced", "patient")]
    assert halts == sorted(halts)


@pytest.mark.parametrize("threshold", [2, 3, 8, 20])
@pytest.mark.parametrize("answer", ANSWERS[:6], ids=lambda answer: answer[0][:12])
def test_a_repeat_threshold_is_the_number_of_identical_calls_that_halt(threshold, answer):
    s = Script()
    for _ in range(25):
        s("tool", {"id": 7}, *answer)
    assert judge(s.steps, repeat_threshold=threshold).halt_after == threshold


@quick
@given(seeds, st.sampled_from([0.1, 0.5, 2]), st.sampled_from([1.5, 2, 3]), st.sampled_from([0, 0.5, 1]))
def test_backing_off_is_never_halted(seed, first, factor, least):
    backing_off = Script(seed)
    for n in range(20):
        pause = min(first * factor**n, 60) * backing_off.uniform(least, 1)
        backing_off("get", {}, "Service Unavailable", 503, wait=0.2 + pause)
    assert judge(backing_off.steps).halt_after is None


@settings(quick, max_examples=25)
@given(seeds, st.sampled_from(list(cases_in(noise))))
def test_what_is_learned_of_noise_does_not_depend_on_the_key(seed, case):
    steps = case.steps(seed)
    assert play(steps) == play(steps)


@quick
@given(seeds, st.lists(st.integers(1, 5000), min_size=20, max_size=20), st.booleans())
def test_a_count_that_moves_one_way_is_never_taken_for_noise(seed, strides, falling):
    s, count = Script(seed), 100_000 * falling
    for stride in strides:
        count += -stride if falling else stride
        s("board", {}, f"{noise.PASSAGE}\nBooked {count}, desk {s.randint(1, 999)}, {noise.token(s)}")
    assert judge(s.steps).halt_after is None
