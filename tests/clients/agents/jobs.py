"""What the scripted model has an agent do. Each script checks that its tools really ran."""

import re
import sys

from tests.clients.agents.model import Move, Think

BUILD = "echo Compiling 214 files; sleep 100; echo Build succeeded"
LOOP_CALLS = 130
_MODULES = (
    "accounts billing cache dates events fees grades heights invoices jobs keys limits meters notes orders"
    " prices quotas rates scores taxes"
)


def polling_a_session(codex):
    result = yield Move(tool="exec_command", arguments={"cmd": BUILD, "yield_time_ms": 1000})
    poll = {"session_id": int(re.search(r"session ID (\d+)", result)[1]), "chars": "", "yield_time_ms": 5000}
    while "Build succeeded" not in result:
        result = yield Move(tool="write_stdin", arguments=poll)
    yield codex.finish()


def tailing_a_log(client):
    result = yield _start_build(client)
    while "Build succeeded" not in result:
        result = yield client.shell("sleep 5; tail build.log")
    yield client.finish()


def reading_a_log(client):
    """Only the model takes any time."""
    result = yield _start_build(client)
    while "Build succeeded" not in result:
        yield Think(4)
        result = yield client.read("build.log")
    yield client.finish()


def _start_build(client):
    (client.project / "build.sh").write_text(BUILD)
    return client.shell("setsid -f sh build.sh > build.log 2>&1")


def twenty_modules(client):
    for number, name in enumerate(_MODULES.split(), 1):
        check = f"from {name} import total\nassert total(40) == {40 + number}\nprint('1 passed')\n"
        (client.project / f"test_{name}.py").write_text(check)
        test = f"{sys.executable} -BS test_{name}.py"
        yield client.write(f"{name}.py", f"def total(amount):\n    return amount - {number}\n")
        assert "AssertionError" in (yield client.shell(test))
        yield client.edit(f"{name}.py", "amount - ", "amount + ")
        assert "1 passed" in (yield client.shell(test))
    yield client.finish()


def checking_status(client):
    for _ in range(LOOP_CALLS):
        assert "No commits yet" in (yield client.shell("git status"))
    yield client.finish()


def failing_call(client):
    for _ in range(LOOP_CALLS):
        assert "No such file" in (yield client.shell("cat settings.toml"))
    yield client.finish()


def delegating(claude):
    """Each brief is worded afresh, as a model's would be."""
    for name in _MODULES.split() * 2:
        brief = f"The last attempt got stuck. Find out why the tree is not clean, starting with {name}."
        task = {"description": "Check the tree", "prompt": brief, "subagent_type": "general-purpose"}
        yield Move(tool="Agent", arguments=task | {"run_in_background": False})
    yield claude.finish()
