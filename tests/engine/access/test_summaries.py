"""What is left of a failure's first line, and of a path."""

import re

import pytest

from tests.harness import Answer

ARGUMENTS = {"user": "bob", "password": "open-default", "hint": "empty.table"}


@pytest.mark.parametrize(
    ("message", "kept"),
    [
        ("User bob lacks the required role", "User [redacted] lacks the required role"),
        ("Wrong: open-default.", "Wrong: [redacted]."),
        ("Wrong: empty.table", "Wrong: [redacted]"),
        ("Wrong: first-session", "Wrong: [redacted]"),
    ],
)
async def test_a_summary_keeps_the_words_and_drops_what_was_sent(rig, message, kept):
    proxy = await rig.start(redact_fields=["hint"])
    await proxy.call(
        "/login",
        Answer({"error": message}, 400),
        json=ARGUMENTS,
        headers={"Cookie": "a=first-session", "X-Api-Key": "k"},
    )
    assert (await proxy.state())["window"][0]["summary"] == kept


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("/v1/users/alice/orders/7", "/v1/users/{}/orders/{}"),
        ("/users/mark", "/users/{}"),
        ("/users/search", "/users/search"),
        ("/api/chat.postMessage", "/api/chat.postMessage"),
        ("/kitchen/_search", "/kitchen/_search"),
        ("/alice.smith/inbox", "/{XX}/inbox"),
    ],
)
async def test_a_tools_name_keeps_only_common_words(rig, path, name):
    proxy = await rig.start()
    await proxy.call(path)
    assert re.sub(r"{\w\w}", "{XX}", (await proxy.state())["window"][0]["tool"]) == f"api GET {name}"


async def test_routes_with_uncommon_words_stay_apart_and_match_their_patterns(rig):
    proxy = await rig.start({"tools": {"GET /kiln/{}": {"name": "kiln"}}})
    names = [(await proxy.call(path))["Tool"] for path in ("/kiln/7", "/glaze/7", "/slip/7")]
    assert (names[0], len(set(names))) == ("kiln", 3)
