"""On whose behalf a request is made, so that one job over many accounts is not taken for a loop."""

import base64
import re
from functools import lru_cache

import msgspec

from headway_proxy.messages import Request

_ACCOUNT_HEADER = re.compile(
    r"(.*-)?(account|tenant|org|organi[sz]ation|project|workspace|user|customer|team|shop|store)(-?id)?",
    re.IGNORECASE,
)
_JWT = re.compile(r"(?:\w++ )?eyJ[\w-]++\.([\w-]{1,4096}+)\.[\w-]*+", re.ASCII)
_PASSING_CLAIMS = frozenset({"iat", "exp", "nbf", "jti", "nonce", "auth_time"})


def find_account(request: Request, credential: str) -> str:
    """Cookies have no part in it, since many change with every answer."""
    account = _holder_of(credential) if "eyJ" in credential else credential
    for name in filter(_names_an_account, request.headers):
        account += f"\0{request.headers[name]}"
    return account


@lru_cache(maxsize=1024)
def _names_an_account(header: str) -> bool:
    return _ACCOUNT_HEADER.fullmatch(header) is not None


def _holder_of(credential: str) -> str:
    """Some clients sign a new token for every call, which would hide their loops."""
    token = _JWT.fullmatch(credential)
    try:
        claims = msgspec.json.decode(base64.urlsafe_b64decode(f"{token[1]}==")) if token else None
    except (ValueError, RecursionError):
        return credential
    if not isinstance(claims, dict):
        return credential
    return repr([claim for claim in claims.items() if claim[0] not in _PASSING_CLAIMS])
