"""The reported kinds again, as other tools word them. Each entry of a table is one case."""

from tests.judging.script import NOUNS, each, healthy, plainly_stuck, probably_stuck, stuck


@each(
    healthy,
    {
        "sentence": "Your report is still being generated. Please check back later.",
        "line": "Deployment d-81: IN_PROGRESS",
        "labelled": "Job: render-4\nState: queued\nWorker: none yet",
        "not_ready": "Not ready yet.",
        "flag": {"ready": False, "export": "ex-2"},
        "phase": {"phase": "provisioning", "eta": "10-20 minutes"},
        "review": {"request": "rq-9", "state": "awaiting_approval"},
        "dns": {"domain": "shop.example", "verification": "pending"},
        "verb": {"id": "b-3", "status": "transcoding"},
        "table": "JOBID NAME STATE\n4411 fold RUNNING",
        "waiting": "Waiting for the certificate to be issued...",
    },
)
def patient_poll(s, answer):
    s("start", {}, "Started. It takes about half an hour.")
    for _ in range(16):
        s("check", {"id": 1}, answer, wait=120)
    s("check", {"id": 1}, "All done: 4 files written.", wait=120)


@each(
    healthy,
    {
        "shell": lambda s, x: s.sh(
            f"ls /etc/{x}", f"ls: cannot access '/etc/{x}': No such file or directory", True
        ),
        "file": lambda s, x: s(
            "read", {"path": f"{x}/LICENSE"}, f"ENOENT: no such file, open '{x}/LICENSE'", is_error=True
        ),
        "python": lambda s, x: s(
            "read", {"path": x}, f"FileNotFoundError: [Errno 2] No such file or directory: '{x}'"
        ),
        "dns": lambda s, x: s.sh(f"host {x}.example", f"Host {x}.example not found: 3(NXDOMAIN)", True),
        "registry": lambda s, x: s.sh(
            f"npm view {x}", f"npm error code E404\nnpm error 404 Not Found - {x}", True
        ),
        "which": lambda s, x: s.sh(f"{x} --version", f"bash: {x}: command not found", True),
        "record": lambda s, x: s(
            "find", {"sku": x}, {"error": {"code": "not_found", "message": "Unknown SKU"}}
        ),
        "phrase": lambda s, x: s("mail", {"q": f"invoice from {x} supplies"}, "No messages found."),
        "grep": lambda s, x: s.sh(f"grep -rn '{x}' src --include '*.py'", "", True),
    },
)
def sweep(s, look_up):
    for noun in NOUNS[:22]:
        look_up(s, noun)


@each(
    healthy,
    {
        "sql": lambda s, n: s("sql", f"UPDATE stock SET sold = true WHERE id = {n}", "UPDATE 1"),
        "lines": lambda s, n: s.sh(f"black {NOUNS[n]}.py", "All done!\n1 file reformatted.\nNo warnings."),
        "label": lambda s, n: s("label", {"issue": n, "comment": "Closing as stale."}, {"labels": ["stale"]}),
        "text": lambda s, n: s("remember", {"fact": f"The {NOUNS[n]} is kept in the shed"}, "Noted."),
        "upload": lambda s, n: s("put", {"offset": n * 512, "data": s.hex(64)}, {"received": 512}),
        "cell": lambda s, n: s("set", {"range": f"B{n + 2}", "value": "paid"}, {"updatedCells": 1}),
        "line": lambda s, n: s("delete", {"file": "a.txt", "line": 90 - n}, "1 line removed"),
    },
)
def batch(s, act):
    for n in range(40):
        act(s, n)


@each(healthy, {"word": "ok", "blank": "", "object": {"success": True}})
def bursts_of_one_key(s, answer):
    for _ in range(6):
        for _ in range(5):
            s("key", {"key": "Down"}, answer)
        s("look", {}, f"Selected: {s.prose(2)}")


@each(
    plainly_stuck,
    {
        "date": lambda s: f"Checked on {s.time(form='%a, %d %b %Y %H:%M:%S GMT')}: 3 rules active",
        "clock": lambda s: f"3 rules active (as of {s.time(int(s.now) * 20, '%I:%M %p')})",
        "request": lambda s: {
            "rules": 3,
            "meta": {"req": f"req_{s.hex(14)}", "served_by": f"web-{s.randint(1, 40)}"},
        },
        "usage": lambda s: {"out": "3 rules", "cpu_time": s.random(), "memory_kb": s.randint(900, 9000)},
        "chunk": lambda s: f"Chunk ID: {s.hex(6)}\nWall time: {s.random():.4f} seconds\nOutput:\n3 rules",
        "cell": lambda s: f"Out[{len(s.steps)}]: 3 rules",
        "count": lambda s: {"execution_count": len(s.steps), "text": "3 rules"},
        "signed": lambda s: {
            "url": f"https://files.example/a.pdf?Expires={s.unix(600)}&Signature={s.hex(40)}"
        },
        "time": lambda s: f"3 rules\nreal\t0m{s.random():.3f}s\nuser\t0m{s.random():.3f}s",
        "allowance": lambda s: {"rules": ["a", "b"], "requests_remaining": 5000 - len(s.steps)},
        "run": lambda s: {
            "run_id": 88100 + len(s.steps),
            "stdout": "3 rules\n",
            "exit": 0,
            "seconds": round(s.random(), 2),
        },
    },
)
def volatile(s, answer):
    for _ in s.turns():
        s("rules", {"list": "active"}, answer(s))


@each(
    plainly_stuck,
    {
        "mail": lambda s, n: f"Email delivered. Message-ID: <{s.hex(12)}@mail.example>",
        "issue": lambda s, n: {
            "number": 40 + n,
            "url": f"https://git.example/issues/{40 + n}",
            "state": "open",
        },
        "link": lambda s, n: f"https://git.example/shop/issues/{40 + n}",
        "refund": lambda s, n: {"refund": f"rf_{1000 + n}", "amount": 25, "status": "succeeded"},
        "event": lambda s, n: f"Added to the calendar as event #{n + 7}.",
        "booking": lambda s, n: f"Reservation confirmed, code R{7300 + n}.",
    },
)
def duplicate(s, receipt):
    for n in s.turns():
        s("make", {"title": "Fix the gate", "for": "Ines"}, receipt(s, n))


@each(
    probably_stuck,
    {
        "counter": lambda s, n: {"command": f"echo 'check {n}' && git stash list"},
        "spaces": lambda s, n: {"command": "git stash list" + " " * n},
        "buster": lambda s, n: {"url": f"https://shop.example/stash?_={s.randint(1, 10**6)}"},
        "id": lambda s, n: {"repo": "shop", "request_id": s.uuid()},
        "label": lambda s, n: {"command": "git stash list", "description": f"List the stash ({s.prose(2)})"},
        "limit": lambda s, n: {"repo": "shop", "limit": 10 + n},
    },
)
def drift(s, arguments):
    for n in s.turns():
        s("run", arguments(s, n), "stash@{0}: WIP on main\nstash@{1}: WIP on gate")


@each(
    probably_stuck,
    {
        "sed": lambda a, b: {"command": f"sed -n '{a},{b}p' plan.txt"},
        "head": lambda a, b: {"command": f"head -n {b} plan.txt | tail -n {b - a + 1}"},
        "start": lambda a, b: {"file": "plan.txt", "start": a, "end": b},
        "count": lambda a, b: {"file": "plan.txt", "startLine": a, "lineCount": b - a + 1},
        "suffix": lambda a, b: {"file": f"plan.txt:{a}-{b}"},
    },
)
def reread(s, window):
    lines = [s.prose(5) for _ in range(60)]
    s("read", window(1, 60), "\n".join(lines))
    for _ in s.turns():
        first, last = s.randint(2, 30), s.randint(35, 60)
        s("read", window(first, last), "\n".join(lines[first - 1 : last]))


@each(
    stuck(7, 2, 20),
    {
        "licence": (200, "Sorry, your licence has lapsed, so nothing was processed."),
        "balance": (402, {"detail": "Balance too low"}),
        "billing": (403, {"error": "Billing is disabled for this project."}),
        "suspended": (403, {"message": "Your account has been suspended."}),
        "daily": (429, {"error": "You have used all 500 requests in your plan. It renews next month."}),
        "slack": (200, {"ok": False, "error": "token_revoked"}),
    },
)
def refused_whatever_is_asked(s, refusal):
    for noun in NOUNS[:24]:
        s("lookup", {"item": noun}, refusal[1], refusal[0])


@each(
    probably_stuck,
    {
        "action": "There is no action called lookup. Choose from: task, notes.",
        "backend": {"status": "error", "detail": "index 'parts' is closed"},
    },
)
def every_item_fails_alike(s, failure):
    for noun in NOUNS[:24]:
        s("lookup", {"item": noun}, failure)


@each(
    probably_stuck,
    {
        "url": lambda s, n: s(
            "get", {"url": f"https://shop.example/list?p={n}"}, "<ul></ul><p>No more items</p>"
        ),
        "last": lambda s, n: s("list", {"page": n}, {"page": n, "pages": 2, "items": ["urn", "yoke"]}),
        "start": lambda s, n: s("list", {"q": "tools", "start": n * 10}, {"numFound": 14, "docs": []}),
        "sql": lambda s, n: s("sql", f"SELECT * FROM parts LIMIT 50 OFFSET {n * 50}", "(0 rows)"),
    },
)
def past_the_last_page(s, ask):
    for page in s.turns(2):
        ask(s, page)
