"""What Headway costs, beside a direct call, nginx, an aiohttp relay that inspects nothing, and LiteLLM.

Each row is printed with its targets, met or missed. The exit status is 1 only if the measuring failed.
benchmarks/README.md gives the method.
"""

import argparse
import os
import platform
import sys
import time
from contextlib import ExitStack
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path

import uvloop

from benchmarks.speed import bursts, cost, report, state
from benchmarks.speed.neighbours import neighbours
from benchmarks.speed.options import positive
from benchmarks.speed.peers import LITELLM, NGINX, Stage
from benchmarks.speed.processes import LOAD_CORES, ROOT
from benchmarks.speed.results import SMALLEST, Row, Sizes
from benchmarks.speed.start import start
from benchmarks.speed.wire import BROKEN, BenchmarkError
from headway_proxy.build import build_name
from headway_proxy.relay.capacity import raise_file_limit

ROWS = {
    "tool": cost.tool,
    "redis": cost.redis,
    "small-llm": cost.small_llm,
    "large-llm": cost.large_llm,
    "stream": cost.stream,
    "late-step": cost.late_step,
    "neighbours": neighbours,
    "large-result": bursts.large_result,
    "burst": bursts.burst,
    "wide-turn": bursts.wide_turn,
    "distant-redis": bursts.distant_redis,
    "long-line": state.long_line,
    "full-window": state.full_window,
    "short-runs": state.short_runs,
    "open-streams": state.open_streams,
    "start": start,
}
_PEERS = {"nginx": NGINX, "litellm": LITELLM}


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)} (all)")
    add("--laps", type=positive, help=f"for each contender ({Sizes.laps})")
    add(
        "--short-runs",
        type=positive,
        help=f"the figure for 100,000 is projected from these ({Sizes.short_runs})",
    )
    add("--smallest", action="store_true", help="only show that the benchmark works; its figures are noise")
    add("--without", action="append", choices=_PEERS, default=[], help="leave this peer out")
    add(
        "--out",
        type=Path,
        default=ROOT / ".tools" / "speed",
        help="for speed.json and speed.png (.tools/speed)",
    )
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in ROWS]:
        parser.error(f"there is no row {unknown[0]!r}; choose from {', '.join(ROWS)}")
    if sys.platform != "linux":
        parser.error("it needs Linux, to pin processes to cores and to read their CPU clocks")
    return options


async def _measure(options: argparse.Namespace, sizes: Sizes) -> None:
    machine = f"{platform.machine()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f} at the start"
    versions = {"Headway": build_name(), "Python": platform.python_version(), "aiohttp": version("aiohttp")}
    print(machine, end="\n\n")
    rows: dict[str, Row] = {}
    with ExitStack() as stack:
        stage = Stage(stack, [_PEERS[name] for name in options.without])
        for name in options.rows or ROWS:
            began = time.monotonic()
            rows[name] = await ROWS[name](stage, sizes)
            await stage.check_nothing_strayed()
            print(report.as_text(f"{name}, {time.monotonic() - began:.0f} s", rows[name]), flush=True)
            # After each row, so that a failure loses none of those before it.
            setting = {"machine": machine, "versions": versions | stage.versions(), "absent": stage.absent}
            report.write_json(options.out / "speed.json", setting | {"sizes": asdict(sizes)}, rows)
    for name, why in stage.absent.items():
        print(f"{name} was not measured: {why}")
    verdicts = [target.verdict for row in rows.values() for target in row.targets]
    drawn = " and speed.png" if report.draw(options.out / "speed.png", rows) else ""
    print(f"{verdicts.count('met')} of {len(verdicts)} targets met. Wrote {options.out}/speed.json{drawn}")


def main() -> None:
    options = _parse()
    chosen = {name: value for name in ("laps", "short_runs") if (value := getattr(options, name))}
    os.sched_setaffinity(0, LOAD_CORES)
    raise_file_limit()
    try:
        options.out.mkdir(parents=True, exist_ok=True)
        uvloop.run(_measure(options, replace(SMALLEST if options.smallest else Sizes(), **chosen)))
    except (BenchmarkError, *BROKEN) as error:
        raise SystemExit(f"The benchmark failed. {type(error).__name__}: {error}") from error


if __name__ == "__main__":
    main()
