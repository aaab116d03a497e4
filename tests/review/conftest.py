import json

import pytest

from tests.recording.conftest import tape  # noqa: F401
from tests.review.reviewer import reviewing
from tests.scan.conftest import home  # noqa: F401


@pytest.fixture
def reviewer():
    with reviewing() as server:
        yield server


@pytest.fixture
def replay(home, reviewer):  # noqa: F811
    """A run's line of JSON from `headway replay`, with the step and verdict of each opinion."""

    def run(steps, *script, review=(), **settings):
        reviewer.script, reviewer.asked = list(script), []
        settings |= reviewer.settings(**dict(review)) if script else {}
        files = (
            home.save("set.yaml", json.dumps(settings)),
            home.save("run.jsonl", [{"id": 1, "steps": steps}]),
        )
        result = home.run("replay", "--json", "-c", *files)
        assert result.exit_code == 0, result.output
        line = json.loads(result.stdout)
        return line | {"opinions": [(one["step"], one["verdict"]) for one in line.get("reviews", ())]}

    return run
