"""One `headway run`, from the proxy's start to the exit status."""

import asyncio
import logging
import os
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import to_builtins

from headway_detectors.state.halts import Halt
from headway_detectors.state.run import RunState
from headway_proxy.admin.details import detail_of
from headway_proxy.admin.orders import spent_budgets
from headway_proxy.config import Config, Mode
from headway_proxy.config.report import describe_caps
from headway_proxy.forward import ForwardError, ForwardProxy, start_forward
from headway_proxy.launch import history
from headway_proxy.launch.advice import ways_on
from headway_proxy.launch.child import Child, Signals
from headway_proxy.launch.environment import interception_variables
from headway_proxy.launch.explaining import LoopingCalls
from headway_proxy.launch.monitor import RunMonitor
from headway_proxy.launch.plan import Plan
from headway_proxy.launch.report import (
    Exit,
    Report,
    build_report,
    halt_line,
    reported_halt,
    save_report,
    summarise,
    traffic,
)
from headway_proxy.launch.routes import Mount
from headway_proxy.outputs.logs import set_up_logging
from headway_proxy.recording import Extra
from headway_proxy.relay.listening import ListenError
from headway_proxy.serving.server import Running, running
from headway_proxy.system.discovery import announced, reachable
from headway_proxy.system.processes import StartError, shell_status
from headway_proxy.system.terminal import command_for, plain

STOPPED = 122
CANNOT_LISTEN = 125  # As `env` and `timeout` report that the fault is their own.

_MOST_TOOLS_NAMED = 12
_MOST_HELD = 10
_HOLD = 86400.0  # A coding CLI exits at a refusal, and would leave nothing to resume.
_POLL_INTERVAL = 0.2
_LAST_STEP_SECONDS = 0.1  # A stream's usage is recorded just after its client has read it.
_CLOSING_SECONDS = 3.0  # Calls still open are those of processes that the command left behind.

_messages = logging.getLogger("headway.console")


@dataclass(frozen=True)
class Job:
    command: Sequence[str]
    environ: Mapping[str, str]
    run_id: str
    report_path: Path | None
    grace: float | None  # None if the command is never ended.
    forward: bool = False
    recorders: Sequence[Extra] = ()


async def guard(config: Config, job: Job, signals: Signals) -> int:
    """Run the command behind a proxy, report, and return the status to exit with."""
    _capture_logs(config.log_format)
    plan, stack = Plan(config, job.command, job.environ, forward=job.forward), AsyncExitStack()
    try:
        server = await stack.enter_async_context(running(plan.config, extras=job.recorders))
        _print(*filter(None, [await history.start_afresh(server.services, job.run_id)]))
        stack.enter_context(announced(server.admin_url, server.admin_token, "run", job.run_id, config.store))
        listen = plan.forward_listen
        forward = await start_forward(server.services, listen, reachable(server.url)) if listen else None
        if signals.pending:
            return shell_status(-signals.pending[0])
        _print(*_banner(plan, server, job.run_id))
        monitor, calls = RunMonitor(server.engine, plan.config, job.run_id), LoopingCalls(job.run_id)
        if os.isatty(2) or config.summaries == "full":  # Anything but a terminal may be a log that is kept.
            server.services.bus.subscribe(calls)
        report = await _launch(plan, server, forward, job, signals, monitor, calls)
        _print(*summarise(report, [calls.behind(halt.verdict) for halt in monitor.halts]))
        if (state := monitor.state) and (state.halts or state.observed_halts) and config.store == "local":
            _print(f"See its steps: {command_for('show', job.run_id)}", *_advice(server, job.run_id, state))
        _print(*save_report(report, job.report_path, job.environ))
        return report.exit.status
    except (ListenError, ForwardError) as error:
        _print(str(error))
        return CANNOT_LISTEN
    except StartError as error:
        _print(str(error))
        return error.status
    finally:
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLOSING_SECONDS):
                await stack.aclose()


async def _launch(
    plan: Plan,
    server: Running,
    forward: ForwardProxy | None,
    job: Job,
    signals: Signals,
    monitor: RunMonitor,
    calls: LoopingCalls,
) -> Report:
    mount, mode = Mount(reachable(server.url), job.run_id), _mode(plan.config, job.run_id)
    launch, told = history.launch_of(job.command[0], plan.config), set[Halt]()
    if not _sets_a_hold(plan.config, job.run_id):
        server.engine.held_calls.default_hold = _HOLD

    async def follow() -> None:
        if (state := monitor.state) is None:
            return
        if state.launch is None or state.launch.ended_at:
            await history.record(server.services, job.run_id, launch)
        told.intersection_update(state.halts)
        for halt in monitor.awaiting_a_person if mode is Mode.ENFORCE else ():
            if halt not in told:
                told.add(halt)
                lines = [halt_line(reported_halt(halt, monitor, mode)), *calls.behind(halt.verdict)]
                _announce([*lines, *_advice(server, job.run_id, state, ", in another terminal")])

    await monitor.poll()
    earlier, started = traffic(job.run_id, monitor.state), time.time()
    with _logs_held(), ExitStack() as files:

        def scratch() -> Path:
            return Path(
                files.enter_context(TemporaryDirectory(prefix="headway-", ignore_cleanup_errors=True))
            )

        environ = plan.environment(mount)
        if forward:
            environ |= interception_variables(
                reachable(forward.url), forward.ca_file, job.run_id, environ, scratch()
            )
        child = Child(plan.command(mount, scratch), environ, signals)
        terminated = await _wait_for(child, monitor, job.grace, follow)
    seconds = round(time.time() - started, 3)
    await asyncio.sleep(_LAST_STEP_SECONDS)
    await monitor.poll()
    code = child.ended.result()
    status = shell_status(code)
    stopped = terminated or (mode is Mode.ENFORCE and code >= 0 and monitor.ends_on_stop)
    await history.record(server.services, job.run_id, launch, STOPPED if stopped else status)
    return build_report(
        job.run_id,
        monitor,
        program=launch.program,
        mode=mode,
        started_at=started,
        seconds=seconds,
        exit=Exit(STOPPED if stopped else status, status, stopped, terminated),
        reached=monitor.saw_unjudged_call or traffic(job.run_id, monitor.state) != earlier,
        warnings=[*plan.warnings, *_unmatched_rules(plan.config, server, monitor), *_unread_sockets(monitor)],
    )


async def _wait_for(
    child: Child, monitor: RunMonitor, grace: float | None, follow: Callable[[], Awaitable[None]]
) -> bool:
    """Wait for the command to end. True if Headway had to end it."""
    while not (await asyncio.wait([child.ended], timeout=_POLL_INTERVAL))[0]:
        child.follow_suspension()
        await monitor.poll()
        await follow()
        await monitor.keep_alive()
        if grace is not None and monitor.is_retrying_a_stop(grace):
            await child.end(grace)
            return True
    return False


def _sets_a_hold(config: Config, run_id: str) -> bool:
    profile = config.profile_for(run_id, None)
    levels = [config.limits, config.profiles[profile].limits] if profile else [config.limits]
    return any("hold" in level.model_fields_set for level in levels)


def _advice(server: Running, run_id: str, state: RunState, where: str = "") -> Iterator[str]:
    now = server.services.clock()
    return ways_on(to_builtins(detail_of(run_id, state, now, spent=spent_budgets(state, now))), where)


def _announce(lines: Sequence[str]) -> None:
    """At once, even on a terminal: the agent's calls are held, so it would only seem to hang."""
    text = _prefixed(lines)
    if os.isatty(2):  # The command may have put it in raw mode.
        text = "\r\n" + text.replace("\n", "\r\n") + "\r"
    _messages.warning("%s", text)


def _unmatched_rules(config: Config, server: Running, monitor: RunMonitor) -> list[str]:
    """Rules for the agent's own tools that never applied, most likely because a name was guessed wrong."""
    models = [name for name, upstream in config.upstreams.items() if upstream.protocol == "llm"]
    idle = server.engine.runs.policies.unmatched(models)
    if not (idle and monitor.state and monitor.state.conversation_steps):
        return []
    tools = sorted({step.tool for lane in monitor.state.lanes.values() for step in lane.latest})
    hint = f" The latest calls were to: {', '.join(tools[:_MOST_TOOLS_NAMED])}." if tools else ""
    return [f"No call matched {', '.join(idle)}.{hint}"]


def _unread_sockets(monitor: RunMonitor) -> list[str]:
    return [
        f"A WebSocket to {name} was not read, so what it carried was neither judged nor counted."
        for name in sorted(monitor.unread_sockets)
    ]


def _banner(plan: Plan, server: Running, run_id: str) -> list[str]:
    doing = "Observing" if _mode(plan.config, run_id) is Mode.OBSERVE else "Guarding"
    return [
        f"{doing} run {run_id} (admin API {reachable(server.admin_url)}).",
        describe_caps(plan.config, plan.config.profile_for(run_id, None)),
        *(f"Calls for {name} go on to {url}" for name, url in plan.gateways.items()),
        *plan.notices,
        *(f"Warning: {warning}" for warning in plan.warnings),
    ]


def _mode(config: Config, run_id: str) -> Mode:
    profile = config.profile_for(run_id, None)
    return (config.profiles[profile].mode if profile else None) or config.mode


def _print(*lines: str) -> None:
    """To stderr through the log's writer, which keeps the order and waits only briefly for a reader."""
    if lines:
        _messages.warning("%s", _prefixed(lines))
        for handler in logging.getLogger().handlers:
            handler.flush()


def _prefixed(lines: Iterable[str]) -> str:
    return "\n".join(f"headway: {plain(line)}" for line in lines)


class _ConsoleFormatter(logging.Formatter):
    json: logging.Formatter | None = None
    held: deque[str] | None = None

    def format(self, record: logging.LogRecord) -> str:
        if record.name == _messages.name:
            return record.getMessage()
        return self.json.format(record) if self.json else _prefixed(super().format(record).splitlines())

    def should_emit(self, record: logging.LogRecord) -> bool:
        if record.name in ("headway.spend", _messages.name):  # Afterwards, it would be too late to act on.
            return True
        if self.held is not None and record.module != "logs":  # The summary tells of halts.
            self.held.append(super().format(record))
        return self.held is None


_console = _ConsoleFormatter()


def _capture_logs(log_format: str) -> None:
    set_up_logging(log_format)
    handler = logging.getLogger().handlers[0]
    if log_format == "json":
        _console.json = handler.formatter
    else:
        logging.getLogger("headway").setLevel(logging.WARNING)
        handler.addFilter(_console.should_emit)
    handler.setFormatter(_console)


@contextmanager
def _logs_held() -> Iterator[None]:
    """If stderr is a terminal, hold a text log back, and print its last records afterwards."""
    _console.held = deque(maxlen=_MOST_HELD) if os.isatty(2) else None
    try:
        yield
    finally:
        held, _console.held = _console.held, None
        _print(*(line for text in held or () for line in text.splitlines()))
