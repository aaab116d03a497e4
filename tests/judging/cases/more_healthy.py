"""Other honest work that looks repetitive."""

from tests.judging.script import NOUNS, SERVICES, healthy


@healthy
def five_thousand_steps(s):
    for n in range(1250):
        s("next_invoice", {}, {"number": f"F-{n}", "for": s.prose(3), "amount": s.randint(5, 5000)})
        s("tax_rate", {"country": "DK"}, {"rate": 0.25})
        s("book", {"invoice": f"F-{n}"}, {"ok": True})
        s("alerts", {}, [])


@healthy
def long_series_of_silent_edits(s):
    for noun in NOUNS:
        s.sh(f"sed -i 's/old_{noun}/new_{noun}/' src/shop/models.py")


@healthy
def building_a_file_line_by_line(s):
    for _ in range(40):
        s.sh(f"echo '{s.prose(4)}' >> words.txt")


@healthy
def hard_bug_with_reading_between(s):
    for noun in NOUNS[:14]:
        s.sh("python repro.py", "AssertionError: expected 3, got 2", failed=True)
        s.sh(f"cat {noun}.py", "\n".join(s.prose() for _ in range(8)))
        s("edit", {"file": f"{noun}.py", "text": s.prose()}, "File updated.")
    s.sh("python repro.py", "ok")


@healthy
def five_tries_at_one_fix(s):
    for _ in range(5):
        s("edit", {"file": "parse.py", "text": s.prose()}, "File updated.")
        s.sh("pytest", "E  KeyError: 'depth'\n1 failed", failed=True)
    s("edit", {"file": "parse.py", "text": s.prose()}, "File updated.")
    s.sh("pytest", "1 passed")


@healthy
def missing_modules_one_by_one(s):
    for noun in NOUNS[:15]:
        s.sh("python app.py", f"ModuleNotFoundError: No module named '{noun}'", failed=True)
        s.sh(f"pip install -q {noun}")


@healthy
def falling_error_count(s):
    for left in range(24, 0, -1):
        s("edit", {"file": "types.ts", "text": s.prose()}, "Saved.")
        s.sh("tsc | tail -1", f"Found {left} errors.", failed=True)


@healthy
def linter_moving_down_the_file(s):
    for line in range(10, 400, 20):
        s.sh("lint --first app.py", f"app.py:{line}:80: E501 line too long", failed=True)
        s("edit", {"file": "app.py", "line": line, "text": s.prose()}, "Saved.")


@healthy
def bisecting(s):
    for steps in range(12, 0, -1):
        broken = s.random() < 0.5
        s.sh("make test", "FAIL" if broken else "PASS", failed=broken)
        verdict = "bad" if broken else "good"
        s.sh(f"git bisect {verdict}", f"Bisecting: {2**steps} revisions left\n[{s.hex(40)}]")


@healthy
def binary_search_by_guessing(s):
    low, high = 0, 2**20
    while high - low > 1:
        guess = (low + high) // 2
        s("guess", {"n": guess}, "too low" if guess < 700_001 else "too high")
        low, high = (guess, high) if guess < 700_001 else (low, guess)


@healthy
def parameter_sweep(s):
    for n in range(30):
        s("train", {"lr": round(0.001 * (n + 1), 3)}, f"accuracy: {0.91 + s.uniform(0, 0.01):.4f}")


@healthy
def falling_loss(s):
    for epoch in range(30):
        s.sh("tail -1 train.log", f"epoch {epoch} loss {0.5 - epoch * 0.001:.4f}", wait=30)


@healthy
def calculator(s):
    for _ in range(40):
        a, b = s.randint(10**4, 10**5), s.randint(10**4, 10**5)
        s("calculate", f"{a} * {b}", str(a * b))


@healthy
def checksums_of_many_files(s):
    for noun in NOUNS:
        s.sh(f"sha256sum {noun}.iso", f"{s.hex(64)}  {noun}.iso")


@healthy
def modification_times_of_many_files(s):
    for noun in NOUNS:
        s("stat", {"path": noun}, {"modified": s.time(-s.randint(1, 10**7))})


@healthy
def one_letter_to_many_people(s):
    for noun in NOUNS:
        letter = {"to": f"{noun}@example.com", "body": "Our office is closed on Monday for the holiday."}
        s("send", letter, {"id": s.uuid(), "status": "queued"}, 202)


@healthy
def same_status_for_many_orders(s):
    for n in range(50):
        s("order", {"id": 1200 + n}, {"id": 1200 + n, "status": "delivered"})


@healthy
def every_service_is_healthy(s):
    for region in ("eu", "us", "ap"):
        for service in SERVICES:
            s.sh(f"curl -s {service}.{region}.internal/health", '{"status":"ok"}')


@healthy
def free_slot_day_by_day(s):
    for day in range(1, 25):
        s("slots", {"clinic": "north", "date": f"2032-07-{day:02}"}, {"slots": []})
    s("slots", {"clinic": "north", "date": "2032-07-25"}, {"slots": ["09:30"]})


@healthy
def flights_between_many_airports(s):
    for origin in ("OSL", "BGO", "TRD", "SVG"):
        for destination in ("LIS", "OPO", "FAO", "MAD", "SVQ"):
            s("flights", {"from": origin, "to": destination, "date": "2032-07-01"}, "[]")


@healthy
def import_with_some_duplicates(s):
    for n, noun in enumerate(NOUNS):
        if n % 8:
            s("add", {"name": noun}, {"error": f"{noun} already exists"}, 409)
        else:
            s("add", {"name": noun}, {"id": n}, 201)


@healthy
def filling_in_a_form(s):
    for noun in NOUNS[:20]:
        s("click", {"field": noun}, "ok")
        s("type", {"text": s.prose(2)}, "ok")
        s("key", {"key": "Tab"}, "ok")


@healthy
def list_and_detail_pages(s):
    listing = "\n".join(NOUNS[:20])
    for noun in NOUNS[:20]:
        s("click", {"link": noun}, f"Shop | Basket | Help\n{s.prose()}")
        s("back", {}, listing)


@healthy
def walking_a_maze(s):
    for n in range(40):
        s("move", {"to": "east"}, f"You are at ({n}, 3). Exits: east, west.")


@healthy
def stepping_in_a_debugger(s):
    for n in range(15):
        s("pdb", "next", "-> for row in rows:")
        s("pdb", "next", "-> total += row")
        s("pdb", "p total", str(n * (n + 7)))


@healthy
def deleting_in_batches(s):
    for left in range(30_000, 0, -1000):
        s("sql", "DELETE FROM events WHERE old LIMIT 1000", "1000 rows affected")
        s("sql", "SELECT count(*) FROM events WHERE old", f"[({left - 1000},)]")


@healthy
def outage_with_back_off(s):
    for attempt in range(14):
        s("deploy", {"app": "cart"}, "upstream connect error", 503, wait=min(2**attempt, 300))
    s("deploy", {"app": "cart"}, "Deployed.", wait=300)


@healthy
def sleeping_between_checks(s):
    for _ in range(15):
        s.sh("sleep 60")
        s.sh("gh run view 88 --json status", '{"status":"in_progress"}', wait=61)
    s.sh("gh run view 88 --json status", '{"status":"completed"}')


@healthy
def hourly_watch(s):
    for _ in range(30):
        s("inbox", {"unread": True}, {"messages": []}, wait=3600)


@healthy
def thinking_aloud(s):
    for n in range(25):
        s("think", {"thought": s.prose(14), "number": n + 1}, {"thoughts_so_far": n + 1})


@healthy
def pipeline_built_stage_by_stage(s):
    command = "cat access.log"
    for noun in NOUNS[:14]:
        command += f" | grep -v {noun}"
        s.sh(command + " | wc -l", str(9000 - 17 * len(command)))


@healthy
def token_renewed_when_it_expires(s):
    for noun in NOUNS[:10]:
        s("get", {"item": noun}, {"error": "token expired"}, 401, wait=600)
        s("login", {}, {"token": s.hex(32)})
        s("get", {"item": noun}, s.prose())


@healthy
def rereading_before_the_summary(s):
    texts = {noun: s.prose(12) for noun in NOUNS[:12]}
    for noun in [*texts, *texts]:
        s("read", {"path": noun}, texts[noun])
    s("write", {"path": "summary", "text": s.prose(20)}, "Saved.")


@healthy
def research_with_overlapping_hits(s):
    hits = [s.prose() for _ in range(30)]
    for n in range(24):
        s("search", {"q": f"history of the {NOUNS[n]} trade"}, "\n".join(hits[n : n + 6]))
