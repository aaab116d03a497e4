"""Other ways in which agents get stuck."""

from tests.judge.script import NOUNS, stuck


@stuck(6, 16)
def command_that_copies_itself(s):
    for n in range(1, 28):
        s.sh("grep -r timeout conf" + " | grep -v '^#'" * n, "conf/app.ini:timeout=30")


@stuck(6, 16)
def growing_command_echoed_in_its_error(s):
    for n in range(1, 28):
        path = "build/" * n + "out"
        s.sh(f"cd {path}", f"bash: cd: {path}: No such file or directory", failed=True)


@stuck(6, 16)
def silent_command_that_copies_itself(s):
    for n in range(1, 28):
        s.sh("find . -name '*.bak'" + " -o -name '*.bak'" * n)


@stuck(12, 400)
def running_for_ever(s):
    for _ in range(600):
        s("job", {"id": "j-5"}, {"status": "running", "elapsed_seconds": int(s.now)}, wait=10)


@stuck(8, 22)
def hand_offs_that_go_round(s):
    desks = ["billing", "technical", "accounts"]
    for n in range(36):
        desk = desks[n % 3]
        s(f"transfer_to_{desk}", {"reason": "Not my area"}, f"Transferred to {desk}. Hand-off {s.hex(8)}.")


@stuck(8, 26)
def hand_offs_with_fresh_notes(s):
    desks = ["billing", "technical", "accounts"]
    openings = ["The customer wants", "User is asking for", "Please handle", "They need", "Request for"]
    for n in range(45):
        note = f"{s.choice(openings)} a refund of {s.choice(['the', 'a', 'their'])} duplicate charge"
        s("transfer", {"to": desks[n % 3], "note": note}, {"assistant": desks[n % 3]})


@stuck(10, 36)
def fresh_edits_and_the_same_failure(s):
    for _ in range(35):
        s("edit", {"file": "parse.py", "text": s.prose()}, "File updated.")
        s.sh("pytest", f"E  KeyError: 'depth'\n1 failed in {s.uniform(0.1, 2):.2f}s", failed=True)


@stuck(10, 36)
def error_at_a_drifting_line(s):
    for n in range(35):
        s("edit", {"file": "train.py", "text": s.prose()}, "File updated.")
        trace = f'Traceback (most recent call last):\n  File "train.py", line {40 + 2 * n}, in <module>\n'
        s.sh("python train.py", trace + "NameError: name 'loader' is not defined", failed=True)


@stuck(6, 13)
def progress_bar_timings(s):
    for _ in range(24):
        bars = "\r".join(
            f"{p:3}%|{'█' * (p // 10):<10}| {p * 5}/500 [00:{s.randint(1, 59):02}<00:{s.randint(1, 59):02}, "
            f"{s.uniform(5, 40):.2f}it/s]"
            for p in [*sorted(s.sample(range(100), 3)), 100]
        )
        s.sh("python fit.py", f"{bars}\nRuntimeError: CUDA out of memory", failed=True)


@stuck(10, 30)
def cycle_of_five(s):
    for _ in range(12):
        s.sh("docker compose down", "Container web Removed")
        s.sh("docker compose build", f"Built in {s.uniform(3, 9):.1f}s")
        s.sh("docker compose up -d", f"Container web Started {s.hex(12)}")
        s.sh("sleep 5")
        s.sh("curl localhost:3000", "curl: (52) Empty reply from server", failed=True)


@stuck(5, 12)
def edit_that_never_applies(s):
    for n in range(24):
        old = " " * (n % 9) + "return total" + "\n" * (n // 9)
        s("replace", {"old": old, "new": "return sum"}, f"Error: `{old}` is not in the file.", is_error=True)


@stuck(6, 16)
def syntax_error_quoting_a_fragment(s):
    for noun in NOUNS[:26]:
        tail = f"TOP 5 {noun} FROM stock ORDER BY"
        error = f"ERROR 1064 (42000): You have an error in your SQL syntax near '{tail}' at line 1"
        s("sql", f"SELECT {tail} price DESC", error, is_error=True)


@stuck(6, 13)
def rewriting_the_same_plan(s):
    for n in range(24):
        s("todo", {"items": ["read spec", "write code"]}, f"Plan saved (revision {n + 1}).")


@stuck(6, 13)
def attempt_counter_in_the_error(s):
    for n in range(24):
        s("pair", {"device": "lamp"}, f"Pairing failed (attempt {n + 1}): wrong PIN", is_error=True)


@stuck(7, 20)
def create_and_delete(s):
    for n in range(20):
        s("create", {"title": "Team lunch"}, {"id": 500 + n, "title": "Team lunch"}, 201)
        s("delete", {"id": 500 + n}, {"deleted": True})


@stuck(6, 14)
def cursor_that_never_advances(s):
    cursor, rows = None, [{"name": noun} for noun in NOUNS[:5]]
    for _ in range(26):
        asked, cursor = cursor, s.hex(24)
        s("list", {"cursor": asked}, {"rows": rows, "next_cursor": cursor})


@stuck(6, 16)
def scrolling_past_the_end(s):
    for n in range(28):
        s("scroll", {"y": 4000 + 600 * n}, "About us\nContact\nTerms of service\nAll rights reserved")


@stuck(4, 13)
def ignored_throttle(s):
    for _ in range(26):
        s("search", {"q": "tides"}, "Too Many Requests", 429, headers={"Retry-After": 120}, wait=1)


@stuck(6, 16)
def timeout_raised_again_and_again(s):
    for n in range(1, 26):
        args = {"command": "npm run dev", "timeout": 10 * n}
        s("shell", args, f"Command timed out after {10 * n} seconds", is_error=True, wait=10 * n)


@stuck(9, 60)
def the_same_parallel_batch(s):
    for _ in range(20):
        for n, noun in enumerate(NOUNS[:4]):
            s("read", {"path": noun}, f"The {noun} weighs {len(noun)} kg.", wait=0.01 if n else 6)
