"""The Agent Trajectory Interchange Format (ATIF): a document with a step for each message."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from headway_proxy.protocols.llm.apis.openai import content_text
from headway_proxy.protocols.llm.base import Message, Role, ToolCall, ToolResult
from headway_proxy.protocols.llm.parsing import Object, as_object, as_objects, as_text, parsed_arguments
from headway_proxy.scan.formats.base import Item, Session, Unread, counts_in, time_of, usage_of


def recognises(record: Object) -> bool:
    return as_text(record.get("schema_version")).upper().startswith("ATIF")


def read(records: Iterable[Object], path: Path) -> Iterator[Item | Unread]:
    names: set[str] = set()
    for record in records:
        if "steps" not in record:
            yield Unread(None)
        waiting = [(record, "")]
        for trajectory, parent in waiting:
            # A session's id may be shared by its sub-agents and continuations.
            name = as_text(trajectory.get("session_id")) or str(path)
            if parent or name in names:
                name = f"{parent or name}/{as_text(trajectory.get('trajectory_id')) or len(names)}"
            names.add(name)
            agent = as_object(trajectory.get("agent"))
            own = Session(name, as_text(agent.get("name")) or "ATIF", parent=parent)
            for number, step in enumerate(as_objects(trajectory.get("steps"))):
                extra, session = as_object(step.get("extra")), own
                if extra.get("is_sidechain"):  # Harbor's way to mix a sub-agent's steps in.
                    session = Session(
                        f"{name}/{as_text(extra.get('agent_id')) or 'sidechain'}", own.agent, parent=name
                    )
                if not step.get("is_copied_context"):
                    yield from _items(session, step, str(number), as_text(agent.get("model_name")))
            waiting += [(each, name) for each in as_objects(trajectory.get("subagent_trajectories"))]


def _items(session: Session, step: Object, name: str, model: str) -> Iterator[Item | Unread]:
    at, source, text = time_of(step.get("timestamp")), step.get("source"), content_text(step.get("message"))
    if source == "user":
        yield Item(session, at, Message(Role.USER, text))
    elif source == "system":
        yield Item(session, at, restarts="context_management" in as_object(step.get("extra")))
    elif source != "agent":
        yield Unread(source)
    else:
        metrics = as_object(step.get("metrics"))
        prompt, output, cached = counts_in(metrics, "prompt_tokens", "completion_tokens", "cached_tokens")
        (written,) = counts_in(metrics.get("extra"), "cache_creation_input_tokens", needed=0)
        usage = usage_of(prompt, output, cached, written, metrics.get("cost_usd"))
        calls, heard = _exchange_in(step)
        yield Item(
            session,
            at,
            Message(Role.MODEL, text, calls),
            name,
            as_text(step.get("model_name")) or model,
            None if step.get("llm_call_count") == 0 else usage,
        )
        yield Item(session, None, heard)  # A step has one time only.


def _exchange_in(step: Object) -> tuple[list[ToolCall], Message]:
    calls = [
        ToolCall(
            as_text(call.get("tool_call_id")),
            as_text(call.get("function_name")),
            parsed_arguments(call.get("arguments")),
        )
        for call in as_objects(step.get("tool_calls"))
    ]
    results = [
        ToolResult(as_text(result.get("source_call_id")), content_text(result.get("content")))
        for result in as_objects(as_object(step.get("observation")).get("results"))
        if result.get("content") is not None  # It may only refer to a sub-agent's trajectory.
    ]
    text = "\n".join(result.text for result in results)
    if not calls:  # The action is in the model's text.
        return [], Message(Role.USER, text)
    if 0 < len(results) < len(calls) and not any(result.id for result in results):
        # One screen answers several commands, which are therefore one call.
        together = ToolCall("", calls[0].name, [call.arguments for call in calls])
        return [together], Message(Role.USER, results=[ToolResult("", text)])
    return calls, Message(Role.USER, results=results)
