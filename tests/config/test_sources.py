"""Flags, HEADWAY_* variables, and ${NAME} in the file."""

import pytest

from headway_proxy.config import Config, ConfigError, Mode, Overrides, Policies, load_config
from headway_proxy.config.report import describe_caps


def test_nothing_is_required():
    assert load_config(None, Overrides(), {"HEADWAY_CONFIG": "", "HEADWAY_STORE": ""}) == Config()


def test_flags_beat_variables_which_beat_the_file(load):
    assert load("listen: 1").listen.port == 1
    assert load("listen: 1", {"HEADWAY_LISTEN": "2"}).listen.port == 2
    assert load("listen: 1", {"HEADWAY_LISTEN": "2"}, listen="3").listen.port == 3


def test_a_budget_flag_beats_the_file_and_its_profiles(load):
    text = "limits: {max_cost: 9, max_steps: 7}\nprofiles: {big: {limits: {max_cost: 99, max_tokens: 3}}}"
    config = load(text, max_cost="$0.50", max_steps="off")
    assert describe_caps(config, "big") == "A run is capped at $0.50 or 3 tokens."
    (budget,) = Policies(config).for_call("big", "any", []).limits.budgets
    assert (budget.max_cost, budget.max_tokens, budget.max_steps) == (0.5, 3, None)


@pytest.mark.parametrize("value", ["", "0", "-1", "five", "1,5"])
def test_a_bad_budget_flag_is_named(value):
    with pytest.raises(ConfigError, match="--max-cost"):
        load_config(None, Overrides(max_cost=value), {})


def test_every_variable_is_read(load):
    environ = {
        "HEADWAY_ADMIN": ":9",
        "HEADWAY_ADMIN_TOKEN": "a${b}\n",
        "HEADWAY_STORE": "redis://localhost",
        "HEADWAY_MODE": "observe",
        "HEADWAY_SECRET": "key",
        "HEADWAY_UPSTREAMS": "a=http://a.example.com, b=http://b.example.com c=http://c.example.com",
    }
    config = load("admin:", environ)
    assert (config.admin.listen.port, config.admin.token.get_secret_value()) == (9, "a${b}")
    assert (config.store, config.mode) == ("redis://localhost", Mode.OBSERVE)
    assert config.secret.get_secret_value() == "key"
    assert list(config.upstreams) == ["a", "b", "c"]


def test_headway_config_names_the_file_unless_a_path_is_given(load, tmp_path):
    environ = {"HEADWAY_CONFIG": str(tmp_path / "other.yaml")}
    with pytest.raises(ConfigError, match=r"other\.yaml: there is no such file .*HEADWAY_CONFIG"):
        load_config(None, Overrides(), environ)
    (tmp_path / "other.yaml").write_text("listen: 2")
    assert load_config(None, Overrides(), environ).listen.port == 2
    assert load("listen: 1", environ).listen.port == 1


def test_an_upstream_flag_replaces_only_that_url(load):
    text = (
        "upstreams: {a: &shared {url: 'http://example.com', timeout: 5}, b: *shared, c: 'http://example.com'}"
    )
    upstreams = load(text, upstreams=["a=http://localhost:1", "c=http://localhost:2"]).upstreams
    assert [it.url for it in upstreams.values()] == [
        "http://localhost:1",
        "http://example.com",
        "http://localhost:2",
    ]
    assert upstreams["a"].timeout == 5


def test_the_observe_flag_reaches_profiles(load):
    policies = Policies(load("profiles: {firm: {mode: enforce}}", observe=True))
    assert {policies.for_call(profile, "any", []).enforce for profile in (None, "firm")} == {False}


@pytest.mark.parametrize(
    ("environ", "flags", "start"),
    [
        ({}, {"listen": "nowhere"}, "--listen: expected HOST:PORT"),
        ({}, {"admin": "8787"}, "--admin: the proxy and the admin API both have port 8787"),
        ({}, {"upstreams": ["https://example.com?a=b"]}, "--upstream: expected NAME=URL"),
        ({}, {"upstreams": ["a=example.com"]}, "--upstream a: expected a URL"),
        ({}, {"upstreams": ["r=http://example.com"]}, "--upstream r: 'r' and names"),
        ({}, {"upstreams": ["a=http://example.com"] * 2}, "--upstream: the name 'a' is given twice"),
        ({"HEADWAY_SECRET": "\udcff"}, {}, "HEADWAY_SECRET: the value has bytes that are not UTF-8"),
        (
            {"HEADWAY_MODE": "observ"},
            {},
            "HEADWAY_MODE: input should be 'enforce' or 'observe'; did you mean",
        ),
        ({"HEADWAY_UPSTREAMS": "a=ftp://example.com"}, {}, "HEADWAY_UPSTREAMS a: expected a URL"),
    ],
)
def test_a_mistake_names_its_flag_or_variable(refusal, environ, flags, start):
    assert refusal("mode: enforce", environ, **flags).startswith(start)


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("${A}-${A}", "one-one"),
        ("${A:-two}", "one"),
        ("${UNSET:-two}", "two"),
        ("${EMPTY:-two}", "two"),
        ("$${A}", "${A}"),
        ("pa$$word$", "pa$$word$"),
        ("${YAML}", "x\nmode: observe # ${A}"),
    ],
)
def test_variables_are_filled_in_once_after_parsing(load, written, value):
    config = load(f"secret: {written}", {"A": "one", "EMPTY": "", "YAML": "x\nmode: observe # ${A}"})
    assert (config.secret.get_secret_value(), config.mode) == (value, Mode.ENFORCE)


def test_a_variable_can_hold_a_number_or_be_optional(load):
    config = load("secret: ${UNSET:-}\nlimits:\n  max_steps: ${STEPS}", {"STEPS": "40"})
    assert (config.secret, config.limits.max_steps) == (None, 40)


def test_a_value_that_is_overridden_needs_no_variable(load):
    assert load("store: ${UNSET}", store="memory").store == "memory"


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("${UNSET}", "the variable UNSET is not set"),
        ("${EMPTY}", "the variable EMPTY is empty"),
        ("$WORD", "a variable needs braces"),
        ("${WORD", "write ${NAME} or ${NAME:-default}"),
        ("${UNSET:-${WORD}}", "write ${NAME} or ${NAME:-default}, not nested"),
        ("${WORD}", "expected a whole number (the value comes from WORD)"),
    ],
)
def test_a_mistake_with_a_variable_is_reported_once(refusal, written, message):
    [line] = refusal(f"limits:\n  max_steps: {written}", {"EMPTY": "", "WORD": "many"}).splitlines()
    assert line.startswith(f"h.yaml:2: limits.max_steps: {message}")
