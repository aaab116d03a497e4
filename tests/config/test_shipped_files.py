"""Keeps config/ and docs/configuration.md true."""

import json
import re
from dataclasses import fields
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from headway_detectors.limits import Limits
from headway_proxy.config import Config, Policies
from headway_proxy.config.schema import build_schema

ROOT = Path(__file__).parents[2]
SCHEMA = json.loads((ROOT / "config/headway.schema.json").read_text())
DEFAULTS = (ROOT / "config/defaults.yaml").read_text()
UNCOMMENTED_DEFAULTS = re.sub(r'(?m)^  # (?= *(\w+|".*"):( |$))', "  ", DEFAULTS)
MANUAL = (ROOT / "docs/configuration.md").read_text()
SAMPLES = {
    "defaults": DEFAULTS,
    "defaults, uncommented": UNCOMMENTED_DEFAULTS,
    **{path.name: path.read_text() for path in (ROOT / "config/examples").glob("*.yaml")},
    **{f"manual {n}": text for n, text in enumerate(re.findall(r"(?s)```yaml\n(.*?)```", MANUAL))},
    "human forms": """
        {listen: 9000, summaries: off, secret: 123, inspect_limit: 512 KiB, mode: "${MODE:-observe}", admin: ,
         limits: {max_steps: off, window: "20", max_wait: 1.5 hours, cool_down: 90}, profiles: {a: {runs: x}}}
    """,
}


def test_the_schema_is_current():
    Draft202012Validator.check_schema(SCHEMA)
    assert build_schema() == SCHEMA, "python -m headway_proxy.config.schema > config/headway.schema.json"


@pytest.mark.parametrize("name", SAMPLES)
def test_the_loader_and_the_schema_accept_each_sample(load, name):
    assert isinstance(load(SAMPLES[name], {"HEADWAY_ADMIN_TOKEN": "a", "HEADWAY_SECRET": "b"}), Config)
    assert list(Draft202012Validator(SCHEMA).iter_errors(yaml.safe_load(SAMPLES[name]))) == []


@pytest.mark.parametrize(
    "text",
    [
        "mod: observe",
        "mode: loud",
        "store: disk",
        "inspect_limit: 10M",
        "limits: {window: 5}",
        "limits: {window: null}",
        "limits: {max_steps: true}",
        "limits: {max_wait: soon}",
        "upstreams: {r: 'http://example.com'}",
        "upstreams: {a: example.com}",
        "upstreams: {a: {timeout: 1s}}",
    ],
)
def test_the_loader_and_the_schema_refuse_the_same_mistakes(refusal, text):
    assert refusal(text).startswith("h.yaml:1: ")
    assert not Draft202012Validator(SCHEMA).is_valid(yaml.safe_load(text))


def test_defaults_yaml_changes_nothing(load):
    config = load(DEFAULTS)
    assert config.model_dump(exclude={"limits"}) == Config().model_dump(exclude={"limits"})
    assert Policies(config).for_call(None, "any", []) == Policies(Config()).for_call(None, "any", [])


@pytest.mark.parametrize("key", [field.name for field in fields(Limits) if field.name != "budgets"])
def test_defaults_yaml_gives_the_judges_own_limits(load, key):
    assert getattr(load(DEFAULTS).limits, key) == getattr(Limits(), key)


def test_defaults_yaml_shows_every_setting_at_its_default(load):
    config = load(UNCOMMENTED_DEFAULTS)
    upstream, profile = config.upstreams["example"], config.profiles["example"]
    [(pattern, tool)] = upstream.tools.items()
    for section in (config, config.admin, config.runs, config.limits, profile, upstream, tool):
        assert section.model_fields_set == set(type(section).model_fields)
    assert (profile, tool) == (type(profile)(), type(tool)())
    assert upstream == type(upstream)(url=upstream.url, tools={pattern: tool})
