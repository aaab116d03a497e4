"""Start the outputs that the configuration asks for."""

from headway_proxy.events.logs import log_events
from headway_proxy.services import Services


async def start_outputs(services: Services) -> None:
    services.bus.subscribe(log_events)
