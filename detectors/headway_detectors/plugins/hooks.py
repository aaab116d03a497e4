"""What a plug-in offers, how it is found, and how it is asked."""

import logging
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from headway_detectors.calls import Call, Classification, Outcome, Result
from headway_detectors.classify import NO_RULES, Payload, classify
from headway_detectors.features.embedding import Embedder
from headway_detectors.grading.signals import Detector, Level, Signal, Window
from headway_detectors.plugins import checks

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints

# What a package offers under the entry point group `headway.plugins`.


class Answer(Struct, frozen=True):
    """What a classifier is asked about."""

    call: Call
    result: Result
    payload: Payload  # The result's body, decoded and parsed.
    classification: Classification  # The reading so far.


@dataclass(frozen=True, slots=True, kw_only=True)
class Plugin:
    """Any of five functions. One that returns None leaves things as they were."""

    classifier: Callable[[Answer], Outcome | Classification | None] | None = None
    embedder: Callable[[str], Sequence[float] | None] | None = None
    detector: Detector | None = None
    policy: Callable[[Sequence[Signal], Window], Sequence[Signal] | None] | None = None
    advice: Callable[[Signal, Window], str | None] | None = None


# Ask the plug-ins in turn. Whatever one of them does wrong, the result before it stands.

_Checked = TypeVar("_Checked")

# Does a hook's job, or gives None. It is told which hook, and what sets this question about a step apart.
Runner = Callable[[str, str, Callable[[], Any]], Any]

_log = logging.getLogger("headway")


class _Hook:
    """One function of one plug-in."""

    def __init__(self, name: str, role: str, function: Callable[..., object], runner: Runner | None) -> None:
        self._title, self._function, self._runner = f"The {role} of the plug-in {name!r}", function, runner
        self._has_failed = False

    def ask(self, check: Callable[[Any], _Checked], *arguments: object, about: str = "") -> _Checked | None:
        job = partial(self._ask, check, *arguments)
        return self._runner(self._title, about, job) if self._runner else job()

    def _ask(self, check: Callable[[Any], _Checked], *arguments: object) -> _Checked | None:
        try:
            answer = self._function(*arguments)
            return None if answer is None else check(answer)
        except checks.NonsenseError as error:
            self._report(f"returned something other than {error}")
        except (Exception, SystemExit) as error:
            # Not the error's message, which may quote a call or a result.
            place = traceback.extract_tb(error.__traceback__)[-1]
            self._report(f"raised {type(error).__name__} at {place.filename}:{place.lineno}")
        return None

    def _report(self, fault: str) -> None:
        if not self._has_failed:
            self._has_failed = True
            _log.error("%s %s. It is ignored whenever it fails; this is logged once.", self._title, fault)


class Hooks:
    def __init__(self, plugins: Sequence[tuple[str, Plugin]], runner: Runner | None = None) -> None:
        def hooks(role: str) -> list[_Hook]:
            offered = ((name, getattr(plugin, role)) for name, plugin in plugins)
            return [_Hook(name, role, function, runner) for name, function in offered if function is not None]

        self._classifiers, self._embedders = hooks("classifier"), hooks("embedder")
        self._detectors, self._policies, self._advisers = hooks("detector"), hooks("policy"), hooks("advice")
        self.detects = bool(self._detectors)

    def classify(
        self, call: Call, result: Result, payload: Payload, found: Classification, now: float
    ) -> Classification:
        def checked(answer: object) -> Classification:
            if not isinstance(answer, Outcome):
                return checks.checked_classification(answer)
            return classify(call, replace(result, outcome_hint=answer), payload, NO_RULES, now)

        for hook in self._classifiers:
            found = hook.ask(checked, Answer(call, result, payload, found)) or found
        return found

    def embedder_before(self, built_in: Embedder) -> Embedder:
        def embed(text: str) -> bytes:
            answers = (hook.ask(checks.checked_embedding, text, about=text) for hook in self._embedders)
            return next(filter(None, answers), None) or built_in(text)

        return embed if self._embedders else built_in

    def review(self, signals: list[Signal], window: Window) -> list[Signal]:
        """The built-in signals, as the plug-ins' detectors, policies and advice leave them."""
        for hook in self._detectors:
            if found := hook.ask(partial(checks.checked_signal, window=window), window):
                signals.append(found)
        for hook in self._policies:
            if signals:
                kept = hook.ask(partial(checks.checked_signals, window=window), tuple(signals), window)
                signals = signals if kept is None else kept
        return [self._advised(signal, window) for signal in signals]

    def _advised(self, signal: Signal, window: Window) -> Signal:
        for hook in self._advisers if signal.level is not Level.WARN else ():
            advice = hook.ask(checks.checked_text, signal, window, about=f"{signal.reason} {signal.reach}")
            signal = replace(signal, advice=advice or signal.advice)
        return signal


# Find plug-ins by name. Being installed does nothing: only those that are named are imported.

GROUP = "headway.plugins"


class UnknownPluginError(ValueError):
    """No installed package offers a plug-in of this name."""


def check_installed(names: tuple[str, ...]) -> tuple[str, ...]:
    installed = _installed().names if names else set()
    if unknown := [name for name in names if name not in installed]:
        choices = f"those installed are {', '.join(sorted(installed))}" if installed else "none is installed"
        raise UnknownPluginError(f"there is no plug-in named {' or '.join(map(repr, unknown))}; {choices}")
    return names


def load_hooks(plugins: tuple[str | Plugin, ...], runner: Runner | None = None) -> Hooks | None:
    """None if there is nothing to ask, so that the judge then pays nothing."""
    if all(isinstance(plugin, str) for plugin in plugins):
        return _shared_hooks(plugins, runner)
    return _hooks(plugins, runner)


def _hooks(plugins: tuple[str | Plugin, ...], runner: Runner | None) -> Hooks | None:
    check_installed(tuple(plugin for plugin in plugins if isinstance(plugin, str)))
    loaded = []
    for number, given in enumerate(plugins, start=1):
        if isinstance(given, Plugin):
            loaded.append((f"number {number}", given))
        elif not isinstance(given, str):
            raise TypeError(f"A plug-in is a name or a Plugin, not {type(given).__name__}.")
        elif given not in plugins[: number - 1] and (plugin := _imported(given)):
            loaded.append((given, plugin))
    return Hooks(loaded, runner) if loaded else None


_shared_hooks = cache(_hooks)  # So that a fault is logged once in a process, however many parts load them.


@cache
def _imported(name: str) -> Plugin | None:
    try:
        plugin = _installed()[name].load()
    except (Exception, SystemExit) as error:
        _log.error("The plug-in %r is left out, since importing it raised %r.", name, error)
        return None
    if not isinstance(plugin, Plugin):
        _log.error("The plug-in %r is left out, since its entry point is not a Plugin.", name)
        return None
    return plugin


def _installed() -> "EntryPoints":
    from importlib.metadata import entry_points  # Late, since it is slow to import.

    return entry_points(group=GROUP)
