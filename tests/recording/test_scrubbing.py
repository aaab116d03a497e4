"""Which parts of a recorded text are taken for credentials."""

import re

import pytest

from headway_detectors.observing.fingerprints import Fingerprinter
from headway_proxy.recording.scrubbing import Scrubber

VALUE = "Zq81madeUpForThisTest42x"


def scrubbed(text, credential=None):
    return Scrubber(credential, Fingerprinter(b"secret", "run")).text(text)


@pytest.mark.parametrize(
    "form",
    [
        '{"client_secret": "%s", "n": 1}',
        '{"token": "%s"}',
        '"{\\"apiKey\\":\\"%s\\"}"',
        "{'password': '%s'}",
        "\u0130\u0130 AWS_SECRET_ACCESS_KEY=%s make",
        "Authorization: Bearer %s\nAccept: */*",
        "/files?sig=%s&page=2",
        "redis://:%s@cache",
        "-----BEGIN RSA PRIVATE KEY-----%s-----END RSA PRIVATE KEY-----",
    ],
)
def test_only_the_secret_is_replaced(form):
    assert re.sub(r"\[redacted-\w{6}\]", "%s", scrubbed(form % VALUE)) == form


def test_known_formats_and_the_calls_own_credential_go_wherever_they_stand():
    assert VALUE not in scrubbed(f"use sk-{VALUE} or ghp_{VALUE}")
    assert VALUE not in scrubbed(f"hello {VALUE}", credential=f"theme=dark; sid={VALUE}")


@pytest.mark.parametrize(
    "text",
    [
        f'{{"next_page_token": "{VALUE}"}}',
        '{"key": "PROJ-12"}',
        "Basic arithmetic",
        "task-force-of-the-whole-week",
    ],
)
def test_other_text_stays(text):
    assert scrubbed(text) == text


def test_stand_ins_are_equal_only_for_equal_secrets():
    first, again, other = scrubbed("secret=one secret=one secret=two").split()
    assert first == again != other
