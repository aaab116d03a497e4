"""A wait is told from time and from what either side says, and a credential from what it has opened."""

import pytest

from tests.judging.script import NOUNS, SERVICES, Script, judge, play

QUIET = "gcc -c shelf.c\ngcc -c kettle.c"
STARTED = "Command running in background with ID: b71. Output is being written to build.log"


def looking(looks, *, every=3, first=None, command="cat build.log", answer=QUIET, **fields):
    s = Script()
    if first:
        s.sh("make all", first, wait=every)
    for _ in range(looks):
        s.sh(command, answer, wait=every, **fields)
    return s.steps


SIGNS = {
    "the call blocks": {"duration": 5, "every": 5.2},
    "the call sleeps": {"command": "sleep 2; cat build.log"},
    "a job was started": {"first": STARTED},
    "a job was submitted": {"first": "Submitted batch job 5121"},
    "a state is passing": {"answer": "web 0/1 ContainerCreating"},
    "the answer says so": {"answer": "Export en cours"},
    "the answer says so in Japanese": {"answer": "状態: 変換中"},
}


@pytest.mark.parametrize("sign", SIGNS)
def test_one_sign_of_a_wait_gives_five_minutes(sign):
    steps = looking(150, **SIGNS[sign])
    verdict = judge(steps)
    assert 300 <= steps[verdict.halt_after - 1].at - steps[0].at <= 360
    assert verdict.replan_at <= 5


@pytest.mark.parametrize("start", ["nohup make all > build.log 2>&1 &", "make all > build.log & echo $!"])
def test_a_job_that_the_shell_put_in_the_background_is_awaited_after_other_work(start):
    s = Script()
    s.sh(start, "4417")
    for noun in NOUNS[:6]:
        s("read", {"path": noun}, s.prose(12))
    for _ in range(40):
        s.sh("cat build.log", QUIET, wait=3)
    assert judge(s.steps).halt_after is None


def test_a_long_wait_leaves_no_debt_for_the_work_after_it():
    s = Script()
    for _ in range(250):
        s.sh("sleep 1; cat build.log", QUIET, wait=1)
    s.sh("sleep 1; cat build.log", "Linked the shelf and the kettle into one program without any warning")
    for _ in range(3):
        s.sh("git status", "On branch main, and the tree is clean")
    assert judge(s.steps).halt_after is None


def test_a_watch_may_rest_once_and_then_look_at_many_things():
    s = Script()
    for _ in range(10):
        for at, service in enumerate(SERVICES):
            s("health", {"service": service}, {"status": "ok"}, wait=0.5 if at else 60)
    assert judge(s.steps).halt_after is None


@pytest.mark.parametrize("answer", [QUIET, {"title": "Deploying"}, "See: Creating a table"])
def test_without_one_the_tenth_look_is_halted(answer):
    assert judge(looking(12, answer=answer)).halt_after == 10


def test_a_job_that_has_ended_is_no_sign():
    s = Script()
    s("output", {"task": 3}, "resized 40 of 120\n(task is running)")
    for _ in range(12):
        s("output", {"task": 3}, "resized 120 of 120\n(task exited with code 0)")
    assert judge(s.steps).halt_after == 11


@pytest.mark.parametrize("shape", [{"every": 20}, {"duration": 5, "every": 6, "first": STARTED}])
def test_a_patient_pace_or_two_signs_last_until_max_wait(shape):
    steps = looking(260, **shape)
    assert judge(steps[:150]).halt_after is None
    verdict = judge(steps, max_wait="20m")
    assert verdict.reason == "endless-wait"
    assert steps[verdict.halt_after - 1].at >= 1200
    assert verdict.halt_after > 100


def test_a_model_that_slows_down_has_answered_the_question():
    s = Script()
    for look in range(60):
        s.sh("cat build.log", QUIET, wait=3 if look < 8 else 30)
    assert judge(s.steps).halt_after is None


def test_every_note_offers_both_ways_out():
    notes = {step.verdict.advice for step in play(looking(150, first=STARTED)) if step.verdict.advice}
    assert notes
    assert all("wait longer" in note and "change course" in note for note in notes)


def test_an_outage_that_is_retried_steadily_is_told_and_gets_five_minutes():
    s = Script()
    for _ in range(120):
        s("get", {}, "Service Unavailable", 503, wait=3)
    verdict = judge(s.steps)
    assert (verdict.replan_at, verdict.halt_after) == (4, 101)


def test_a_batch_on_the_wire_is_asked_about_and_never_halted():
    s = Script()
    for n in range(60):
        s("archive", {"record": n}, "ok")
    played = play(s.steps, max_quiet_steps=20)
    assert [step.number for step in played if step.verdict.advice] == [17, 37, 57]
    assert not played[-1].verdict.halts


@pytest.mark.parametrize(("worked", "halt_after"), [("shop search", None), ("shop keys", 3), ("mail", 3)])
def test_a_key_that_has_just_worked_is_not_dead_because_one_route_refuses_it(worked, halt_after):
    s = Script()
    s(worked, {"q": "urn"}, {"hits": ["urn"]})
    for n in range(4):
        s("shop keys", {"limit": n}, {"message": "The provided API key is invalid."}, 401)
    assert judge(s.steps).halt_after == halt_after
