"""Honest runs of the kinds that users of other guards have reported as killed."""

import base64

from tests.judging.script import NOUNS, healthy


@healthy
def poll_progress(s):
    for done in range(0, 100, 3):
        s("job", {"id": "enc-7"}, f"Encoding: {done}% complete, about {100 - done} s left", wait=3)
    s("job", {"id": "enc-7"}, "Finished: film.mp4")


@healthy
def poll_unchanged(s):
    s("create_cluster", {"name": "staging"}, "Requested. This usually takes 20 to 25 minutes.")
    for _ in range(22):
        s("describe", {"name": "staging"}, {"cluster": {"name": "staging", "status": "CREATING"}}, wait=60)
    s("describe", {"name": "staging"}, {"cluster": {"name": "staging", "status": "ACTIVE"}}, wait=60)


@healthy
def pagination(s):
    cursor = None
    for _ in range(40):
        rows = [{"id": s.uuid(), "at": s.time(-s.randint(1, 10**7)), "kind": "login"} for _ in range(5)]
        asked, cursor = cursor, s.hex(24)
        s("events", {"after": asked}, {"events": rows, "next": cursor})


@healthy
def batch_same_ok(s):
    for n in range(90):
        s("archive", {"thread": 48200 + n}, "", 204)


@healthy
def fix_and_retest(s):
    for left, noun in zip(range(14, 0, -1), NOUNS, strict=False):
        s.sh("npm test", f"FAIL {noun}.spec.js\nTests: {left} failed, {30 - left} passed", failed=True)
        s("patch", {"file": f"{noun}.js", "with": s.prose()}, "Applied.")
    s.sh("npm test", "Tests: 30 passed")


@healthy
def change_then_verify(s):
    for noun in NOUNS[:30]:
        s("write", {"path": f"{noun}.rs", "text": s.prose()}, "ok")
        s.sh("cargo check", f"Finished dev profile in {s.uniform(0.4, 3):.2f}s")


@healthy
def chunked_read(s):
    for n in range(40):
        s.sh(f"xxd -p -s {n * 32} -l 32 firmware.bin", s.hex(64))
    for n in range(40):
        s("read", {"file": "logo.png", "chunk": n}, base64.b64encode(s.randbytes(90)).decode())


@healthy
def repeat_ui_action(s):
    for month in ("March", "April", "May", "June", "July", "August", "September"):
        for _ in range(4):
            s("click", {"on": "next week"}, "Clicked.")
        s("snapshot", {}, f"Calendar\n{month} 2032\nToday | Back | Next")


@healthy
def same_call_new_data(s):
    for n in range(40):
        s("receive", {}, {"id": s.uuid(), "body": {"order": 7000 + n * 3, "action": "ship"}})
        s("ack", {}, "OK")


@healthy
def parallel_failures(s):
    for n, noun in enumerate(NOUNS[:16]):
        s("price", {"item": noun}, {"error": "currency is required"}, 422, wait=0.004 if n else 5)
    for n, noun in enumerate(NOUNS[:16]):
        s("price", {"item": noun, "currency": "NOK"}, {"price": s.randint(5, 90)}, wait=0.004 if n else 5)


@healthy
def recurring_reference(s):
    for noun in NOUNS[:25]:
        s("read", {"path": "STYLE.md"}, "Use short sentences.\nPrefer the active voice.")
        s("read", {"path": f"{noun}.md"}, s.prose(12))
        s.sh("git status --short")


@healthy
def user_asks_again(s):
    for _ in range(25):
        s("oven", {}, {"ready": False, "target": 220}, user_turn=True, wait=20)


@healthy
def transient_recovery(s):
    for noun in NOUNS[:10]:
        for attempt in range(s.randint(1, 4)):
            s("fetch", {"page": noun}, "Service Unavailable", s.choice([502, 503]), wait=2 ** (attempt + 1))
        s("fetch", {"page": noun}, s.prose(), wait=30)


@healthy
def rate_limit_honoured(s):
    for noun in NOUNS[:14]:
        s("geocode", {"place": noun}, "Quota exceeded for this minute.", 429, headers={"Retry-After": 20})
        s("geocode", {"place": noun}, "Quota exceeded.", 429, headers={"Retry-After": 8}, wait=21)
        s("geocode", {"place": noun}, {"lat": s.uniform(-60, 60), "lon": s.uniform(-90, 90)}, wait=9)


@healthy
def many_empty_lookups(s):
    for noun in NOUNS[:30]:
        s("advisories", {"package": noun, "registry": "npm"}, {"advisories": [], "total": 0})


@healthy
def not_found_sweep(s):
    for n in range(40):
        s("head", {"key": f"backups/2032-05/part-{n:03}.tar"}, "<Error><Code>NoSuchKey</Code></Error>", 404)


@healthy
def error_words_in_data(s):
    for n, noun in enumerate(NOUNS[:24]):
        title = s.choice(["Error: 401 Unauthorized", "Traceback on start", "Rate limit exceeded"])
        s("ticket", {"number": 300 + n}, {"title": f"{title} in {noun}", "labels": ["failure", "timeout"]})
