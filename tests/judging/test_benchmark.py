"""The accuracy benchmark, run as a command on runs whose scores are known."""

import json
import subprocess
import sys
from pathlib import Path

BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "accuracy.py"
STEP = {"tool": "read", "args": {"path": "a"}, "result": "first line\nsecond line"}


def scored(folder, runs):
    """Such a run is told at its fourth call and halted at its tenth."""
    lines = [json.dumps({"id": n, "steps": [STEP] * size, **label}) for n, (label, size) in enumerate(runs)]
    (folder / "shop.jsonl").write_text("\n".join(lines))
    return subprocess.run([sys.executable, BENCHMARK, folder / "shop.jsonl"], capture_output=True, text=True)


def test_real_runs(tmp_path):
    runs = [(False, 16), (True, 11), (True, 5), (True, 1), (None, 16)]
    printed = scored(tmp_path, [({"success": ok}, size) for ok, size in runs]).stdout
    assert "| all | 1 of 3 | 2 of 3 | 6 of 16 |" in printed


def test_cases(tmp_path):
    bounds = [{"stop_by": 10}, {"stop_by": 9}, {"told_by": 3}, {"not_before": 11}]
    runs = [({"expect": "stop", **one}, 12) for one in bounds] + [({"expect": "finish"}, n) for n in (9, 12)]
    assert "| all | 1 of 4 | 1 of 2 |" in scored(tmp_path, runs).stdout


def test_a_bad_line_is_named(tmp_path):
    assert (
        "shop.jsonl:2: Invalid enum value 'end'" in scored(tmp_path, [({}, 1), ({"expect": "end"}, 1)]).stderr
    )
