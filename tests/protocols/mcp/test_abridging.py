"""A long message keeps what says what it is, however it is cut into pieces."""

import json

from hypothesis import given
from hypothesis import strategies as st

from headway_proxy.protocols.mcp.abridging import Abridger
from tests.protocols.mcp.wire import call

TEXTS = st.text('"\\{}[]:, aé\n', max_size=5)
KEYS = st.sampled_from(["params", "_meta", "id"]) | TEXTS
VALUES = st.recursive(
    TEXTS | st.integers() | st.none(),
    lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner),
    max_leaves=8,
)
MESSAGES = st.builds(call, arguments=VALUES, _meta=st.dictionaries(KEYS, VALUES, max_size=2), other=VALUES)


def abridger_of(data, size=1000):
    abridger = Abridger(100_000)
    for at in range(0, len(data), size):
        abridger.feed(data[at : at + size])
    return abridger


def emptied(value, wanted=("params", "_meta")):
    return {
        key: emptied(each, wanted[1:])
        if isinstance(each, dict) and key in wanted[:1]
        else (type(each)() if isinstance(each, dict | list) else each)
        for key, each in value.items()
    }


@given(
    batch=st.lists(MESSAGES, min_size=1, max_size=2),
    size=st.integers(1, 200),
    indent=st.sampled_from([None, 1]),
)
def test_any_message_or_batch_in_pieces_of_any_size(batch, size, indent):
    alone, together = (json.dumps(each, indent=indent).encode() for each in (batch[0], batch))
    assert json.loads(abridger_of(alone, size).kept) == emptied(batch[0])
    abridger = abridger_of(together, size)
    assert json.loads(abridger.kept) == list(map(emptied, batch))
    assert [json.loads(together[start:end]) for start, end in abridger.members] == batch


def test_escaped_keys_are_known_and_long_strings_are_emptied():
    data = rb'{"p\u0061rams": {"text": "%b", "\u005fmeta": {"headway-run": "job"}}}' % (rb"\u00e9" * 50_000)
    assert json.loads(abridger_of(data).kept) == {"params": {"text": "", "_meta": {"headway-run": "job"}}}


def test_nesting_has_a_bound():
    assert [abridger_of(b"[" * depth).is_too_complex for depth in (5000, 50_000)] == [False, True]
