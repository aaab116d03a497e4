"""What a recording holds, who may read it, and what happens when the disk does not play along."""

import base64
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from headway_proxy.recording import record_options, recorder, writer
from tests.engine.llm.histories import TASK, used
from tests.engine.llm.provider import provided
from tests.harness import ADMIN_TOKEN, SECRET, Answer, bearer, eventually

SECRETS = ["plainkeyword", "querykeyword", "cookiecrumb", "open sesame", "mintedword", "urlword", "textword"]
CONTENT = ["walrus", "marzipan", "gazebo", "quixotic", "private note"]
WORKER = """
import resource, sys
from pathlib import Path
from headway_proxy.recording.writer import Writer
path, letter, limit = sys.argv[1:]
resource.setrlimit(resource.RLIMIT_FSIZE, (int(limit), int(limit)))
writer = Writer(Path(path), b"", private=False)
for _ in range(200):
    writer.put(lambda: letter.encode() * 9000 + b"\\n", 1)
writer.close(10)
"""


async def plant(rig):
    async with provided(rig) as provider:
        client = await provider.start()
        proxy, key = client.proxy, bearer("plainkeyword")
        body = {"text": "marzipan", "access_token": "mintedword", "next_page_token": "kept"}
        answer = Answer(body, headers={"Set-Cookie": "id=cookiecrumb", "ETag": "v1"})
        await proxy.call(
            "/find?q=walrus&api_key=querykeyword", answer, headers=key, json={"password": "open sesame"}
        )
        await proxy.call("/find", Answer({"error": "gazebo refused plainkeyword"}, 403), headers=key)
        script = "psql postgres://me:urlword@db/quixotic; export API_KEY=textword"
        await client.play("chat", [TASK, used(args={"command": script}, result=script)])
        await proxy.order("pause")
        await rig.fetch(
            f"{proxy.admin_url}/api/runs/job/resume",
            headers=bearer(ADMIN_TOKEN),
            json={"note": "private note"},
        )
        await proxy.stop()


async def test_observations_hold_no_content_and_no_secret(rig, tape):
    await plant(rig)
    text = tape.path.read_text()
    packed = re.findall(r'"((?:[\w+/]{4})+(?:[\w+/]{2}==|[\w+/]{3}=)?)"', text)
    everything = text + "".join(base64.b64decode(one.replace("_", "/")).decode("latin-1") for one in packed)
    assert [word for word in [*SECRETS, *CONTENT, SECRET, ADMIN_TOKEN] if word in everything] == []
    assert {json.loads(line)["headway_recording"] for line in text.splitlines()} == {
        "step",
        "answer",
        "order",
    }


async def test_bodies_hold_content_but_no_credential_in_a_private_file(rig, tape):
    tape.bodies.touch()
    tape.bodies.chmod(0o644)
    await plant(rig)
    text = tape.bodies.read_text()
    assert [word for word in SECRETS if word in text] == []
    assert [word for word in CONTENT if word in text] == CONTENT[:-1]
    (step,) = json.loads(text.splitlines()[0])["steps"]
    assert (step["status"], step["headers"]["etag"], json.loads(step["result"])["next_page_token"]) == (
        200,
        "v1",
        "kept",
    )
    assert [path.stat().st_mode & 0o777 for path in (tape.bodies, tape.path)] == [0o600] * 2


async def test_a_secret_is_removed_wherever_the_line_repeats_it(rig, tape):
    hook, in_url = "Zq81madeUpForThisTest42x", "urlkeyword"
    proxy = await rig.start({"url": f"{rig.upstream.url}/{in_url}"}, redact_fields=["pin"])
    echo = (
        f"open%20sesame, cookiecrumb, basicword, querykeyword, newcrumb, mintedword, 4821, {hook}, {in_url}"
    )
    answer = Answer(
        {"error": echo, "credentials": {"value": "mintedword"}, "pin": 77, "walrus": 4821},
        headers={"Set-Cookie": "id=newcrumb; Path=/"},
    )
    headers = {"Authorization": "Basic d3JlbjpiYXNpY3dvcmQ=", "Cookie": "theme=dark; id=cookiecrumb"}
    sent = {"password": "open sesame", "userPin": 4821, "again": "open sesame", "other": "mintedword"}
    await proxy.call(f"/post/{hook}?token=querykeyword", answer, headers=headers, json=sent)
    await proxy.stop()
    (step,) = json.loads(tape.bodies.read_text().splitlines()[0])["steps"]
    body, result = step["args"]["body"], json.loads(step["result"])
    assert body["password"] == body["again"] != body["other"]
    values = [*body.values(), *result.pop("error").split(", "), *result.values(), *step["args"]["path"]]
    assert [one for one in values if not re.fullmatch(r"\[redacted-\w{6}\]", str(one))] == []
    assert "querykeyword" not in json.dumps(step)


async def test_odd_bodies_are_recorded(rig, tape):
    proxy = await rig.start()
    for answer in (Answer(bytes(range(7)) * 50), Answer(b'"\\ud800"'), Answer(hang_up=True)):
        await proxy.call("/find?q=%ff", answer)
    await proxy.stop()
    outcomes = re.findall(r"/find +(\w+)", tape.replay(tape.bodies).stdout)
    assert (len(tape.reproduced()), len(outcomes), outcomes[-1]) == (3, 3, "upstream")


async def test_a_full_disk_does_not_affect_traffic(rig, tape, caplog):
    tape.extras = [recorder("/dev/full")]
    proxy = await rig.start()
    seen = await proxy.until_halted()
    await proxy.stop()
    assert {(one.status, one["Degraded"]) for one in seen} == {(200, None)}
    assert sum("No space left on device" in message for message in caplog.messages) == 1
    assert f"Lines missing from the recording /dev/full: {len(seen)}." in caplog.messages


async def test_a_stalled_disk_drops_lines_and_owns_up(rig, tape, caplog, monkeypatch):
    monkeypatch.setattr(writer, "MAX_BACKLOG", 20_000)
    os.mkfifo(tape.path)  # It takes nothing more once its buffer is full.
    tape.extras = [recorder(tape.path)]
    proxy, calls, written = await rig.start(), 0, bytearray()
    while "cannot keep up" not in caplog.text:
        calls += 1
        assert calls < 1000
        assert (await proxy.call(answer=Answer([f"row {calls} {n}" for n in range(200)]))).status == 200
    pipe = os.open(tape.path, os.O_RDONLY | os.O_NONBLOCK)

    async def is_accounted_for():
        try:
            written.extend(os.read(pipe, 1 << 20))
        except BlockingIOError:
            lines = [json.loads(line) for line in written.split(b"\n")[:-1]]
            return sum(line.get("lost", 1) for line in lines) == calls and any(
                "lost" in line for line in lines
            )

    assert await eventually(is_accounted_for)
    os.close(pipe)


async def test_lines_are_written_at_once_and_a_cut_one_spoils_no_other(rig, tape):
    tape.path.write_text('{"headway_recording":"step","vers')
    proxy = await rig.start()
    await proxy.call()

    async def is_written():
        return tape.path.read_text().count("\n") == 2

    await eventually(is_written)
    result = tape.replay(tape.path)
    assert "Runs judged: 1." in result.stdout
    assert result.stderr.count("cut short") == 1


def run_workers(path, letters, limit):
    command = [sys.executable, "-B", "-c", WORKER, path]
    workers = [subprocess.Popen([*command, letter, str(limit)], stderr=subprocess.PIPE) for letter in letters]
    errors = [worker.communicate()[1].decode() for worker in workers]
    assert [worker.returncode for worker in workers] == [0] * len(letters)
    return "".join(errors)


def test_processes_append_whole_lines(tmp_path):
    assert run_workers(tmp_path / "shared", "abc", 10**9) == ""
    assert sorted((tmp_path / "shared").read_text().split()) == [
        one * 9000 for one in "abc" for _ in range(200)
    ]


def test_a_size_limit_costs_only_the_lines_beyond_it(tmp_path):
    assert ": 198." in run_workers(tmp_path / "small", "a", 20_000)
    assert (tmp_path / "small").read_text().split()[:2] == ["a" * 9000] * 2


@pytest.mark.parametrize(
    ("name", "cause"),
    [("no/such/folder", "No such file"), (".", "Is a directory"), ("notes", "something other")],
)
async def test_a_file_that_cannot_be_used_is_an_error_at_the_start(rig, tape, name, cause):
    (tape.folder / "notes").write_text("Buy milk.")
    tape.extras = [recorder(tape.folder / name)]
    with pytest.raises(click.ClickException, match=f"Cannot record to .*{cause}"):
        await rig.start()
    assert (tape.folder / "notes").read_text() == "Buy milk."


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("", []),
        ("--record a.jsonl agent", [("a.jsonl", False)]),
        ("--record a.jsonl --record-bodies -- agent", [("a.jsonl", True)]),
        ("--record-bodies --record a.jsonl", [("a.jsonl", True)]),
        ("--record-bodies b.jsonl agent", [("b.jsonl", True)]),
        ("--record a.jsonl --record-bodies=b.jsonl", [("a.jsonl", False), ("b.jsonl", True)]),
        ("--record a.jsonl --record-bodies ./a.jsonl", [("a.jsonl", True)]),
        ("--record-bodies", "needs a FILE"),
        ("--record=", "name of a file"),
        ("--record a.jsonl --record-bodies sh agent.sh", "Put -- before the command"),
    ],
)
def test_the_options(arguments, expected):
    @click.command(context_settings={"allow_interspersed_args": False})
    @record_options
    @click.argument("command", nargs=-1)
    def start(recorders, command):
        assert [one.args for one in recorders] == [(Path(path), bodies) for path, bodies in expected]

    result = CliRunner().invoke(start, arguments.split(), catch_exceptions=False)
    assert expected in result.stderr if isinstance(expected, str) else result.exit_code == 0
