"""Forward mode: mitmproxy ends the client's TLS, and hands each request to a relay like the reverse proxy.

It is a child process, so that its pinned dependencies stay apart from Headway's.
"""

from headway_proxy.forward.mitmdump import ForwardError
from headway_proxy.forward.proxy import ForwardProxy, start_forward

__all__ = ["ForwardError", "ForwardProxy", "start_forward"]
