"""An operator names an upstream, and that name says nothing of what its tools do."""

from itertools import cycle

import pytest

from headway_proxy.recording.lines import Circumstances
from tests.judging.script import NOUNS, Script, play

ANSWERS = {
    "wandering numbers": [f"Level {n * n * 37 % 89}" for n in range(40)],
    "one new word": [f"The shelf is still empty, says the {noun}" for noun in NOUNS],
    "a bare acknowledgement": ["Saved."],
}


def decisions(upstream, answers):
    s = Script()
    for _, answer in zip(range(40), cycle(answers)):
        known = Circumstances(ended=s.now + 3.1, upstream=upstream)
        s(f"{upstream} set_level", {"tank": "a"}, answer, wait=3, headway=known)
    return [(step.grade, step.verdict.decision) for step in play(s.steps)]


@pytest.mark.parametrize("upstream", ["keys", "next"])
@pytest.mark.parametrize("answers", ANSWERS)
def test_the_name_of_an_upstream_sways_no_verdict(upstream, answers):
    assert decisions(upstream, ANSWERS[answers]) == decisions("depot", ANSWERS[answers])
