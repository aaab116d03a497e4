"""`quotas` in a file, and `--daily-cost` over it."""

import pytest

from headway_proxy.config import ConfigError, Overrides, load_config

FILE = "[{per: Day, max_cost: $3}, {per: day, max_cost: 1, each: credential}]"


def quotas_of(tmp_path, text, flag=None):
    (tmp_path / "h.yaml").write_text(f"quotas: {text}")
    config = load_config(tmp_path / "h.yaml", Overrides(daily_cost=flag), {})
    return [(one.each, one.max_cost, one.max_tokens) for one in config.quotas]


@pytest.mark.parametrize(
    ("text", "flag", "quotas"),
    [
        ("[]", "2.50", [(None, 2.5, None)]),
        (FILE, "5", [(None, 5, None), ("credential", 1, None)]),
        (FILE, "off", [("credential", 1, None)]),
        ("[{per: day, max_cost: 3, max_tokens: 9}]", "off", [(None, None, 9)]),
    ],
)
def test_the_flag_replaces_only_the_daily_cost_of_all_traffic(tmp_path, text, flag, quotas):
    assert quotas_of(tmp_path, text, flag) == quotas


@pytest.mark.parametrize(
    ("text", "flag", "words"),
    [
        ("[]", "lots", "--daily-cost: expected US dollars"),
        ("[]", "0.0000000001", "--daily-cost: input should be greater"),
        ("[{per: month, max_cost: 5000000}]", None, "max_cost: input should be less"),
        ("[{per: daily, max_cost: 1}]", None, "did you mean 'day'"),
        ("[{per: day}]", None, "needs max_cost, max_tokens or both"),
        ("{per: day, max_cost: 1}", "5", "expected a list"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, flag, words):
    with pytest.raises(ConfigError, match=words):
        quotas_of(tmp_path, text, flag)
