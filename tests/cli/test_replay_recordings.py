"""`headway serve --record`, killed without warning, and then `headway replay`."""

import asyncio
import json
import re
import sys

from click.testing import CliRunner

from headway_proxy.cli.main import main
from tests.harness import PATIENCE, Answer, eventually

HEADWAY = "from headway_proxy.cli.main import main; main()"


async def test_what_a_killed_proxy_recorded_can_be_replayed(rig, tmp_path):
    rig.upstream.default = Answer({"title": "Opening hours", "text": "Open daily from nine"})
    files = [tmp_path / "seen.jsonl", tmp_path / "bodies.jsonl"]
    flags = f"serve --observe --listen 127.0.0.1:0 --admin 127.0.0.1:0 --upstream api={rig.upstream.url}"
    arguments = [*flags.split(), "--record", files[0], "--record-bodies", files[1]]
    proxy = await asyncio.create_subprocess_exec(
        sys.executable, "-c", HEADWAY, *arguments, stderr=asyncio.subprocess.PIPE
    )

    async def is_written():
        return all(file.read_text().count("\n") == 20 for file in files)

    try:
        banner = await asyncio.wait_for(proxy.stderr.readuntil(b"(mode"), 3 * PATIENCE)
        url = re.findall(r"http://[\d.:]+", banner.decode())[-1]
        for _ in range(20):
            await rig.fetch(f"{url}/r/job/api/search?q=x")
        await eventually(is_written)
    finally:
        proxy.kill()
        await proxy.wait()
    (tmp_path / "new.yaml").write_text("limits: {sensitivity: patient}")
    result = CliRunner().invoke(main, ["replay", "--json", "-c", *map(str, [tmp_path / "new.yaml", *files])])
    bodies, observations = map(json.loads, result.stdout.splitlines())
    assert (bodies["halt_after"], observations["halt_after"], observations["recorded"]["halt_after"]) == (
        20,
        20,
        10,
    )

    shown = CliRunner().invoke(
        main, ["replay", "--changed", "-c", *map(str, [tmp_path / "new.yaml", *files])]
    )
    numbers = [int(number) for number in re.findall(r"^ +(\d+)  ", shown.stdout, re.MULTILINE)]
    assert numbers == [change["step"] for change in observations["changes"]]
    assert 0 < len(numbers) < 20
    assert shown.stderr.endswith("which only --record keeps: 1.\n")
    unchanged = CliRunner().invoke(main, ["replay", "--changed", "--json", str(files[0])])
    assert (unchanged.exit_code, unchanged.output) == (0, "")
