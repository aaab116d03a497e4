"""What one request to a model has used: as its provider reports, or else as estimated."""

import asyncio
import logging
import re
from collections.abc import Mapping
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from headway_detectors.calls import Transport
from headway_detectors.judging.commands import CallPolicy
from headway_detectors.limits import Budget, Quota
from headway_detectors.state.spend import Spend
from headway_proxy.config import Config
from headway_proxy.engine.context import RunContext
from headway_proxy.protocols.llm import estimates
from headway_proxy.protocols.llm.base import Completion, Ending, Usage
from headway_proxy.protocols.llm.calls import RUNTIME_PATHS, ModelCall, readable_name
from headway_proxy.protocols.llm.other_calls import usage_in_headers
from headway_proxy.protocols.llm.parsing import as_dollars
from headway_proxy.protocols.llm.pricing import Pricing, Server
from headway_proxy.protocols.messages import Body, Request, Response
from headway_proxy.stores.cache import Lru

_log = logging.getLogger("headway")
_notices = logging.getLogger("headway.spend")  # `headway run` shows these at once, even on a terminal in use.

_MOST_KEPT = 1024
_LONGEST_ID = 512
_NO_ANSWER = Completion(Ending.BROKEN)
_LARGEST_CALL = Usage(200_000, 32_000)
_NO_USAGE = Usage()
# Headers that a gateway adds, or passes on from a provider. They are looked for among names joined by spaces.
_GATEWAY_HEADER = re.compile(r" (?:x-(?:litellm|portkey|kong|bf|amzn)-|helicone-|openai-|anthropic-|cf-ray)")


class BilledCall(Struct, frozen=True):
    request: Request
    run: RunContext
    policy: CallPolicy
    tool: str
    model: str  # As the request names it.
    started: float
    continues: str | None = None  # The answer whose history the provider puts before the request's own.
    writes: bool = True  # Its answer is billed as output tokens.
    priced_as: str = ""  # A name that tells the model's rate better than the answer's does.
    is_embedding: bool = False


class Meter:
    def __init__(self, config: Config) -> None:
        self._upstreams, self._pricing = config.upstreams, Pricing(config.prices)
        self._is_loaded = False
        self._histories: Lru[str, int] = Lru(_MOST_KEPT)  # Their tokens, by the id of their latest answer.
        self._told: Lru[str, bool] = Lru(_MOST_KEPT)
        self.in_background: Lru[tuple[str, str, str], BilledCall] = Lru(
            _MOST_KEPT
        )  # By team, upstream and id.
        self.asks = UsageAsks()

    async def prepare(self) -> None:
        """The bundled prices are slow to read, so a proxy that sees no LLM traffic never reads them."""
        if not self._is_loaded:
            await asyncio.to_thread(self._pricing.load)
            self._is_loaded = True

    def spend(self, call: BilledCall, response: Response, completion: Completion | None, now: float) -> Spend:
        """`response` is only the head of a stream. `completion` is None if no answer could be read."""
        answer = completion or _NO_ANSWER
        if answer.is_pending:
            bare = replace(call, request=replace(call.request, body=Body()))
            self.in_background.put((call.run.team, call.request.upstream, answer.id), bare)
            return Spend(1, pending=(call.run.prints.of(answer.id).hex(),))
        if answer.usage is None and (stated := usage_in_headers(response.headers)):
            answer = replace(answer, usage=stated, is_usage_partial=False)
        if answer.usage is None and not _may_be_billed(response, answer):
            return Spend(1)
        reported = answer.usage or _NO_USAGE
        if (cost := _cost_in_headers(response)) is not None:
            reported = replace(reported, cost=cost)
        names = [name for name in (call.priced_as, answer.model, call.model) if name]
        server = self._server(call, response.headers)
        if answer.usage and not answer.is_usage_partial:
            usage, spend = reported, self._priced(call, names, reported, server)
        else:
            usage = self._estimate(call, answer, reported, now)
            spend, known = (self._priced(call, names, each, server) for each in (usage, reported))
            spend = replace(
                spend,
                unmetered=1,
                estimated_tokens=spend.tokens - known.tokens,
                estimated_cost=max(spend.cost - known.cost + known.estimated_cost, 0.0),
            )
        if answer.id:
            self._histories.put(answer.id[:_LONGEST_ID], usage.input_tokens + usage.output_tokens)
        return spend

    def most_for(self, call: BilledCall) -> Spend:
        """What a call to this model can come to: a full context, and a long answer."""
        usage = Usage(max(estimates.prompt_tokens(call.request), 1)) if call.is_embedding else _LARGEST_CALL
        names = [name for name in (call.priced_as, call.model) if name]
        charge = self._pricing.charge(names, usage, self._server(call, {}), call.is_embedding)
        return Spend(1, usage.input_tokens, usage.output_tokens, charge.dollars)

    def unread(self, call: BilledCall, what: str) -> Spend:
        """For model traffic that Headway cannot read. Whoever relies on a cap hears of it now."""
        if is_capped(call.policy):
            self._tell(f"Headway cannot read {what}, so the cap may not count all that it costs.")
        return Spend(unread=(what,))

    def _estimate(self, call: BilledCall, answer: Completion, usage: Usage, now: float) -> Usage:
        if not usage.input_tokens:
            stored = self._histories.get(call.continues or "") or 0
            prompt = estimates.prompt_tokens(call.request)
            usage = replace(usage, input_tokens=prompt + stored, cache_read_tokens=stored)
        if not call.writes:
            return usage
        written = estimates.answer_tokens(answer)
        if not written and answer.ending is Ending.BROKEN:
            written = estimates.unseen_tokens(call.request, now - call.started)
        return replace(usage, output_tokens=max(usage.output_tokens, written))

    def _priced(self, call: BilledCall, names: list[str], usage: Usage, server: Server) -> Spend:
        charge = self._pricing.charge(
            [usage.model] if usage.model else names, usage, server, call.is_embedding
        )
        spend = Spend(1, usage.input_tokens, usage.output_tokens, charge.dollars)
        if (price := charge.fallback) and spend.tokens:
            name = readable_name(usage.model or next(iter(names), "")) or "a model with no name"
            spend = replace(spend, unpriced=(name,), estimated_cost=charge.dollars)
            if is_capped(call.policy, by_tokens=False):
                self._tell(
                    f"No price is known for {name}, so it is charged ${price.input:g} in and"
                    f" ${price.output:g} out for a million tokens. Set its price under `prices`."
                )
        for extra in usage.extra:
            part = extra if usage.cost is None else replace(extra, cost=0.0)  # A stated cost covers it.
            spend += replace(self._priced(call, names, part, server), calls=0)
        return spend

    def _server(self, call: BilledCall, headers: Mapping[str, str]) -> Server:
        if behind := headers.get("x-litellm-model-api-base"):
            return Server(behind)
        return Server(
            self._upstreams[call.request.upstream].url,
            _GATEWAY_HEADER.search(f" {' '.join(headers)}".lower()) is not None,
            call.request.path.endswith(RUNTIME_PATHS) or headers.get("Server", "").startswith("llama.cpp"),
        )

    def _tell(self, notice: str) -> None:
        if not self._told.get(notice):
            self._told.put(notice, True)
            _notices.warning("%s", notice)


def is_capped(policy: CallPolicy, *, by_tokens: bool = True) -> bool:
    """Whether a limit on cost, or on tokens if those count, applies to the call."""
    caps: tuple[Budget | Quota, ...] = (*policy.limits.budgets, *policy.quotas)
    return any(cap.max_cost or (by_tokens and cap.max_tokens) for cap in caps)


def _may_be_billed(response: Response, answer: Completion) -> bool:
    """Not a request that was never sent, nor one that the provider refused, by its status or its body."""
    if response.status is None:
        return response.fault is Transport.TIMEOUT and response.was_sent
    has_refused = answer.ending is Ending.FAILED and not answer.streamed_characters
    return 200 <= response.status < 300 and not has_refused


def _cost_in_headers(response: Response) -> float | None:
    """LiteLLM's. It says 0 for a stream, and for a model that it cannot price."""
    if stated := response.headers.get("x-litellm-response-cost"):
        with suppress(ValueError):
            return as_dollars(float(stated)) or None
    return None


class UsageAsks:
    """Which servers reject a request for stream usage, so that they are not asked every time.

    By upstream and model, since a gateway may have a different server behind each model.
    """

    def __init__(self) -> None:
        self._accepts: Lru[str, bool] = Lru(_MOST_KEPT)

    def may_ask(self, call: ModelCall) -> bool:
        return self._accepts.get(call.tool) is not False

    def learn(self, call: ModelCall, *, accepted: bool) -> None:
        """The first lesson stands: a server that has given usage may reject a request for other reasons."""
        known = self._accepts.get(call.tool)
        if known is None and not accepted:
            _log.warning("%s rejects stream_options, so the usage of its streams is estimated.", call.tool)
        self._accepts.put(call.tool, accepted if known is None else known)
