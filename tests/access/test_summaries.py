"""What is left of a failure's first line."""

import pytest

from tests.harness import Answer

ARGUMENTS = {"user": "bob", "password": "opensesame", "text": "the required hunter2-again is in here"}


@pytest.mark.parametrize(
    ("message", "kept"),
    [
        ("User bob lacks the required role", "User bob lacks the required role"),
        ("Wrong: opensesame.", "Wrong: [redacted]."),
        ("Cannot parse near hunter2-again", "Cannot parse near [redacted]"),
        ("No " * 37 + "opensesame and so on", "No " * 37 + "[redacted]..."),
        (
            "No hook at /services/incoming/tokenish7Kx92Lm4Qp8Rt/items",
            "No hook at /services/incoming/[redacted]/items",
        ),
    ],
)
async def test_a_summary_keeps_the_words_and_drops_what_was_sent(rig, message, kept):
    proxy = await rig.start()
    await proxy.call("/login", Answer({"error": message}, 400), json=ARGUMENTS)
    assert (await proxy.state())["window"][0]["summary"] == kept
