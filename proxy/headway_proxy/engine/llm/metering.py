"""What one request to a model has used."""

import asyncio
import logging

from headway_detectors.state.spend import Spend
from headway_proxy.config import Config
from headway_proxy.protocols.llm.base import Completion, Ending
from headway_proxy.protocols.llm.calls import ModelCall, readable_name
from headway_proxy.protocols.llm.pricing import Pricing, Server
from headway_proxy.stores.cache import Lru


class Meter:
    def __init__(self, config: Config) -> None:
        self._upstreams, self._pricing = config.upstreams, Pricing(config.prices)
        self._is_loaded = False
        self.asks = UsageAsks()

    async def prepare(self) -> None:
        """The bundled prices are slow to read, so a proxy that sees no LLM traffic never reads them."""
        if not self._is_loaded:
            await asyncio.to_thread(self._pricing.load)
            self._is_loaded = True

    def spend(self, call: ModelCall, completion: Completion | None, *, was_accepted: bool) -> Spend:
        """`was_accepted`: the provider answered with a 2xx status, so it probably charged something."""
        if completion is None or completion.usage is None:
            has_failed = completion is not None and completion.ending is Ending.FAILED
            return Spend(1, unmetered=int(was_accepted and not has_failed))
        usage, url = completion.usage, self._upstreams[call.request.upstream].url
        names = [name for name in (completion.model, call.model) if name]
        spend = Spend(1, unmetered=int(completion.is_usage_partial))
        for part in (usage, *usage.extra):
            known_as = [part.model] if part.model else names
            charge = self._pricing.charge(known_as, part, Server(url))
            spend += Spend(0, part.input_tokens, part.output_tokens, 0 if charge.fallback else charge.dollars)
            if charge.fallback:
                spend += Spend(unpriced=(readable_name(known_as[0]) if known_as else "a model with no name",))
        return spend


# Learn which servers reject a request for stream usage, so that they are not asked every time.

_log = logging.getLogger("headway")

_MOST_KEPT = 1024


class UsageAsks:
    """By upstream and model, since a gateway may have a different server behind each model."""

    def __init__(self) -> None:
        self._accepts: Lru[str, bool] = Lru(_MOST_KEPT)

    def may_ask(self, call: ModelCall) -> bool:
        return self._accepts.get(call.tool, True)

    def learn(self, call: ModelCall, *, accepted: bool) -> None:
        """The first lesson stands: a server that has given usage may reject a request for other reasons."""
        if not accepted and self._accepts.get(call.tool) is None:
            _log.warning("%s rejects stream_options, so budgets cannot count its streams.", call.tool)
        self._accepts.put(call.tool, self._accepts.get(call.tool, accepted))
