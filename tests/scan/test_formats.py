"""Every format gives the same verdicts and costs, and each one's own traps are avoided."""

import json
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from headway_proxy.protocols.encodings import zstd
from tests.scan import logs
from tests.scan.logs import DONE, PRICE, START, STATUS, TASK, WORK, Answer, loop

every_format = pytest.mark.parametrize("write", logs.WRITERS)


def outline(found):
    return found["replan_at"], found["halt_after"], found["calls"]


def outlines(sessions):
    return {name: (found["parent"], *outline(found)) for name, found in sessions.items()}


@every_format
def test_a_loop_is_told_halted_and_priced_apart_from_the_work_around_it(home, write):
    found = home.judge(write([TASK, WORK[0], *[STATUS] * 14, WORK[1], DONE]))
    assert (found["id"], found["reason"], *outline(found)) == ("one", "repeat", 6, 12, 17)
    assert (found["cost"], found["loop_cost"]) == pytest.approx((17 * PRICE, 13 * PRICE))
    assert found["started"].startswith("2027-01-15T08:00:0")


@every_format
def test_a_users_message_starts_the_count_afresh(home, write):
    found = home.judge(write(["And now?", STATUS, STATUS, DONE] * 8))
    assert (*outline(found), found["loop_cost"]) == (None, None, 16, 0)


@every_format
def test_calls_of_one_answer_are_one_attempt(home, write):
    assert outline(home.judge(write([TASK, Answer(STATUS.runs * 12), DONE]))) == (None, None, 12)


@every_format
def test_calls_that_share_an_id_keep_their_own_results(home, write):
    stuck, work = ([replace(each, call_id="call_0") for each in part] for part in ([STATUS] * 12, WORK))
    assert outline(home.judge(write([TASK, *work, *stuck, DONE]))) == (7, 13, 15)


@pytest.mark.parametrize("write", [each for each in logs.WRITERS if each is not logs.atif])
def test_a_call_that_blocks_is_a_wait(home, write):
    assert home.judge(write([TASK, *[replace(STATUS, takes=15)] * 14, DONE]))["halt_after"] is None


@every_format
def test_a_loop_of_text_is_halted(home, write):
    found = home.judge(write([TASK, *[Answer(text="I cannot do that."), "Try again."] * 14, DONE]))
    assert found["halt_after"] is not None


@pytest.mark.parametrize("write", [logs.claude_code, logs.gemini_cli, logs.pi, logs.opencode])
def test_a_forks_copied_history_counts_once(home, write):
    home.save("logs/2027-01-15T08-00.jsonl", write(loop(12)))
    home.save("logs/2027-01-15T09-00.jsonl", write([*loop(12), "Now test it.", *WORK, DONE], session="fork"))
    home.save("logs/2027-01-15T10-00.jsonl", write(loop(12), session="rerun", start=START + 7200))
    home.save("logs/2027-01-15T11-00.backup", write(loop(12)))
    found = home.scan("logs")
    assert outlines(found) == {
        "one": (None, 4, 10, 12),
        "fork": (None, None, None, 3),
        "rerun": (None, 4, 10, 12),
    }
    assert found["fork"]["cost"] == pytest.approx(3 * PRICE)


def test_a_codex_fork_is_known_though_its_copy_has_new_times(home):
    script = [*loop(12), "Now test it.", *WORK, DONE]
    head = logs.codex([], "fork", forked_from_id="one")[:1]
    copy = [line | {"timestamp": logs.iso(START + 3600)} for line in logs.codex(script)]
    home.save("logs/rollout-2027-01-15T09-00-00-fork.jsonl", head + copy)
    home.save("logs/rollout-2027-01-15T08-00-00-one.jsonl", logs.codex(loop(12)))
    assert outlines(home.scan("logs")) == {"one": (None, 4, 10, 12), "fork": (None, None, None, 3)}


def test_a_codex_sub_agent_leaves_out_the_history_that_it_was_given(home):
    meta = {"parent_thread_id": "main", "subagent_history_start_ordinal": len(logs.codex(loop(12)))}
    found = home.judge(logs.codex([*loop(12), "Test it.", *WORK, DONE], **meta))
    assert (found["parent"], *outline(found), found["cost"]) == (
        "main",
        None,
        None,
        3,
        pytest.approx(3 * PRICE),
    )


def test_a_compaction_starts_a_conversation_as_it_does_in_the_proxy(home):
    before, after = logs.codex([TASK, *[STATUS] * 7]), logs.codex([*[STATUS] * 7, DONE], start=START + 60)[4:]
    assert outline(home.judge([*before, *after])) == (4, 10, 14)
    assert outline(home.judge([*before, {"type": "compacted", "payload": {}}, *after])) == (4, None, 14)


@pytest.mark.parametrize("has_agent_ids", [True, False])
def test_claude_codes_sub_agents_are_judged_apart(home, has_agent_ids):
    def helper(name, calls, start):
        extra = {"agentId": name} if has_agent_ids else {}
        return logs.claude_code(loop(calls), start=start, isSidechain=True, **extra)[1:]

    helpers = [line for n in range(4) for line in helper(f"brief-{n}", 3, START + n / 10)]
    lines = logs.claude_code([TASK, *WORK, DONE])[1:] + helpers + helper("stuck", 12, START + 0.45)
    found = home.scan(home.save("one.jsonl", sorted(lines, key=lambda line: line["timestamp"])))
    assert outline(found.pop("one")) == (None, None, 3)
    assert sorted(outlines(found).values(), key=str) == [("one", 4, 10, 12), *[("one", None, None, 3)] * 4]


def test_a_history_that_claude_code_writes_again_counts_once(home):
    found = home.judge(logs.claude_code(loop(6)) * 2)
    assert (*outline(found), found["cost"]) == (4, None, 6, pytest.approx(7 * PRICE))


def test_calls_that_gemini_cli_piled_on_one_message_are_told_apart_by_their_times(home):
    [document] = logs.gemini_document(loop(12))
    task, first, *others = document["messages"]
    first["toolCalls"] += [call for message in others for call in message["toolCalls"]]
    assert outline(home.judge([document | {"messages": [task, first]}])) == (4, 10, 12)


def _changed(records, change):
    """Calls `change` on every object in the records."""
    return json.loads(json.dumps(records), object_hook=change)


def _with_outputs(records, value):
    """The same log with another count of each answer's output tokens."""

    def change(holder):
        if holder.get("key") == "gen_ai.usage.output_tokens":
            return holder | {"value": {"stringValue": value(logs.OUTPUT)}}
        names = holder.keys() & {"output_tokens", "completion_tokens", "output"}
        return holder | {name: value(holder[name]) for name in names if isinstance(holder[name], int)}

    return _changed(records, change)


@every_format
def test_a_token_count_that_is_written_as_text_is_read(home, write):
    found = home.judge(_with_outputs(write(loop(2)), str))
    assert (found["cost"], found["calls_without_usage"]) == (pytest.approx(3 * PRICE), 0)


@every_format
@pytest.mark.parametrize("value", [None, "many", -1, True])
def test_answers_whose_token_counts_are_unreadable_are_counted_apart(home, write, value):
    found = home.judge(_with_outputs(write(loop(2)), lambda _: value))
    assert (found["calls"], found["cost"], found["calls_without_usage"]) == (2, 0, 3)
    assert "Costs leave out 3 answers with no readable token counts." in home.run("scan", "log.jsonl").stdout


def test_a_null_count_of_cached_tokens_means_none(home):
    records = _changed(logs.claude_code(loop(2)), lambda each: each | {"cache_creation_input_tokens": None})
    assert home.judge(records)["cost"] == pytest.approx(3 * PRICE)


def test_a_log_that_records_no_usage_says_so(home):
    records = [line for line in logs.codex(loop(2)) if line["type"] != "event_msg"]
    assert home.judge(records)["calls_without_usage"] == 3


def test_what_pi_spent_outside_its_answers_is_in_the_cost(home):
    usage = {"input": logs.FRESH, "output": logs.OUTPUT, "cacheRead": logs.CACHED}
    others = [{"type": kind, "usage": usage} for kind in ("usage", "compaction", "branch_summary")]
    assert home.judge([*logs.pi(loop(2)), *others])["cost"] == pytest.approx(6 * PRICE)


def test_each_request_in_one_opencode_message_is_priced(home):
    [export] = logs.opencode([TASK, DONE])
    export["messages"][1]["parts"] *= 2
    assert home.judge([export])["cost"] == pytest.approx(2 * PRICE)


def _span(operation):
    return logs.otlp(
        [{"attributes": [{"key": "gen_ai.operation.name", "value": {"stringValue": operation}}]}]
    )[0]


@pytest.mark.parametrize(
    ("write", "known", "record"),
    [
        (logs.claude_code, "attachment", lambda kind: {"type": kind, "uuid": "a", "sessionId": "one"}),
        (
            logs.claude_code,
            "redacted_thinking",
            lambda kind: {"type": "user", "message": {"content": [{"type": kind}]}},
        ),
        (logs.codex, "world_state", lambda kind: {"type": kind, "payload": {}}),
        (logs.codex, "reasoning", lambda kind: {"type": "response_item", "payload": {"type": kind}}),
        (logs.gemini_cli, "info", lambda kind: {"id": "a", "type": kind, "content": "Hello"}),
        (logs.pi, "label", lambda kind: {"type": kind}),
        (logs.pi, "bashExecution", lambda kind: {"type": "message", "message": {"role": kind}}),
        (
            logs.opencode,
            "patch",
            lambda kind: {"messages": [{"info": {"role": "user"}, "parts": [{"type": kind}]}]},
        ),
        (logs.opencode, "user", lambda kind: {"messages": [{"info": {"role": kind}}]}),
        (logs.atif, "system", lambda kind: {"steps": [{"source": kind}]}),
        (logs.otel, "create_agent", _span),
    ],
)
def test_only_a_record_of_an_unknown_kind_is_named_and_the_rest_is_judged(home, write, known, record):
    quiet = home.run("scan", home.save("log.jsonl", [*write(loop(12)), record(known)]))
    result = home.run("scan", home.save("log.jsonl", [*write(loop(12)), record("novel")]))
    assert (quiet.stderr, "cannot read are left out: novel (1)." in result.stderr) == ("", True)
    assert "Halted after call 10 of 12" in result.stdout


def test_a_new_kind_of_setting_in_claude_codes_log_is_passed_over(home):
    assert home.judge([*logs.claude_code(loop(2)), {"type": "theme", "sessionId": "one"}])["calls"] == 2


def test_a_trace_with_no_content_among_others_is_named(home):
    mute = logs.otel(loop(12), session="two", messages=False, tools=False)
    result = home.run("scan", home.save("spans.jsonl", [*logs.otel(loop(2)), *mute]))
    assert "trace_without_content (1)" in result.stderr


def database(home, name, tables):
    (home.path / name).parent.mkdir(parents=True, exist_ok=True)
    connection = sqlite3.connect(home.path / name, isolation_level=None)
    connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF")
    for table, rows in tables.items():
        connection.execute(f"CREATE TABLE {table}")
        connection.executemany(
            f"INSERT INTO {table.split()[0]} VALUES ({', '.join('?' * len(rows[0]))})", rows
        )
    return connection


@pytest.mark.parametrize("is_open", [True, False], ids=["in use", "closed"])
def test_opencodes_database_is_read_and_left_as_it_was(home, is_open):
    messages = [
        each
        for name, script in (("main", [TASK, *WORK]), ("sub", loop(12)))
        for each in logs.opencode(script, name)[0]["messages"]
    ]
    infos = [message["info"] for message in messages]
    parts = [
        (f"{n:03}", each["info"]["id"], json.dumps(part))
        for each in messages
        for n, part in enumerate(each["parts"])
    ]
    tables = {
        "session (id, parent_id, directory, time_created)": [
            ("main", None, "/a", 1),
            ("sub", "main", "/a", 2),
        ],
        "message (id, session_id, time_created, data)": [
            (i["id"], i["sessionID"], i["time"]["created"], json.dumps(i)) for i in infos
        ],
        "part (id, message_id, data)": parts,
    }
    with closing(database(home, ".local/share/opencode/opencode.db", tables)) as connection:
        if not is_open:
            connection.close()
        files = {file: file.stat().st_mtime_ns for file in home.path.rglob("*")}
        assert outlines(home.scan()) == {"main": (None, None, None, 3), "sub": ("main", 4, 10, 12)}
        assert {file: file.stat().st_mtime_ns for file in home.path.rglob("*")} == files


def test_opencodes_older_storage_folder_is_read(home):
    [export] = logs.opencode(loop(12), "ses_1")
    home.save("storage/session/0/ses_1.json", json.dumps(export["info"], indent=2))
    for message in export["messages"]:
        name = message["info"]["id"]
        home.save(f"storage/message/ses_1/{name}.json", json.dumps(message["info"], indent=2))
        for n, part in enumerate(message["parts"]):
            home.save(f"storage/part/{name}/prt_{n}.json", json.dumps(part | {"id": n, "sessionID": "ses_1"}))
    assert outlines(home.scan("storage")) == {"ses_1": (None, 4, 10, 12)}


def test_openclaws_database_is_read_with_its_compressed_rows(home):
    texts = enumerate(map(json.dumps, logs.pi(loop(12))))
    rows = [
        ("one", n, *((text, None) if n % 3 else (None, zstd.compress(text.encode())))) for n, text in texts
    ]
    name = ".openclaw/agents/main/agent/openclaw-agent.sqlite"
    database(home, name, {"transcript_events (session_id, seq, event_json, event_zstd)": rows}).close()
    found = home.scan()["one"]
    assert (found["agent"], *outline(found)) == ("OpenClaw", 4, 10, 12)


def test_a_trajectorys_sub_agents_are_apart_and_its_copied_steps_left_out(home):
    [main], [helper] = logs.atif([*loop(12), "Test it.", *WORK]), logs.atif(loop(12))
    for step in main["steps"][:14]:
        step["is_copied_context"] = True
    main["subagent_trajectories"] = [helper | {"trajectory_id": "sub"}]
    found = home.scan(home.save("trajectory.json", json.dumps(main, indent=2)))
    assert outlines(found) == {"one": (None, None, None, 3), "one/sub": ("one", 4, 10, 12)}


@pytest.mark.parametrize(
    ("names", "halt_after"), [("ant bee cat dog eel fox gnu hen ibis jay kiwi", None), ("ant " * 11, 10)]
)
def test_a_trajectorys_one_screen_answers_all_the_commands_of_its_step(home, names, halt_after):
    [document] = logs.atif(
        [TASK, *(Answer([("clear", ""), (f"touch {name}", "")]) for name in names.split())]
    )
    for step in document["steps"][1:]:
        step["observation"] = {"results": [{"content": "me@shop:~$"}]}
    found = home.judge([document])
    assert (found["halt_after"], found["calls"]) == (halt_after, 11)


@pytest.mark.parametrize("options", [{"messages": False}, {"tools": False}, {"root": ""}], ids=str)
def test_spans_are_judged_by_whichever_content_they_have(home, options):
    found = home.judge(logs.otel([TASK, WORK[0], *[STATUS] * 12, DONE], **options))
    assert (*outline(found), found["cost"]) == (6, 12, 14, pytest.approx(14 * PRICE))


def test_spans_with_no_content_are_not_taken_for_a_loop(home):
    result = home.run("scan", home.save("spans.jsonl", logs.otel(loop(12), messages=False, tools=False)))
    assert (result.exit_code, result.stdout) == (1, "")
    assert "CAPTURE_MESSAGE_CONTENT" in result.stderr


def test_mixed_traces_and_nested_agents_are_judged_apart_in_any_order(home):
    main, other = logs.spans([TASK, *WORK, DONE]), logs.spans(loop(3), "two")
    helper = logs.spans(loop(12), start=START + 0.1, root="sub", parent=main[1]["spanId"])
    mixed = sorted([*main, *other, *helper, *other], key=lambda span: span["endTimeUnixNano"], reverse=True)
    found = home.scan(home.save("spans.jsonl", logs.otlp(mixed)))
    assert outlines(found) == {
        "one": (None, None, None, 3),
        "two": (None, None, None, 3),
        "one/sub": ("one", 4, 10, 12),
    }


def test_spans_that_the_console_exporter_printed_are_read(home):
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

    provider = TracerProvider()
    tool = {"operation.name": "execute_tool", "tool.name": "search", "tool.call.result": "No results."}
    with (home.path / "spans.txt").open("w") as file:
        provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=file)))
        tracer, attributes = (
            provider.get_tracer("agent"),
            {f"gen_ai.{key}": value for key, value in tool.items()},
        )
        with tracer.start_as_current_span("job"):
            for second in range(START, START + 12):
                tracer.start_span("search", attributes=attributes, start_time=second * 10**9).end(
                    second * 10**9 + 1000
                )
    assert [outline(found) for found in home.scan("spans.txt").values()] == [(4, 10, 12)]


def _places(value):
    members = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, member in members:
        yield value, key
        yield from _places(member)


@every_format
def test_a_value_of_any_type_in_any_place_raises_nothing(write):
    from benchmarks.fuzz_targets import session_logs

    records, tried = write([TASK, STATUS, DONE]), set()
    for holder, key in list(_places(records)):
        if (place := (str(key), *holder) if isinstance(holder, dict) else len(holder)) not in tried:
            tried.add(place)
            original = holder[key]
            for holder[key] in (None, [[]], {"a": {}}, "\x1b\ud800", 1e308):
                session_logs(0, logs.text_of(records).encode())
            holder[key] = original
    assert len(tried) > 15
