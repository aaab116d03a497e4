"""Read what a request and its answer bring that the run has not seen in any of its conversations.

What the run's own model wrote is remembered word by word, so that it is no news when it comes back as a
brief, a summary or a sub-agent's report, however it is wrapped.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from headway_detectors.calls import Outcome
from headway_detectors.features.masking import MASK, has_nothing_to_mask, mask_text
from headway_detectors.features.sketches import Fingerprinter, terms_in
from headway_detectors.judging.restarts import PATIENT_PAUSE, PAUSE, TOLERANCE
from headway_detectors.state.conversations import Exchange, RecentExchanges
from headway_detectors.state.run import RunState
from headway_detectors.state.steps import Grade
from headway_proxy.engine.llm.context import ReadStep, RequestContext
from headway_proxy.engine.llm.speech import action_in
from headway_proxy.protocols.llm.base import Message
from headway_proxy.protocols.llm.history import History, abridged, canonical

SCHEDULED_PAUSE = 50.0  # Seconds. Schedulers count in minutes, and a program restarts sooner.

_DIGIT = re.compile(r"\d")
_LONGEST_TEXT = 32_768  # Characters. A longer one is known only as a whole.
_ENDS_OF_A_RESULT = 1024
_MOST_LEARNED = 2048
_MOST_STEPS = 64  # Of one request.
_MOST_STRINGS = 256  # Of one answer.
_QUOTE, _MOST_QUOTES = 5, 64  # The first words of a line, by which a text shows that it holds the line.
_FEWEST_NEW_WORDS, _LEAST_NEW_SHARE = 5, 0.1  # Of a reply that is new writing, and no rewording.
_RECENT_TASKS = 3
_AS_LETTERS = str.maketrans("0123456789", "abcdefghij")  # What was not read must not pass for a number.
_GETTING_ON = (Grade.PROGRESS, Grade.QUIET)


class ExchangeReading(Struct, frozen=True):
    exchange: Exchange
    recent: RecentExchanges
    learned: list[bytes]


def read_exchange(
    state: RunState, context: RequestContext, history: History, said: Message, now: float
) -> ExchangeReading:
    match, recent, reader = context.match, state.rounds.recent, _Reader(state, context.run.prints)
    latest = match.turns[-1].turn if match.turns else history.turn(0)
    # The message that the model was asked to answer, unless that was a result.
    prompt = latest.heard if latest and latest.is_finished and not context.steps else None
    begins = _begins_a_round(context, history, said, is_prompted=match.is_opening or prompt is not None)
    words: list[str] = []
    is_another_task = is_sample = False
    if begins if match.is_opening else not (match.is_known or history.is_chained):
        words = _words_in(history.opening.text)
        is_sample = match.is_opening and reader.knows(" ".join(words))
        is_another_task, recent = reader.read_opening(words, recent)
    if prompt:
        words = _words_in(prompt.text)
        reader.read_message(words)
    for step in context.steps[-_MOST_STEPS:]:
        reader.read_step(step, recent.step_started)

    asked, is_repeat = b"", False
    size = len(history.prompt) + len((latest.heard if latest else history.opening).text)
    if said.calls and not context.steps:
        calls = canonical([(call.name, call.arguments) for call in said.calls])
        asked = context.run.prints.of(abridged(f"{calls} {sorted(set(_without_numbers(words)))}"))
    if begins and asked and asked == recent.asking and size > recent.size:
        # At most numbers were added, as in a failure's message. With them it is idle, but no plain loop.
        is_repeat, is_sample, is_another_task = not reader.is_news, False, False
        reader.is_news = False
    is_halted, acts = context.is_halted_in(state), asks_to_act(said)
    if begins and not context.steps:
        reader.read_handover((prompt or history.opening).text, said)
    reader.read_answer(said, is_sample=is_sample, is_work=not is_halted)

    pause = max(context.at - recent.answered_at, 0) if recent.answered_at else 0.0
    is_a_start = match.is_opening or (begins and prompt is not None)
    exchange = Exchange(
        asked=context.at,
        pause=max(pause, PAUSE) if any(map(_is_under_way, context.steps)) else pause,
        counts=(begins or not match.is_opening) and not (is_sample and history.prompt.needs_structure),
        begins=begins,
        is_scheduled=is_a_start and _has_rested(context, recent, pause),
        is_news=reader.is_news or len(context.steps) > _MOST_STEPS,
        has_new_numbers=reader.has_new_numbers,
        is_another_task=is_another_task,
        is_repeat=is_repeat,
        concludes=bool(context.steps) and not (acts or is_halted),
    )
    started = max([recent.step_started, *(step.observation.intent.started for step in context.steps)])
    recent = RecentExchanges(now, acts, started, recent.tasks, asked, size)
    return ExchangeReading(exchange, recent, list(islice(reader.learned, _MOST_LEARNED)))


def _begins_a_round(context: RequestContext, history: History, said: Message, *, is_prompted: bool) -> bool:
    match = context.match
    if match.turns:  # A conversation whose opening was followed has begun already.
        return context.has_heard or not (
            match.is_known or history.is_chained or match.conversation.answered_at
        )
    # A model that has no tools and is asked one thing again is being sampled.
    return not context.is_retry and (bool(said.calls) or (is_prompted and history.prompt.has_tools))


def _has_rested(context: RequestContext, recent: RecentExchanges, pause: float) -> bool:
    answered_at = context.match.conversation.answered_at
    if context.has_heard and answered_at and context.at - answered_at >= SCHEDULED_PAUSE:
        return True  # Other conversations may have gone on meanwhile.
    return pause >= (SCHEDULED_PAUSE if recent.is_open else TOLERANCE * PATIENT_PAUSE)


def _is_under_way(step: ReadStep) -> bool:
    return step.grade is Grade.WAIT or step.observation.classification.outcome is Outcome.PENDING


def is_from_outside(state: RunState, text: str, prints: Fingerprinter) -> bool:
    """Whether a message is new to the run, and not of its own model's making."""
    return _Reader(state, prints).read_message(_words_in(text))


def asks_to_act(said: Message) -> bool:
    return bool(said.calls) or action_in(abridged(said.text)) is not None


class _Reader:
    def __init__(self, state: RunState, prints: Fingerprinter) -> None:
        self._seen, self._prints = state.seen or (), prints
        self.learned: dict[bytes, None] = {}
        self.is_news = self.has_new_numbers = False

    def knows(self, text: str) -> bool:
        return self._prints.of(text) in self._seen

    def read_opening(self, words: list[str], recent: RecentExchanges) -> tuple[bool, RecentExchanges]:
        """Whether it sets another task. A run may well go over many tasks a second time."""
        name = f"task\0{' '.join(words)}"
        is_worded_anew = not all(map(self.knows, _without_numbers(words)))
        is_new, task = self.read_message(words), self._prints.of(name)
        if not (is_new or self.knows(name)) or task in recent.tasks:
            return False, recent
        self._learn([name])
        self.is_news = True
        return is_worded_anew or not is_new, replace(recent, tasks=(*recent.tasks[1 - _RECENT_TASKS :], task))

    def read_message(self, words: list[str]) -> bool:
        if not words or not self._learn([" ".join(words)]):
            return False
        unseen = self._learn(words)
        runs = (" ".join(words[start : start + _QUOTE]) for start in range(len(words)))
        if any(_without_numbers(unseen)) or not any(self.knows(f"quote\0{run}") for run in runs):
            self.is_news = True
            return True
        self.has_new_numbers |= bool(unseen)
        return False

    def read_step(self, step: ReadStep, latest_start: float) -> None:
        seen, text = step.observation, step.text
        if seen.intent.started < latest_start:
            # Another conversation's step ran within this one, which may therefore be its parent's wait.
            if not self.is_news or len(self.learned) < _MOST_LEARNED:  # Or no word could change anything.
                self.is_news |= any(_without_numbers(self._learn(_words_in(text))))
            return
        parts = [one.hex() for one in (seen.intent.question, seen.intent.call, seen.result, seen.shape)]
        is_new_question, is_new_call, is_new_result, is_new_shape = map(
            self._learn(parts).__contains__, parts
        )
        if seen.classification.failed:
            is_news = is_new_shape and self._is_reworded(text) and is_new_result
        else:
            is_news = is_new_question or (
                is_new_result and (is_new_call or (is_new_shape and self._is_reworded(text)))
            )
        self.is_news |= bool(seen.progress_hint) or (is_news and step.grade in (None, *_GETTING_ON))
        self.has_new_numbers |= is_new_result and not seen.classification.failed

    def _is_reworded(self, result: str) -> bool:
        """It is costly, so a result's words are learned only once its call has failed or come again."""
        if len(result) > 2 * _ENDS_OF_A_RESULT:
            result = f"{result[:_ENDS_OF_A_RESULT]} {result[-_ENDS_OF_A_RESULT:]}"
        return bool(self._learn([f"result\0{' '.join(_without_numbers(terms_in(result)))}"]))

    def read_handover(self, message: str, said: Message) -> None:
        """A random id in a message is noise, unless the model acts on it."""
        if passed_on := set(_ids_in(canonical([call.arguments for call in said.calls]))):
            ids = (word for word in terms_in(abridged(message)) if word in passed_on)
            self.is_news |= bool(self._learn(f"id\0{word}" for word in ids))

    def read_answer(self, said: Message, *, is_sample: bool, is_work: bool) -> None:
        """`is_sample`: its prompt was sent before, so all that may be new is in the answer."""
        written = set(_words_in(said.text)) if said.text else set()
        new = self._learn(written) if written else []
        if is_work and not said.calls:
            self.is_news |= len(new) >= max(_FEWEST_NEW_WORDS, _LEAST_NEW_SHARE * len(written))
        strings = list(islice(_strings_in([call.arguments for call in said.calls]), _MOST_STRINGS))
        new += self._learn(_words_in("\n".join(strings)))
        self.is_news |= is_sample and any(_without_numbers(new))
        ids = [f"id\0{word}" for word in _ids_in(" ".join(strings))]
        lines = "\n".join([said.text, *strings])[:_LONGEST_TEXT].splitlines()[:_MOST_QUOTES]
        starts = [_words_in(line[:_ENDS_OF_A_RESULT])[:_QUOTE] for line in lines if line]
        self._learn(ids + [f"quote\0{' '.join(start)}" for start in starts if len(start) == _QUOTE])

    def _learn(self, texts: Iterable[str]) -> list[str]:
        """Those that the run had not seen."""
        distinct, unseen = list(dict.fromkeys(texts)), []
        for text, key in zip(distinct, self._prints.of_each(distinct), strict=True):
            if key not in self._seen and key not in self.learned:
                self.learned[key] = None
                unseen.append(text)
        return unseen


def _words_in(text: str) -> list[str]:
    """Without times, random ids, and lines that it has had already."""
    lines = dict.fromkeys(text.splitlines())
    if sum(map(len, lines)) > _LONGEST_TEXT:
        return [abridged(text).translate(_AS_LETTERS)]
    masked = lines if has_nothing_to_mask(text) else dict.fromkeys(map(mask_text, lines))
    return terms_in("\n".join(masked).lower())


def _ids_in(text: str) -> list[str]:
    """Random ones, and no times of day."""
    if has_nothing_to_mask(text := abridged(text)):
        return []
    return [word for word in terms_in(text) if ":" not in word and MASK in mask_text(word)]


def _without_numbers(words: Iterable[str]) -> list[str]:
    return [word for word in words if word.isalpha() or not _DIGIT.search(word)]


def _strings_in(value: object) -> Iterator[str]:
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict | list):
            waiting += value.values() if isinstance(value, dict) else value
        else:
            yield str(value)[: _LONGEST_TEXT + 1]
