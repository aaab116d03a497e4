"""What the fuzzer and the growth benchmark have found, and that their targets still run."""

import pytest
from multidict import CIMultiDict

from benchmarks.fuzz_targets import TARGETS
from headway_detectors.features.arguments import read_arguments
from headway_proxy.protocols.llm.calls import is_side_call
from headway_proxy.protocols.llm.other_calls import Kind, read_side_call
from headway_proxy.protocols.messages import Request
from headway_proxy.protocols.rest import read_call


@pytest.mark.parametrize("name", TARGETS)
def test_a_sample_cut_short_raises_nothing_undocumented(name):
    target = TARGETS[name]
    assert target.samples
    for sample in target.samples:
        for end in range(len(sample), 0, -max(len(sample) // 8, 1)):
            target.parse(sample[0], sample[1:end])


def test_a_long_name_is_not_repeated_for_each_value_under_it():
    def sent(name):
        return read_arguments({name: {f"k{n}": n for n in range(1000)}}, frozenset(), 0).sent

    assert len(sent("k" * 10_000)) < 100_000
    assert sent("a" + "k" * 10_000) != sent("b" + "k" * 10_000)


def test_a_model_name_that_says_embedding_again_and_again_is_read_once():
    """Read again from each repetition, this name would take hours."""
    path = "/v1/publishers/google/models/" + "embedding" * 500_000
    for operation, kind in ((":predict", Kind.EMBEDDINGS), (":train", None)):
        found = read_side_call(Request("api", "POST", path + operation, "", CIMultiDict()))
        assert (found and found.kind) is kind
        assert is_side_call("POST", path + operation) is bool(kind)


def test_a_repeated_field_keeps_every_value_in_order():
    call, _ = read_call(Request("api", "GET", "/", "a=1&b=2&a=3&a=1", CIMultiDict()), 1000)
    assert call.arguments["query"] == {"a": "\0".join("131"), "b": "2"}
