"""A certificate authority of the test's own."""

import ssl
from pathlib import Path

import trustme


class Authority:
    def __init__(self, folder: Path) -> None:
        self._folder, self._ca = folder, trustme.CA()
        self.file = str(folder / "authority.pem")
        self._ca.cert_pem.write_to_path(self.file)

    def issue(self, *names: str) -> str:
        """A file that holds a key and its certificate."""
        path = str(self._folder / f"{names[0]}.pem")
        self._ca.issue_cert(*names).private_key_and_cert_chain_pem.write_to_path(path)
        return path

    def server_context(self, *names: str) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.issue(*names))
        return context

    def client_context(self) -> ssl.SSLContext:
        return ssl.create_default_context(cafile=self.file)
