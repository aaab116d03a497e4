"""Faults, hints, rules and unread bodies, against what the body says."""

import pytest

from headway_detectors.calls import Call, Cause, Outcome, Result, Transport
from headway_detectors.classify import NO_RULES, ToolRules, classify, read_payload


def read(body="", rules=NO_RULES, **fields):
    result = Result(body, **fields)
    return classify(Call("tool"), result, read_payload(result), rules, 1_900_000_000.0)


@pytest.mark.parametrize("fault", [Transport.TIMEOUT, Transport.UNREACHABLE])
def test_a_fault_is_an_outage(fault):
    found = read('{"ok": true}', fault=fault)
    assert (found.transport, found.outcome, found.cause) == (fault, Outcome.UPSTREAM, Cause.OUTAGE)


@pytest.mark.parametrize(
    ("status", "transport"), [(None, "ok"), (304, "ok"), (404, "client-error"), (503, "server-error")]
)
def test_transport_follows_the_status_alone(status, transport):
    assert read('{"error": "it broke"}', status=status).transport == transport


def test_a_hint_outranks_status_and_rules():
    found = read("{}", ToolRules(failed_when="`true`"), status=401, outcome_hint=Outcome.PENDING)
    assert (found.outcome, found.cause) == (Outcome.PENDING, None)


def test_a_hint_that_agrees_keeps_the_cause():
    assert read(status=429, outcome_hint=Outcome.REJECTED).cause is Cause.THROTTLE


@pytest.mark.parametrize(
    ("rules", "body", "outcome"),
    [
        (ToolRules(failed_when="grade == 'F'"), '{"grade": "F"}', Outcome.RUNTIME),
        (ToolRules(failed_when="grade"), '{"grade": 0}', Outcome.RUNTIME),
        (ToolRules(failed_when="grade"), '{"grade": 1, "message": "slow down"}', Outcome.REJECTED),
        (ToolRules(pending_when="contains(@, 'brewing')"), "tea is brewing", Outcome.PENDING),
        (ToolRules(empty_when="error == 'dry'"), '{"error": "dry"}', Outcome.EMPTY),
        (ToolRules(empty_when="length(rows) == `0`"), '{"rows": 7}', Outcome.SUCCESS),
        (ToolRules(empty_when="a < b"), '{"a": 1, "b": "x"}', Outcome.SUCCESS),
    ],
)
def test_rules_outrank_the_body_and_do_not_match_when_they_cannot_run(rules, body, outcome):
    assert read(body, rules).outcome is outcome


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("", "it is empty"),
        ("a ==", "ends too early"),
        ("code == 7", "column 9"),
        ("lenght(a)", r"no function lenght\(\)"),
        ("length(a, b)", "takes 1 argument, not 2"),
    ],
)
def test_a_bad_rule_is_refused_in_one_line(source, cause):
    with pytest.raises(ValueError, match=rf"\Apending_when: .*{cause}.*\Z"):
        ToolRules(pending_when=source)


def test_equal_rules_hash_alike():
    assert len({ToolRules("a"), ToolRules("a"), NO_RULES}) == 2


@pytest.mark.parametrize(
    ("prefix", "status", "outcome"),
    [
        ('{"items": [1, 2', 200, Outcome.UNKNOWN),
        ("[]", 200, Outcome.UNKNOWN),
        ("", 200, Outcome.UNKNOWN),
        ("notes\nbash: x: command not found", 200, Outcome.UNKNOWN),
        ('{"ok": false, "error": "it broke", "dump": "aa', 200, Outcome.RUNTIME),
        ("<html>", 502, Outcome.UPSTREAM),
    ],
)
def test_a_prefix_is_unknown_unless_it_plainly_failed(prefix, status, outcome):
    assert read(prefix, status=status, unread_checksum="c0ffee").outcome is outcome


@pytest.mark.parametrize(
    ("headers", "wait"),
    [
        ({"retry-after-ms": "250", "retry-after": "1"}, 0.25),
        ({"retry-after": "Sun, 17 Mar 2030 17:47:40 GMT"}, 60),
        ({"retry-after": "Sun, 17 Mar 2030 17:00:00 GMT"}, 0),
        ({"retry-after": "soon"}, None),
        ({"retry-after": "-4"}, None),
        ({"ratelimit-reset": "12"}, 12),
        ({"x-ratelimit-reset": "1900000030000", "x-ratelimit-remaining": "0"}, 30),
        ({"x-ratelimit-reset": "1900000030", "x-ratelimit-remaining": "8"}, None),
        ({"x-ratelimit-tokens-reset": "2030-03-17T17:46:45Z", "x-ratelimit-tokens-remaining": "0"}, 5),
        ({"ratelimit": '"default";r=0;t=30'}, 30),
    ],
)
def test_waits_in_headers(headers, wait):
    assert read(status=429, headers=headers).wait == wait


def test_a_batch_has_failed_only_if_its_last_item_has_too():
    items = ",".join(['{"error": "it broke"}'] * 50)
    assert read(f'{{"results": [{items}]}}').failed
    assert read(f'{{"results": [{items}, {{"rows": 1}}]}}').partial
