"""Listening sockets. They are bound apart from the servers, so that workers can share them."""

import errno
import os
import socket
from contextlib import ExitStack

from headway_proxy.config import Address

BACKLOG = 4096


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
