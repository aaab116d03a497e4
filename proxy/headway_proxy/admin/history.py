"""What the API says of past work: the command behind a run, and the totals of each day."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import date

from msgspec import Struct
from msgspec.structs import replace

from headway_detectors.judging.commands import SetLaunch
from headway_detectors.state.run import Launch, RunState
from headway_proxy.admin.rows import Listed
from headway_proxy.engine.core import Services
from headway_proxy.stores.base import StoreError
from headway_proxy.stores.local import LocalStore
from headway_proxy.system.discovery import killed_runs


class CommandReport(Struct):
    """What `headway run` started, and where. The last two are null until it has ended.

    If `headway run` was killed, `ended_at` is the time of the run's last call, and there is no status.
    """

    program: str
    folder: str
    ended_at: float | None
    exit_status: int | None


class DayTotal(Struct):
    """Of the runs that began on one day, in the proxy's time zone. `halted` counts resumed ones too."""

    day: date
    runs: int = 0
    halted: int = 0
    steps: int = 0
    tokens: int = 0
    cost: float = 0.0
    estimated_tokens: int = 0
    estimated_cost: float = 0.0


def report_command(launch: Launch | None) -> CommandReport | None:
    if launch is None:
        return None
    return CommandReport(launch.program, launch.folder, launch.ended_at, launch.exit_status)


async def end_killed_runs(services: Services) -> None:
    """A `headway run` that is killed takes its command with it, and cannot record that."""

    def ended(state: RunState) -> SetLaunch | None:
        if state.launch is None or state.launch.ended_at:
            return None
        return SetLaunch(replace(state.launch, ended_at=state.updated_at))

    if isinstance(services.store, LocalStore):
        with suppress(StoreError):
            for run_id in killed_runs():
                if await services.engine.read(run_id):
                    await services.engine.run_service.execute(run_id, ended)


def totals_by_day(rows: Iterable[Listed]) -> list[DayTotal]:
    """The latest first."""
    days: dict[date, DayTotal] = {}
    for listed in rows:
        row, day = listed.row, date.fromtimestamp(listed.row.started_at)
        total = days.get(day) or days.setdefault(day, DayTotal(day))
        total.runs += 1
        total.halted += bool((listed.last_halt or (row.findings and row.halts)) and not row.observed)
        total.steps += row.steps
        total.tokens += row.tokens
        total.cost += row.cost
        total.estimated_tokens += row.estimated_tokens
        total.estimated_cost += row.estimated_cost
    for total in days.values():
        total.cost, total.estimated_cost = round(total.cost, 6), round(total.estimated_cost, 6)
    return [days[day] for day in sorted(days, reverse=True)]
