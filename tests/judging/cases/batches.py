"""Long batches whose calls or answers resemble those of a loop."""

from tests.judging.script import NOUNS, each, healthy, plainly_stuck

ACCEPTED = "The record was marked as read, and its owner will see the change at the next sign-in."


@each(
    healthy,
    {
        "a_random_id": lambda s, n: s.token(),
        "a_time": lambda s, n: f"{s.unix(-86400 * 30) - 700 * n}.{s.randint(100000, 999999)}",
    },
)
def items_named_by(s, name):
    for n in range(200):
        s("mark", {"id": name(s, n)}, ACCEPTED)


@each(
    healthy,
    {
        "count": {"imported": 50, "invalid": 0},
        "warning": "Deleted the draft. This cannot be undone.",
        "reason": "Closed as invalid.",
    },
)
def success_that_holds_a_word_of_refusal(s, answer):
    for n in range(200):
        s("handle", {"item": f"{NOUNS[n % 40]}-{n}"}, answer)


@each(
    healthy,
    {
        "cursor": lambda token: {"cursor": token},
        "url": lambda token: {"url": f"https://shop.example/orders?after={token}"},
    },
)
def pages_of_rows_that_differ_only_in_numbers(s, ask):
    token = s.token(32)
    for page in range(150):
        asked, token = ask(token), s.token(32)
        like = {"kind": "order", "state": "paid", "note": "monthly renewal of the small plan by card"}
        rows = [{"id": 5 * page + n, **like, "cents": s.randint(100, 9999)} for n in range(5)]
        s("orders", asked, {"next": next(iter(ask(token).values())), "rows": rows})


@healthy
def work_beside_a_test_that_failed_before_it(s):
    for noun in NOUNS:
        s("read", {"path": f"{noun}.py"}, "\n".join(s.prose() for _ in range(8)))
        s("edit", {"path": f"{noun}.py", "text": s.prose()}, "Saved.")
        s.sh("pytest", "FAILED test_dns - OSError: no network\n1 failed, 42 passed", failed=True)


@each(
    plainly_stuck,
    {"read": ("search", {"q": "capital"}, "Oslo"), "write": ("charge", {"card": "main"}, "ok")},
)
def short_call_that_is_no_keystroke(s, step):
    s(*step)
