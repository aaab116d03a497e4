"""A fast path reads what the general one does."""

from contextlib import suppress

import pytest
from hypothesis import given, settings

from headway_proxy.protocols.llm.base import Edits, UnreadableError
from tests.protocols.llm.conversations import CONVERSATIONS, PATH
from tests.protocols.llm.test_odd_input import CHANGES, changed, payloads_of
from tests.protocols.llm.wire import CALLING, CHAT, Script, dumps, pieces, relay, rendered, sse

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)
each_form = pytest.mark.parametrize("form", ["chat", "responses", "anthropic", "interactions"])
GUARDED = Edits(end_degenerate=True)


def assert_read_alike(form, events):
    """An event with a comment in it takes the long way."""
    commented = [b": hello\n" + event for event in events]
    completion, sent = relay(form, commented, GUARDED)
    expected = completion, sent.replace(b": hello\n", b"")
    assert relay(form, events, GUARDED) == expected
    assert relay(form, [b"".join(events)], GUARDED) == expected


@each_form
@seeded
@given(CHANGES)
def test_tokens_with_odd_values(form, changes):
    payloads = payloads_of(rendered(form, CALLING)[1])
    assert_read_alike(form, sse([changed(one, changes[:1]) if one else one for one in payloads]))
    assert_read_alike(form, sse(changed(payloads, changes)))


@each_form
def test_a_degenerate_stream_ends_at_the_same_token(form):
    assert_read_alike(form, rendered(form, Script(pieces("I am a bot. " * 1600, 48)))[1])


@pytest.mark.parametrize(
    "more",
    [
        {"error": {"message": "Overloaded"}},
        {"object": "error"},
        {"usage": {"prompt_tokens": 7}},
        {"x_groq": {"usage": {"prompt_tokens": 7}}},
        {"choices": [{"index": 1, "delta": {"content": "Another"}}]},
        {"choices": [{"delta": {"content": "."}, "finish_reason": "length"}]},
    ],
    ids=str,
)
def test_a_chat_token_that_brings_more(more):
    token = {"model": "m-1", "choices": [{"delta": {"content": "Hi"}}]}
    assert_read_alike("chat", sse([token, token, token | more, token]))


def chat_message(message):
    with suppress(UnreadableError):  # Such as infinity, which is not JSON.
        return CHAT.read_prompt(PATH, dumps({"messages": [message, {"role": "user"}]})).message(0)


@seeded
@given(CHANGES)
def test_chat_messages_with_odd_values(changes):
    for sound in CONVERSATIONS[CHAT]["messages"]:
        for message in (sound, changed(sound, changes[:1])):
            # An empty refusal says nothing, but takes the long way.
            assert chat_message(message) == chat_message({"refusal": ""} | message)


@pytest.mark.parametrize(
    "more", [{"refusal": "No"}, {"audio": {"transcript": "Hi"}}, {"function_call": {"name": "look"}}], ids=str
)
def test_a_chat_reply_that_brings_more(more):
    message = chat_message({"role": "assistant"} | more)
    assert message.text or message.calls
