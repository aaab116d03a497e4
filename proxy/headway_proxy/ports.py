"""The sockets of the agents' port and the admin port."""

import errno
from dataclasses import dataclass
from socket import socket

from headway_proxy.config import Address, Config
from headway_proxy.frontends.listening import bind


class ListenError(Exception):
    def __init__(self, address: Address, flag: str, cause: OSError) -> None:
        why = "the address is in use" if cause.errno == errno.EADDRINUSE else cause.strerror or str(cause)
        super().__init__(f"Cannot listen on {address}: {why}. Choose another with {flag} HOST:PORT.")


@dataclass(frozen=True)
class Ports:
    agents: list[socket]
    admin: list[socket]
    private: list[socket]  # A worker's own way into its admin API, for the other workers. It has no TLS.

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


def _bind(address: Address, flag: str) -> list[socket]:
    try:
        return bind(address)
    except OSError as error:
        raise ListenError(address, flag, error) from error
