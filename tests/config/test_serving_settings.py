"""Settings for ports, workers, keys and stdio servers, and how `headway check` shows them."""

import re

import pytest

from headway_proxy.config import Config
from headway_proxy.config.fields import Section
from headway_proxy.config.report import describe_config
from tests.config.test_shipped_files import DEFAULTS
from tests.relay.authority import Authority


def keys_of(section, prefix=""):
    for key, value in section:
        yield from keys_of(value, f"{prefix}{key}.") if isinstance(value, Section) else [prefix + key]


def shown(config):
    return {" ".join(line.split()) for line in describe_config(config).splitlines()}


def test_the_defaults_explain_every_setting_and_check_shows_it():
    first_words = {line.partition(" ")[0] for line in shown(Config())}
    for key in keys_of(Config()):
        name = key.rpartition(".")[2]
        above, beside, below = rf"#.*\n *{name}:", rf"(# )?{name}:.* # ", rf"{name}:\n +# "
        assert re.search(rf"(?m)^ *({above}|{beside}|{below})", DEFAULTS), key
        if key not in ("evidence", "prices", "profiles", "upstreams"):  # Shown once they have items.
            assert key.removeprefix("limits.") in first_words


def test_check_shows_lists_and_hides_every_secret(load):
    lines = shown(
        load("""
        client_keys: {search: hunter2}
        outbound: {proxy: "me:hunter2@proxy.test:3128", no_proxy: [a.test, b.test]}
        alerts: {webhooks: [{url: "https://hooks.test/hunter2", format: slack, secret: hunter2}]}
        summaries: full
        evidence: [{tool: "logs GET /*", arguments: {service: "pay*"}}]
        upstreams: {books: {tools: {"watch_*": {exempt: true}}}}
        """)
    )
    assert "hunter2" not in str(lines)
    assert lines >= {
        "client_keys.search set (hidden)",
        "outbound.proxy http://me:***@proxy.test:3128",
        "outbound.no_proxy a.test, b.test",
        "alerts.webhooks[0].url set (hidden)",
        "alerts.webhooks[0].format slack",
        "summaries full",
        "evidence logs GET /*, service=pay*: success",
        "url none: for `headway mcp` only, and not relayed",
    }


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("client_keys: {a: hunter2, b: hunter2}", "client_keys: 'a' and 'b' have the same key"),
        ("client_keys: {a: [x, hunter2], b: hunter2}", "client_keys: 'a' and 'b' have the same key"),
        ("client_keys: {a: []}", "client_keys.a: the value is empty"),
        ("admin: {token: hunter2, read_token: hunter2}", "admin: read_token is the same as token"),
        ("client_keys: {a: ' '}", "client_keys.a: the value is empty"),
        ("client_keys: {a:hunter2}", "client_keys.a: "),
        ("client_keys: hunter2", "client_keys: expected 'key: value' lines"),
        ("outbound: {proxy: 'socks5://me:hunter2@a.test'}", "outbound.proxy: expected an http://"),
        ("outbound: {proxy: 'http://me:hunter2/@a.test'}", "outbound.proxy: a password must have"),
        ("outbound: {proxy: 'http://me:hunter2'}", "outbound.proxy: the port must be"),
        ("outbound: {ca_file: absent.pem}", "outbound.ca_file: the file cannot be read"),
        ("outbound: {ca_file: h.yaml}", "outbound.ca_file: the file holds no certificate"),
        ("tls: {cert_file: h.yaml}", "tls: expected a certificate and a key"),
        ("tls: {key_file: h.yaml}", "tls: key_file needs a cert_file"),
        ("allowed_origins: ['*']", "allowed_origins: an origin is a scheme and a host"),
        ("allowed_origins: ['https://a.test/app']", "allowed_origins: an origin is a scheme and a host"),
        ("workers: 0", "workers: input should be greater than or equal to 1"),
        ("{workers: 2, store: memory}", "workers: several workers cannot share the memory store"),
        ("{workers: 2, store: disk}", "store: expected local, memory"),
        (
            "{workers: 2, store: 'redis://a.test', forward: {listen: 1}}",
            "workers: workers cannot share the forward",
        ),
        ("upstreams: {a: {protocol: llm}}", "upstreams.a.url: this key is required"),
        (
            "evidence: [{tool: a, outcome: [empty]}]",
            "evidence[0].outcome: unknown key; did you mean 'outcomes'?",
        ),
        (
            "alerts: {webhooks: [{url: 'http://a.test', formt: slack}]}",
            "alerts.webhooks[0].formt: unknown key",
        ),
    ],
)
def test_a_mistake_is_explained_without_its_secret(refusal, text, expected):
    message = refusal(text)
    assert all(line.startswith(f"h.yaml:1: {expected}") for line in message.splitlines()), message
    assert "hunter2" not in message


def test_a_key_of_another_certificate_is_named(refusal, tmp_path):
    authority = Authority(tmp_path)
    one, other = authority.issue("one.test"), authority.issue("other.test")
    assert "the key is not that of the certificate" in refusal(
        f"tls: {{cert_file: {one}, key_file: {other}}}"
    )


def test_workers_come_from_a_variable_or_a_flag(load):
    text = "{store: 'redis://a.test', workers: 2}"
    assert load(text, {"HEADWAY_WORKERS": "3"}).workers == 3
    assert load(text, {"HEADWAY_WORKERS": "3"}, workers="4").workers == 4
