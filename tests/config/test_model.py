import pytest
from pydantic import ValidationError

from headway_proxy.config import Address, Config, UnknownProfileError


@pytest.mark.parametrize(
    ("written", "host", "port"),
    [
        ("0.0.0.0:80", "0.0.0.0", 80),
        ("localhost:0", "localhost", 0),
        ("[::1]:8787", "::1", 8787),
        (":9000", "127.0.0.1", 9000),
        (9000, "127.0.0.1", 9000),
    ],
)
def test_addresses(written, host, port):
    address = Config.model_validate({"listen": written}).listen
    assert (address.host, address.port) == (host, port)
    assert Address.parse(str(address)) == address


@pytest.mark.parametrize(
    ("written", "stored"),
    [("https://example.com/", "https://example.com"), ("HTTP://[::1]:81/Api/v1/", "http://[::1]:81/Api/v1")],
)
def test_an_upstream_url_loses_its_trailing_slash(written, stored):
    assert Config.model_validate({"upstreams": {"api": written}}).upstreams["api"].url == stored


@pytest.mark.parametrize(
    "store",
    ["redis://localhost", "rediss://user:pw@example.com:6380/2?protocol=3", "unix:///run/r.sock?db=1"],
)
def test_a_store_url_is_kept_as_written(store):
    assert Config.model_validate({"store": store}).store == store


@pytest.mark.parametrize("key", ["max_steps", "credential_failures", "max_wait"])
def test_a_bool_is_not_a_number(key):
    with pytest.raises(ValidationError, match=key):
        Config.model_validate({"limits": {key: True}})


def test_settings_cannot_be_changed():
    with pytest.raises(ValidationError, match="frozen"):
        Config().store = "redis://localhost"


def test_repr_shows_no_secret():
    settings = {"secret": "hunter2", "admin": {"token": "hunter2"}, "store": "redis://:hunter2@localhost"}
    assert "hunter2" not in repr(Config.model_validate(settings))


PROFILES = Config.model_validate(
    {"profiles": {"night": {"runs": ["night-*", "cron"]}, "jobs": {"runs": "*-job"}, "careful": None}}
)


@pytest.mark.parametrize(
    ("run", "requested", "profile"),
    [
        ("night-job", None, "night"),
        ("day-job", None, "jobs"),
        ("cron", "careful", "night"),
        ("cron", "nonsense", "night"),
        ("Night-1", None, None),
        ("other", "careful", "careful"),
    ],
)
def test_the_run_id_outranks_the_clients_choice_of_profile(run, requested, profile):
    assert PROFILES.profile_for(run, requested) == profile


@pytest.mark.parametrize(
    ("config", "requested", "message"),
    [
        (PROFILES, "night", "assigned by run id.*may name: careful"),
        (PROFILES, "carefull", "does not exist.*may name: careful"),
        (Config(), "careful", "Remove the Headway-Profile header"),
    ],
)
def test_a_client_may_pick_only_a_profile_without_runs(config, requested, message):
    with pytest.raises(UnknownProfileError, match=message):
        config.profile_for("other", requested)
