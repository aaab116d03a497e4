"""The reported kinds again, in other lines of work. Each entry of a table is one case."""

from tests.judging.script import NOUNS, each, healthy, probably_stuck

WAYS_TO_ASK = [
    f"{opening} {thing} {ending}".strip()
    for thing in ("warranty period", "length of the guarantee", "warranty terms", "guarantee duration")
    for opening, ending in (
        ("heat pump", ""),
        ("what is the", "on the heat pump"),
        ("", "for heat pumps, in years"),
        ("find the heat pump", "document"),
        ("manufacturer", "heat pump"),
    )
]


@each(
    healthy,
    {
        "bytes": lambda s, n: {"state": "copying", "copied_bytes": n * 10_485_760},
        "fraction": lambda s, n: {"status": "running", "progress": n / 31},
        "frames": lambda s, n: f"frame={n * 240} fps=58 time=00:{n:02}:10.00",
        "place": lambda s, n: f"You are number {31 - n} in the queue.",
        "file": lambda s, n: f"Saved checkpoint-{n * 500}",
        "sent": lambda s, n: f"Campaign c-7: sent {n * 40}, bounced 0",
        "confirmations": lambda s, n: {"tx": "0xab12", "confirmed": False, "depth": n},
        "countdown": lambda s, n: f"Cycle running, {62 - 2 * n} minutes remaining",
        "eta": lambda s, n: {"courier": "on the way", "eta_seconds": 900 - 25 * n},
    },
)
def advancing(s, answer):
    for n in range(1, 31):
        s("status", {"of": "the nightly job"}, answer(s, n))


@each(
    healthy,
    {
        "number": lambda s, n: {"ticket": 500 + n, "desk": "returns"},
        "id": lambda s, n: {"id": 500 + n, "queue": "returns", "status": "open", "from": NOUNS[n]},
        "path": lambda s, n: f"scans/IMG_{2200 + n}.jpg",
        "link": lambda s, n: f"https://shop.example/items/{500 + n}",
        "uuid": lambda s, n: {"task": s.uuid(), "left": 30 - n},
        "opened": lambda s, n: f"Opened case {500 + n}: {s.prose(2)}",
    },
)
def next_item(s, item):
    for n in range(30):
        s("take", {"queue": "returns"}, item(s, n))
        s("finish", {}, "Done.")


@each(
    healthy,
    {
        "field": lambda n: {"error": f"{NOUNS[n]} is required"},
        "count": lambda n: f"Validation failed: {16 - n} problems remain",
        "line": lambda n: f"Error: unexpected comma on line {7 + 9 * n}: {NOUNS[n]},,",
        "row": lambda n: f"Error: row {7 + 9 * n} has no date",
    },
)
def resubmitted_with_one_more_fix(s, complaint):
    for n in range(15):
        s("submit", {"form": dict.fromkeys(NOUNS[:n], "yes")}, complaint(n), 400)
    s("submit", {"form": dict.fromkeys(NOUNS[:15], "yes")}, "Accepted.")


@each(
    healthy,
    {
        "three_checks": ["make lint", "make types", "make test"],
        "check_and_stage": ["make test", "git add -A", "git status --short", "git push -q"],
    },
)
def many_checks_after_each_change(s, checks):
    for noun in NOUNS[:20]:
        s.sh(f"sed -i 's/print(/log(/' {noun}.py")
        for check in checks:
            s.sh(check, f"{check}: 12 files, 0 problems" if "make" in check else "")


@each(healthy, {"two": 2, "five": 5})
def references_reread_for_each_item(s, count):
    references = {noun: s.prose(20) for noun in NOUNS[:count]}
    for n in range(15):
        s("open", {"claim": n}, s.prose(10))
        for name, text in references.items():
            s("rules", {"name": name}, text)


@each(
    probably_stuck,
    {
        "list": lambda s, q: [],
        "sentence": lambda s, q: "I looked through the manuals and nothing relevant turned up.",
        "envelope": lambda s, q: {
            "q": q,
            "took": s.randint(2, 90),
            "hits": {"total": {"value": 0}, "hits": []},
        },
        "passages": lambda s, q: "\n".join(
            f"[{rank + 1}] ({s.uniform(0.3, 0.6):.2f}) Clean the {noun} filter monthly."
            for rank, noun in enumerate(s.shuffled(NOUNS[:4]))
        ),
        "subset": lambda s, q: {
            "pages": [{"name": noun, "score": s.random()} for noun in s.sample(NOUNS[:4], 3)]
        },
        "headline": lambda s, q: (
            f"About {s.randint(900, 9000)} results for {q}\nPumps Ltd: home\nPumps Ltd: contact"
        ),
    },
)
def asked_in_other_words(s, answer):
    for question in WAYS_TO_ASK:
        s("search", {"query": question}, answer(s, question))


@each(
    probably_stuck,
    {
        "same": lambda s, n: "Understood. Standing by for further instructions.",
        "varied": lambda s, n: s.choice(
            ["Thanks a lot!", "You are most welcome.", "Thank you, goodbye.", "Glad to help, bye!"]
        ),
    },
)
def nothing_left_to_say(s, reply):
    heard = "The report is finished."
    for n in s.turns():
        said = reply(s, n)
        s("chat", {"agent": "ab"[n % 2], "input": heard}, said)
        heard = said


@each(
    probably_stuck,
    {
        "revision": lambda s, n: {"saved": True, "revision": 30 + n},
        "commit": lambda s, n: f"[main {s.hex(7)}] tweak\n 1 file changed, 1 insertion(+), 1 deletion(-)",
        "version": lambda s, n: f"Updated to version {30 + n}.",
    },
)
def setting_flipped_back_and_forth(s, receipt):
    for n in s.turns():
        s("set", {"pool_size": (5, 50)[n % 2]}, receipt(s, n))
        s("probe", {}, ("FAIL: requests queue up", "FAIL: database has too many clients")[n % 2])
