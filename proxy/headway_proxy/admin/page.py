"""The dashboard as one page that holds no data.

A browser sends no bearer token for a page's scripts and styles, so they are put inside it.
"""

import base64
import hashlib
from functools import cache
from importlib.resources import files

_STYLES = ("base.css", "layout.css", "run.css")
# They share one scope, in this order.
_SCRIPTS = (
    "dom.js",
    "words.js",
    "api.js",
    "list.js",
    "overview.js",
    "graph.js",
    "run.js",
    "orders.js",
    "main.js",
)


@cache
def dashboard_page() -> tuple[bytes, dict[str, str]]:
    """The page and its headers."""
    style, script = ("\n".join(map(_read, names)) for names in (_STYLES, _SCRIPTS))
    page = _read("index.html").replace("<style></style>", f"<style>{style}</style>")
    page = page.replace('<script type="module"></script>', f'<script type="module">{script}</script>')
    policy = [
        "default-src 'none'",
        f"script-src {_hash_source(script)}",
        f"style-src {_hash_source(style)}",
        "connect-src 'self'",
        "img-src data:",
        "base-uri 'none'",
        "form-action 'none'",
        "frame-ancestors 'none'",
        "require-trusted-types-for 'script'",  # No string can become markup, whatever the scripts do.
        "trusted-types 'none'",
    ]
    headers = {
        "Content-Type": "text/html; charset=utf-8",
        "Content-Security-Policy": "; ".join(policy),
        "Cache-Control": "no-store",
        "Referrer-Policy": "no-referrer",
        "Cross-Origin-Opener-Policy": "same-origin",
    }
    return page.encode(), headers


def _read(name: str) -> str:
    return (files("headway_proxy.admin") / "static" / name).read_text("utf-8")


def _hash_source(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
