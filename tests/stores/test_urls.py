"""The URLs that name a store."""

import pytest

from headway_proxy.config.addresses import check_store, hide_password
from headway_proxy.stores.base import Expiry
from headway_proxy.stores.redis import RedisStore
from tests.stores.deployments import Node
from tests.stores.entries import STEPS

TLS = "ssl_ca_certs=/ca.pem&ssl_certfile=/a.pem&ssl_keyfile=/a.key&ssl_check_hostname=false"


@pytest.mark.parametrize(
    "url",
    [
        f"rediss://me:hunter2@a/2?{TLS}&socket_timeout=0.25&client_name=proxy&protocol=3",
        "redis+sentinel://:hunter2@a,b:26380,[::1]:26381/runs",
        f"rediss+sentinel://me:hunter2@a/runs/3?sentinel_username=me&sentinel_password=hunter2&{TLS}",
        "redis+cluster://a:7000,[::1],c/0?password=hunter2",
        f"rediss+cluster://me:a,hunter2@a?{TLS}&ssl_cert_reqs=none&socket_connect_timeout=2",
    ],
)
async def test_a_good_url_opens_a_store_and_is_printed_without_its_passwords(url):
    await RedisStore(check_store(url), Expiry(1, 1), 1).close()  # It connects only when it is used.
    assert hide_password(url) == url.replace("a,hunter2", "***").replace("hunter2", "***")


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("redis+ring://a", "starts with redis://"),
        ("redis://a:1,b:2", "several hosts need"),
        ("redis+sentinel://:hunter2@a,b", "must name the primary"),
        ("redis+sentinel://a/runs/first", "must name the primary"),
        ("redis+sentinel://a,,b/runs", "needs a host"),
        ("redis+sentinel://:hunter2/x@a/runs", "%2F"),
        ("redis+cluster://a,b:port", "port must be a number"),
        ("redis+cluster://a/1", "only database 0"),
        ("redis+cluster://a?db=1", "unknown option"),
        ("redis://a?sentinel_password=hunter2", "unknown option"),
        ("redis://a?password=x&hunter2", "unknown option"),
        ("redis://a?retry_on_timeout=true", "unknown option"),
        ("redis://a?ssl_ca_certs=/ca.pem", "needs TLS"),
        ("redis://a?socket_timeout=0", "socket_timeout has a value"),
        ("rediss://a?ssl_cert_reqs=maybe", "ssl_cert_reqs has a value"),
    ],
)
def test_a_bad_url_is_explained_and_not_quoted(url, cause):
    with pytest.raises(ValueError, match=cause) as caught:
        check_store(url)
    assert "hunter2" not in str(caught.value)


async def test_a_socket_file_and_a_database_number_are_used(tmp_path):
    with Node(tmp_path, "--unixsocket", "s") as node:
        store = RedisStore(check_store(f"unix://{node.directory}/s?db=3"), Expiry(60, 60), 1)
        await store.admit("job", STEPS)
        assert await store.client.dbsize() == 1
        await store.close()
        assert list(node.client.info("keyspace")) == ["db3"]
