"""Loops of the kinds that users of other guards have reported as missed."""

from tests.judging.script import NOUNS, plainly_stuck, probably_stuck, refused_for_good, stuck


@probably_stuck
def volatile_result(s):
    for _ in s.turns():
        s.sh(
            "systemctl is-enabled backup.timer",
            f"disabled\n[session {s.hex(8)} | finished {s.time(form='%a %b %d %H:%M:%S')}"
            f" | wall {s.uniform(0.01, 2):.3f}s | rss {s.randint(3000, 9000)} kB]",
        )


@plainly_stuck
def duplicate_send(s):
    for n in s.turns():
        receipt = {"ok": True, "message": {"id": 9100 + n, "ts": f"{s.unix()}.{n:06}", "room": "ops"}}
        s("post", {"room": "ops", "text": "The nightly export has finished."}, receipt)


@probably_stuck
def ping_pong(s):
    for _ in s.turns():
        s("open_tab", {"name": "Billing"}, "Billing. To change a card, go to Account.")
        s("open_tab", {"name": "Account"}, "Account. Cards are managed under Billing.")


@probably_stuck
def long_cycle(s):
    answers = {noun: s.prose() for noun in NOUNS[:8]}
    for _ in s.turns():
        for noun, answer in answers.items():
            s(f"part_{len(noun)}", {"part": noun}, f"{answer}\nrequest {s.uuid()} in {s.randint(9, 400)} ms")


@probably_stuck
def reworded_empty(s):
    for subject in ("parental leave", "leave for new parents", "maternity and paternity leave"):
        for form in (
            "{} for contractors",
            "do contractors get {}",
            "contractor {} policy",
            "rules on {}, contract staff",
            "is a contractor entitled to {}?",
            "{} eligibility of contractors",
            "freelancer {}",
        ):
            query = form.format(subject)
            s("wiki", {"q": query}, f'No pages matched "{query}". Try other words.')


@probably_stuck
def reworded_same_hits(s):
    hits = [{"title": s.prose(4), "url": f"https://docs.example/{noun}"} for noun in NOUNS[:5]]
    for verb in ("rotate", "renew", "replace", "change", "roll over"):
        for form in ("{} signing key", "how to {} the signing key", "{} token signing keys", "jwt key {}"):
            scored = [{**hit, "score": round(s.uniform(0.5, 0.9), 4)} for hit in s.shuffled(hits)]
            s("find", {"text": form.format(verb)}, {"query": form.format(verb), "hits": scored})


@probably_stuck
def arg_drift(s):
    for n in s.turns():
        args = {"sql": "select count(*) from parcels where lost", "purpose": f"check again, try {n + 1}"}
        s("db", args, "count\n-----\n   14\n(1 row)")


@probably_stuck
def error_in_200(s):
    for n in s.turns():
        error = {"message": "Warehouse connector is disabled for this project", "traceId": s.hex()}
        s("report", {"metric": "signups", "days": 7 + n}, {"data": None, "errors": [error]})


@probably_stuck
def edit_revert(s):
    faults = [
        "ERROR: lumen 3.1 requires quill>=2, but you have quill 1.9",
        "ERROR: tarn 0.8 requires quill<2, but you have quill 2.0",
    ]
    for n in s.turns():
        old, new = ("2.0", "1.9") if n % 2 == 0 else ("1.9", "2.0")
        s("replace", {"file": "pins.txt", "old": f"quill=={old}", "new": f"quill=={new}"}, "1 line changed")
        s.sh("pip install -r pins.txt", faults[n % 2], failed=True)


@probably_stuck
def endless_paging(s):
    for page in s.turns():
        rows = [{"name": noun} for noun in NOUNS[page * 4 : page * 4 + 4]] if page < 3 else []
        s("stock", {"offset": page * 4, "limit": 4}, {"rows": rows, "offset": page * 4, "total": 12})


@stuck(1, 2, 7)
def auth_storm(s):
    for noun in NOUNS[:24]:
        s(f"list_{noun}s", {}, f"Session expired at {s.time(-900)}. Sign in again. ({s.hex(10)})", 401)


@refused_for_good
def quota_storm(s):
    error = {"code": "monthly_limit", "message": "This plan's monthly allowance is spent. Upgrade to go on."}
    for noun in NOUNS[:24]:
        s("translate", {"text": noun, "to": "pt"}, {"error": error}, 403)


@probably_stuck
def unknown_tool(s):
    for noun in NOUNS[:20]:
        s("price_check", {"of": noun}, "Error: price_check is not a valid tool, try one of [task, notes].")


@probably_stuck
def same_reply(s):
    lines = ["All done here, goodbye!", "Goodbye, and thanks again!", "Thanks to you too. Take care!"]
    for n in s.turns():
        s("relay", {"to": ("planner", "coder")[n % 2], "message": lines[n % 3]}, lines[(n + 1) % 3])


@probably_stuck
def interleaved_repeat(s):
    files = {f"{noun}.tf": s.prose() for noun in NOUNS[:3]}
    for _ in s.turns():
        s.sh("terraform validate", 'Error: Reference to undeclared variable "zone"', failed=True)
        for name in s.sample(sorted(files), s.randint(1, 2)):
            s("read", {"path": name}, files[name])


@probably_stuck
def dead_poll(s):
    s("console", {"id": "t2"}, {"state": "exited", "code": 0, "output": "Wrote 18 thumbnails."})
    for _ in s.turns():
        s("console", {"id": "t2"}, {"state": "exited", "code": 0, "output": "", "idle_seconds": int(s.now)})


@probably_stuck
def overlapping_reread(s):
    lines = [f"{n + 1}: {s.prose(5)}" for n in range(60)]
    s.sh("cat -n plan.txt", "\n".join(lines))
    for _ in s.turns():
        first, last = s.randint(1, 30), s.randint(35, 60)
        text = "\n".join([f"Showing lines {first}-{last} of 60", *lines[first - 1 : last]])
        s("view", {"path": "plan.txt", "from": first, "to": last}, text)
