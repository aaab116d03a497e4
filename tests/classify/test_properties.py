"""Whatever arrives, nothing raises and the reading keeps its promises."""

import json

from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from headway_detectors.calls import FAILURES, Call, Cause, Outcome, Result
from headway_detectors.classify import NO_RULES, ToolRules, classify, read_payload

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=200, suppress_health_check=list(HealthCheck)
)

KEYS = st.sampled_from(
    [
        "ok",
        "error",
        "errors",
        "status",
        "state",
        "code",
        "message",
        "data",
        "result",
        "results",
        "content",
        "type",
        "text",
        "isError",
        "jsonrpc",
        "exit_code",
        "stdout",
        "done",
        "items",
        "count",
        "retry_after",
        "warnings",
        "_shards",
        "body",
        "id",
        "name",
    ]
)
PHRASES = st.sampled_from(
    [
        *(
            "",
            "\n",
            " ",
            "{",
            "{'",
            "<",
            ">",
            "\0",
            "\ufeff",
            "\x1b[0m",
            "Error: ",
            "failed",
            "running",
            "text",
        ),
        *("invalid API key", "out of credits", "401 Unauthorized", "exit code 1", "<html><title>", "<Error>"),
        *("No results", "try again in 5s", "Traceback (most recent call last):", "[truncated]"),
    ]
)
texts = st.lists(PHRASES | st.text(max_size=6), max_size=6).map("".join)
scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from([0, 401, 503]) | PHRASES
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=10,
)
documents = texts | st.dictionaries(KEYS, values, max_size=4).map(json.dumps) | values.map(json.dumps)
results = st.builds(
    Result,
    body=documents | st.binary(max_size=40) | texts.map("\ud800{}".format),
    status=st.sampled_from([None, 101, 200, 202, 302, 400, 401, 402, 403, 404, 429, 500, 503, 999]),
    headers=st.dictionaries(
        st.sampled_from(["retry-after", "date", "x-ratelimit-reset", "location", "content-type"]),
        texts | st.integers().map(str),
        max_size=2,
    ),
    is_error=st.none() | st.booleans(),
    unread_checksum=st.sampled_from([None, None, "c0ffee"]),
    outcome_hint=st.none() | st.sampled_from(Outcome),
)
RULES = st.sampled_from([NO_RULES, ToolRules("error", "status == 'running'", "length(items) < `1`")])


def read(result, rules=NO_RULES):
    return classify(Call("tool"), result, read_payload(result), rules, 1_900_000_000.0)


@seeded
@given(results, RULES)
def test_every_reading_is_consistent(result, rules):
    found = read(result, rules)
    assert found.failed == (found.outcome in FAILURES)
    assert found.outcome is (result.outcome_hint or found.outcome)
    assert found.wait is None or (found.wait >= 0 and (found.failed or found.outcome is Outcome.PENDING))
    assert len(found.summary.encode().decode()) <= 120
    assert "\n" not in found.summary


@seeded
@given(documents, st.none() | st.booleans())
def test_a_replayed_step_reads_as_it_would_over_http(text, is_error):
    over_http = Result(text.encode(), 200, {"content-type": "text/plain; charset=utf-8"}, is_error)
    assume(not read_payload(over_http).is_binary)  # A recording marks such a body as unread.
    assert read(Result(text, is_error=is_error)) == read(over_http)


@seeded
@given(documents, st.integers(2, 255).filter(lambda code: code != 141))  # A broken pipe is no failure.
def test_a_failed_command_never_speaks_for_the_service(output, code):
    tagged = f"<returncode>{code}</returncode>\n<output>\n{output}</output>"
    for body in (tagged, json.dumps({"exit_code": code, "stderr": output})):
        found = read(Result(body))
        assert (found.outcome, found.cause) == (Outcome.RUNTIME, Cause.OTHER)


@seeded
@given(st.lists(st.tuples(PHRASES, PHRASES), min_size=1, max_size=4))
def test_records_in_a_list_are_content_whatever_they_say(rows):
    records = [{"id": 1, "status": status, "error": error} for status, error in rows]
    for body in (records, {"results": records}, {"data": {"items": records}}):
        assert read(Result(json.dumps(body))).outcome is Outcome.SUCCESS
