"""Noise that no mask knows, and the news that looks most like it."""

import math
import string

from tests.judging.cases.rephrasing import ASKINGS
from tests.judging.script import NOUNS, SERVICES, each, healthy, plainly_stuck, probably_stuck

PASSAGE = "The ferry leaves from the north pier.\nBicycles travel free."


def token(s, length=7):
    return "".join(s.choices(string.ascii_letters + string.digits, k=length))


@each(
    probably_stuck,
    {
        "trailer": lambda s: f"{PASSAGE}\n-- desk {s.randint(1, 90)}, toll {s.uniform(1, 9):.2f}",
        "token": lambda s: f"[{token(s)}]\n{PASSAGE}",
        "nested": lambda s: {"page": PASSAGE, "gateway": {"pressure": round(s.random(), 2)}},
        "flat": lambda s: {"says": "The ferry leaves from the north pier.", "docket": s.randint(1, 9999)},
        "markup": lambda s: f"<p>{PASSAGE}</p>\n<!-- {token(s, 6)} -->",
        "japanese": lambda s: f"フェリーは北の桟橋から出発します。\n受付 {s.randint(1, 9999)}",
    },
)
def unknown_noise(s, answer):
    for _ in s.turns():
        s("lookup", {"topic": "ferry"}, answer(s))


@probably_stuck
def unknown_noise_and_a_drifting_comment(s):
    for noun in NOUNS[:24]:
        s.sh(f"cat ferry.txt  # {noun}", f"{PASSAGE}\n(sandbox {token(s)})")


@probably_stuck
def cycle_in_a_noisy_envelope(s):
    for n in s.turns():
        s("stock", {"bin": n % 5}, {"item": {"name": NOUNS[n % 5]}, "via": {"hop": s.randint(1, 9999)}})


@probably_stuck
def flipping_with_noisy_failures(s):
    for n in s.turns():
        s("set", {"mode": ["fast", "safe"][n % 2]}, "Saved.")
        fault = ["checksum differs", "too slow"][n % 2]
        s.sh("verify", f"Error: {fault}\nsee /var/spool/v-{s.randint(1, 9999)}.txt", failed=True)


@each(probably_stuck, {"token": token, "number": lambda s: s.randint(1000, 99999)})
def stamped_failure_of_any_call(s, stamp):
    for n in s.turns():
        s("chart", {"days": 20 + n}, {"error": "The warehouse is not set up", "slip": stamp(s)})


@each(
    healthy,
    {
        "count": lambda s, n: 40 + 7 * n,
        "doubling": lambda s, n: 2**n,
        "drain_with_setbacks": lambda s, n: 900 - 28 * n + s.randint(-40, 40),
        "filling_then_draining": lambda s, n: round(900 * 0.8 ** abs(n - 5.3), 1),
        "wave": lambda s, n: round(5000 + 4500 * math.sin(n / 2)),
        "price": lambda s, n: f"{s.uniform(99, 103):.2f}",
        "slow_count_beside_noise": lambda s, n: f"{n // 4} (desk {s.randint(1, 999)})",
    },
)
def watched_beside_a_passage(s, value):
    for n in range(30):
        s("board", {}, f"{PASSAGE}\nBooked: {value(s, n)}")


@healthy
def wild_value_watched_at_a_patient_pace(s):
    for _ in range(30):
        s("board", {}, f"{PASSAGE}\nGusts: {s.randint(1, 90)}", wait=20)


@healthy
def wild_value_of_an_unfinished_job(s):
    for _ in range(30):
        s("board", {}, f"The crossing is still under way.\nKnots: {s.randint(1, 30)}")


@each(
    healthy,
    {
        "die": lambda s: f"You throw the die and it shows {s.randint(1, 100)}.",
        "gauge": lambda s: {
            "host": "alpha",
            "zone": "west",
            "tier": "web",
            "role": "main",
            "cpu": s.random(),
        },
        "voucher": lambda s: {"voucher": token(s)},
        "table": lambda s: "\n".join(f"{name} {s.randint(1, 900)}" for name in SERVICES),
    },
)
def value_that_is_the_answer(s, answer):
    for _ in range(30):
        s("sample", {}, answer(s))


@each(
    healthy,
    {
        "benchmark": lambda s: (
            f"Warmed up and measured the parser on the sample.\n{s.randint(700, 1300)} ops"
        ),
        "simulation": lambda s: {"about": "One season of the harbour model", "ships": s.randint(1, 400)},
    },
)
def sampled_beside_steady_words(s, answer):
    for _ in range(30):
        s("trial", {}, answer(s))


@healthy
def gauges_read_in_turn(s):
    for n in range(60):
        s("gauge", {"of": SERVICES[n % 3]}, {"of": SERVICES[n % 3], "use": {"cpu": s.randint(1, 99)}})


@healthy
def queue_of_numbered_items(s):
    for _ in range(30):
        s("next", {}, f"Here is the next parcel on the belt.\nLabel {s.randint(1, 99999)}")
        s("done", {}, "Marked as done.")


@healthy
def wild_score_after_each_change(s):
    for n in range(30):
        s("set", {"width": 10 + n}, "Saved.")
        s("measure", {}, f"The trial ran to its end on the full sample.\nScore {s.randint(1, 900)}")


@healthy
def submissions_that_fail_other_tests(s):
    for n in s.shuffled(range(1, 25)):
        s("submit", {"code": s.prose(9)}, f"Error: wrong answer on test {n}", is_error=True)


@each(
    healthy,
    {
        "text": lambda s: f"Error: wrong answer: expected 5000, got {s.randint(1000, 9999)}",
        "record": lambda s: {"error": f"The totals differ by {s.randint(1000, 9999)} cents"},
    },
)
def submissions_that_miss_by_other_amounts(s, failure):
    for _ in range(24):
        s("submit", {"code": s.prose(9)}, failure(s), is_error=True)


@healthy
def one_check_that_fails_otherwise_for_each_fixture(s):
    for rows in s.sample(range(1, 90), 30):
        s.sh("./next_fixture", f"Loaded the {s.prose(4)}\nfrom the {s.prose(3)}")
        s.sh("./check", f"Error: {rows} rows differ", failed=True)


@healthy
def gauge_that_returns_to_old_readings(s):
    for n in range(40):
        s("berths", {}, {"free": [3, 4, 2, 4, 3, 5][n % 6]}, wait=20)


FAREWELLS = (
    ["Thanks a lot for your help today!", "Thank you for your help today!", "Thanks for all your help!"],
    ["You are welcome, goodbye for now.", "You are most welcome, goodbye.", "You are welcome. Goodbye!"],
)


@each(
    probably_stuck,
    {
        "wide": lambda s, who, text: {"by": who, "turn": len(s.steps), "text": text, "final": False},
        "deep": lambda s, who, text: {"message": {"by": who, "text": text}, "used": s.randint(20, 90)},
        "named": lambda s, who, text: f"{who}: {text}",
    },
)
def farewells_in_an_envelope(s, wrap):
    heard = "The notice is approved."
    for n in s.turns():
        who, text = ["author", "editor"][n % 2], s.choice(FAREWELLS[n % 2])
        s("talk", {"to": who, "message": heard}, wrap(s, who, text))
        heard = text


@healthy
def like_requests_with_a_stock_sentence_and_new_figures(s):
    for asking in 2 * ASKINGS:
        figures = {"waiting": s.randint(1, 999), "desks": s.randint(1, 99), "open": True}
        s("desk", {"q": asking}, {"note": "Here are the latest figures.", **figures})


@healthy
def earlier_answers_filed_one_by_one(s):
    lines = [f"The {s.prose(5)} are ready." for _ in range(20)]
    for n, line in enumerate(lines):
        s("draft", {"topic": f"shelf number {n}"}, line)
    for line in lines:
        s("file", {"text": line}, {"note": "Your text was saved.", "ok": True, "kept": True, "box": "main"})


@plainly_stuck
def answer_dated_by_a_past_participle(s):
    for _ in s.turns():
        s("lookup", {"topic": "boats"}, {"text": "The ferry leaves at 6.", "retrieved": s.time()})


@probably_stuck
def empty_pages_after_fresh_cursors(s):
    for _ in s.turns():
        s("feed", {"after": token(s, 24)}, {"items": []})


@healthy
def empty_days_one_after_another(s):
    for day in range(1, 25):
        s("feed", {"after": f"2032-05-{day:02}"}, {"items": []})
