"""What the parts of a running proxy share."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

from aiohttp import web

from headway_proxy.config import Config
from headway_proxy.engine.core import Engine
from headway_proxy.events.bus import EventBus
from headway_proxy.stores.base import Clock, Store


@dataclass(frozen=True)
class Services:
    config: Config  # As it was at the start.
    clock: Clock
    store: Store
    bus: EventBus
    engine: Engine
    stack: AsyncExitStack  # Unwound at shutdown, once calls have drained.
    admin_routes: list[web.AbstractRouteDef] = field(default_factory=list)  # Served behind the token.
    on_reload: list[Callable[[Config], None]] = field(default_factory=list)  # Given each new configuration.
