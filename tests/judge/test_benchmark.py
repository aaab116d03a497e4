"""The accuracy benchmarks, run as commands on runs whose scores are known."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
STEP = {"tool": "read", "args": {"path": "a"}, "result": "first line\nsecond line"}


def benchmark(name, *arguments):
    return subprocess.run([sys.executable, BENCHMARKS / name, *arguments], capture_output=True, text=True)


@pytest.fixture
def folder(tmp_path):
    """The fourth such call is halted, so these runs are saved, broken, near misses and unlabelled."""
    runs = [(False, 10), (True, 5), (True, 3), (True, 1), (None, 10)]
    lines = [
        json.dumps({"id": n, "success": ok, "steps": [STEP] * size}) for n, (ok, size) in enumerate(runs)
    ]
    (tmp_path / "shop.jsonl").write_text("\n".join(lines))
    return tmp_path


def test_scores_and_plot(folder):
    printed = benchmark("accuracy.py", folder, "--plot", folder / "plot.svg").stdout
    assert "| shop | 3 | 1 | 1 | 1 | 2 (66.7%) | 10 | 6 (60.0%) |" in printed.partition("balanced")[2]
    plot = (folder / "plot.svg").read_text()
    assert "balanced" in plot
    assert "Cline" not in plot  # Other guards were not measured on these runs.


def test_margins(folder):
    assert "| shop | as shipped | 1 | 6 (60.0%) |" in benchmark("accuracy_margins.py", folder).stdout


def test_a_bad_line_is_named(folder):
    (folder / "bad.jsonl").write_text('\n{"id": 1}')
    assert "bad.jsonl:2: Object missing required field `steps`" in benchmark("accuracy.py", folder).stderr
