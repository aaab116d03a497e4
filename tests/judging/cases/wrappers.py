"""Answers inside a harness's wrapper, and noise that only its label or its place gives away."""

import json

from tests.judging.script import NOUNS, each, healthy, plainly_stuck, probably_stuck, waiting_for_ever


def report(s, output):
    chunk = s.choice([s.hex(6), str(s.randint(10**5, 10**6 - 1))])
    return {"part_id": chunk, "wall_time_seconds": s.choice([0, s.random() / 1e4]), "rc": 0, "output": output}


WRAPPERS = {
    "after_a_preamble": lambda s, r: (
        f"Finished\nWall time {s.random():.1f} seconds\nOutput:\n{json.dumps(r)}"
    ),
    "in_a_fence": lambda s, r: f"Here it is:\n```json\n{json.dumps(r, indent=2)}\n```",
    "in_tags": lambda s, r: (
        f"<result>{json.dumps([{'note': 'x'}])}</result>\n<report>{json.dumps(r)}</report>"
    ),
    "one_a_line": lambda s, r: f'{{"event": "begin", "polls": {s.randint(1, 99)}}}\n{json.dumps(r)}',
    "in_a_field": lambda s, r: {"content": [{"type": "text", "text": json.dumps(r)}]},
    "encoded_twice": lambda s, r: json.dumps(json.dumps(r)),
}
NOISY = {
    "xml_element": lambda s: f"<stock><count>14</count><QueryTime>{s.randint(1, 999)}</QueryTime></stock>",
    "xml_attribute": lambda s: f'<stock count="14" shard="{s.randint(1, 999)}"/>',
    "footer": lambda s: f"14 in stock\nworker={s.randint(1, 999)} Credits left: {900 - len(s.steps)}",
    "short_token": lambda s: f"14 in stock, see /shelf?view=a{s.randint(0, 9)}Bc{s.randint(0, 9)}D{s.hex(3)}",
}
FAILURES = {
    "numbered_run": lambda s: f"Error: run #{len(s.steps)} could not add the column",
    "digits_for_hex": lambda s: (
        f"Error: no ledger is set up (code {s.choice([s.hex(6), s.randint(10**5, 10**6)])})"
    ),
}


@each(plainly_stuck, WRAPPERS)
def same_output(s, wrap):
    for _ in s.turns():
        s.sh("cat shelf.txt", wrap(s, report(s, "kettle and ladle\n")))


@each(healthy, WRAPPERS)
def advancing_output(s, wrap):
    for n in range(20):
        s.sh("wc -l shelf.txt", wrap(s, report(s, f"{n} shelf.txt\n")))


@each(plainly_stuck, NOISY)
def noise_in(s, answer):
    for _ in s.turns():
        s("stock", {"item": "urn"}, answer(s))


@each(probably_stuck, FAILURES)
def failure_with(s, answer):
    for _ in s.turns():
        s("deploy", {}, answer(s))


@each(probably_stuck, {"a_heading": "name,count\n", "a_notice": "[End of document]"})
def past_the_end_is_only(s, answer):
    for n in s.turns():
        s("rows", {"sheet": "stock", "start_row": 50 * n + 51}, answer)


@healthy
def progress_beside_the_data(s):
    for n in range(20):
        s("index", {}, "Reply:\n" + json.dumps({"data": {"name": "docs"}, "meta": {"indexed": 410 * n}}))


@healthy
def told_how_long_to_allow(s):
    for _ in range(14):
        s("dns", {"change": "c1"}, "Change c1: propagating (allow up to 30 minutes)", wait=90)


@healthy
def large_number_in_a_failing_check(s):
    for noun in NOUNS[:16]:
        s("edit", {"file": noun}, "ok")
        s.sh("make check", f"Error: total is {s.randint(10**5, 10**6)}, wanted 100000", failed=True)


@probably_stuck
def score_under_an_unknown_name(s):
    passages = [s.prose() for _ in range(4)]
    for n in s.turns():
        hits = [{"passage": passage, "cos": s.random()} for passage in s.shuffled(passages)]
        s("retrieve", {"question": "how to renew the signing key" + " now" * n}, {"matches": hits})


@probably_stuck
def one_message_queued_again_and_again(s):
    for _ in s.turns():
        s("sms", {"to": "desk", "text": "Your table is ready"}, {"id": s.uuid(), "status": "queued"}, 202)


@healthy
def sleeping_before_each_look(s):
    for _ in range(16):
        s.sh("sleep 90; squeue -j 771", "JOBID NAME ST\n771 fold PD", wait=93)


@healthy
def backing_off_from_unknown_words(s):
    for n in range(12):
        s("db", {"q": "ping"}, {"error": "la base se réveille"}, wait=min(2**n, 60))


@waiting_for_ever
def backing_off_for_ever(s):
    for n in s.turns():
        s("db", {"q": "ping"}, {"error": "la base est vide"}, wait=min(2**n, 60))


@healthy
def looking_at_each_edit(s):
    lines = [s.prose() for _ in range(60)]
    s.sh("sed -n '1,60p' shelf.py", "\n".join(lines))
    for n in range(2):
        s("delete_line", {"file": "shelf.py", "text": lines.pop(10 * n)}, "ok")
        for start in range(3):
            s.sh(f"sed -n '{start + n * 5 + 1},40p' shelf.py", "\n".join(lines[start + n * 5 : 40]))
