"""Find the admin API and call it."""

import json
import os
import socket
from collections.abc import Sequence
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

import click

from headway_proxy.system.discovery import LocalProxy, local_proxies, reachable, state_folder
from headway_proxy.system.terminal import plain

if TYPE_CHECKING:
    from headway_proxy.config import Config

Json = dict[str, Any]

NO_ANSWER = "no-answer"  # The code of an error after which a request may or may not have arrived.

_DEFAULT_ADDRESS = "127.0.0.1:8788"
_HERE = ("http://127.0.0.1:", "http://localhost:")
_TIMEOUT = 15.0
_HOW_TO_GIVE_A_TOKEN = "Give it with --token or HEADWAY_ADMIN_TOKEN, or name the proxy's file with -c."


class AdminError(click.ClickException):
    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(plain(message))
        self.code = code


def find_proxies(address: str | None, token: str | None, config_path: Path | None) -> list[LocalProxy]:
    """The one at the stated address, or else all of this user's, or else the one at the default address.

    Unless an address is stated, the local store is among them, with or without a proxy. It also stands in
    for the file's proxy, if that is on this machine and not running.
    """
    address, token = (
        address or os.environ.get("HEADWAY_ADMIN"),
        token or os.environ.get("HEADWAY_ADMIN_TOKEN"),
    )
    is_stated = bool(address)
    if not (address and token):
        in_file = _admin_section(config_path)
        address, token = address or in_file.get("listen"), token or in_file.get("token")
    url, local = _url_of(address) if address else None, local_proxies()
    if url is None and (local or not token or not _is_listening(_DEFAULT_ADDRESS)):
        local += [] if any(proxy.store == "local" for proxy in local) else _history(_loaded(config_path))
        if local:
            return local
    if url and not is_stated and url.startswith(_HERE) and not _is_listening(urlsplit(url).netloc):
        config = _loaded(config_path)
        if config and config.store == "local" and (stored := _history(config)):
            click.echo(f"No proxy is running at {url}, so this is from the local store.", err=True)
            return stored
    if url is None and not token:
        raise AdminError(
            "No Headway of yours is running on this machine, and no run is stored. Start one with"
            " `headway run` or `headway serve`, or name one with --admin HOST:PORT and --token."
        )
    url = url or f"http://{_DEFAULT_ADDRESS}"
    same = url.replace("//localhost:", "//127.0.0.1:")
    token = token or next((proxy.token for proxy in local if proxy.admin_url == same), "")
    if not token:
        call(LocalProxy(url, token), "/api/runs")  # Its error tells a wrong address from a missing token.
    if not token.isprintable():
        raise AdminError("The token holds a line break or another control character. Copy it again.")
    return [LocalProxy(url, token)]


def _history(config: "Config | None") -> list[LocalProxy]:
    """It lasts as long as the command."""
    from headway_proxy.stores.sqlite_file import path_in

    try:
        if not path_in(state_folder(os.environ)).exists():
            return []
    except (OSError, RuntimeError):
        return []
    from headway_proxy.config import Config
    from headway_proxy.serving.history import serving_history

    # The file says how long a run is kept after an order, and where a false alarm's rule belongs.
    history = serving_history(config if config and config.store == "local" else Config())
    return [click.get_current_context().with_resource(history)]


def _loaded(path: Path | None) -> "Config | None":
    """None if it cannot be used here: the operator's shell may lack its variables, or its plug-ins."""
    from headway_proxy.config import ConfigError, Overrides, Policies, load_config

    try:
        Policies(config := load_config(path, Overrides(), os.environ))
    except ConfigError:
        return None
    return config


def _is_listening(address: str) -> bool:
    host, _, port = address.partition(":")
    with socket.socket() as probe:
        return not probe.connect_ex((host, int(port)))


def find_run(proxies: Sequence[LocalProxy], run_id: str, *, needs: str = "run") -> tuple[LocalProxy, Json]:
    """`needs` is a field that the command cannot do without."""
    holders, faults = [], []
    for proxy in proxies:
        try:
            holders.append((proxy, call(proxy, run_path(run_id))))
        except AdminError as error:
            faults += [] if error.code == "unknown-run" else [error]
    if not holders and faults:
        raise faults[0]
    if not holders:
        raise AdminError(f"There is no run {run_id!r}; it may have expired. `headway runs` lists them.")
    if len({run["started_at"] for _, run in holders}) > 1:  # Otherwise they share one store.
        choices = " or ".join(f"--admin {urlsplit(proxy.admin_url).netloc}" for proxy, _ in holders)
        raise AdminError(f"Several proxies have a run {run_id!r}. Choose one with {choices}.")
    proxy, run = holders[0]
    if needs not in run:
        raise AdminError(f"The proxy at {proxy.admin_url} is older than this command. Use its dashboard.")
    return proxy, run


def find_quotas(proxies: Sequence[LocalProxy]) -> tuple[list[Json], int]:
    """With how many there are. One that proxies on the same store report is given once."""
    found: dict[object, Json] = {}
    unlisted, faults = 0, []
    for proxy in proxies:
        try:
            page = call(proxy, "/api/quotas")
        except AdminError as error:
            faults.append(error)
            continue
        unlisted = max(unlisted, page["total"] - len(page["quotas"]))
        store = proxy.admin_url if proxy.store == "memory" else proxy.store
        for quota in page["quotas"]:
            # Two Redis stores can be told apart only by their figures.
            found.setdefault((store or quota["tokens"], quota["name"]), quota | {"admin": proxy.admin_url})
    if len(faults) == len(proxies):
        raise faults[0]
    return list(found.values()), len(found) + unlisted


def run_path(run_id: str) -> str:
    return f"/api/runs/{quote(run_id, safe='', errors='replace')}"


def call(proxy: LocalProxy, path: str, body: Json | None = None) -> Json:
    status, content = _exchange(proxy, path, body)
    if status == 401:
        fault = "refused the token" if proxy.token else "needs its token"
        raise AdminError(f"The admin API at {proxy.admin_url} {fault}. {_HOW_TO_GIVE_A_TOKEN}")
    try:
        answer: Json = json.loads(content)
        if status == 200 and answer.keys() & {"run", "runs", "quota", "quotas"}:
            return answer
        if field := answer.get("field"):
            option = "why" if field == "cause" else field.replace("_", "-")
            raise click.BadParameter(plain(f"{answer['hint']}."), param_hint=f"'--{option}'")
        if answer["error"]["code"] != "unknown-upstream":
            raise AdminError(answer["detail"], answer["error"]["code"])
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    raise AdminError(
        f"{proxy.admin_url} answered {status}, but not as Headway's admin API does."
        " Give --admin the address that the proxy prints at its start, not the one that agents use."
    )


def _exchange(proxy: LocalProxy, path: str, body: Json | None) -> tuple[int, bytes]:
    # No proxy variables and no redirects, so that the token goes nowhere else.
    url = urlsplit(proxy.admin_url)
    headers = {"Authorization": f"Bearer {proxy.token}".encode(), "Content-Type": b"application/json"}
    try:
        connection = (HTTPSConnection if url.scheme == "https" else HTTPConnection)(
            url.netloc, timeout=_TIMEOUT
        )
        try:
            sent = None if body is None else json.dumps(body)
            connection.request("GET" if body is None else "POST", url.path + path, sent, headers)
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()
    except (OSError, HTTPException, UnicodeError) as error:
        raise AdminError(
            f"Cannot reach the admin API at {proxy.admin_url}: {getattr(error, 'strerror', None) or error}."
            " Check that the proxy is running, or give its admin address with --admin.",
            NO_ANSWER,
        ) from error


def _url_of(address: str) -> str | None:
    """None for port 0, which only discovery can resolve."""
    if address.startswith(("http://", "https://")):
        return address.rstrip("/")
    from headway_proxy.config import Address

    try:
        parsed = Address.parse(address)
    except ValueError as error:
        raise click.UsageError(f"The admin address cannot be used: {error}.") from error
    return reachable(f"http://{parsed}") if parsed.port else None


def _admin_section(path: Path | None) -> dict[str, str]:
    """Only that section: the operator's shell may lack the variables that the rest of the file names."""
    if path is None and not os.environ.get("HEADWAY_CONFIG"):
        return {}
    from headway_proxy.config import ConfigError
    from headway_proxy.config.document import read_document, substitute

    try:
        section = read_document(path, os.environ).data.get("admin")
    except ConfigError as error:
        raise click.UsageError(str(error)) from error
    settings = {}
    for key in ("listen", "token"):
        if isinstance(section, dict) and isinstance(section.get(key), str):
            try:
                settings[key] = substitute(section[key], os.environ) or ""
            except ValueError as error:
                if key == "listen":  # A token may still be found among the local proxies.
                    raise click.UsageError(f"admin.listen: {error}") from error
    return settings
