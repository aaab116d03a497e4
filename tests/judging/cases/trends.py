"""Long runs in which no new word appears, so that only numbers and order tell a loop from work."""

from tests.judging.script import NOUNS, each, healthy, probably_stuck

RULE = "The ferry leaves from the north pier."


@each(
    healthy,
    {
        "frames": lambda n: f"frame {37 * n}",
        "to_a_total": lambda n: f"The film is cut and graded.\nScene {n} of 9000",
        "percent": lambda n: f"Do not switch off the machine.\n{n / 3:.0f}%",
        "to_zero": lambda n: f"Leave this window open for now.\nAhead of you: {9000 - 31 * n}",
        "record": lambda n: {"note": "Copies are made in order", "done": 3 * n, "total": 900},
    },
)
def advancing(s, answer):
    for n in range(280):
        s("look", {}, answer(n))


@each(
    probably_stuck,
    {
        "counter": lambda s, n: f"{RULE}\n[{1200 + 83 * n} used]",
        "allowance": lambda s, n: f"{RULE}\nKalan hak: {90000 - n}",
        "replica": lambda s, n: f"{RULE}\n(from node-{s.randint(1, 40)})",
        "token": lambda s, n: f"{RULE}\n(from {s.token(6)})",
        "tip": lambda s, n: f"{RULE}\nBicycles travel free of charge.\nTip: pack a {s.choice(NOUNS[:6])}",
    },
)
def steady_answer_beside_a(s, answer):
    for n in s.turns():
        s("lookup", {"topic": "ferry"}, answer(s, n))


@probably_stuck
def tour_under_a_harness_that_counts(s):
    for n in s.turns():
        noun = NOUNS[n % 12]
        s("read", {"path": noun}, f"The {NOUNS[-1 - n % 12]} is kept here.\n[turn {n} of 400]")


@probably_stuck
def write_that_gets_a_new_revision(s):
    for n in s.turns():
        header = {"cluster_id": "11967033539", "member_id": "17966690605", "revision": n, "raft_term": 2}
        s("kv", {"key": "flag", "value": "on"}, {"header": header})


@probably_stuck
def refused_in_another_language_whatever_is_tried(s):
    for n in s.turns():
        s("formular", {"plz": f"1{n:04}"}, {"meldung": "Das Absenden ist nicht möglich"})


@healthy
def sliding_puzzle(s):
    board, hole = list(range(16)), 0
    for _ in range(280):
        moves = {"up": -4, "left": -1, "right": 1, "south": 4}
        move = s.choice([name for name, by in moves.items() if 0 <= hole + by < 16])
        to = hole + moves[move]
        board[hole], board[to], hole = board[to], board[hole], to
        s("slide", {"to": move}, "\n".join(" ".join(map(str, board[at : at + 4])) for at in range(0, 16, 4)))


@healthy
def purge_by_chunks(s):
    for left in range(40, 0, -1):
        for _ in range(6):
            s("sql", "DELETE FROM events WHERE id IN (SELECT id FROM events LIMIT 500)", "DELETE 500")
        s("sql", "SELECT count(*) FROM events", f" count\n-------\n {3000 * left}\n(1 row)")


@healthy
def fewer_errors_under_a_tail(s):
    for left in range(130, 0, -1):
        s("edit", {"file": f"part{left}.ts"}, "Saved.")
        s.sh("tsc | tail -2", f"error TS7006: A parameter has no type.\n{left} failed, 9 passed", failed=True)


@healthy
def looking_for_each_file_before_making_it(s):
    for n in range(140):
        s("read", {"path": f"part{n}.py"}, f"Error: no such file or directory: part{n}.py", is_error=True)
        s("write", {"path": f"part{n}.py", "text": "pass"}, "Saved.")


@healthy
def one_long_report_for_every_item(s):
    for _ in range(200):
        s(
            "scan",
            {"image": s.hex(12)},
            f"No weaknesses were found in any layer of it.\n{s.randint(90, 200)} packages",
        )


@probably_stuck
def tour_of_more_lines_than_a_run_remembers(s):
    files = ["\n".join(s.prose() for _ in range(600)) for _ in range(10)]
    for n in s.turns():
        s("read", {"path": NOUNS[n % 10]}, files[n % 10])
