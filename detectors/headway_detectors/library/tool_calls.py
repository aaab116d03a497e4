"""One guarded call: it is admitted before it runs, and is judged after."""

import functools
import inspect
import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from types import TracebackType
from typing import Any, Self

from msgspec import Struct
from msgspec.structs import replace

from headway_detectors.calls import Outcome
from headway_detectors.features.observation import Observation, Observer
from headway_detectors.judging.commands import CallPolicy
from headway_detectors.judging.local_run import JudgedStep, LocalRun
from headway_detectors.library.values import as_failure, as_result, identity_of
from headway_detectors.verdict import Verdict, note_for

_UNSET = iter(())  # Like any iterator it is left unread, so a result that was never set is not "the same".
_NOT_THE_TOOLS_DOING = (KeyboardInterrupt, SystemExit, GeneratorExit)

_log = logging.getLogger("headway")


class HaltedError(Exception):
    """A call was refused before it ran. Its text is fit to show to the model."""

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict)
        self.verdict = verdict

    def __str__(self) -> str:
        verdict = self.verdict
        return f"Headway refused this call ({verdict.reason}). {note_for(verdict) or verdict.detail}"


class GuardState(Struct, frozen=True):
    """What the calls of one guard share."""

    run: LocalRun
    lock: AbstractContextManager[object]  # Held around any use of `run`, and never while a tool runs.
    clock: Callable[[], float]
    on_step: Callable[[JudgedStep], object] | None

    def announce(self, step: JudgedStep) -> JudgedStep:
        try:
            if self.on_step:
                self.on_step(step)
        except Exception:
            _log.exception("A guard's on_step failed.")
        return step


class ToolCall:
    """Entering it raises `HaltedError` if the call is refused. Leaving it raises nothing of its own."""

    def __init__(
        self, shared: GuardState, observer_at: Callable[[float], Observer], policy: CallPolicy
    ) -> None:
        self._shared, self._observer_at, self._policy = shared, observer_at, policy
        self.result: Any = _UNSET
        self.step: JudgedStep | None = None  # Set once the block has ended.

    @property
    def advice(self) -> str:
        """What to tell the model about this call, or nothing."""
        return self.step.advice if self.step and self._policy.enforce else ""

    def __enter__(self) -> Self:
        shared = self._shared
        self._observer = self._observer_at(shared.clock())
        with shared.lock:
            admitted = shared.run.admit(self._observer.intent, self._policy)
        if isinstance(admitted, JudgedStep):
            self.step = shared.announce(admitted)
            raise HaltedError(admitted.verdict)
        self._reservation = admitted
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if isinstance(error, _NOT_THE_TOOLS_DOING):
            return
        shared = self._shared
        try:
            observation = self._observe(error, shared.clock())
            with shared.lock:
                step = shared.run.judge(observation, self._policy, self._reservation)
        except Exception as fault:  # The tool has run, so its result must reach the caller.
            _log.error("A call was left unjudged, since the judge raised %s.", type(fault).__name__)
        else:
            self.step = shared.announce(step)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.__exit__(kind, error, trace)

    def _observe(self, error: BaseException | None, now: float) -> Observation:
        result = as_result(self.result) if error is None else as_failure(error)
        observation = self._observer.observe(result, now)
        if error is None or observation.classification.failed:
            return observation
        return self._observer.observe(replace(result, outcome_hint=Outcome.RUNTIME), now)


def guarded(
    function: Callable[..., Any], begin: Callable[[object], ToolCall], *, advise: bool
) -> Callable[..., Any]:
    name_arguments = _argument_namer(function)

    def returned(call: ToolCall) -> Any:
        is_advised = advise and call.advice and isinstance(call.result, str)
        return f"{call.result}\n\n{call.advice}" if is_advised else call.result

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        with begin(name_arguments(args, kwargs)) as call:
            call.result = function(*args, **kwargs)
        return returned(call)

    @functools.wraps(function)
    async def run_async(*args: Any, **kwargs: Any) -> Any:
        with begin(name_arguments(args, kwargs)) as call:
            call.result = await function(*args, **kwargs)
        return returned(call)

    is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
    return run_async if is_async else run


def _argument_namer(function: Callable[..., Any]) -> Callable[[tuple[Any, ...], dict[str, Any]], object]:
    """Names matter: by them the judge tells a page or a cursor from what is asked."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # Some built-in functions have none.
        signature = inspect.Signature()
    # A method's object is known by its identity, since its own bookkeeping would make every call new.
    owner = {"self": identity_of(function.__self__)} if inspect.ismethod(function) else {}

    def named(args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError:  # The function will raise it too, as a failure of the call.
            return {"*": args, **kwargs}
        bound.apply_defaults()
        return owner | {
            name: identity_of(value) if name in ("self", "cls") else value
            for name, value in bound.arguments.items()
        }

    return named
