"""The speed benchmark works. Its figures are noise at this size, so none is held to its target."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads Linux's CPU clocks")
def test_the_smallest_run_measures_every_row(tmp_path):
    options = ["--smallest", "--without=nginx", "--without=litellm", f"--out={tmp_path}"]
    command = [sys.executable, "-m", "benchmarks.speed", *options]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr

    rows = json.loads((tmp_path / "speed.json").read_text())["rows"]
    assert len(rows) == 16
    assert all(row["figures"] and row["targets"] for row in rows.values())
    assert rows["tool"]["figures"].keys() == {"direct", "bare relay", "Headway"}
    assert rows["tool"]["figures"]["Headway"]["CPU us/call"] > 0
    unmeasured = {
        name for name, row in rows.items() for one in row["targets"] if one["verdict"] == "not measured"
    }
    assert unmeasured == {"small-llm", "large-llm"}
    assert "LiteLLM was not measured" in done.stdout
    assert (tmp_path / "speed.png").read_bytes().startswith(b"\x89PNG")
