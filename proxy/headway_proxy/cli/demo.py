"""`headway demo`."""

import os

import click

from headway_proxy.demo.scenarios import SCENARIOS
from headway_proxy.system.loop import run_to_the_end

_EPILOG = "\b\nScenarios:\n" + "\n".join(
    f"  {name:<11} {scenario.story}" for name, scenario in SCENARIOS.items()
)


@click.command(epilog=_EPILOG)
@click.argument("scenario", required=False, type=click.Choice(list(SCENARIOS)), metavar="[SCENARIO]")
@click.option("--ui", is_flag=True, help="Fill the dashboard with the runs, and keep it open.")
@click.option(
    "--model",
    "model_url",
    metavar="URL",
    help="Let a real model make the calls: the base URL of an OpenAI-compatible server."
    " Its key, if any, goes in HEADWAY_MODEL_KEY.",
)
@click.option("--model-name", metavar="NAME", help="The model to ask for. By default, the first one listed.")
def demo(scenario: str | None, ui: bool, model_url: str | None, model_name: str | None) -> None:
    """Watch scripted agents and tools go through the real proxy, offline.

    Without a SCENARIO it plays them all.
    """
    import logging

    from headway_proxy.config.addresses import check_upstream_url
    from headway_proxy.demo.show import show
    from headway_proxy.demo.stage import ModelError
    from headway_proxy.system.terminal import plain

    try:
        model_url = model_url and check_upstream_url(model_url)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--model") from None
    logging.getLogger("headway").setLevel(logging.ERROR)  # The steps are shown instead.
    names, key = [scenario] if scenario else list(SCENARIOS), os.environ.get("HEADWAY_MODEL_KEY")
    try:
        endings = run_to_the_end(
            show(names, ui=ui, model_url=model_url, model_name=model_name, model_key=key)
        )
    except ModelError as error:
        raise click.ClickException("\n".join(map(plain, str(error).splitlines()))) from None
    except KeyboardInterrupt:
        if ui:
            return
        raise
    surprises = [name for name, ending in endings.items() if ending != SCENARIOS[name].ending]
    if surprises and not model_url:  # A real model may well give up, or heed the note.
        raise click.ClickException(f"These scenarios did not end as expected: {', '.join(surprises)}.")
    click.echo("To guard a tool of your own: headway serve --upstream NAME=URL")
