"""An upstream with `protocol: llm` has routes that are no conversation, and many of them cost money."""

import pytest

UPGRADE = {"Connection": "Upgrade", "Upgrade": "websocket"}


@pytest.fixture
async def stopped(rig):
    proxy = await rig.start({"protocol": "llm"})
    await proxy.call(upstream="other")
    await proxy.order("stop")
    return proxy


@pytest.mark.parametrize(
    ("path", "options"),
    [
        ("/v1/images/generations", {"json": {"prompt": "a fox"}}),
        ("/v1/batches", {"json": {"input_file_id": "file-1"}}),
        ("/v1/completions", {"json": {"model": "m", "prompt": "Once"}}),
        ("/v1/realtime", {"headers": UPGRADE}),
    ],
)
async def test_a_stop_refuses_whatever_may_start_work(stopped, path, options):
    assert (await stopped.call(path, **options)).halt == ("stop", "operator", "run")
    assert len(stopped.rig.upstream.received) == 1


@pytest.mark.parametrize(
    ("method", "path"), [("GET", "/v1/batches/7"), ("DELETE", "/v1/files/7"), ("POST", "/v1/embeddings")]
)
async def test_reads_deletions_and_side_calls_pass(stopped, method, path):
    seen = await stopped.call(path, method=method)
    assert (seen.status, seen["Unjudged"]) == (200, "not-a-call")
