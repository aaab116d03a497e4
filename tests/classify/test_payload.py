import pytest

from headway_detectors.calls import Call, Outcome, Result
from headway_detectors.classify import Payload, read_payload
from headway_detectors.features.observation import Observer
from headway_detectors.features.sketches import Fingerprinter

DOCUMENT = '{"city": "Zürich"}'


def observed(body):
    return Observer(Call("fetch"), Fingerprinter(b"key", "run"), 0).observe(Result(body, 200), 1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_utf8_needs_no_header(encoding):
    assert read_payload(Result(DOCUMENT.encode(encoding))).data == {"city": "Zürich"}


@pytest.mark.parametrize(
    ("text", "charset"), [("Zürich", "iso-8859-1"), ("見つかりません", "Shift_JIS"), ("Zürich", "utf-16")]
)
def test_a_declared_charset_is_used(text, charset):
    headers = {"content-type": f"text/plain; charset={charset}"}
    assert read_payload(Result(text.encode(charset), headers=headers)).text == text


@pytest.mark.parametrize("charset", ["utf-99", "punycode", "rot13"])
def test_an_unusable_charset_falls_back_to_utf8(charset):
    headers = {"content-type": f"text/plain; charset={charset}"}
    assert read_payload(Result(b"one stray \xff byte", headers=headers)).text == "one stray \ufffd byte"


def test_the_content_type_does_not_decide_what_is_json():
    assert read_payload(Result(b"[1]", headers={"content-type": "text/html"})).is_json
    assert not read_payload(Result(b"<p>", headers={"content-type": "application/json"})).is_json


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (b"\x89PNG\r\n\x1a\n\0\0 12:00:01", b"\x89PNG\r\n\x1a\n\0\0 12:00:02"),
        (b"\x08\x09", b"\x08\x0a"),
        (b"\x91\xfe", b"\x91\xff"),
        ("你好".encode("gbk"), "再见".encode("gbk")),
        ("at 12:00:01".encode("utf-16"), "at 12:00:02".encode("utf-16")),
    ],
    ids=["image", "protobuf", "msgpack", "unlabelled GBK", "unlabelled UTF-16"],
)
def test_bodies_that_are_not_text_are_the_same_only_byte_for_byte(first, second):
    assert observed(first).result == observed(first).result != observed(second).result


def test_a_failure_inside_an_archive_is_not_the_calls():
    log = b'\nTraceback (most recent call last):\n  File "job.py", line 3\nKeyError: 1\n'
    assert observed(log).classification.failed
    assert observed(b"job.log" + bytes(505) + log).classification.outcome is Outcome.SUCCESS


@pytest.mark.parametrize(
    ("body", "data"),
    [('["\\ud83d"]', ["\ufffd"]), ("[NaN, 1e999]", ["NaN", "1e999"]), (f"[{'9' * 5000}]", ["9" * 5000])],
    ids=["half a surrogate pair", "not finite", "huge integer"],
)
def test_sloppy_json_is_still_json(body, data):
    assert read_payload(Result(body)).data == data


@pytest.mark.parametrize("body", ["[" * 100_000 + "]" * 100_000, '{"a": [1, 2'], ids=["deep", "cut off"])
def test_unparsable_json_is_text(body):
    assert read_payload(Result(body)) == Payload(body)
