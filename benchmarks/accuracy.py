"""Score the judge on recorded runs, by source and in total, at each sensitivity.

    python benchmarks/accuracy.py FOLDER [--plot docs/accuracy.png]

FOLDER holds replay files (*.jsonl or *.jsonl.gz), one for each source, whose runs also have `success`.
"""

import argparse
import gzip
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import msgspec

from headway_detectors.limits import Sensitivity
from headway_detectors.verdict import Decision
from headway_proxy.config import Config
from headway_proxy.replay.judging import JudgedStep, Replayer, summarise
from headway_proxy.replay.reading import RecordedRun

Scores = dict[str, Counter[str]]


class LabelledRun(RecordedRun, frozen=True):
    success: bool | None = None


def read_sources(folder: Path) -> dict[str, list[LabelledRun]]:
    paths = sorted([*folder.glob("*.jsonl"), *folder.glob("*.jsonl.gz")])
    sources = defaultdict(list)
    for path in paths:
        sources[path.name.rpartition(".jsonl")[0]] += (run for run in _read(path) if run.success is not None)
    if not any(sources.values()):
        sys.exit(f"{folder}: found no *.jsonl or *.jsonl.gz file with runs whose `success` is true or false")
    return sources


def _read(path: Path) -> Iterator[LabelledRun]:
    number = 1
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as lines:
            for line in lines:
                if line.strip():
                    yield msgspec.json.decode(line, type=LabelledRun)
                number += 1
    except (OSError, EOFError, ValueError) as error:
        sys.exit(f"{path}:{number}: {error}")


def score(replayer: Replayer, run: LabelledRun, steps: Sequence[JudgedStep]) -> Counter[str]:
    summary = summarise(run.id, steps)
    cut = 0 if summary.halt_after is None else len(run.steps) - summary.halt_after
    if not run.success:
        return Counter(failed=1, calls=len(run.steps), saved=cut)
    figures = Counter(successful=1, broken=int(cut > 0), told=int(summary.replan_at is not None))
    if not cut:
        figures.update({f"within {n}": int(_halts_after_more(replayer, run, steps, n)) for n in (1, 2)})
    return figures


def _halts_after_more(replayer: Replayer, run: RecordedRun, steps: Sequence[JudgedStep], more: int) -> bool:
    """Whether the run would have been halted had it made some call that drew a warning `more` times more."""
    for step in steps:
        if step.verdict.decision is not Decision.ALLOW:
            again = msgspec.structs.replace(run.steps[step.number - 1], user_turn=False, at=None)
            longer = RecordedRun(run.id, [*run.steps[: step.number], *[again] * more])
            if list(replayer.play(longer))[-1].verdict.halts:
                return True
    return False


def score_sources(sources: dict[str, list[LabelledRun]], sensitivity: Sensitivity) -> Scores:
    replayer = Replayer(Config.model_validate({"limits": {"sensitivity": sensitivity}}))
    return {
        source: total(score(replayer, run, list(replayer.play(run))) for run in runs)
        for source, runs in sources.items()
    }


def total(figures: Iterable[Counter[str]]) -> Counter[str]:
    return sum(figures, Counter())


def share(part: int, whole: int) -> str:
    return f"{part} ({part / whole:.1%})" if whole else "-"


def print_table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (heading, ["---"] * len(heading), *rows):
        print("|", " | ".join(map(str, row)), "|")


def _row(source: str, n: Counter[str]) -> list[object]:
    told, saved = share(n["told"], n["successful"]), share(n["saved"], n["calls"])
    return [source, n["successful"], n["broken"], n["within 1"], n["within 2"], told, n["calls"], saved]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--plot", type=Path, help="draw broken against saved, as .svg or .png")
    options = parser.parse_args()
    sources, totals = read_sources(options.folder), {}
    heading = [
        "Source",
        "Successful",
        "Broken",
        "Within 1",
        "Within 2",
        "Told",
        "Failed runs' calls",
        "Saved",
    ]
    for sensitivity in Sensitivity:
        scores = score_sources(sources, sensitivity)
        totals[sensitivity.value] = overall = total(scores.values())
        print(f"\n{sensitivity}\n")
        print_table(heading, [_row(source, n) for source, n in [*scores.items(), ("all", overall)]])
    if options.plot:
        from accuracy_plot import draw

        draw(totals, options.plot)


if __name__ == "__main__":
    main()
