"""Files as editors save them and people paste them."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from headway_proxy.config import Config, ConfigError, Overrides, load_config

SAMPLE = """\
# Caf\u00e9 settings
mode: observe
limits:
  max_wait: 2 min
upstreams:
  api:
    url: https://example.com
    tools:
      GET /jobs/*: {pending_when: "state == 'busy'"}
"""
SAVED_AS = {
    "bom": SAMPLE.encode("utf-8-sig"),
    "utf-16": SAMPLE.encode("utf-16"),
    "utf-16-be": f"\ufeff{SAMPLE}".encode("utf-16-be"),
    "crlf": SAMPLE.replace("\n", "\r\n").encode(),
    "cr": SAMPLE.replace("\n", "\r").encode(),
    "tab indents": SAMPLE.replace("  ", "\t").encode(),
    "tabs after colons and values": SAMPLE.replace(": ", ":\t").replace("\n", "\t\n").encode(),
    "non-breaking spaces": SAMPLE.replace(" ", "\u00a0").encode(),
    "zero-width spaces": SAMPLE.replace("mode", "mode\u200b").encode(),
    "document markers": f"---\n{SAMPLE}---\n".encode(),
    "capital value": SAMPLE.replace("observe", "Observe").encode(),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_the_same_settings_however_they_were_saved(load, form):
    assert load(SAVED_AS[form]) == load(SAMPLE) != Config()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("secret: \u201cabc\u201d".encode(), "h.yaml:1: secret: curly (smart) quotes"),
        (
            "mode: observe\n# Caf\u00e9".encode("cp1252"),
            "h.yaml:2: the text is not valid UTF-8; save the file",
        ),
        (SAMPLE.encode("utf-16")[:-1], "h.yaml:9: the text is not valid UTF-16-LE; save the file"),
        ("mode: observe".encode("utf-16-be"), "h.yaml:1: the control character U+0000 is not allowed; save"),
        ("# \u4e2d\u6587\n\n\nsecret: \x07\n\n".encode("utf-16"), "h.yaml:4: the control character U+0007"),
        (b"limits:\n  window: 20\n\tmax_steps: 5", "h.yaml:3: this line is indented with a tab"),
        (b"\x89PNG\r\n\x1a\n\0\0", "h.yaml:1: the text is not valid UTF-8"),
    ],
)
def test_a_file_that_is_ambiguous_gets_the_cause_named(refusal, content, message):
    assert refusal(content).startswith(message)


@pytest.mark.parametrize(("name", "cause"), [("absent.yaml", "no such file"), (".", "a directory")])
def test_a_path_that_is_not_a_file(tmp_path, name, cause):
    with pytest.raises(ConfigError, match=cause):
        load_config(tmp_path / name, Overrides(), {})


@pytest.mark.parametrize("text", ["", "# later\n", "---\n", "limits:\nadmin:\nruns:\nupstreams:\nprofiles:"])
def test_empty_files_and_sections_change_nothing(load, text):
    assert load(text) == Config()


def test_yaml_1_1_does_not_reinterpret_text(load):
    config = load(
        """
        summaries: off
        secret: 0123
        admin: {token: 12:30}
        limits: {max_steps: 010}
        profiles: {on: {runs: [2026-01-02, 1.10]}}
        upstreams: {no: {url: "http://example.com", trusted: yes}}
        """
    )
    assert (config.summaries, config.limits.max_steps) == ("off", 10)
    assert (config.secret.get_secret_value(), config.admin.token.get_secret_value()) == ("0123", "12:30")
    assert config.profiles["on"].runs == ("2026-01-02", "1.10")
    assert config.upstreams["no"].trusted is True


def test_own_keys_beat_merged_ones_and_earlier_merges_beat_later(load):
    config = load(
        """
        upstreams:
          a: &a {url: "http://a.example.com", timeout: 1}
          b: &b {url: "http://b.example.com", timeout: 2, exempt: true}
          c: {url: "http://c.example.com", <<: [*a, *b]}
        """
    )
    merged = config.upstreams["c"]
    assert (merged.url, merged.timeout, merged.exempt) == ("http://c.example.com", 1, True)


WORDS = st.sampled_from(
    [*Config.model_fields, "url", "tools", "window", "failure_cap", "token", "failed_when", "<<", "'[key]'"]
)
SCALARS = st.sampled_from(
    ["", "a", "11", "500", "off", "'${A}'", "'http://example.com'", "&x a", "*x", "'\\'"]
)
TREES = st.recursive(
    SCALARS,
    lambda inner: (
        st.lists(inner, max_size=2).map(lambda items: f"[{', '.join(items)}]")
        | st.lists(st.tuples(WORDS, inner).map(": ".join), max_size=3).map(lambda it: f"{{{', '.join(it)}}}")
    ),
)
DAMAGED = st.builds(
    lambda at, cut, text: SAMPLE[:at] + text + SAMPLE[at + cut :],
    st.integers(0, len(SAMPLE)),
    st.integers(0, 9),
    st.text(":-[]{}&*!|>'\"%@`#?$\\ \t\n", max_size=3) | st.text(max_size=3),
)


@settings(
    derandomize=True,
    max_examples=300,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
@given(content=st.binary(max_size=40) | (TREES | DAMAGED).map(str.encode))
def test_any_file_gives_settings_or_mistakes_that_name_it(load, content):
    try:
        outcome = load(content, admin="9", upstreams=["api=http://example.com"])
    except ConfigError as error:
        outcome = str(error)
    assert isinstance(outcome, Config) or outcome.startswith("h.yaml")
