"""What a turn asks of the store."""

import pytest

from tests.engine.llm.histories import TASK, news
from tests.engine.llm.provider import provided


@pytest.mark.parametrize(("limits", "trips"), [({}, 3), ({"max_steps": 100}, 4)])
async def test_round_trips_of_a_healthy_turn(redis_rig, redis, limits, trips):
    history = [TASK, *map(news, range(12))]
    async with provided(redis_rig) as provider:
        client = await provider.start(limits=limits)
        await client.play("chat", history[:3])
        with redis.monitor() as monitor:
            seen = await client.play("chat", history, start=4)
            redis.echo("end")
            commands = list(iter(lambda: monitor.next_command()["command"], "ECHO end"))
    assert [one.decision for one in seen] == ["allow"] * 10
    assert sum(one.startswith("EVAL") and "headway:run:" in one for one in commands) == trips * len(seen)
