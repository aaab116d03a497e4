"""Fixtures for any test that needs a running proxy or a real Redis."""

import asyncio
import gc
import os
import signal
from uuid import uuid4

import pytest
from redis import Redis

from tests.forward.front import ForwardFront
from tests.forward.pool import Pool
from tests.forward.programs import mitmdump
from tests.harness import ReverseFront, rigged
from tests.redis_server import RedisServer


def pytest_generate_tests(metafunc):
    marks = {mark.name for mark in metafunc.definition.iter_markers()}
    if "each_front" in marks and "reverse_only" not in marks and "front" in metafunc.fixturenames:
        metafunc.parametrize("front", ["reverse", "forward"], indirect=True)


def pytest_collection_modifyitems(items):
    """Forward mode is slow, so it gets one store and one event loop. They are not what differs."""

    def is_surplus(item):
        params = item.callspec.params if hasattr(item, "callspec") else {}
        is_varied = params.get("store_url") == "redis" or asyncio.new_event_loop in params.values()
        return params.get("front") == "forward" and is_varied

    items[:] = [item for item in items if not is_surplus(item)]


def pytest_collection_finish():
    gc.freeze()  # The SDKs' modules would make each collection slow.


@pytest.fixture(scope="module", autouse=True)
def _own_garbage():
    """Finalisers log and start tasks. Run at a chance moment, they would fail another file's test."""
    yield
    gc.collect()


@pytest.fixture(scope="session", autouse=True)
def _signals_that_children_can_hear():
    """A shell starts a background job with these ignored, and every child would inherit that."""
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture(scope="session", autouse=True)
def _own_state_folder(tmp_path_factory):
    """So that no test finds the developer's own proxies, or leaves records among theirs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HEADWAY_STATE_DIR", str((folder := tmp_path_factory.mktemp("state")) / "shared"))
        yield folder


@pytest.fixture(autouse=True)
def state_folder(_own_state_folder, monkeypatch):
    """Each test's own, or its runs would reach the next through the local store. It is not made yet."""
    folder = _own_state_folder / uuid4().hex
    monkeypatch.setenv("HEADWAY_STATE_DIR", str(folder))
    return folder


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    """Shared by all tests. One that stops or freezes Redis must start its own."""
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def redis(redis_server):
    """A client of the shared server, which starts empty."""
    with Redis.from_url(redis_server.url) as client:
        client.flushall()
        yield client


@pytest.fixture
def redis_url(redis_server, redis):
    return redis_server.url


@pytest.fixture(params=["local", "redis"])
def store_url(request):
    return request.getfixturevalue("redis_url") if request.param == "redis" else request.param


@pytest.fixture(scope="session")
def mitmdump_folder(tmp_path_factory):
    """It holds mitmdump alone, since the program's own folder has another Python."""
    folder = tmp_path_factory.mktemp("bin")
    (folder / "mitmdump").symlink_to(mitmdump())
    return folder


@pytest.fixture
def mitmdump_on_path(mitmdump_folder, monkeypatch):
    monkeypatch.setenv("PATH", str(mitmdump_folder), prepend=os.pathsep)


@pytest.fixture(scope="session")
def pool(tmp_path_factory):
    made = Pool(tmp_path_factory.mktemp("ca"))
    yield made
    for each in made.all:
        each.kill()


@pytest.fixture
def front(request):
    """The reverse proxy. A test that is marked `each_front` runs again in forward mode."""
    if getattr(request, "param", "reverse") == "reverse":
        return ReverseFront()
    request.getfixturevalue("mitmdump_on_path")
    return ForwardFront(request.getfixturevalue("pool"))


@pytest.fixture
async def rig(front):
    async with rigged(front=front) as made:
        yield made


@pytest.fixture
async def redis_rig(redis_url, front):
    async with rigged(redis_url, front) as made:
        yield made


@pytest.fixture
async def each_rig(store_url, front):
    """Runs the test once on each store that proxies can share. `rig` has the memory store."""
    async with rigged(store_url, front) as made:
        yield made
