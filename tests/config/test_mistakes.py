import pytest

TOOL = "upstreams:\n  a:\n    url: http://example.com\n    tools:\n      "


@pytest.mark.parametrize(
    ("text", "place", "advice"),
    [
        ("limits:\n  windw: 20", "2: limits.windw", "did you mean 'window'?"),
        ("limits:\n  maxSteps: 20", "2: limits.maxSteps", "did you mean 'max_steps'?"),
        ("max_steps: 20", "1: max_steps", "it belongs under limits"),
        ("admin_token: x", "1: admin_token", "'token' under admin"),
        ("limits:\n  mode: observe", "2: limits.mode", "at the top level"),
        (TOOL + "x: {window: 20}", "5: upstreams.a.tools.x.window", "under upstreams.a.tools.x.limits"),
        ("admin: {banana: 1}", "1: admin.banana", "the keys here are listen, token"),
        ("mode: observ", "1: mode", "did you mean 'observe'?"),
        ("mode:", "1: mode", "the value is missing"),
        ("mode: observe\n\nmode: enforce", "3: mode", "already set on line 1"),
        ("limits: strict", "1: limits", "indented under this key"),
        ("upstreams:\n  - a: http://example.com", "1: upstreams", "remove the dashes"),
        ("limits: {max_steps: yes}", "1: limits.max_steps", "whole number (found 'yes')"),
        ("limits: {max_steps: 1.000}", "1: limits.max_steps", "without separators"),
        ("limits: {max_steps: 0}", "1: limits.max_steps", "greater than or equal to 1"),
        ("limits: {repeat_threshold: 1}", "1: limits.repeat_threshold", "greater than or equal to 2"),
        ("limits: {window: 1001}", "1: limits.window", "less than or equal to 1000"),
        ("limits: {max_wait: 1:30}", "1: limits.max_wait", "1h30m or 1m30s"),
        (
            "limits: {max_wait: null}",
            "1: limits.max_wait",
            "only a budget, a hold or a watch can be switched off",
        ),
        ("limits: {on_stuck: warn}", "1: limits.on_stuck", "'stop' or 'pause'"),
        ("listen: ::1:80", "1: listen", "needs brackets"),
        ("listen: 70000", "1: listen", "up to 65535"),
        ("store: localhost:6379", "1: store", "starts with redis://"),
        ("store: redis://localhost/runs", "1: store", "database number"),
        ("secret: #x9", "1: secret", "needs quotes"),
        ("secret: &x9", "1: secret", "needs quotes"),
        ("upstreams:\n  a:", "2: upstreams.a.url", "required"),
        ("upstreams:\n  a: http://example.com?k=1", "2: upstreams.a.url", "each call brings its own"),
        ("upstreams:\n  a: http://example.com#top", "2: upstreams.a.url", "never sent"),
        ("upstreams:\n  a: http://me@example.com", "2: upstreams.a.url", "adds no credentials"),
        ("upstreams:\n  _a: http://example.com", "2: upstreams._a", "reserved"),
        ("upstreams:\n  ..: http://example.com", "2: upstreams.'..'", "starts with a letter"),
        ("profiles:\n  a:\n    runs: x-*, y-*", "3: profiles.a.runs", "needs brackets"),
        (TOOL + "get /x/{id}:", "5: upstreams.a.tools.'get /x/{id}'", "write 'GET /x/{}'"),
        (TOOL + "x: {failed_when: a ==}", "5: upstreams.a.tools.x.failed_when", "JMESPath"),
        (TOOL + "x: {failed_when: ok == false}", "5: upstreams.a.tools.x.failed_when", "write `false`"),
        (TOOL + 'x: {empty_when: s == "none"}', "5: upstreams.a.tools.x.empty_when", "write 'none'"),
        ("limits:\n  window: 20\n  failure_cap: 21", "3: limits.failure_cap", "cannot fit in a window of 20"),
        (
            "profiles: {p: {limits: {failure_cap: 30}}}\n" + TOOL + "x: {limits: {window: 20}}",
            "6: upstreams.a.tools.x.limits.window",
            "see also profiles.p.limits.failure_cap",
        ),
    ],
)
def test_a_mistake_names_file_line_key_and_fix(refusal, text, place, advice):
    [line] = refusal(text).splitlines()
    assert line.startswith(f"h.yaml:{place}: ")
    assert advice in line


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("mode: observe\nstore:memory\nlisten: 1", 2, "could not find expected ':'"),
        ("mode=observe", 1, "key: value"),
        ("admin: {token: ${TOKEN}}", 1, "but got '{' (line 1, column 17)"),
        ("listen: [::1]:8787", 1, "quote text that has * @ : ["),
        (TOOL + "* /x: {}", 5, "while scanning an alias"),
        ("limits: *missing", 1, "found undefined alias (line 1, column 9)"),
        ('secret: "abc\nmode: observe\n', 1, "while scanning a quoted scalar (line 1, column 9)"),
        ("limits:\n    window: 20\n  max_steps: 5", 3, "check the indentation"),
        ("mode: observe\n---\nmode: enforce", 3, "second YAML document"),
        ("mode: observe\nsecret: a\x07", 2, "U+0007"),
        ("limits: &loop {limits: *loop}", 1, "alias"),
        ("secret: !env TOKEN", 1, "tags are not supported"),
    ],
)
def test_broken_yaml_names_the_line_and_the_cause(refusal, text, line, cause):
    message = refusal(text)
    assert message.startswith(f"h.yaml:{line}: ")
    assert cause in message


def test_all_mistakes_are_reported_at_once_in_order(refusal):
    message = refusal(
        """
        mode: loud
        mode: observe
        secret: ${UNSET}
        limits: {window: 20, failure_cap: 21}
        upstream: {}
        """,
        store="disk",
    )
    places = [line.partition(": ")[0] for line in message.splitlines()]
    assert places == ["--store", *(f"h.yaml:{line}" for line in range(1, 6))]


@pytest.mark.parametrize(
    "text",
    [
        "secrt: hunter2",
        "secret: [hunter2]",
        "secret: *hunter2",
        "secret: !hunter2",
        "secret: !hunter2!x y",
        "secret: &hunter2 a\nstore: &hunter2 b",
        "%TAG !hunter2! a\n%TAG !hunter2! b\n---",
        'secret: "hunter2',
        "secret:hunter2",
        "admin: hunter2",
        "admin: {token:hunter2}",
        "store: redis://:hunter2",
        "store: redis://:hunter2/x@localhost",
        "upstreams: {a: 'http://example.com?key=hunter2'}",
        "upstreams: {'http://me:hunter2@example.com'}",
        "mode: ${PASSWORD}",
        "listen: ${PASSWORD}",
    ],
)
def test_no_mistake_shows_a_secret(refusal, text):
    assert "hunter2" not in refusal(text, {"PASSWORD": "hunter2"})
