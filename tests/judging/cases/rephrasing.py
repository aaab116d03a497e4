"""Questions that are close in meaning, and guesses."""

import itertools

from tests.judging.script import NOUNS, healthy, probably_stuck

ASKINGS = [
    "when does the harbour office open",
    "the harbour office opens when",
    "when is the harbour office open",
    "harbour office open when exactly",
    "when does the office open at the harbour",
    "is the harbour office open and when",
    "at the harbour when is the office open",
    "open when is the harbour office",
    "when exactly does the office at the harbour open",
    "the office at the harbour is open when",
]


@probably_stuck
def old_words_in_new_combinations(s):
    things, faults = ["printer", "copier", "print device"], ["jams", "paper jam", "stuck paper"]
    places = ["second floor", "upstairs office", "level two"]
    for words in s.shuffled(list(itertools.product(things, faults, places))):
        s("tickets", {"search": " ".join(words)}, {"total": 0, "issues": []})


@probably_stuck
def rephrased_for_one_brief_answer(s):
    for asking in ASKINGS:
        s("faq", {"q": asking}, {"hours": "9-17"})


@probably_stuck
def rephrased_for_like_apologies(s):
    endings = itertools.product(["find", "locate", "see", "give you"], ["hours", "opening hours", "times"])
    for asking, (verb, thing) in zip(ASKINGS, endings, strict=False):
        s("desk", {"q": asking}, f"I am sorry, I am not able to {verb} the {thing} of that office.")


@healthy
def like_questions_about_new_numbers(s):
    forms = [
        "open invoices for customer {}",
        "customer {} invoices that are open",
        "any invoices open, customer {}",
    ]
    for n in range(24):
        extra = s.sample(["please", "now", "today", "still", "unpaid", "due"], 2)
        s("search", {"q": " ".join([extra[0], forms[n % 3].format(4100 + n), extra[1]])}, [])


@probably_stuck
def each_wrong_guess_tried_twice(s):
    for noun in NOUNS[:12]:
        for _ in range(2):
            s("sql", f"SELECT {noun} FROM shelf", f"Error: unknown column '{noun}'")
