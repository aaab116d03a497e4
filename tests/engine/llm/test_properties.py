"""Agents that share a run and retry, trim, summarise and fork at random, through two proxies."""

import random
from dataclasses import dataclass, field, replace
from itertools import count

import pytest

from tests.engine.llm.histories import WITHOUT_CALL_IDS, Said, Use, news


@dataclass
class Agent:
    history: list
    forwarded: list = field(default_factory=list)  # What the provider last got, while that is a prefix.
    repeats: int = 0


def next_turn(agent, dice, numbers):
    """Mostly news, and now and then enough repeats to earn a note but no halt."""
    if agent.repeats == 0 and dice.random() < 0.3:
        agent.repeats = 4
        return news(next(numbers))
    if agent.repeats > 1:
        agent.repeats -= 1
        return Said(uses=tuple(replace(use, id=Use().id) for use in agent.history[-1].uses))
    agent.repeats = 0
    return Said(uses=tuple(news(next(numbers)).uses[0] for _ in range(dice.choice([1, 1, 3]))))


def has_repeated(history):
    """Without call ids, trimming a repeat and adding it again gives the same request, which is a retry."""
    calls = [turn.uses[0].args for turn in history[1:][-4:]]
    return any(calls.count(call) > 1 for call in calls)


def shortened(history, dice, numbers):
    turns = history[1:][-dice.randint(2, 4) :]
    return [dice.choice([history[0], f"Summary {next(numbers)}."]), *turns]


@pytest.mark.parametrize("seed", range(2))
async def test_each_step_is_read_once_and_the_prefix_is_stable(api, fleet, seed):
    dice, numbers, provider = random.Random(seed), count(), fleet[0].provider
    agents, steps = [Agent([f"Task {name}."]) for name in "ab"], 0
    # Without call ids, a turn is known by where it stands, which trimming and then forking loses.
    moves = ["go"] * 6 + ["retry", "skip", "fork", "shorten"]
    moves.remove("go" if api not in WITHOUT_CALL_IDS else ["fork", "shorten"][seed % 2])
    for _ in range(70):
        agent, move = dice.choice(agents), dice.choice(moves)
        if move == "fork" and len(agents) < 6 and len(agent.history) > 1 and not agent.repeats:
            agents.append(agent := replace(agent, history=list(agent.history)))
        if move == "shorten" and not (api in WITHOUT_CALL_IDS and has_repeated(agent.history)):
            agent.history, agent.forwarded = shortened(agent.history, dice, numbers), []
        for _ in range({"retry": 0, "skip": 2}.get(move, 1)):
            agent.history.append(next_turn(agent, dice, numbers))
            steps += len(agent.history[-1].uses)
        seen = await dice.choice(fleet).send(api, agent.history)
        assert (seen["Step"], seen["Degraded"]) == (str(steps), None)
        if seen["Scope"]:
            agents[agents.index(agent)] = Agent([f"Task {next(numbers)}."])
            continue
        items = provider.asked[-1].items
        assert items[: len(agent.forwarded)] == agent.forwarded
        agent.forwarded = items
    assert any(asked.notes for asked in provider.asked)
