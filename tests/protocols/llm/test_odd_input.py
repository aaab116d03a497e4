"""Sound traffic with odd values put in gives a reading or `UnreadableError`, and loses no byte."""

import copy
import json
from contextlib import suppress
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.fuzz_targets import TARGETS
from headway_proxy.protocols.event_streams import EventSplitter
from headway_proxy.protocols.llm.base import Edits, UnreadableError
from tests.protocols.llm.conversations import CONVERSATIONS, PATH
from tests.protocols.llm.wire import CALLING, FORMS, dumps, pieces, relay, rendered, sse

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=50)
WORDS = st.sampled_from(
    """type role content text parts error index delta id name input output action status source response usage
    user assistant tool message refusal tool_result shell_call shell_call_output web_search_call mcp_call
    code_interpreter_call functionResponse inlineData finishReason response.completed \ud83d NESTED""".split()  # noqa: SIM905
)
ODD = st.recursive(
    st.sampled_from([None, True, -1, 2, 10**30, 1.5, float("inf"), float("nan"), ""]) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=4,
)
CHANGES = st.lists(st.tuples(st.integers(0, 9999), st.none() | WORDS, ODD), min_size=1, max_size=5)
DEPTHS = st.sampled_from([5, 900, 5000])


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def changed(value, changes):
    value = copy.deepcopy(value)
    for number, new_key, odd in changes:
        found = list(places(value))
        holder, key = found[number % len(found)]
        holder[new_key if new_key and isinstance(holder, dict) else key] = copy.deepcopy(odd)
    return value


def payloads_of(events):
    return [json.loads(line[6:]) for line in b"".join(events).splitlines() if line.startswith(b"data: {")]


def nested(data, depth):
    return data.replace(b': "NESTED"', b": " + b"[" * depth + b"]" * depth)


@pytest.mark.parametrize("dialect", CONVERSATIONS, ids=lambda dialect: dialect.name)
@seeded
@given(CHANGES, DEPTHS)
def test_requests(dialect, changes, depth):
    with suppress(UnreadableError):
        prompt = dialect.read_prompt(PATH, nested(dumps(changed(CONVERSATIONS[dialect], changes)), depth))
        texts = [prompt.model, *(prompt.message(n).text for n in range(len(prompt)))]
        assert "\ud83d" not in "".join(texts)
        after = prompt.rewritten(Edits(dict.fromkeys(range(5), "note"), wrap_up=True, ask_usage=True))
        assert len(dialect.read_prompt(PATH, after)) >= len(prompt)


@pytest.mark.parametrize("form", FORMS)
@seeded
@given(CHANGES, DEPTHS)
def test_answers(form, changes, depth):
    dialect = FORMS[form][0]
    whole, events = rendered(form, CALLING)
    body = nested(dumps(changed(whole, changes)), depth)
    with suppress(UnreadableError):
        assert isinstance(dialect.read_completion(body).message.text, str)
        wrapped = dialect.read_completion(dialect.wrapped_up(body))
        assert wrapped.error or not wrapped.message.calls

    if form == "gemini-array":
        stream = dumps(changed(json.loads(b"".join(events)), changes))
    elif form == "ollama":
        stream = b"".join(dumps(line) + b"\n" for line in changed(list(map(json.loads, events)), changes))
    else:
        stream = b"".join(sse(changed(payloads_of(events), changes)))
    stream = nested(stream, depth)
    assert relay(form, pieces(stream, 211))[1] == stream
    assert relay(form, [stream], Edits(wrap_up=True))[0].usage == relay(form, [stream])[0].usage


@pytest.mark.parametrize("name", ["bedrock-bodies", "bedrock-streams"])
@settings(seeded, max_examples=150)
@given(st.integers(0, 99), CHANGES, DEPTHS)
def test_bedrock(name, number, changes, depth):
    """A target raises for a lost byte, and for any error but `UnreadableError`."""
    parse, samples = TARGETS[name]
    samples = [sample for sample in samples if sample[1:2] != b"\0"]  # Those that are JSON, or lines of it.
    option, data = samples[number % len(samples)][0], samples[number % len(samples)][1:]
    if name == "bedrock-bodies":
        data = dumps(changed(json.loads(data), changes))
    else:
        kinds, bodies = zip(*(line.split(b" ", 1) for line in data.splitlines()), strict=True)
        odd = changed(list(map(json.loads, bodies)), changes)
        data = b"\n".join(kind + b" " + dumps(body) for kind, body in zip(kinds, odd, strict=True))
    parse(option, nested(data, depth))


LINE_ENDS = st.sampled_from([b"\n", b"\r\n", b"\r"])
LINES = st.lists(st.text("ab: é", max_size=6).map(str.encode), min_size=1, max_size=3)


def split(stream, cuts, limit):
    splitter, edges = (
        EventSplitter(limit),
        sorted({0, len(stream), *(cut % (len(stream) + 1) for cut in cuts)}),
    )
    events = [event for start, end in pairwise(edges) for event in splitter.feed(stream[start:end])]
    return events, splitter.rest()


@seeded
@given(st.lists(st.tuples(LINES, LINE_ENDS), max_size=5), st.lists(st.integers(0, 999), max_size=60))
def test_events_are_found_under_any_chunking_and_line_ending(sent, cuts):
    stream = b"".join(
        end.join([b": comment", b"event: e", *(b"data: " + line for line in lines), b"", b""])
        for lines, end in sent
    )
    for places_cut in (cuts, range(len(stream))):
        events, rest = split(stream, places_cut, 1000)
        assert [(event.name, event.data) for event in events] == [
            ("e", b"\n".join(lines)) for lines, _ in sent
        ]
        assert b"".join(event.raw for event in events) + rest == stream


@seeded
@given(st.text("a\r\n", max_size=80).map(str.encode), st.lists(st.integers(0, 80)), st.integers(0, 20))
def test_the_splitter_keeps_every_byte_and_holds_few(stream, cuts, limit):
    events, rest = split(stream, cuts, limit)
    assert b"".join(event.raw for event in events) + rest == stream
    assert len(rest) <= limit + 4
