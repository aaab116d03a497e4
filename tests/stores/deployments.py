"""Real servers in each arrangement that the store supports. All but plain Redis want TLS and a password."""

import socket
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import quote

import pytest
import trustme
from redis import Redis
from redis.crc import key_slot

from tests.redis_server import RedisServer, redis_binary

HOST = "127.0.0.1"
PASSWORD = "p@ss/w,rd[1]"  # With all that a URL could trip over.
ADMIN_PASSWORD, SENTINEL_PASSWORD = "admin-password", "sentinel-password"
# As docs/deployment.md gives it.
ACL = ["~headway:*", "&headway:*", "+@all", "-@dangerous", "+info"]
SERVICE = "runs"

_SLOTS = 16384
_STANDING = pytest.StashKey[dict]()


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "the servers did not settle"
        time.sleep(0.02)


class Node(RedisServer):
    """With `tls`, the folder that holds the certificates, it takes only TLS and passwords."""

    password = ADMIN_PASSWORD

    def __init__(self, directory, *options, tls=None, make="redis"):
        super().__init__(directory)
        self.directory = directory / str(self.port)
        self._options, self._tls, self._make = options, tls, make

    def command(self):
        command = [str(redis_binary(self._make)), *super().command()[1:], *self._options]
        command += ["--repl-diskless-sync-delay", "0"]
        if self._tls:
            command += ["--masterauth", ADMIN_PASSWORD, "--user", "headway", "on", f">{PASSWORD}", *ACL]
        return [*command, *self._security()]

    @cached_property
    def client(self):
        if not self._tls:
            return Redis(HOST, self.port, protocol=2)
        trust = str(self._tls / "ca.pem")
        return Redis(HOST, self.port, protocol=2, password=self.password, ssl=True, ssl_ca_certs=trust)

    def ask(self, *command):
        return self.client.execute_command(*command)

    def __exit__(self, *exception):
        self.client.close()
        self.stop()

    def _security(self):
        if not self._tls:
            return []
        own = self._tls / "server.pem"
        settings = {"port": 0, "tls-port": self.port, "tls-cert-file": own, "tls-key-file": own}
        settings |= {"tls-ca-cert-file": self._tls / "ca.pem", "tls-auth-clients": "no"}
        settings |= {"tls-replication": "yes", "tls-cluster": "yes", "requirepass": self.password}
        return [part for name, value in settings.items() for part in (f"--{name}", str(value))]


class Watcher(Node):
    ready_line, password = b"+monitor master", SENTINEL_PASSWORD

    def command(self):
        settings = self.directory / "sentinel.conf"
        settings.write_text("\n".join(self._options))
        place = ["--bind", HOST, "--port", str(self.port)]
        return [str(redis_binary()), str(settings), "--sentinel", *place, *self._security()]


@dataclass
class Deployment:
    url: str
    primaries: list[Node]
    replica: Node | None = None  # Of the first primary.
    sentinel: Node | None = None
    nodes: list[Node] = field(default_factory=list)

    def holder_of(self, key):
        [holder] = [node for node in self.primaries if key in node.client.keys()]  # noqa: SIM118
        return holder


def _certify(folder):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    return f"ssl_ca_certs={quote(str(folder / 'ca.pem'))}"


def _dead_port(stack):
    """Ours, and refusing connections: the first address in a URL may be down."""
    held = stack.enter_context(socket.socket())
    held.bind((HOST, 0))
    return held.getsockname()[1]


def _redis(stack, folder):
    node = stack.enter_context(Node(folder))
    return Deployment(node.url, [node])


def _valkey(stack, folder):
    trust = _certify(folder)
    node = stack.enter_context(Node(folder, tls=folder, make="valkey"))
    return Deployment(f"rediss://:{ADMIN_PASSWORD}@{HOST}:{node.port}?{trust}", [node])


def _sentinel(stack, folder):
    trust = _certify(folder)
    primary = stack.enter_context(Node(folder, tls=folder))
    replica = stack.enter_context(Node(folder, "--replicaof", HOST, str(primary.port), tls=folder))
    wait_until(lambda: replica.client.info("replication")["master_link_status"] == "up")
    watch = f"sentinel monitor {SERVICE} {HOST} {primary.port} 1"
    sentinel = stack.enter_context(
        Watcher(folder, watch, f"sentinel auth-pass {SERVICE} {ADMIN_PASSWORD}", tls=folder)
    )
    hosts = f"{HOST}:{_dead_port(stack)},{HOST}:{sentinel.port}"
    options = f"{trust}&sentinel_password={SENTINEL_PASSWORD}"
    url = f"rediss+sentinel://headway:{quote(PASSWORD, safe='')}@{hosts}/{SERVICE}/0?{options}"
    return Deployment(url, [primary], replica, sentinel)


def _cluster(stack, folder):
    trust, nodes, buses = _certify(folder), [], []
    for _ in range(4):
        buses.append(str(RedisServer(folder).port))
        options = ("--cluster-enabled", "yes", "--cluster-port", buses[-1])
        nodes.append(stack.enter_context(Node(folder, *options, tls=folder)))
    *primaries, replica = nodes
    for number, node in enumerate(primaries):
        node.ask("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
        node.ask("CLUSTER", "ADDSLOTSRANGE", _SLOTS * number // 3, _SLOTS * (number + 1) // 3 - 1)
    for number, node in enumerate(nodes):
        for other, bus in zip(nodes[:number], buses, strict=False):
            node.ask("CLUSTER", "MEET", HOST, other.port, bus)
    first = primaries[0].ask("CLUSTER", "MYID")
    wait_until(lambda: first in replica.ask("CLUSTER", "NODES"))
    replica.ask("CLUSTER", "REPLICATE", first)
    wait_until(lambda: all(b"cluster_state:ok" in node.ask("CLUSTER", "INFO") for node in nodes))
    wait_until(lambda: replica.client.info("replication")["master_link_status"] == "up")
    hosts = ",".join(f"{HOST}:{port}" for port in (_dead_port(stack), primaries[0].port))
    url = f"rediss+cluster://headway:{quote(PASSWORD, safe='')}@{hosts}?{trust}"
    return Deployment(url, primaries, replica, nodes=nodes)


KINDS = {"redis": _redis, "valkey": _valkey, "sentinel": _sentinel, "cluster": _cluster}


@contextmanager
def deployed(kind, folder):
    """Servers of a test's own, which it may break."""
    with ExitStack() as stack:
        yield KINDS[kind](stack, folder)


def standing(request, kind):
    """Emptied servers that all tests share."""
    made = request.config.stash.setdefault(_STANDING, {})
    if kind not in made:
        stack = ExitStack()
        request.config.add_cleanup(stack.close)
        folder = request.getfixturevalue("tmp_path_factory").mktemp(kind)
        made[kind] = stack.enter_context(deployed(kind, folder))
    for node in made[kind].primaries:
        node.client.flushall()
    return made[kind]


@contextmanager
def moving(cluster, key):
    """Moves the key to another node. Its slot follows when the block ends."""
    source, slot = cluster.holder_of(key), key_slot(key)
    target = next(node for node in cluster.primaries if node is not source)
    new_owner = target.ask("CLUSTER", "MYID")
    target.ask("CLUSTER", "SETSLOT", slot, "IMPORTING", source.ask("CLUSTER", "MYID"))
    source.ask("CLUSTER", "SETSLOT", slot, "MIGRATING", new_owner)
    source.ask("MIGRATE", HOST, target.port, key, 0, 5000, "AUTH", ADMIN_PASSWORD)
    yield
    for node in (target, *cluster.primaries):
        node.ask("CLUSTER", "SETSLOT", slot, "NODE", new_owner)
