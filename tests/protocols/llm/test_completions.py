"""Answers read the same in every API, whole or streamed."""

import json
import random
import re

import pytest
from msgspec.structs import replace

from headway_detectors.calls import Transport
from headway_proxy.protocols.llm.base import (
    STOPPED_LINE,
    Edits,
    Ending,
    Message,
    Role,
    UnreadableError,
    Usage,
)
from tests.protocols.llm.wire import (
    CALL,
    CALLING,
    CHAT,
    FORMS,
    GEMINI,
    RESPONSES,
    USAGE,
    Script,
    dumps,
    pieces,
    relay,
    rendered,
    sse,
)

each_form = pytest.mark.parametrize("form", FORMS)
ROW = '{"name": "", "done": false, "tags": []},\n'
PAGE = "".join(f"Line {n}: all is well.\n" for n in range(200))
DOUBT = "Wait, let me check again.\n"
GUARDED = Edits(end_degenerate=True)
ERROR = {"message": "Overloaded"}
ERROR_EVENTS = {
    "chat": sse([{"error": ERROR}]),
    "responses": sse(
        [{"type": "response.failed", "response": {"status": "failed", "error": ERROR}}], named=True
    ),
    "anthropic": sse([{"type": "error", "error": ERROR}], named=True),
    "gemini": [json.dumps({"error": ERROR}, indent=2).encode()],
    "interactions": sse([{"event_type": "error", "error": ERROR}]),
    "ollama": [dumps({"error": ERROR}) + b"\n"],
    "gemini-array": [b",\n" + dumps({"error": ERROR}) + b"]"],
}


@each_form
@pytest.mark.parametrize(
    ("script", "ending"),
    [
        (CALLING, Ending.FINISHED),
        (Script(thoughts=("Hm",)), Ending.EMPTY),
        (Script(("So",), stop="length"), Ending.CUT_OFF),
        (Script(stop="filter"), Ending.REFUSED),
    ],
)
def test_whole_and_streamed_answers_read_alike(form, script, ending):
    if script.stop == "filter" and form in ("interactions", "ollama"):  # They have no word for it.
        script, ending = Script(), Ending.EMPTY
    whole, events = rendered(form, script)
    completion = FORMS[form][0].read_completion(dumps(whole))
    call = replace(CALL, id="") if form == "ollama" else CALL
    assert completion.message == Message(
        Role.MODEL, "".join(script.text), (call,) if script.arguments else ()
    )
    assert (completion.ending, completion.usage, completion.model) == (ending, USAGE, "m-1")
    assert completion.id == {"responses": "resp_1", "anthropic": "msg_1", "interactions": "v1_1"}.get(
        form, ""
    )
    assert relay(form, events) == (completion, b"".join(events))


@pytest.mark.parametrize(
    ("form", "line_end"),
    [(form, end) for form in FORMS for end in (b"\n", b"\r\n", b"\r") if (form, end) != ("ollama", b"\r")],
)
def test_chunking_and_line_endings_change_nothing(form, line_end):
    events = rendered(form, CALLING)[1]
    stream = b"".join(events).replace(b"\n", line_end)
    for size in (1, 2, 13, len(stream)):
        assert relay(form, pieces(stream, size)) == (relay(form, events)[0], stream)


@each_form
def test_only_the_last_event_is_held(form):
    dialect, render, content_type = FORMS[form]
    *events, last = render(CALLING)[1]
    reader = dialect.read_stream(content_type, GUARDED, 1 << 20)
    assert [reader.feed(event) for event in events] == events
    assert (reader.answered, reader.rewrites) == (False, False)
    assert (reader.feed(last), reader.answered) == (b"", True)
    reader.answer(None)
    assert reader.release(None) == last


@each_form
@pytest.mark.parametrize("fault", [None, Transport.TIMEOUT])
def test_a_stream_that_stops_early_is_broken(form, fault):
    stream = b"".join(rendered(form, Script(pieces("a long answer" * 9)))[1][:8])[:-9]
    completion, sent = relay(form, [stream], fault=fault)
    assert (completion.ending, completion.fault, sent) == (Ending.BROKEN, fault, stream)
    assert completion.message.text.startswith("a long")


@each_form
@pytest.mark.parametrize("wrap_up", [False, True])
def test_an_error_inside_a_200_is_a_failure(form, wrap_up):
    completion, sent = relay(
        form, rendered(form, CALLING)[1][:3] + ERROR_EVENTS[form], Edits(wrap_up=wrap_up)
    )
    assert (completion.ending, json.loads(completion.error)) == (Ending.FAILED, {"error": ERROR})
    assert sent.endswith(ERROR_EVENTS[form][0])
    assert FORMS[form][0].read_completion(dumps({"error": ERROR})).error == completion.error


@each_form
def test_other_answers_are_unreadable(form):
    with pytest.raises(UnreadableError):
        FORMS[form][0].read_completion(b'{"ok": true}')
    assert FORMS[form][0].read_stream("text/html", GUARDED, 100) is None


@each_form
def test_little_is_kept_of_a_long_stream_and_all_is_forwarded(form):
    stream = b"".join(rendered(form, Script(tuple(f"{n} " for n in range(3000))))[1])
    completion, sent = relay(form, pieces(stream, 500), limit=2000)
    assert (completion.ending, sent) == (Ending.FINISHED, stream)
    assert 0 < len(completion.message.text) < 2100


LOOPS = {
    "text": Script(("Well. ", *pieces("I am sorry. " * 1700, 50))),
    "reasoning": Script(thoughts=pieces(DOUBT * 82_000, 20_000)),
    "chinese": Script(pieces("我不知道。" * 4000, 50)),
    "zeros": Script(pieces("0" * 300_000, 5000)),
    "rows": Script(pieces(ROW * 7000, 5000)),
    "page": Script(pieces(PAGE * 70, 5000)),
    "whitespace": Script(pieces("".join(random.Random(1).choices(" \n\t", k=15_000)), 50)),
}


@each_form
@pytest.mark.parametrize("loop", LOOPS)
def test_a_degenerate_stream_is_ended_only_when_asked(form, loop):
    events = rendered(form, LOOPS[loop])[1]
    watched, sent = relay(form, events)
    assert (watched.ending, watched.usage, sent) == (Ending.DEGENERATE, USAGE, b"".join(events))
    ended, sent = relay(form, events, GUARDED)
    assert (ended.ending, ended.id) == (Ending.DEGENERATE, watched.id)
    assert (watched.is_usage_partial, ended.is_usage_partial) == (False, True)
    assert 0 < ended.usage.output_tokens <= len(events)
    assert len(sent) < len(b"".join(events))


@pytest.mark.parametrize("form", ["chat", "responses", "anthropic", "interactions"])
def test_arguments_may_repeat_a_sentence_but_not_for_ever(form):
    def ending(text):
        return relay(form, rendered(form, Script(arguments=pieces(text, 100)))[1], GUARDED)[0].ending

    assert ending('{"a": 1' + "\n  " * 4000) is Ending.DEGENERATE
    assert ending(json.dumps({"file": "A test line. " * 4000})) is Ending.FINISHED
    assert ending('{"a": [' + "0, " * 90_000) is Ending.DEGENERATE


@each_form
@pytest.mark.parametrize(
    ("text", "stop", "ending"),
    [
        (ROW * 400, "stop", Ending.FINISHED),
        (ROW * 400, "length", Ending.DEGENERATE),
        (ROW * 400 + PAGE, "length", Ending.CUT_OFF),
        (PAGE * 2, "length", Ending.CUT_OFF),
    ],
    ids=["rows", "rows to the limit", "rows and then news", "a page twice"],
)
def test_a_shorter_repetition_is_degenerate_only_if_the_token_limit_ends_it(form, text, stop, ending):
    whole, events = rendered(form, Script(pieces(text, 500), stop=stop))
    streamed, sent = relay(form, events, GUARDED)
    assert (streamed.ending, sent) == (ending, b"".join(events))
    assert FORMS[form][0].read_completion(dumps(whole)).ending is ending


@pytest.mark.parametrize(
    "text",
    [
        "company " * 1000,
        "I am a bot. " * 1000,
        ROW * 5000,
        "| not set | not set | pending |\n" * 3000,
        "unknown,unknown,pending\n" * 3000,
        "TODO fill in this row\n" * 3000,
        "I will not talk in class, and I will always do my homework on time, as my teacher asks.\n" * 1000,
        ("0, " * 99 + "0\n") * 100,
        "[" + "null, " * 3000 + "]",
        "<td></td>" * 2000,
        "=" * 5000 + " " * 5000 + "A" * 20_000,
        ("|" + " " * 78 + "|\n") * 300,
        "".join(f"Line {n}: all is well.\n" for n in range(3000)),
        ("again " * 1000 + "and now for something else. ") * 5,
    ],
    ids=lambda text: text[:12],
)
def test_legitimate_repetition_is_left_alone(text):
    events = rendered("chat", Script(pieces(text, 97)))[1]
    completion, sent = relay("chat", events, GUARDED)
    assert (completion.ending, sent) == (Ending.FINISHED, b"".join(events))


def test_no_reasoning_is_left_that_its_provider_would_reject():
    script = Script(thoughts=pieces(DOUBT * 2000, 500), stop="length")
    events = rendered("anthropic", script)[1]
    completion, sent = relay("anthropic", events, GUARDED)
    assert (completion.ending, sent) == (Ending.DEGENERATE, b"".join(events))
    completion, sent = relay("responses", rendered("responses", script)[1], GUARDED)
    assert (completion.ending, b"output_item.done" in sent) == (Ending.DEGENERATE, False)
    assert json.loads(sent.rpartition(b"data: ")[2])["response"]["output"] == []


@pytest.mark.parametrize("phase", ["commentary", "final_answer"])
def test_a_responses_message_keeps_its_phase(phase):
    def phased(data):
        return data.replace(b'"type": "message"', b'"phase": "%b", "type": "message"' % phase.encode())

    def phases(data):
        return re.findall(r'"phase": ?"(\w+)"', data.decode())

    whole, events = rendered("responses", CALLING)
    assert phases(RESPONSES.wrapped_up(phased(dumps(whole)))) == ["final_answer"]
    assert phases(relay("responses", map(phased, events), Edits(wrap_up=True))[1]) == ["final_answer"] * 3
    endless = rendered("responses", LOOPS["text"])[1]
    assert phases(relay("responses", map(phased, endless), GUARDED)[1]) == [phase] * 3


def test_a_responses_wrap_up_keeps_a_compaction():
    whole, events = rendered("responses", CALLING)
    whole, *events = (one.replace(b'"reasoning"', b'"compaction"') for one in (dumps(whole), *events))
    assert b'"compaction"' in RESPONSES.wrapped_up(whole)
    assert relay("responses", events, Edits(wrap_up=True))[1].count(b'"compaction"') == 3


def test_usage_that_the_client_did_not_ask_for_is_hidden():
    *events, usage, done = rendered("chat", CALLING)[1]
    completion, sent = relay("chat", [*events, usage, done], Edits(ask_usage=True))
    assert (completion.usage, sent) == (USAGE, b"".join([*events, done]))


def test_chat_servers_may_omit_done_and_call_indexes():
    calls = [{"id": name, "function": {"name": name, "arguments": "{}"}} for name in "ab"]
    chunks = [{"choices": [{"delta": {"tool_calls": [call]}}]} for call in calls]
    completion, _ = relay("chat", sse([*chunks, {"choices": [{"finish_reason": "stop"}]}]))
    assert (completion.ending, [call.name for call in completion.message.calls]) == (
        Ending.FINISHED,
        ["a", "b"],
    )


def test_reasoning_counted_only_in_the_total_is_output():
    usage = {"prompt_tokens": 5, "completion_tokens": 2, "total_tokens": 17}
    usage["completion_tokens_details"] = {"reasoning_tokens": 10}
    assert CHAT.read_completion(dumps({"choices": [], "usage": usage})).usage == Usage(5, 12)


def test_a_last_event_without_output_reads_as_the_items_before_it():
    whole, events = rendered("responses", CALLING)
    events[-1:] = sse([{"type": "response.completed", "response": whole | {"output": []}}], named=True)
    assert relay("responses", events)[0] == RESPONSES.read_completion(dumps(whole))


def test_gemini_usage_may_follow_the_finish():
    finish = {"candidates": [{"content": {"parts": [{"text": "Hi"}]}, "finish_reason": "STOP"}]}
    events = sse([finish, {"usage_metadata": {"prompt_token_count": 3}}])
    completion, sent = relay("gemini", events)
    assert (completion.ending, completion.usage, sent) == (Ending.FINISHED, Usage(3), b"".join(events))
    assert relay("gemini", events[:1])[1] == events[0]


def test_a_blocked_gemini_prompt_is_a_refusal_and_still_wraps_up():
    blocked = {"promptFeedback": {"blockReason": "SAFETY"}}
    assert GEMINI.read_completion(dumps(blocked)).ending is Ending.REFUSED
    assert GEMINI.read_completion(GEMINI.wrapped_up(dumps(blocked))).message.text == STOPPED_LINE
    completion, sent = relay("gemini", sse([blocked]), Edits(wrap_up=True))
    assert (completion.ending, relay("gemini", [sent])[0].message.text) == (Ending.REFUSED, STOPPED_LINE)


@pytest.mark.parametrize(
    ("script", "edits", "reason"),
    [(CALLING, Edits(wrap_up=True), "STOP"), (LOOPS["text"], GUARDED, "MAX_TOKENS")],
)
def test_an_edited_gemini_array_is_still_json(script, edits, reason):
    _, sent = relay("gemini-array", rendered("gemini-array", script)[1], edits)
    assert json.loads(sent)[-1]["candidates"][0]["finishReason"] == reason
    assert GEMINI.read_completion(sent).message.calls == ()


@each_form
def test_a_call_too_long_to_read_does_not_escape_a_wrap_up(form):
    stream = b"".join(rendered(form, CALLING)[1]).replace(
        b'"weather"', b'"weather", "pad": "%b"' % (b"x" * 9000)
    )
    _, sent = relay(form, pieces(stream, 300), Edits(wrap_up=True), limit=3000)
    seen, _ = relay(form, [sent])
    assert (seen.ending, seen.message) == (
        Ending.FINISHED,
        Message(Role.MODEL, f"{STOPPED_LINE}\n\nLet me look."),
    )
