"""Read what the ledger needs from a step while its content is still at hand."""

from collections.abc import Iterator
from functools import lru_cache

import msgspec

from headway_detectors.calls import Outcome
from headway_detectors.features.jobs import read_clues
from headway_detectors.state.ledger import Job, Ledger, LedgerUpdate, Requirement, ends_a_job
from headway_detectors.state.run import Entry
from headway_proxy.config.fields import Glob, ToolPattern
from headway_proxy.engine.context import CapturedCall
from headway_proxy.protocols.identity import add_header_secrets

_PENDING = Outcome.PENDING  # Bound once, since looking up a member of an enum is slow.
_REST_PLACES = ("", "query.", "body.", "body.params.", "body.variables.")
_EXCERPT = 200  # Characters, of the arguments and of the result.
_REDACTED_SPAN = 2000  # Far more, so that the cut cannot leave half a secret in the excerpt.


def marks_for(ledger: Ledger, entry: Entry, seen: CapturedCall, number: int) -> LedgerUpdate | None:
    run, classification = seen.run, seen.classification
    is_pending = classification.outcome is _PENDING
    if entry.step and not (
        run.evidence or ledger.declared or ledger.jobs or is_pending or run.keeps_excerpts
    ):
        return None
    required = (*run.evidence, *ledger.declared)
    matched = tuple(_key_of(one) for one in required if _is_met_by(one, seen))
    closed: list[Job] = []
    opened = None
    if is_pending or (ledger.jobs and ends_a_job(classification)):
        clues, intent = read_clues(seen.call, seen.answer, run.prints, pending=is_pending), seen.intent
        may_start_one = is_pending and clues.handles and not seen.call.read_only
        closed = [
            job
            for job in ledger.jobs.values()
            if not clues.mentions.isdisjoint(job.handles)
            or (job.question == intent.question and not (may_start_one and job.handles))
            or (not job.handles and clues.says_ended and job.upstream == intent.upstream)
        ]
        # The end of a job is also the result of the call that started it.
        matched = tuple(dict.fromkeys([*matched, *(key for job in closed for key in job.matched)]))
        if is_pending:
            handles = clues.handles or (closed[0].handles if closed else ())
            opened = Job(intent.tool, intent.upstream, number, intent.question, handles, matched)
    return LedgerUpdate(
        seen.intent.tool,
        number,
        classification,
        matched,
        tuple(job.key for job in closed),
        opened,
        _excerpt(seen) if run.keeps_excerpts else "",
        run.profile if run.evidence else None,
    )


def names_the_tool(pattern: str, tool: str, other_names: tuple[str, ...] = ()) -> bool:
    """A pattern may leave out the upstream that opens a tool's name."""
    return _tool_pattern(pattern).matches([tool, tool.partition(" ")[2] or tool, *other_names])


_tool_pattern = lru_cache(maxsize=1024)(ToolPattern)
_glob = lru_cache(maxsize=1024)(Glob)


@lru_cache(maxsize=1024)
def _key_of(requirement: Requirement) -> str:
    return requirement.key


def _is_met_by(requirement: Requirement, seen: CapturedCall) -> bool:
    call = seen.call
    names = (*seen.names, *(f"{call.upstream} {name}" for name in seen.names))
    if not names_the_tool(requirement.tool, call.tool, names):
        return False
    arguments = call.arguments if isinstance(call.arguments, dict) else {"text": call.arguments}
    places = _REST_PLACES if "route" in arguments else ("",)
    return all(
        any(_glob(glob).matches(text) for place in places for text in _values_at(arguments, place + name))
        for name, glob in requirement.arguments
    )


def _values_at(value: object, path: str) -> Iterator[str]:
    """The values under a dotted name. A list stands for each of its items."""
    for item in value if isinstance(value, list) else [value]:
        if not path:
            if item is not None:
                yield from _text_of(item).split("\0")  # As a repeated query parameter is joined.
        elif isinstance(item, dict):
            name, _, rest = (path, "", "") if path in item else path.partition(".")
            yield from _values_at(item.get(name), rest)


def _text_of(value: object) -> str:
    if isinstance(value, str):
        return value
    try:
        return msgspec.json.encode(value).decode()
    except (ValueError, TypeError, RecursionError):
        return ""


def _excerpt(seen: CapturedCall) -> str:
    body = seen.answer.body[:_REDACTED_SPAN]
    whole = (
        _text_of(seen.call.arguments),
        body if isinstance(body, str) else body.decode("utf-8", "replace"),
    )
    redactor, texts = seen.run.redactor(seen.call), [text[:_REDACTED_SPAN] for text in whole]
    add_header_secrets(redactor, seen.answer.headers)
    redactor.learn(texts)
    return " -> ".join(_one_line(redactor.text(text, strict=True)) for text in texts)


def _one_line(text: str) -> str:
    text = "".join(each if each.isprintable() else " " for each in text)
    return text if len(text) <= _EXCERPT else text[: _EXCERPT - 3] + "..."
