"""`ignore_fields` takes names and paths, in JSON and in text, and says when it cannot apply."""

import json

import pytest
from pydantic import ValidationError

from headway_proxy.config import Config
from headway_proxy.replay.judging import Replayer, summarise
from headway_proxy.replay.reading import RecordedRun
from tests.judging.script import Script

SHAPES = {
    "nested": lambda noise: {
        "header": {"stamp": noise},
        "items": [{"name": "urn", "meta": {"stamp": noise}}],
    },
    "dotted key": lambda noise: {"header.stamp": noise, "name": "the tall urn"},
    "in text": lambda noise: f"Reply:\n{json.dumps({'header': {'stamp': noise}, 'name': 'urn'})}",
    "labelled": lambda noise: "\n".join([*"abcd", f"Desk Stamp: {noise}", *"efgh"]),
    "pair": lambda noise: f'urn in stock stamp="{noise}" shelf=north',
    "element": lambda noise: f"<stock><item>urn</item><stamp>{noise}</stamp></stock>",
}


def configured(fields):
    return Config.model_validate({"tools": {"stock": {"ignore_fields": fields}}})


def halt_after(fields, shape, arguments=lambda noise: {}):
    s = Script()
    for _ in range(12):
        noise = s.prose(3)
        s("stock", arguments(noise), SHAPES[shape](noise))
    return summarise("run", list(Replayer(configured(fields)).play(RecordedRun("run", s.steps)))).halt_after


@pytest.mark.parametrize(
    ("fields", "shape"),
    [
        (["stamp"], "nested"),
        (["header.stamp", "meta.stamp"], "nested"),
        (["$.header.stamp", "items[].meta.stamp"], "nested"),
        (["header", "items[*].*.stamp"], "nested"),
        (["header.stamp"], "dotted key"),
        (["header.stamp"], "in text"),
        (["desk stamp"], "labelled"),
        (["stamp"], "pair"),
        (["stamp"], "element"),
    ],
)
def test_an_ignored_field_is_no_news(fields, shape):
    assert halt_after(fields, shape) == 10
    assert halt_after([], shape) is None


def test_a_path_covers_only_its_own_field():
    assert halt_after(["header.stamp"], "nested") is None


def test_a_path_covers_arguments_too():
    assert halt_after(["header.stamp"], "in text", lambda noise: {"header": {"stamp": noise}}) == 10


@pytest.mark.parametrize("field", ["header..stamp", "header.", "items[0].stamp", "items[?new].stamp", "*"])
def test_a_path_that_cannot_apply_is_an_error(field):
    with pytest.raises(ValidationError, match="is not a field's name or path"):
        configured([field])
