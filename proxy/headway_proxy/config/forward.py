"""The forward proxy, for clients whose base URL cannot be changed."""

from typing import Annotated, Literal

from headway_proxy.config.fields import AnyCase, ListenAddress, Section, Text


class Forward(Section):
    """The port for HTTPS_PROXY. It intercepts the hosts of the upstreams."""

    listen: ListenAddress | None = None
    """HOST:PORT, or a port alone for loopback. Forward mode is off unless this is set."""
    other_hosts: Annotated[Literal["refuse", "tunnel"], AnyCase] = "refuse"
    """What happens to a request for any other host."""
    ca_folder: Text | None = None
    """Where the local certificate authority is kept. By default, in the user's state directory."""
