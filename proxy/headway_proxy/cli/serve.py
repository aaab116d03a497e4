"""`headway serve`."""

import signal
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from headway_proxy.cli.loop import run_to_the_end
from headway_proxy.cli.options import proxy_options

if TYPE_CHECKING:
    from headway_proxy.config import Config
    from headway_proxy.server import Running


@click.command()
@proxy_options
def serve(config: "Config") -> None:
    """Run the proxy.

    \b
    headway serve --upstream search=https://api.example.com
    curl -i localhost:8787/r/job-42/search/v1/find?q=paris
    """
    from headway_proxy.events.standard_error import set_up_logging
    from headway_proxy.server import ListenError

    if not config.upstreams:
        raise click.UsageError("There is nothing to relay. Give --upstream NAME=URL, or a file with -c.")
    set_up_logging(config.log_format)
    try:
        run_to_the_end(_serve(config))
    except ListenError as error:
        raise click.ClickException(str(error)) from error


async def _serve(config: "Config") -> None:
    import asyncio

    from headway_proxy.server import running

    loop, stopping = asyncio.get_running_loop(), asyncio.Event()

    def stop(number: signal.Signals) -> None:
        stopping.set()
        signal.signal(number, signal.SIG_DFL)  # A second signal does not wait for calls in flight.

    for number in (signal.SIGINT, signal.SIGTERM):
        with suppress(NotImplementedError):  # Windows has only KeyboardInterrupt.
            loop.add_signal_handler(number, stop, number)
    async with running(config) as server:
        click.echo(_banner(config, server), err=True)
        await stopping.wait()


def _banner(config: "Config", server: "Running") -> str:
    from headway_proxy.build import build_name
    from headway_proxy.config import hide_password

    token = "" if config.admin.token else f", with the token {server.admin_token}"
    return "\n".join(
        [
            f"Headway {build_name()} is listening on {server.url}"
            f" (mode {config.mode}, store {hide_password(config.store)}).",
            *(
                f"  {server.url}/r/<run>/{name}  ->  {upstream.url}"
                for name, upstream in config.upstreams.items()
            ),
            f"The admin API is on {server.admin_url}{token}",
        ]
    )
