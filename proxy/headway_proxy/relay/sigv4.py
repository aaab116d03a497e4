"""Signing a call to Bedrock again (AWS Signature Version 4), for its new address and any edits.

Headway signs only with the key that the caller named, and only once the caller's own signature has proved
that it holds that key. The date and the scope stay the caller's, so the new signature grants no more.
"""

import hmac
import os
import re
from collections.abc import Mapping
from hashlib import sha256
from urllib.parse import quote, unquote_to_bytes

from msgspec import Struct
from multidict import CIMultiDict, MultiMapping

from headway_proxy.protocols.messages import Reply
from headway_proxy.protocols.refusals import problem_reply
from headway_proxy.system import aws

_ALGORITHM = "AWS4-HMAC-SHA256"
_AUTHORIZATION = re.compile(
    rf"{_ALGORITHM} Credential=([^/\s]++)/(\d{{8}}/[\w-]++/bedrock/aws4_request),"
    r" ?SignedHeaders=([^,\s]++), ?Signature=([0-9a-f]{64})",
    re.ASCII,
)
_BODY_HASH = "X-Amz-Content-SHA256"


class Signature(Struct, frozen=True):
    key_id: str
    scope: str
    header_names: tuple[str, ...]
    value: str

    @classmethod
    def of(cls, headers: MultiMapping[str]) -> "Signature | None":
        """None unless the request is signed for Bedrock."""
        found = _AUTHORIZATION.fullmatch(headers.get("Authorization", ""))
        return found and cls(found[1], found[2], tuple(sorted(set(found[3].split(";")))), found[4])

    def survives(self, received: MultiMapping[str], sent: MultiMapping[str]) -> bool:
        return all(received.getall(name, ()) == sent.getall(name, ()) for name in self.header_names)


class Signer:
    def __init__(self, signature: Signature, secret: str) -> None:
        self._signature, self._key = signature, _bytes(f"AWS4{secret}")
        for part in signature.scope.split("/"):
            self._key = hmac.digest(self._key, part.encode(), sha256)

    def has_signed(self, method: str, target: str, headers: MultiMapping[str], body: bytes) -> bool:
        names, digest = self._signature.header_names, sha256(body).hexdigest()
        return hmac.compare_digest(self._value(method, target, headers, names, digest), self._signature.value)

    def sign(self, method: str, target: str, headers: CIMultiDict[str], body: bytes) -> None:
        """It covers the headers that the caller's did, as far as they are sent on."""
        signature, digest = self._signature, sha256(body).hexdigest()
        if _BODY_HASH in headers:
            headers[_BODY_HASH] = digest
        names = tuple(name for name in signature.header_names if name in headers)
        headers["Authorization"] = (
            f"{_ALGORITHM} Credential={signature.key_id}/{signature.scope}, SignedHeaders={';'.join(names)},"
            f" Signature={self._value(method, target, headers, names, digest)}"
        )

    def _value(
        self, method: str, target: str, headers: MultiMapping[str], names: tuple[str, ...], body_hash: str
    ) -> str:
        path, _, query = target.partition("?")
        pairs = sorted(tuple(map(_encoded, pair.partition("=")[::2])) for pair in query.split("&") if pair)
        fields = (f"{name}:{' '.join(','.join(headers.getall(name, ())).split())}\n" for name in names)
        canonical = (
            method,
            quote(_bytes(re.sub("/+", "/", path))),  # So it is encoded twice, as all services but S3 expect.
            "&".join(map("=".join, pairs)),
            "".join(fields),
            ";".join(names),
            body_hash,
        )
        request_hash = sha256(_bytes("\n".join(canonical))).hexdigest()
        text = "\n".join((_ALGORITHM, headers.get("X-Amz-Date", ""), self._signature.scope, request_hash))
        return hmac.digest(self._key, _bytes(text), sha256).hex()


class Keyring:
    """The keys in Headway's environment, in `variables`, and in the files that either names."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self._variables = variables
        self._secrets: dict[str, str] = {}

    def signer_for(self, signature: Signature) -> Signer | None:
        if signature.key_id not in self._secrets:  # A tool may have renewed the keys in a file.
            self._secrets |= aws.secret_keys(os.environ) | aws.secret_keys(self._variables)
        secret = self._secrets.get(signature.key_id)
        return None if secret is None else Signer(signature, secret)


def cannot_sign(*, has_whole_body: bool) -> Reply:
    """A wrong signature and an unknown key get the same words, so that nobody learns which keys are here."""
    cause = (
        "The signature is wrong, or its key is in neither Headway's environment nor its AWS files."
        if has_whole_body
        else "The body is too large to hold; see conversation_limit and conversation_memory."
    )
    detail = (
        f"Headway cannot sign this call again for Bedrock, so it was not sent. {cause}"
        " Forward mode (--forward) needs no key."
    )
    return problem_reply(403, "cannot-sign", detail, proxy_error="http_request_denied")


def _encoded(text: str) -> str:
    return quote(unquote_to_bytes(_bytes(text)), safe="")


def _bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")
