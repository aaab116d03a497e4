"""Learn which servers reject a request for stream usage, so that asking does not break a healthy run."""

import logging
import zlib
from collections import OrderedDict
from enum import Enum, auto

from headway_detectors.calls import Result
from headway_proxy.protocols.llm.calls import ModelCall

_log = logging.getLogger("headway")

_REJECTIONS = (400, 422)
_OPTION_NAMES = ("stream_options", "include_usage")
_MOST_KEPT = 1024


class _Known(Enum):
    ACCEPTS = auto()
    REJECTS = auto()


class UsageAsks:
    """By upstream and model, since a gateway may have a different server behind each model."""

    def __init__(self) -> None:
        # A number is the checksum of a request that was rejected without a word on why.
        self._known: OrderedDict[str, _Known | int] = OrderedDict()

    def may_ask(self, call: ModelCall) -> bool:
        known = self._known.get(call.tool)
        return not self._is_a_second_try(call) if isinstance(known, int) else known is not _Known.REJECTS

    def learn(self, call: ModelCall, failure: Result | None, *, asked: bool) -> bool:
        """Whether the client should send the request again, since asking may be why it failed."""
        if failure is None:
            if asked:
                self._keep(call, _Known.ACCEPTS)
            elif self._is_a_second_try(call):
                self._give_up(call)
            return False
        if not asked or failure.status not in _REJECTIONS:
            return False
        body = failure.body if isinstance(failure.body, str) else failure.body.decode(errors="replace")
        if any(name in body for name in _OPTION_NAMES):
            self._give_up(call)
        elif self._known.get(call.tool) in (_Known.ACCEPTS, _Known.REJECTS):
            return self._known[call.tool] is _Known.REJECTS
        else:
            self._keep(call, zlib.crc32(call.request.body.data))
        return True

    def _is_a_second_try(self, call: ModelCall) -> bool:
        known = self._known.get(call.tool)
        return isinstance(known, int) and known == zlib.crc32(call.request.body.data)

    def _give_up(self, call: ModelCall) -> None:
        _log.warning("%s rejects stream_options, so budgets cannot count its streams.", call.tool)
        self._keep(call, _Known.REJECTS)

    def _keep(self, call: ModelCall, known: _Known | int) -> None:
        self._known[call.tool] = known
        self._known.move_to_end(call.tool)
        if len(self._known) > _MOST_KEPT:
            self._known.popitem(last=False)
