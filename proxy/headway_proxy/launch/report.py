"""The report at the end of a launch. It is saved, so its fields only grow, or else its version does."""

from typing import Any

from msgspec import Struct, convert, to_builtins
from msgspec.structs import asdict

from headway_detectors.state.run import RunState
from headway_proxy.build import build_name
from headway_proxy.config import Mode
from headway_proxy.launch.watch import Watch
from headway_proxy.reports import describe_run

VERSION = 1


class Ending(Struct, frozen=True):
    status: int  # Headway's own.
    command_status: int
    stopped: bool = False
    terminated: bool = False  # Headway had to end the command.


class Usage(Struct, frozen=True):
    input_tokens: int
    output_tokens: int
    tokens: int
    cost: float
    unpriced_models: list[str]
    calls_without_usage: int


class ReportedHalt(Struct, frozen=True):
    decision: str
    scope: str
    reason: str
    detail: str
    evidence: list[int]
    lifted: bool


class Report(Struct, frozen=True, kw_only=True):
    version: int = VERSION
    build: str
    run: str
    program: str  # Without its arguments, which may hold prompts and keys.
    mode: Mode
    started_at: float
    seconds: float
    exit: Ending
    reached: bool  # A call came under the run while the command ran.
    complete: bool  # The store answered at the end.
    state: str
    calls: int
    steps: int
    spend: Usage
    halts: list[ReportedHalt]
    window: list[dict[str, Any]]
    warnings: list[str]


def traffic(run_id: str, state: RunState | None) -> tuple[object, float]:
    """It changes with each call, whether sent or refused."""
    state = state or RunState()
    return describe_run(run_id, state)["calls"], state.refusals.last


def build_report(run_id: str, watch: Watch, **launch: Any) -> Report:
    """`launch` holds the fields that the run's state does not give."""
    state = watch.state or RunState()
    halts = [asdict(halt.verdict) | {"lifted": halt not in state.halts} for halt in watch.halts]
    fields = {
        "build": build_name(),
        "complete": not watch.is_stale,
        "halts": halts,
    }
    return convert(to_builtins(describe_run(run_id, state) | fields | launch), Report)
