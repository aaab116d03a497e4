"""The folder in which mitmproxy keeps the local certificate authority."""

import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from headway_proxy.forward.errors import ForwardError
from headway_proxy.state_folder import state_folder

_KEY_FILES = ("mitmproxy-ca.pem", "mitmproxy-ca.p12")
_OTHERS = stat.S_IRWXG | stat.S_IRWXO


class Authority:
    def __init__(self, folder: str | None) -> None:
        try:
            self.folder = Path(folder).expanduser().absolute() if folder else state_folder(os.environ) / "ca"
        except RuntimeError:
            raise ForwardError("This user has no home to keep a CA in. Set forward.ca_folder.") from None
        self.certificate = self.folder / "mitmproxy-ca-cert.pem"

    @contextmanager
    def reserved(self) -> Iterator[None]:
        """For starting mitmdump, which makes a CA if it finds none. Two at once would each make their own."""
        import fcntl

        with ExitStack() as stack:
            try:
                self.folder.mkdir(0o700, parents=True, exist_ok=True)
                descriptor = os.open(self.folder, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                self._keep_keys_private()
            except OSError as error:
                raise ForwardError(
                    f"Cannot keep a private CA in {self.folder}: {error.strerror}."
                    " Set forward.ca_folder to a folder of your own."
                ) from error
            if self.certificate.exists():
                stack.close()
            yield

    def _keep_keys_private(self) -> None:
        for key in (self.folder / name for name in _KEY_FILES):
            if key.exists() and key.stat().st_mode & _OTHERS:
                key.chmod(0o600)
