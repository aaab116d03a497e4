"""A container's health check, for an image without curl: `python -m headway_proxy.serving.probe [ready]`."""

import os
import ssl
import sys
from http.client import HTTPConnection, HTTPException, HTTPSConnection

_TIMEOUT = 2.0


def probe(check: str, listen: str) -> int | None:
    """It uses http.client, which ignores HTTP_PROXY, and tries TLS if the port gives no plain answer."""
    host, _, port = listen.rpartition(":")
    host = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "[::]": "::1"}.get(host, host.strip("[]"))
    trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # The certificate is for the name that clients use, and nothing secret is sent.
    trusting.check_hostname, trusting.verify_mode = False, ssl.CERT_NONE
    plain = HTTPConnection(host, int(port), timeout=_TIMEOUT)
    secure = HTTPSConnection(host, int(port), timeout=_TIMEOUT, context=trusting)
    return _status(plain, check) or _status(secure, check)


def _status(connection: HTTPConnection, check: str) -> int | None:
    try:
        connection.request("GET", f"/_headway/{check}")
        return connection.getresponse().status
    except (OSError, HTTPException):
        return None
    finally:
        connection.close()


if __name__ == "__main__":
    status = probe(sys.argv[1] if sys.argv[1:] else "health", os.environ.get("HEADWAY_LISTEN") or "8787")
    sys.exit(
        None if status == 200 else f"Headway answered {status}." if status else "Headway did not answer."
    )
