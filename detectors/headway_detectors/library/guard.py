"""The guard of one run."""

import dataclasses
import secrets
import threading
import time
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar, overload

import msgspec
from msgspec.structs import replace

from headway_detectors.calls import Call, ToolEvent, result_of, span_of
from headway_detectors.classify import NO_RULES, ToolRules
from headway_detectors.features.sketches import Fingerprinter
from headway_detectors.judging.commands import CallPolicy, OperatorAction
from headway_detectors.judging.local_run import JudgedStep, LocalRun
from headway_detectors.library.tool_calls import GuardState, ToolCall, guarded
from headway_detectors.library.values import as_arguments, as_result
from headway_detectors.limits import MINIMUMS, Budget, Limits, Sensitivity
from headway_detectors.plugins.hooks import Plugin, load_hooks
from headway_detectors.state.halts import Event
from headway_detectors.state.interventions import Grant, Intervention
from headway_detectors.verdict import Decision, Scope, Verdict, note_for

_Parameters = ParamSpec("_Parameters")
_Returned = TypeVar("_Returned")


class Guard:
    """Judges one run. Threads and tasks may share it."""

    def __init__(
        self,
        limits: Limits | None = None,
        *,
        budget: Budget | None = None,
        plugins: Sequence[str | Plugin] = (),
        observe: bool = False,
        on_step: Callable[[JudgedStep], object] | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        """With `observe`, no call is refused and no advice is given. `clock` gives seconds since 1970."""
        limits = checked_limits(limits, budget)
        hooks = load_hooks((plugins,) if isinstance(plugins, str) else tuple(plugins))
        self._policy = CallPolicy(limits=limits, hooks=hooks, enforce=not observe)
        self._prints = Fingerprinter(secrets.token_bytes(32), "")
        self._shared = GuardState(LocalRun(), threading.RLock(), clock, on_step)
        self._latest_event: tuple[float, float] | None = None
        self._runs_tools = False

    @property
    def verdict(self) -> Verdict:
        """The latest."""
        return self._shared.run.state.verdict

    def call(
        self,
        tool: str,
        args: object = None,
        *,
        upstream: str = "",
        read_only: bool = False,
        exempt: bool = False,
        rules: ToolRules = NO_RULES,
    ) -> ToolCall:
        """A context manager, plain or async, for one call. Set its `result` inside the block."""
        self._runs_tools = True
        call = Call(tool, as_arguments(args), upstream, read_only=read_only)
        policy = replace(self._policy, exempt=exempt, rules=rules)
        return ToolCall(self._shared, lambda now: policy.observer(call, self._prints, now), policy)

    @overload
    def tool(self, function: Callable[_Parameters, _Returned], /) -> Callable[_Parameters, _Returned]: ...

    @overload
    def tool(
        self,
        /,
        *,
        name: str | None = None,
        advise: bool = False,
        upstream: str = "",
        read_only: bool = False,
        exempt: bool = False,
        rules: ToolRules = NO_RULES,
    ) -> Callable[[Callable[_Parameters, _Returned]], Callable[_Parameters, _Returned]]: ...

    def tool(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        name: str | None = None,
        advise: bool = False,
        upstream: str = "",
        read_only: bool = False,
        exempt: bool = False,
        rules: ToolRules = NO_RULES,
    ) -> Callable[..., Any]:
        """Decorate a function, plain or async. With `advise`, advice is added to a result that is text."""

        def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
            if not callable(function):
                raise TypeError('Guard.tool decorates a function. To name the tool, write tool(name="...").')
            tool = name or str(getattr(function, "__name__", type(function).__name__))

            def begin(args: object) -> ToolCall:
                return self.call(
                    tool, args, upstream=upstream, read_only=read_only, exempt=exempt, rules=rules
                )

            return guarded(function, begin, advise=advise)

        return decorate if function is None else decorate(function)

    def judge(self, event: ToolEvent | Mapping[str, Any]) -> JudgedStep:
        """Judge a call that has been made, as `headway replay` would. A halt raises nothing."""
        if not isinstance(event, ToolEvent):
            event = msgspec.convert(event, ToolEvent, strict=False)
        call, shared = Call(event.tool, as_arguments(event.args)), self._shared
        result = as_result(event.result)
        if event.status or event.headers or event.is_error is not None:
            stated = result_of(replace(event, result=result.body))
            result = replace(stated, unread_checksum=result.unread_checksum)
        with shared.lock:
            if event.at is None and self._runs_tools:  # Or it would seem to predate them, and never count.
                event = replace(event, at=shared.clock() - (event.duration or 0))
            started, ended = self._latest_event = span_of(event, self._latest_event)
            observer = self._policy.observer(call, self._prints, started)
            step = shared.run.play(observer, result, ended, self._policy, user_turn=bool(event.user_turn))
        return shared.announce(step)

    def watch(self, events: Iterable[ToolEvent | Mapping[str, Any]]) -> Iterator[JudgedStep]:
        """Judge each event as it comes."""
        return map(self.judge, events)

    async def awatch(self, events: AsyncIterable[ToolEvent | Mapping[str, Any]]) -> AsyncIterator[JudgedStep]:
        """The same for an async stream."""
        async for event in events:
            yield self.judge(event)

    def take_advice(self) -> str:
        """What to tell the model about its latest call, or nothing. It is given once."""
        with self._shared.lock:
            state = self._shared.run.state
            advice, state.advice = state.advice, None
        return note_for(advice) if advice and self._policy.enforce else ""

    def progress(self) -> None:
        """Report a milestone or a user's message. It clears the window, but lifts no halt."""
        self._intervene(Event.PROGRESS)

    def resume(self, *, extra_steps: int = 0) -> None:
        """Lift every halt and clear the window."""
        check_count("extra_steps", extra_steps, 0)
        self._intervene(Event.RESUME, Grant(steps=extra_steps))

    def _intervene(self, event: Event, grant: Grant | None = None) -> None:
        shared = self._shared
        with shared.lock:
            now = shared.clock() if self._latest_event is None else self._latest_event[0]
            shared.run.execute(OperatorAction(Intervention(now, event, grant=grant)))


# Check a guard's settings, which no schema has seen.


def checked_limits(limits: Limits | None, budget: Budget | None) -> Limits:
    """The limits, with the budget among them."""
    limits = Limits() if limits is None else limits
    if not isinstance(limits, Limits):
        raise TypeError(f"limits must be a Limits, not {limits!r}. A budget goes in budget=.")
    _check_counts(limits)
    _check_seconds("max_wait", limits.max_wait)
    if limits.watch is not None:
        _check_seconds("watch", limits.watch)
    _check_seconds("cool_down", limits.cool_down)
    if limits.on_stuck not in (Decision.STOP, Decision.PAUSE):
        raise ValueError(f"on_stuck must be 'stop' or 'pause', not {limits.on_stuck!r}.")
    if limits.sensitivity not in set(Sensitivity):
        raise ValueError(f"sensitivity must be one of {', '.join(Sensitivity)}, not {limits.sensitivity!r}.")
    if limits.beyond_window:
        raise ValueError(f"A window of {limits.window} steps is too small for these limits.")
    budgets = tuple(limits.budgets) if budget is None else (*limits.budgets, budget)
    for each in budgets:
        _check_budget(each)
    return dataclasses.replace(
        limits,
        on_stuck=Decision(limits.on_stuck),
        sensitivity=Sensitivity(limits.sensitivity),
        budgets=budgets,
    )


def check_count(name: str, value: object, least: int) -> None:
    if not isinstance(value, int) or isinstance(value, bool) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def _check_counts(settings: Limits | Budget) -> None:
    for field in dataclasses.fields(settings):
        value = getattr(settings, field.name)
        if field.name in MINIMUMS and (value is not None or field.default is not None):
            check_count(field.name, value, MINIMUMS[field.name])


def _check_seconds(name: str, value: object) -> None:
    if not (isinstance(value, int | float) and not isinstance(value, bool) and value > 0):
        raise ValueError(f"{name} must be a number of seconds above 0, not {value!r}.")


def _check_budget(budget: Budget) -> None:
    if not isinstance(budget, Budget) or budget.scope is not Scope.RUN:
        raise TypeError(f"A budget must be for the whole run, as in Budget(max_steps=200), not {budget!r}.")
    if budget.max_tokens is not None or budget.max_cost is not None:
        raise ValueError("max_tokens and max_cost must be set in the proxy: a guard sees no model's usage.")
    _check_counts(budget)
    for name in ("max_run_time", "max_time_without_progress"):
        if (seconds := getattr(budget, name)) is not None:
            _check_seconds(name, seconds)
