import re
from dataclasses import fields, replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headway_detectors.classify import ToolRules
from headway_detectors.limits import Budget, Limits, Sensitivity
from headway_detectors.verdict import Decision, Scope
from headway_proxy.config import Config, Policies

LAYERED = """
    limits: {window: 50, max_wait: 1m, cool_down: 1m, failure_cap: 3, max_steps: 500, max_run_time: 1h}
    profiles:
      night:
        mode: observe
        limits: {max_wait: 2m, cool_down: 2m, sensitivity: strict, max_steps: null, on_stuck: pause}
      free:
        limits: {max_steps: off, max_run_time: null}
    upstreams:
      crm:
        url: https://example.com
        trusted: true
        limits: {cool_down: 3m, window: 60, max_steps: 100}
        tools:
          POST /emails:
            name: email
            failed_when: bounced
            ignore_fields: [queue]
            limits: {window: 70, max_steps: 5}
"""


def policies_with(tools, **upstream):
    upstream |= {"url": "https://example.com", "tools": tools}
    return Policies(Config.model_validate({"upstreams": {"api": upstream}}))


def test_with_no_settings_the_judge_has_its_own_defaults():
    policy = Policies(Config()).for_call(None, "any", ["GET /"])
    assert (policy.enforce, policy.limits, policy.rules) == (True, Limits(), ToolRules())
    assert (policy.exempt, policy.tool_name, policy.trusted) == (False, None, False)


@pytest.mark.parametrize(
    "key", sorted({field.name for field in fields(Limits)} - {"budgets", "on_stuck", "sensitivity"})
)
def test_every_limit_of_the_judge_can_be_set(key):
    default = getattr(Limits(), key)
    value = not default if isinstance(default, bool) else 37
    policies = Policies(Config.model_validate({"limits": {key: value}}))
    assert getattr(policies.for_call(None, "any", []).limits, key) == value


def test_each_level_overrides_only_the_keys_it_sets(load):
    policy = Policies(load(LAYERED)).for_call("night", "crm", ["POST /emails"])
    assert replace(policy.limits, budgets=()) == replace(
        Limits(sensitivity=Sensitivity.STRICT),
        failure_cap=3,
        max_wait=120,
        cool_down=180,
        window=70,
        on_stuck="pause",
    )
    assert policy.limits.on_stuck is Decision.PAUSE
    assert (policy.enforce, policy.tool_name, policy.trusted) == (False, "email", True)
    assert policy.rules == ToolRules(failed_when="bounced", ignore_fields=frozenset({"queue"}))


def test_the_budgets_of_run_upstream_and_tool_all_apply(load):
    assert Policies(load(LAYERED)).for_call(None, "crm", ["POST /emails"]).limits.budgets == (
        Budget(scope=Scope.RUN, counter="run", max_steps=500, max_run_time=3600),
        Budget(scope=Scope.UPSTREAM, counter="upstream:crm", max_steps=100),
        Budget(scope=Scope.CALLS, counter="tool:crm:POST /emails", max_steps=5),
    )


def test_a_profile_can_switch_the_runs_budgets_off(load):
    policies = Policies(load(LAYERED))
    assert policies.for_call("night", "unlisted", []).limits.budgets == (Budget(max_run_time=3600),)
    assert policies.for_call("free", "unlisted", []).limits.budgets == ()


def test_an_unlisted_upstream_or_profile_gets_the_global_policy(load):
    policy = Policies(load(LAYERED)).for_call("removed", "unlisted", ["POST /emails"])
    assert (policy.limits.window, policy.tool_name, policy.trusted) == (50, None, False)


@pytest.mark.parametrize(
    ("pattern", "matches"),
    [
        ("GET /orders/{}", True),
        ("GET /orders/17", True),
        ("/orders/*", True),
        ("* /orders/1*", True),
        ("*", True),
        ("POST /orders/*", False),
        ("/orders", False),
        ("/Orders/*", False),
        ("/orders/[0-9]7", False),
        ("/17", False),
    ],
)
def test_patterns_are_tried_against_each_name_of_a_call(pattern, matches):
    policy = policies_with({pattern: {"exempt": True}}).for_call(
        None, "api", ["GET /orders/{}", "GET /orders/17"]
    )
    assert policy.exempt is matches


def test_the_first_pattern_in_the_file_wins():
    policies = policies_with({"/orders/1*": {"name": "first"}, "GET /orders/{}": {"name": "second"}})
    assert policies.for_call(None, "api", ["GET /orders/{}", "GET /orders/17"]).tool_name == "first"
    assert policies.for_call(None, "api", ["GET /orders/{}", "GET /orders/27"]).tool_name == "second"


def test_a_tool_keeps_its_upstreams_exemption_unless_it_says_otherwise():
    policies = policies_with({"kept": None, "judged": {"exempt": False}}, exempt=True)
    exempt = [policies.for_call(None, "api", [name]).exempt for name in ("kept", "judged", "other")]
    assert exempt == [True, False, True]


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.text("ab*?", min_size=1, max_size=6), st.text("ab?", max_size=6))
def test_only_the_star_is_special(pattern, name):
    expected = re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), name) is not None
    assert policies_with({pattern: {"exempt": True}}).for_call(None, "api", [name]).exempt is expected


def test_top_level_tool_rules_reach_every_upstream_after_its_own():
    upstreams = {"api": {"url": "https://example.com", "tools": {"find*": {"name": "own"}, "x": {}}}}
    tools = {"find_*": {"name": "common"}, "wait": {"exempt": True}, "unused": {}}
    policies = Policies(Config.model_validate({"upstreams": upstreams, "tools": tools}))
    names = [policies.for_call(None, upstream, ["find_it"]).tool_name for upstream in ("api", "other", "")]
    assert names == ["own", "common", "common"]
    assert policies.for_call(None, "api", ["wait"]).exempt
    assert policies.unmatched(["api"]) == ["tools.unused", "upstreams.api.tools.x"]


def test_a_top_level_tools_threshold_must_fit_the_window():
    with pytest.raises(ValueError, match=r"tools\.wait\.limits\.repeat_threshold"):
        Config.model_validate(
            {"limits": {"window": 20}, "tools": {"wait": {"limits": {"repeat_threshold": 30}}}}
        )
