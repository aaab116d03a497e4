"""Listening sockets. They are bound apart from the servers, so that workers can share them."""

import errno
import os
import socket
from contextlib import ExitStack
from dataclasses import dataclass

from headway_proxy.config import Address, Config

BACKLOG = 4096


class ListenError(Exception):
    def __init__(self, address: Address, flag: str, cause: OSError) -> None:
        why = "the address is in use" if cause.errno == errno.EADDRINUSE else cause.strerror or str(cause)
        super().__init__(f"Cannot listen on {address}: {why}. Choose another with {flag} HOST:PORT.")


@dataclass(frozen=True)
class Ports:
    agents: list[socket.socket]
    admin: list[socket.socket]
    private: list[socket.socket]  # A worker's admin API, for the other workers. It has no TLS.

    def urls(self, config: Config) -> tuple[str, str]:
        """Of the agents' port, and of the admin port."""
        scheme = "https" if config.tls.cert_file else "http"
        agents, admin = (Address(*each[0].getsockname()[:2]) for each in (self.agents, self.admin))
        return f"{scheme}://{agents}", f"{scheme}://{admin}"

    def close(self) -> None:
        for each in (*self.agents, *self.admin, *self.private):
            each.close()


def open_ports(config: Config) -> Ports:
    ports = Ports(_bind(config.listen, "--listen"), [], [])
    address = config.admin.listen
    try:
        try:
            ports.admin.extend(_bind(address, "--admin"))
        except ListenError:
            if "listen" in config.admin.model_fields_set:
                raise
            # Nobody asked for this port, so a second proxy on the machine need not fail over it.
            ports.admin.extend(_bind(Address(address.host, 0), "--admin"))
    except ListenError:
        ports.close()
        raise
    return ports


def bind(address: Address) -> list[socket.socket]:
    """One socket for each address of the host, such as both of `localhost`, all on one port."""
    found = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
    places = sorted({(family, place) for family, _, _, _, place in found})
    sockets: list[socket.socket] = []
    port = address.port
    with ExitStack() as on_failure:
        for family, (host, _, *scope) in places:
            try:
                bound = socket.create_server((host, port, *scope), family=family, backlog=BACKLOG)
            except OSError as error:
                if sockets and error.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
                    continue  # The name has an IPv6 address, but the machine has no IPv6.
                raise OSError(error.errno, os.strerror(error.errno or 0)) from None
            sockets.append(on_failure.enter_context(bound))
            port = bound.getsockname()[1]
        on_failure.pop_all()
    return sockets


def _bind(address: Address, flag: str) -> list[socket.socket]:
    try:
        return bind(address)
    except OSError as error:
        raise ListenError(address, flag, error) from error
