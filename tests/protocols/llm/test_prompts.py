"""Requests: which are recognised, how they read, and what edits do to them."""

import json

import pytest

from headway_proxy.protocols.llm.apis import DIALECTS
from headway_proxy.protocols.llm.base import Edits, Message, Role, ToolCall, ToolResult, UnreadableError
from headway_proxy.protocols.llm.calls import is_side_call
from tests.protocols.llm.conversations import CONVERSATIONS, PATH, history_field
from tests.protocols.llm.wire import ANTHROPIC, CALL, CHAT, GEMINI, INTERACTIONS, OLLAMA, RESPONSES, dumps

each_dialect = pytest.mark.parametrize("dialect", CONVERSATIONS, ids=lambda dialect: dialect.name)


def prompt_of(dialect, **changes):
    return dialect.read_prompt(PATH, dumps(CONVERSATIONS[dialect] | changes))


def read(dialect, item):
    return prompt_of(dialect, **{history_field(dialect): [item]}).message(0)


def edited(prompt, **edits):
    return json.loads(prompt.rewritten(Edits(**edits)))


@pytest.mark.parametrize(
    ("path", "served_by"),
    [
        ("/openai/deployments/d/chat/completions", [CHAT]),
        ("/backend-api/codex/responses", [RESPONSES]),
        ("/v1/messages", [ANTHROPIC]),
        ("/v1/projects/p/locations/l/publishers/anthropic/models/c@1:streamRawPredict", [ANTHROPIC]),
        ("/v1/projects/p/locations/l/publishers/google/models/g:streamGenerateContent", [GEMINI]),
        ("/v1/messages/count_tokens", []),
        ("/v1/responses/compact", []),
        ("/v1beta/models/g:countTokens", []),
    ],
)
def test_routes(path, served_by):
    assert [dialect for dialect in DIALECTS if dialect.serves(path)] == served_by
    assert is_side_call("POST", path) == (not served_by)


def test_side_calls_are_not_ordinary_routes():
    side = ["GET /v1/models", "GET /v1beta/models/gemini-2.5-pro", "GET /v1/responses/resp_1/input_items"]
    side += [
        "POST /openai/deployments/d/embeddings",
        "POST /v1/moderations",
        "PATCH /v1beta/cachedContents/a",
    ]
    ordinary = ["GET /cars/models", "GET /v1/models/17", "POST /v1/models", "GET /v1/responses/17"]
    ordinary += ["POST /posts/4/moderations", "GET /v1/conversations/conv_17", "GET /v1/messages"]
    assert [route for route in side + ordinary if is_side_call(*route.split())] == side


@each_dialect
@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"[]",
        b'{"to": "ann", "text": "hi"}',
        b'{"input": "yes", "contents": "yes"}',
        b'{"model": "T", "messages": [{"to": "ann"}], "input": [3], "contents": [{"page": 1}]}',
        b'{"model": "m", "messages": ' + b"[" * 100_000,
    ],
    ids=lambda body: body[:20],
)
def test_an_ordinary_body_is_unreadable(dialect, body):
    with pytest.raises(UnreadableError):
        dialect.read_prompt(PATH, body)


@each_dialect
def test_a_conversation_reads_the_same_in_every_api(dialect):
    prompt = prompt_of(dialect)
    call_id, name = "" if dialect is OLLAMA else CALL.id, CALL.name if dialect in (GEMINI, OLLAMA) else ""
    assert [prompt.message(index) for index in range(len(prompt))] == [
        Message(Role.USER, "Weather?"),
        Message(Role.MODEL, calls=(ToolCall(call_id, CALL.name, CALL.arguments),)),
        Message(Role.USER, results=(ToolResult(call_id, "Rain", name),)),
        Message(Role.MODEL, "It rains."),
        Message(Role.USER, "Sure?"),
    ]
    assert (prompt.model, prompt.has_tools, prompt.needs_structure) == ("m", True, False)


@pytest.mark.parametrize(
    ("dialect", "changes"),
    [
        (CHAT, {"response_format": {"type": "json_object"}}),
        (CHAT, {"function_call": {"name": "f"}}),
        (CHAT, {"tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "required"}}}),
        (RESPONSES, {"text": {"format": {"type": "json_schema"}}}),
        (RESPONSES, {"tool_choice": "required"}),
        (RESPONSES, {"background": True}),
        (CHAT, {"modalities": ["text", "audio"], "audio": {"voice": "alloy", "format": "wav"}}),
        (CHAT, {"structured_outputs": {"choice": ["yes", "no"]}}),
        (GEMINI, {"generationConfig": {"responseModalities": ["AUDIO"]}}),
        (ANTHROPIC, {"tool_choice": {"type": "any"}}),
        (ANTHROPIC, {"output_config": {"format": {"type": "json_schema"}}}),
        (GEMINI, {"generation_config": {"response_mime_type": "application/json"}}),
        (GEMINI, {"toolConfig": {"functionCallingConfig": {"mode": "ANY"}}}),
        (INTERACTIONS, {"generation_config": {"tool_choice": {"allowed_tools": {"mode": "any"}}}}),
        (INTERACTIONS, {"response_format": {"type": "text", "mime_type": "application/json"}}),
        (INTERACTIONS, {"response_format": [{"type": "text"}, {"type": "image"}]}),
        (INTERACTIONS, {"background": True}),
        (OLLAMA, {"format": "json"}),
    ],
)
def test_required_structure(dialect, changes):
    assert prompt_of(dialect, **changes).needs_structure


def test_sessions_and_stored_histories():
    for user_id, session in [
        ("user_a_account__session_s1", "s1"),
        ('{"session_id":"s2"}', "s2"),
        ("ann", None),
    ]:
        assert prompt_of(ANTHROPIC, metadata={"user_id": user_id}).session == session
    assert prompt_of(RESPONSES, previous_response_id="resp_1").continues == "resp_1"
    assert prompt_of(RESPONSES, conversation={"id": "conv_1"}).continues == "conv_1"


def test_legacy_and_custom_chat_calls():
    legacy = {"role": "assistant", "function_call": {"name": "f", "arguments": ""}}
    custom = {"role": "assistant", "tool_calls": [{"id": "c", "custom": {"name": "sh", "input": "ls -l"}}]}
    assert read(CHAT, legacy).calls == (ToolCall("", "f", {}),)
    assert read(CHAT, custom).calls == (ToolCall("c", "sh", "ls -l"),)
    assert read(CHAT, {"role": "function", "name": "f", "content": "1"}).results == (
        ToolResult("", "1", "f"),
    )


def test_built_in_responses_tools():
    shell = {
        "type": "shell_call",
        "id": "sh_9",
        "call_id": "c",
        "action": {"commands": ["make"], "user": None},
    }
    assert read(RESPONSES, shell).calls == (ToolCall("c", "shell", {"commands": ["make"]}),)
    output = [{"stdout": "", "stderr": "no rule", "outcome": {"type": "exit", "exit_code": 2}}]
    message = read(RESPONSES, {"type": "shell_call_output", "call_id": "c", "output": output})
    assert message == Message(Role.USER, results=(ToolResult("c", "no rule\nExit code: 2"),))
    patch = {"type": "apply_patch_call_output", "call_id": "c", "status": "failed", "output": "no match"}
    assert read(RESPONSES, patch).results == (ToolResult("c", "no match", is_error=True),)


def test_tools_that_the_provider_ran():
    mcp = {
        "type": "mcp_call",
        "id": "c",
        "server_label": "s",
        "name": "f",
        "arguments": "{}",
        "error": "down",
    }
    assert read(RESPONSES, mcp) == Message(
        Role.MODEL, "", (ToolCall("c", "s.f", {}),), (ToolResult("c", "down", "s.f", True),)
    )
    searches = [{"type": "web_search_call", "id": "w", "action": {"query": query}} for query in "aab"]
    first, again, other = (read(RESPONSES, search).results[0].text for search in searches)
    assert first == again != other

    found = [{"type": "web_search_result", "url": "u", "encrypted_content": "differs every time"}]
    blocks = [{"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "a"}}]
    blocks += [{"type": "web_search_tool_result", "tool_use_id": "s", "content": found}]
    message = read(ANTHROPIC, {"role": "assistant", "content": blocks})
    assert message.calls == (ToolCall("s", "web_search", {"query": "a"}),)
    assert message.results == (ToolResult("s", '{"type":"web_search_result","url":"u"}'),)

    parts = [{"executable_code": {"code": "1/0"}}, {"code_execution_result": {"outcome": "OUTCOME_FAILED"}}]
    message = read(GEMINI, {"role": "model", "parts": parts})
    assert (message.calls[0].arguments, message.results[0].is_error) == ({"code": "1/0"}, True)


def test_screenshots_read_as_short_digests():
    def text(image):
        output = {"type": "computer_screenshot", "image_url": image * 9000}
        return (
            read(RESPONSES, {"type": "computer_call_output", "call_id": "c", "output": output})
            .results[0]
            .text
        )

    assert text("a") == text("a") != text("b")
    assert len(text("a")) < 40


def test_where_notes_go():
    def noted(dialect):
        field = history_field(dialect)
        before, after = (
            CONVERSATIONS[dialect][field],
            edited(prompt_of(dialect), notes={2: "A", 4: "B"})[field],
        )
        assert (after[:2], after[-2]) == (before[:2], before[-2])
        return before[2], after[2:-2], after[-1]

    for dialect in (CHAT, RESPONSES, OLLAMA):
        result, middle, last = noted(dialect)
        assert (middle, last["content"]) == ([result, {"role": "user", "content": "A"}], "Sure?\n\nB")
    result, (middle,), last = noted(ANTHROPIC)
    assert middle["content"] == [*result["content"], {"type": "text", "text": "A"}]
    assert [block["text"] for block in last["content"]] == ["Sure?", "B"]
    _, (middle,), last = noted(GEMINI)
    assert middle["parts"][0]["functionResponse"]["response"] == {"result": "Rain", "headway_note": "A"}
    assert last["parts"] == [{"text": "Sure?"}, {"text": "B"}]


def test_a_note_never_parts_parallel_results():
    results = [{"role": "tool", "tool_call_id": name, "content": ""} for name in "ab"]
    after = edited(prompt_of(CHAT, messages=results), notes={0: "A", 1: "B"})["messages"]
    assert after == [*results, {"role": "user", "content": "A\n\nB"}]


def test_for_mistral_models_a_note_joins_the_result():
    after = edited(prompt_of(CHAT, model="mistralai/Devstral-Small"), notes={2: "A"})["messages"]
    assert [message["role"] for message in after] == ["user", "assistant", "tool", "assistant", "user"]
    assert [part["text"] for part in after[2]["content"]] == ["Rain", "A"]


def test_for_mistral_models_on_ollama_too():
    after = edited(prompt_of(OLLAMA, model="devstral:24b"), notes={2: "A"})["messages"]
    assert (len(after), after[2]["content"]) == (5, "Rain\n\nA")


@pytest.mark.parametrize(
    ("result", "noted"),
    [
        ("Rain", "Rain\n\nA"),
        (
            [{"type": "text", "text": "Rain"}],
            [{"type": "text", "text": "Rain"}, {"type": "text", "text": "A"}],
        ),
        ({"sky": "Rain"}, {"sky": "Rain", "headway_note": "A"}),
        ([{"sky": "Rain"}], {"result": [{"sky": "Rain"}], "headway_note": "A"}),
    ],
)
def test_in_an_interaction_a_note_joins_the_result(result, noted):
    step = {"type": "function_result", "call_id": "a", "result": result}
    assert edited(prompt_of(INTERACTIONS, input=[step]), notes={0: "A"})["input"] == [
        step | {"result": noted}
    ]


@pytest.mark.parametrize(
    "given", ["Go", {"type": "text", "text": "Go"}, [{"type": "text", "text": "Go"}]], ids=str
)
def test_an_interaction_s_input_may_be_plain_content(given):
    content = [{"type": "text", "text": text} for text in ("Go", "A")]
    after = edited(prompt_of(INTERACTIONS, input=given), notes={0: "A"})
    assert after["input"] == [{"type": "user_input", "content": content}]


def test_a_note_joins_a_string_input():
    after = edited(prompt_of(RESPONSES, input="Go"), notes={0: "A"})
    assert after["input"] == [{"role": "user", "content": "Go\n\nA"}]


@each_dialect
def test_the_same_notes_give_the_same_prefix(dialect):
    field = history_field(dialect)
    earlier = prompt_of(dialect, **{field: CONVERSATIONS[dialect][field][:3]})
    before, after = (prompt.rewritten(Edits({2: "A"})) for prompt in (earlier, prompt_of(dialect)))
    assert after.startswith(before.removesuffix(b"]}"))


@each_dialect
def test_untouched_values_keep_their_bytes(dialect):
    odd = rb'"cut \ud83d \\ud83d \ud83d\ude00 \u00e9"'
    body = b'{"seed": 1.50e0, ' + dumps(CONVERSATIONS[dialect])[1:].replace(b'"Weather?"', odd)
    prompt = dialect.read_prompt(PATH, body)
    assert prompt.message(0).text == "cut \ufffd \\ud83d 😀 é"
    assert prompt.rewritten(Edits({1: "not a user's", 99: "gone"})) == body
    after = prompt.rewritten(Edits({4: "B"}, wrap_up=True))
    assert odd in after
    assert b"1.50e0" in after


@each_dialect
def test_a_body_that_is_not_utf8_is_unreadable(dialect):
    with pytest.raises(UnreadableError):
        dialect.read_prompt(PATH, dumps(CONVERSATIONS[dialect]).replace(b"Weather?", b"Weather\xff"))


@pytest.mark.parametrize(
    "dialect", [CHAT, RESPONSES, ANTHROPIC, GEMINI, INTERACTIONS], ids=lambda one: one.name
)
def test_a_wrap_up_switches_tools_off_and_keeps_them(dialect):
    off = {
        ANTHROPIC: {"tool_choice": {"type": "none"}},
        GEMINI: {"toolConfig": {"functionCallingConfig": {"mode": "NONE"}}},
        INTERACTIONS: {"generation_config": {"tool_choice": "none"}},
    }.get(dialect, {"tool_choice": "none"})
    assert edited(prompt_of(dialect), wrap_up=True) == CONVERSATIONS[dialect] | off
    assert edited(prompt_of(dialect, tools=[]), wrap_up=True) == CONVERSATIONS[dialect] | {"tools": []}


def test_usage_is_asked_only_of_streamed_chat():
    prompt = prompt_of(CHAT, stream=True, stream_options={"include_obfuscation": False})
    assert prompt.hides_usage
    assert edited(prompt, ask_usage=True)["stream_options"] == {
        "include_obfuscation": False,
        "include_usage": True,
    }
    assert not prompt_of(CHAT, stream=True, stream_options={"include_usage": True}).hides_usage
    for other in (prompt_of(CHAT), prompt_of(RESPONSES, stream=True)):
        assert "stream_options" not in edited(other, ask_usage=True)
