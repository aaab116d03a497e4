"""The reported kinds again, as other services shape them. Each entry of a table is one case."""

from tests.judging.script import NOUNS, each, healthy, probably_stuck, stuck


@each(
    healthy,
    {
        "in_the_body": (200, {"ok": False, "error": "ratelimited", "retry_after": 30}),
        "in_words": (429, "You have used all 10 requests of your quota. Try again in 30 seconds."),
        "unstated": (429, {"message": "Slow down"}),
        "forbidden": (403, {"message": "API rate limit exceeded for this installation"}),
        "unflagged": (200, "Busy right now, please retry shortly."),
    },
)
def throttle_waited_out(s, throttle):
    for noun in NOUNS[:8]:
        s("define", {"word": noun}, throttle[1], throttle[0])
        for _ in range(3):
            s("define", {"word": noun}, throttle[1], throttle[0], wait=31)
        s("define", {"word": noun}, s.prose(), wait=31)


@each(
    healthy,
    {
        "shell": "fatal: unable to access 'https://git.example/': Could not resolve host: git.example",
        "socket": "Error: socket hang up",
        "lock": "sqlite3.OperationalError: database is locked",
    },
)
def flaky_but_gets_through(s, fault):
    for noun in NOUNS[:12]:
        for attempt in range(s.randint(1, 4)):
            s("sync", {"name": noun}, fault, is_error=True, wait=3 * 2**attempt)
        s("sync", {"name": noun}, "Synced.", wait=30)


@each(
    healthy,
    {
        "times": lambda s, n: (
            {"before": s.time(-3600 * n)},
            [{"at": s.time(-3600 * n - k), "ok": True} for k in range(5)],
        ),
        "ids": lambda s, n: ({"page": n}, {"ids": [s.uuid() for _ in range(5)]}),
        "one": lambda s, n: ({"skip": n, "limit": 1}, {"id": s.hex(24), "created_at": s.time(-n * 900)}),
        "sql": lambda s, n: (
            f"SELECT ts FROM beats LIMIT 4 OFFSET {4 * n}",
            "\n".join(s.time(-n * 99 - k) for k in range(4)),
        ),
        "zeros": lambda s, n: ({"start": n * 16, "end": n * 16 + 15}, f"{n * 16:08x}: 0000 0000 0000 0000"),
        "digest": lambda s, n: ({"offset": n * 32, "length": 32}, {"hex": s.hex(64)}),
        "scores": lambda s, n: ({"page": n}, [{"score": s.random()} for _ in range(5)]),
    },
)
def pages_that_look_alike(s, page):
    for n in range(30):
        s("read", *page(s, n))


@each(
    probably_stuck,
    {
        "text": lambda s: f"Process 7 finished {int(s.now)} seconds ago. There is no more output.",
        "offset": lambda s: {"running": False, "exit_code": 0, "lines": [], "checked": s.time()},
        "gone": lambda s: "Shell b2 is not running (status: completed)",
    },
)
def asking_a_finished_process(s, answer):
    for _ in s.turns():
        s("output", {"id": "b2"}, answer(s))


@each(
    probably_stuck,
    {
        "page": lambda s, n: f"<html><title>Application Error</title><p>Reference {s.hex(12)}</p></html>",
        "nested": lambda s, n: {
            "results": {"A": {"error": "table metrics.daily was dropped", "status": 400}}
        },
        "echo": lambda s, n: {
            "success": False,
            "message": f"Could not load week {n}: the feed is switched off",
        },
        "soap": lambda s, n: (
            "<Envelope><Body><Fault><faultstring>No licence</faultstring></Fault></Body></Envelope>"
        ),
    },
)
def failure_inside_a_200(s, answer):
    for n in s.turns(1):
        s("sales", {"week": n}, answer(s, n))


@each(stuck(35, 10, 120), {"six": 6, "fifteen": 15})
def round_of_brief_answers(s, period):
    for _ in s.turns():
        for n, noun in enumerate(NOUNS[:period]):
            s("get", {"setting": noun}, ["on", "[]", f"{n} units", {"value": noun.upper()}][n % 4])
