"""What one command leaves in the store, so that its run can be found and told from others afterwards."""

import time
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from headway_detectors.judging.commands import SetLaunch
from headway_detectors.state.halts import Event
from headway_detectors.state.interventions import Grant
from headway_detectors.state.run import Launch, RunState
from headway_detectors.state.spend import dollars
from headway_proxy.admin.history import end_killed_runs
from headway_proxy.config import Config
from headway_proxy.engine.core import Services
from headway_proxy.stores.base import StoreError
from headway_proxy.stores.local import LocalStore
from headway_proxy.system.discovery import local_proxies


def launch_of(program: str, config: Config) -> Launch:
    folder = Path("?")
    with suppress(OSError, RuntimeError, ValueError):  # It may have been deleted, or lie outside the home.
        folder = Path.cwd()
        folder = "~" / folder.relative_to(Path.home())
    names = (text.encode(errors="replace").decode() for text in (Path(program).name, str(folder)))
    return Launch(next(names), next(names), config.runs.idle_expiry if config.store == "local" else 0.0)


async def record(services: Services, run_id: str, launch: Launch, exit_status: int | None = None) -> None:
    """Nothing is stored of a command that has made no call."""
    if exit_status is not None:
        launch = replace(launch, ended_at=services.clock(), exit_status=exit_status)
    with suppress(StoreError):
        await services.engine.run_service.execute(run_id, SetLaunch(launch))


async def start_afresh(services: Services, run_id: str) -> str:
    """Returns what to tell the user. On Redis, other proxies may be serving the run, so there it goes on."""
    if not isinstance(store := services.store, LocalStore):
        return ""
    await end_killed_runs(services)
    if any(proxy.run == run_id for proxy in local_proxies()):
        return f"Another command is still running as {run_id}, so the two share its budgets and halts."
    if (state := await store.read(run_id)) is None:
        return ""
    if _was_resumed_since_its_end(state):
        return (
            f"Run {run_id} was resumed, so it goes on with what it has spent.{_added(state.operator.grant)}"
        )
    if (launch := state.launch) is None:
        return f"Run {run_id} was begun through another proxy, so its budgets and halts apply here too."
    kept_as = f"{run_id}@{time.strftime('%Y%m%d-%H%M%S', time.localtime(state.started_at))}"
    await store.forget(run_id, kept_as)
    await record(services, kept_as, launch)  # Which lists it.
    return ""


def _added(grant: Grant) -> str:
    amounts = {dollars(grant.cost): grant.cost, f"{grant.tokens:,} tokens": grant.tokens}
    amounts[f"{grant.steps:,} steps"] = grant.steps
    added = " and ".join(words for words, amount in amounts.items() if amount)
    return f" Its own caps are raised by {added}." if added else ""


def _was_resumed_since_its_end(state: RunState) -> bool:
    ended_at = state.launch and state.launch.ended_at
    resumes = (one.at for one in state.operator.interventions if one.event is Event.RESUME)
    return bool(ended_at and not state.halts and max(resumes, default=0.0) > ended_at)
