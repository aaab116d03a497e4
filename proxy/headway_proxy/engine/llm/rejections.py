"""A request that a provider rejects is sent again with fewer edits, since one of them may be the cause."""

import logging

from msgspec.structs import replace

from headway_detectors.judging.commands import WithdrawNotes
from headway_proxy.engine.llm.context import RequestContext
from headway_proxy.engine.llm.metering import UsageAsks
from headway_proxy.engine.runs import RunService
from headway_proxy.protocols.llm.base import Edits

_log = logging.getLogger("headway")

REJECTIONS = (400, 413, 422)  # The model has not run, so sending again does nothing twice.
_TEMPLATE_ERROR = 500  # As local servers report a history that their chat template refuses.


def fewer_edits(context: RequestContext, edits: Edits, status: int) -> Edits | None:
    """Gives up the ask for usage, then the new note, then all notes. A wrap-up keeps its notes."""
    is_rejected = status in REJECTIONS
    if is_rejected and edits.ask_usage:
        return replace(edits, ask_usage=False)
    if edits.wrap_up:
        return None
    earlier = earlier_notes(context, edits)
    if earlier != edits.notes and (is_rejected or (status == _TEMPLATE_ERROR and context.is_retry)):
        return replace(edits, notes=earlier)
    return replace(edits, notes={}) if is_rejected and earlier else None


def earlier_notes(context: RequestContext, edits: Edits) -> dict[int, str]:
    """Those that the model has answered."""
    last = context.call.history.last_user_index if context.call.history else None
    return {index: note for index, note in edits.notes.items() if index != last}


async def record_accepted_edits(
    run_service: RunService, asks: UsageAsks, context: RequestContext, wanted: Edits, accepted: Edits
) -> None:
    """Later requests must carry what the provider has seen, and nothing that it rejected."""
    dropped = wanted.notes.keys() - accepted.notes.keys()
    if not dropped:
        if wanted.ask_usage:
            asks.learn(context.call, accepted=accepted.ask_usage)
        return
    _log.warning("%s rejected a request with a note, so it was sent without.", context.call.tool)
    indexes = {context.match.kept.length + index for index in dropped}
    await run_service.execute(context.run.name, WithdrawNotes(context.at, context.match.lane, indexes))
