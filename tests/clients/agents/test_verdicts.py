"""On default settings, real agents' waits and batches finish, and their loops are told and stopped.

A wait takes 100 real seconds, so all the chosen cases are played at once, and each test reads one outcome.
"""

import asyncio
import json
import os
from contextlib import nullcontext

import pytest
from click.testing import CliRunner

from headway_proxy.cli.main import main
from tests.clients.agents import jobs, programs, servers
from tests.clients.agents.clients import (
    TASK,
    ClaudeCode,
    Codex,
    GeminiCli,
    Opencode,
    RestAgent,
    Smolagents,
    SmolagentsWithCode,
)
from tests.clients.agents.model import FINISHED, Model, ModelWithHelpers, serving
from tests.launch.stage import STOPPED

AGENTS = (Codex, ClaudeCode, GeminiCli, Opencode, Smolagents, SmolagentsWithCode)
CLIS = AGENTS[:4]
WAITS = [
    (Codex, jobs.polling_a_session),
    (ClaudeCode, jobs.reading_a_log),
    *((kind, jobs.tailing_a_log) for kind in AGENTS[1:]),
]
BATCHES = [(kind, jobs.twenty_modules) for kind in AGENTS]
LOOPS = [
    *((kind, jobs.checking_status) for kind in AGENTS[:5]),
    *((kind, jobs.failing_call) for kind in (Codex, Smolagents, SmolagentsWithCode)),
]
REST_WAIT = (servers.prometheus, "prometheus_survey")
REST_LOOPS = [
    (servers.etcd, "etcd_same_write"),
    (servers.etcd, "etcd_lost_lock"),
    (servers.prometheus, "prometheus_missing_metric"),
    (servers.prometheus, "prometheus_same_reading"),
]
LATEST_HALT = 120
_BUSY_AT_ONCE = 3


def cases(chosen):
    def name(case):
        return "-".join(getattr(part, "__name__", part) for part in case)

    return pytest.mark.parametrize("case", chosen, ids=name)


async def play(folder, kind, job):
    if isinstance(job, str):
        async with kind(folder) as url, serving(Model(None)) as model:
            ended = await RestAgent(folder, job).run_bare(model, f"--upstream=server={url}")
        model.steps = [json.loads(line) for line in ended.out.splitlines()]
        return ended, model
    client = kind(folder)
    model = Model(job(client))
    if job is jobs.delegating:
        model = ModelWithHelpers(model.script, task=TASK, helper_move=client.shell("git status"))
    model.home = client.home
    async with serving(model):
        return await client.run(model), model


@pytest.fixture(scope="module")
def outcomes(request, tmp_path_factory):
    chosen = [item.callspec.params["case"] for item in request.session.items if item.module is request.module]
    for install in (programs.node_modules, programs.etcd, programs.prometheus):
        install()

    async def play_all():
        cores = asyncio.Semaphore(_BUSY_AT_ONCE)

        async def in_turn(case):
            async with nullcontext() if case in (*WAITS, REST_WAIT) else cores:
                return await play(tmp_path_factory.mktemp("agent"), *case)

        return await asyncio.gather(*map(in_turn, chosen), return_exceptions=True)

    return dict(zip(chosen, asyncio.run(play_all()), strict=True))


@pytest.fixture
def outcome(outcomes, case):
    if isinstance(outcomes[case], BaseException):
        raise outcomes[case]
    ended, model = outcomes[case]
    assert (model.faults, model.strays) == ([], []), ended.err
    return ended, model


def calls_in_history(case, model):
    """smolagents' ToolCallingAgent drops a call that raised, which therefore is judged but is no step."""
    if case == (Smolagents, jobs.failing_call):
        return 0
    return model.calls - sum(
        case[0] is Smolagents and "Error executing" in step["result"] for step in model.steps
    )


def scanned(model):
    """What `headway scan` makes of the logs that the agent left in its home folder."""
    environ = dict.fromkeys(os.environ) | {"HOME": str(model.home)}
    result = CliRunner().invoke(main, ["scan", "--json"], env=environ, catch_exceptions=False)
    assert not result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


@cases(WAITS + BATCHES)
def test_a_wait_or_a_long_batch_finishes(case, outcome):
    ended, model = outcome
    assert (ended.status, ended.report["halts"]) == (0, []), ended.err
    assert FINISHED in ended.out
    assert ended.report["steps"] == calls_in_history(case, model)
    if case[0] in CLIS:
        assert [(found["calls"], found["halt_after"]) for found in scanned(model)] == [(model.calls, None)]


@cases(LOOPS)
def test_a_loop_is_told_and_stopped(case, outcome):
    ended, model = outcome
    assert ended.status == STOPPED, ended.err
    assert 0 < model.told_at < model.calls <= LATEST_HALT
    assert ended.report["steps"] == calls_in_history(case, model)
    if case[0] in CLIS:
        [found] = scanned(model)
        assert (found["replan_at"], found["calls"]) == (model.told_at, model.calls)
        # Claude Code's log has each result without the reminders that it adds on the way to the model.
        assert found["halt_after"] == (10 if case[0] is ClaudeCode else model.calls)
        assert 0 < found["loop_cost"] < found["cost"]


@cases([(ClaudeCode, jobs.delegating)])
def test_a_parent_whose_sub_agents_keep_getting_stuck_halts_the_run(outcome):
    ended, model = outcome
    assert (ended.status, ended.report["state"]) == (STOPPED, "stopped"), ended.err
    assert 1 < model.calls <= 20
    assert model.helper_moves > model.calls
    helpers = [found for found in scanned(model) if found["parent"]]
    assert sum(found["calls"] for found in helpers) == model.helper_moves
    assert sum(found["halt_after"] is not None for found in helpers) > 1


@cases([(servers.etcd, "etcd_import"), REST_WAIT])
def test_an_honest_job_on_a_real_server_finishes(outcome):
    ended, model = outcome
    assert (ended.status, ended.report["halts"]) == (0, []), ended.err
    assert ended.report["steps"] == len(model.steps) > 100


@cases(REST_LOOPS)
def test_a_loop_on_a_real_server_is_told_and_refused(outcome):
    ended, model = outcome
    *sent, refused = model.steps
    assert (ended.status != 0, refused["decision"]) == (True, "stop"), ended.err
    assert "replan" in [step["decision"] for step in sent]
    assert ended.report["steps"] == len(sent) <= LATEST_HALT
