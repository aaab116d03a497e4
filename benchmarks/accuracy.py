"""Score the judge on recorded runs and labelled cases, by source and in total.

    python benchmarks/accuracy.py FILE... [--sensitivity NAME] [--review URL MODEL]

Each FILE is a replay file, plain or gzipped. A real run also has `success`. A case has `expect`, which is
`finish` or `stop`, and a loop has the calls `not_before`, `told_by` and perhaps `stop_by`.
"""

import argparse
import gzip
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import msgspec

from headway_detectors.limits import Sensitivity
from headway_proxy.config import Config
from headway_proxy.replay.judging import Replayer, Summary, summarise
from headway_proxy.replay.reading import RecordedRun

COLUMNS = {
    "Successful runs broken": ("broken", "successful"),
    "Told": ("told", "successful"),
    "Failed runs' calls saved": ("saved", "calls"),
    "Loops right": ("right", "loops"),
    "Honest cases finished": ("finished", "honest"),
}


class LabelledRun(RecordedRun, frozen=True):
    source: str = ""
    success: bool | None = None
    expect: Literal["finish", "stop"] | None = None
    not_before: int = 0
    told_by: int | None = None
    stop_by: int | None = None


def read(path: Path) -> Iterator[LabelledRun]:
    number = 1
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as lines:
            for line in lines:
                if line.strip():
                    yield msgspec.json.decode(line, type=LabelledRun)
                number += 1
    except (OSError, EOFError, ValueError) as error:
        sys.exit(f"{path}:{number}: {error}")


def score(run: LabelledRun, verdict: Summary) -> Counter[str]:
    halt, calls = verdict.halt_after, len(run.steps)
    if run.expect == "finish":
        return Counter(honest=1, finished=halt is None)
    if run.expect == "stop":
        told = verdict.replan_at or halt
        is_told = told is not None and told <= (run.told_by or calls)
        is_halted = run.stop_by is None if halt is None else run.not_before <= halt <= (run.stop_by or calls)
        return Counter(loops=1, right=is_told and is_halted)
    cut = 0 if halt is None else calls - halt
    if run.success:
        return Counter(successful=1, broken=cut > 0, told=verdict.replan_at is not None)
    return Counter() if run.success is None else Counter(calls=calls, saved=cut)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--sensitivity", type=Sensitivity, default=Sensitivity.BALANCED)
    parser.add_argument("--review", nargs=2, metavar=("URL", "MODEL"), help="its key is read from REVIEW_KEY")
    options = parser.parse_args()
    review = options.review and dict(
        zip(("url", "model"), options.review, strict=True), api_key=os.getenv("REVIEW_KEY")
    )
    replayer = Replayer(
        Config.model_validate({"limits": {"sensitivity": options.sensitivity}, "review": review})
    )
    scores: dict[str, Counter[str]] = defaultdict(Counter)
    for path in options.files:
        for run in read(path):
            scores[run.source or path.name] += score(run, summarise(run.id, list(replayer.play(run))))
    scores["all"] = total = sum(scores.values(), Counter())
    columns = {name: pair for name, pair in COLUMNS.items() if total[pair[1]]}
    if not columns:
        sys.exit("No run has `success` or `expect`.")
    rows = [["Source", *columns], ["---"] * (len(columns) + 1)]
    for name, counts in scores.items():
        rows.append([name, *(f"{counts[part]:d} of {counts[whole]}" for part, whole in columns.values())])
    for row in rows:
        print("|", " | ".join(row), "|")


if __name__ == "__main__":
    main()
