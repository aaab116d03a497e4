"""Other ways in which agents get stuck."""

from tests.judging.script import NOUNS, plainly_stuck, probably_stuck, waiting_for_ever


@probably_stuck
def command_that_copies_itself(s):
    for n in s.turns(1):
        s.sh("grep -r timeout conf" + " | grep -v '^#'" * n, "conf/app.ini:timeout=30")


@probably_stuck
def growing_command_echoed_in_its_error(s):
    for n in s.turns(1):
        path = "build/" * n + "out"
        s.sh(f"cd {path}", f"bash: cd: {path}: No such file or directory", failed=True)


@probably_stuck
def silent_command_that_copies_itself(s):
    for n in s.turns(1):
        s.sh("find . -name '*.bak'" + " -o -name '*.bak'" * n)


@waiting_for_ever
def running_for_ever(s):
    for _ in range(600):
        s("job", {"id": "j-5"}, {"status": "running", "elapsed_seconds": int(s.now)}, wait=10)


@probably_stuck
def hand_offs_that_go_round(s):
    desks = ["billing", "technical", "accounts"]
    for n in s.turns():
        desk = desks[n % 3]
        s(f"transfer_to_{desk}", {"reason": "Not my area"}, f"Transferred to {desk}. Hand-off {s.hex(8)}.")


@probably_stuck
def hand_offs_with_fresh_notes(s):
    desks = ["billing", "technical", "accounts"]
    openings = ["The customer wants", "User is asking for", "Please handle", "They need", "Request for"]
    for n in s.turns():
        note = f"{s.choice(openings)} a refund of {s.choice(['the', 'a', 'their'])} duplicate charge"
        s("transfer", {"to": desks[n % 3], "note": note}, {"assistant": desks[n % 3]})


@probably_stuck
def fresh_edits_and_the_same_failure(s):
    for _ in s.turns():
        s("edit", {"file": "parse.py", "text": s.prose()}, "File updated.")
        s.sh("pytest", f"E  KeyError: 'depth'\n1 failed in {s.uniform(0.1, 2):.2f}s", failed=True)


@probably_stuck
def error_at_a_drifting_line(s):
    for n in s.turns():
        s("edit", {"file": "train.py", "text": s.prose()}, "File updated.")
        trace = f'Traceback (most recent call last):\n  File "train.py", line {40 + 2 * n}, in <module>\n'
        s.sh("python train.py", trace + "NameError: name 'loader' is not defined", failed=True)


@plainly_stuck
def progress_bar_timings(s):
    for _ in s.turns():
        bars = "\r".join(
            f"{p:3}%|{'█' * (p // 10):<10}| {p * 5}/500 [00:{s.randint(1, 59):02}<00:{s.randint(1, 59):02}, "
            f"{s.uniform(5, 40):.2f}it/s]"
            for p in [*sorted(s.sample(range(100), 3)), 100]
        )
        s.sh("python fit.py", f"{bars}\nRuntimeError: CUDA out of memory", failed=True)


@probably_stuck
def cycle_of_five(s):
    for _ in s.turns():
        s.sh("docker compose down", "Container web Removed")
        s.sh("docker compose build", f"Built in {s.uniform(3, 9):.1f}s")
        s.sh("docker compose up -d", f"Container web Started {s.hex(12)}")
        s.sh("sleep 5")
        s.sh("curl localhost:3000", "curl: (52) Empty reply from server", failed=True)


@probably_stuck
def edit_that_never_applies(s):
    for n in s.turns():
        old = " " * (n % 9) + "return total" + "\n" * (n // 9)
        s("replace", {"old": old, "new": "return sum"}, f"Error: `{old}` is not in the file.", is_error=True)


@probably_stuck
def syntax_error_quoting_a_fragment(s):
    for noun in NOUNS[:26]:
        tail = f"TOP 5 {noun} FROM stock ORDER BY"
        error = f"ERROR 1064 (42000): You have an error in your SQL syntax near '{tail}' at line 1"
        s("sql", f"SELECT {tail} price DESC", error, is_error=True)


@plainly_stuck
def rewriting_the_same_plan(s):
    for n in s.turns():
        s("todo", {"items": ["read spec", "write code"]}, f"Plan saved (revision {n + 1}).")


@plainly_stuck
def attempt_counter_in_the_error(s):
    for n in s.turns():
        s("pair", {"device": "lamp"}, f"Pairing failed (attempt {n + 1}): wrong PIN", is_error=True)


@probably_stuck
def create_and_delete(s):
    for n in s.turns():
        s("create", {"title": "Team lunch"}, {"id": 500 + n, "title": "Team lunch"}, 201)
        s("delete", {"id": 500 + n}, {"deleted": True})


@probably_stuck
def cursor_that_never_advances(s):
    cursor, rows = None, [{"name": noun} for noun in NOUNS[:5]]
    for _ in s.turns():
        asked, cursor = cursor, s.hex(24)
        s("list", {"cursor": asked}, {"rows": rows, "next_cursor": cursor})


@probably_stuck
def scrolling_past_the_end(s):
    for n in s.turns():
        s("scroll", {"y": 4000 + 600 * n}, "About us\nContact\nTerms of service\nAll rights reserved")


@plainly_stuck
def ignored_throttle(s):
    for _ in s.turns():
        s("search", {"q": "tides"}, "Too Many Requests", 429, headers={"Retry-After": 120}, wait=1)


@waiting_for_ever
def timeout_raised_again_and_again(s):
    for n in s.turns(1):
        args = {"command": "npm run dev", "timeout": 10 * n}
        s("shell", args, f"Command timed out after {10 * n} seconds", is_error=True, wait=10 * n)


@probably_stuck
def the_same_parallel_batch(s):
    for _ in s.turns():
        for n, noun in enumerate(NOUNS[:4]):
            s("read", {"path": noun}, f"The {noun} weighs {len(noun)} kg.", wait=0.01 if n else 6)
