"""The operator's endpoints for quotas: what is left of each, and adding to one."""

import asyncio
import json
import logging
from typing import Annotated, Literal

from aiohttp import web
from msgspec import Meta, Struct

from headway_detectors.limits import Period
from headway_detectors.verdict import ALLOW
from headway_proxy.admin.api import REPEATED, ApiError, read_body
from headway_proxy.admin.openapi import Operation
from headway_proxy.admin.orders import OrderId, fingerprint_of
from headway_proxy.engine.quotas import Quotas, QuotaUse
from headway_proxy.stores.accounts import NOTHING, Amount

_MOST_LISTED = 100

_log = logging.getLogger("headway")


class QuotaReport(Struct):
    """One quota in its present period. The caps include what was added, and are null where none is set."""

    name: str
    per: Period
    each: Literal["team", "credential"] | None
    state: Literal["open", "nearly spent", "spent"]
    ends_at: float
    cost: float
    max_cost: float | None
    cost_left: float | None
    added_cost: float
    tokens: int
    max_tokens: int | None
    tokens_left: int | None
    added_tokens: int


class QuotaList(Struct):
    """The fullest first. `total` also counts those that did not fit."""

    quotas: list[QuotaReport]
    total: int


class Addition(Struct, forbid_unknown_fields=True):
    extra_cost: Annotated[float, Meta(ge=0, le=1_000_000, description="US dollars.")] = 0.0
    extra_tokens: Annotated[int, Meta(ge=0, le=10**12)] = 0
    cause: Annotated[str, Meta(max_length=500, description="Who gave the order and why. It is logged.")] = ""
    id: OrderId = ""
    if_ends_at: Annotated[
        float | None, Meta(description="The `ends_at` that was seen. In a later period the answer is 409.")
    ] = None

    def __post_init__(self) -> None:
        if Amount.of(self.extra_cost, self.extra_tokens) == NOTHING:
            raise ValueError("there is nothing to add")


class Added(Struct):
    quota: QuotaReport
    warnings: list[str]


class QuotaApi:
    def __init__(self, quotas: Quotas) -> None:
        self._quotas = quotas

    def operations(self) -> list[Operation]:
        return [
            Operation("GET", "/api/quotas", self.list_quotas, QuotaList),
            Operation("POST", "/api/quotas/{quota:[^/]+}/add", self.add_to_quota, Added, body=Addition),
        ]

    async def list_quotas(self, request: web.Request) -> QuotaList:
        """Show what is left of each quota."""
        uses = await self._quotas.uses()
        return QuotaList([_report(use) for use in uses[:_MOST_LISTED]], len(uses))

    async def add_to_quota(self, request: web.Request) -> Added:
        """Raise a quota until its period ends. Runs that it has paused go on with their next model call."""
        name, order = request.match_info["quota"], await read_body(request, Addition)
        if (account := (await self._quotas.current()).get(name)) is None:
            raise ApiError(404, "unknown-quota", "No quota has this name in the present period.")
        if order.if_ends_at not in (None, account.ends):
            detail = (
                f"That {account.quota.per} has ended, and the quota has started afresh. Nothing was added."
            )
            raise ApiError(409, "period-ended", detail)
        for unit in ("cost", "tokens"):
            if getattr(order, f"extra_{unit}") and not getattr(account.quota, f"max_{unit}"):
                hint = f"this quota has no cap on {unit}"
                raise ApiError(
                    400, "invalid-body", f"Nothing was added: {hint}.", field=f"extra_{unit}", hint=hint
                )
        amount, cause = Amount.of(order.extra_cost, order.extra_tokens), order.cause.strip()
        mark = fingerprint_of([order.id, amount]).hex().encode() if order.id else b""

        async def add() -> QuotaUse:
            use = await self._quotas.add(account, amount, mark)
            if not use.balance.is_repeat:
                why = json.dumps(cause or f"Admin API, from {request.remote}")
                _log.info(
                    "quota=%s extra_cost=%s extra_tokens=%d cause=%s", name, amount.cost, amount.tokens, why
                )
            return use

        use = await asyncio.shield(add())  # An addition must be logged, even if whoever made it has gone.
        warnings = [REPEATED] if use.balance.is_repeat else []
        warnings += ["The quota is still spent, so calls are still refused."] if use.verdict().halts else []
        return Added(_report(use), warnings)


def _report(use: QuotaUse) -> QuotaReport:
    quota, spent, added, verdict = use.quota, use.balance.spent, use.balance.added, use.verdict()
    return QuotaReport(
        name=use.account.name,
        per=quota.per,
        each=quota.each,
        state="open" if verdict is ALLOW else "spent" if verdict.halts else "nearly spent",
        ends_at=use.account.ends,
        cost=spent.cost,
        max_cost=quota.max_cost,
        cost_left=use.cost_left,
        added_cost=added.cost,
        tokens=spent.tokens,
        max_tokens=quota.max_tokens,
        tokens_left=use.tokens_left,
        added_tokens=added.tokens,
    )
