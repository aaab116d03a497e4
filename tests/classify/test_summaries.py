import pytest

from headway_detectors.calls import Call, Result
from headway_detectors.classify import NO_RULES, classify, read_payload, redact


def summary(body, status=200, credential=None):
    result = Result(body, status)
    return classify(Call("tool", credential=credential), result, read_payload(result), NO_RULES, 0.0).summary


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ('{"pin": 1, "b": 2}', "object with 2 fields"),
        ("[7]", "list of 1 item"),
        ("a\nb\n", "2 lines"),
        ("", "blank"),
    ],
)
def test_a_success_shows_only_its_shape(body, shape):
    assert summary(body) == shape


def test_a_failure_shows_its_first_line_without_the_credential():
    assert summary("who is teapot?\nsecond line", 401, "Bearer teapot") == "who is [redacted]?"


def test_a_secret_is_redacted_before_the_line_is_cut():
    assert "hunt" not in summary("x " * 50 + "https://wren:hunter2hunter2@db.example", 400)


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("Authorization: Bearer {}", "teapot"),
        ("sent Basic {} to it", "d3JlbjpodW50ZXI="),
        ("cannot reach postgres://wren:{}@db/x", "p@ss"),
        ("GET https://a.example/x?q={}&n=2 failed", "divorce"),
        ('bad {{"password": "{}"}}', "two words"),
        ("API_KEY={} was refused", "teapot"),
        ("ran with --token {}", "teapot"),
        ("key '{}' is unknown", "teapot"),
        ("no user {}", "wren+a@mail.example"),
        ("Incorrect: {}", "sk-" + "a" * 12),
        ("bad {}", "0f" * 16),
        ("bad {}", "aB3dE9fGh1JkLm7NoPq"),
        ("card {} declined", "4000 0000 0000 0002"),
        ("-----BEGIN RSA PRIVATE KEY-----\n{}", "teapot"),
    ],
)
def test_secrets_are_redacted(template, secret):
    redacted = redact(template.format(secret))
    assert "[redacted]" in redacted
    assert not any(piece in redacted for piece in secret.replace("@", " ").split() if len(piece) > 1)


@pytest.mark.parametrize(
    "line",
    [
        "ModuleNotFoundError: No module named 'kiln'",
        "cannot open /srv/app/config/settings_local.py",
        "ProvisionedThroughputExceededException",
        "The bearer token has expired",
    ],
)
def test_ordinary_messages_stay_readable(line):
    assert redact(line) == line
