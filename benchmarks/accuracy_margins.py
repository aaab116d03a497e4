"""How much the scores owe to the exact weights, and to any one source.

    python benchmarks/accuracy_margins.py FOLDER

Each weight in turn is made a quarter lighter and a third heavier. Then each source in turn is left out, the
best of those settings is chosen on the rest, and the source that was left out scores it.
"""

import argparse
from collections import Counter
from pathlib import Path
from unittest.mock import patch

from accuracy import LabelledRun, Scores, print_table, read_sources, share, total

from headway_detectors.state.steps import FRUITLESS
from headway_detectors.weighing import waste
from headway_proxy.config import Config
from headway_proxy.replay.judging import Replayer, summarise

WEIGHTS = ("_FAILURE", "_VARIANT", "_GUESS", "_DOUBTFUL", "_SECOND_LOOK")
FACTORS = {"lighter": 3 / 4, "heavier": 4 / 3}
SHIPPED = "as shipped"


def score_settings(sources: dict[str, list[LabelledRun]]) -> dict[str, Scores]:
    replayer = Replayer(Config())
    settings = {
        f"{name.strip('_').lower().replace('_', ' ')} {way}": {name: getattr(waste, name) * factor}
        for name in WEIGHTS
        for way, factor in FACTORS.items()
    }
    scores = {setting: {source: Counter[str]() for source in sources} for setting in (SHIPPED, *settings)}
    for source, runs in sources.items():
        for run in runs:
            steps = list(replayer.play(run))
            scores[SHIPPED][source] += _figures(run, summarise(run.id, steps).halt_after)
            weights_matter = sum(step.grade in FRUITLESS for step in steps) > 1
            for setting, weight in settings.items():
                with patch.multiple(waste, **weight):
                    judged = list(replayer.play(run)) if weights_matter else steps
                scores[setting][source] += _figures(run, summarise(run.id, judged).halt_after)
    return scores


def _figures(run: LabelledRun, halt_after: int | None) -> Counter[str]:
    cut = 0 if halt_after is None else len(run.steps) - halt_after
    return Counter(broken=int(cut > 0)) if run.success else Counter(calls=len(run.steps), saved=cut)


def chosen_without(source: str, scores: dict[str, Scores]) -> str:
    """The setting that saves most on the other sources and breaks no more of their runs than ours does."""
    rest = {name: total(n for other, n in by.items() if other != source) for name, by in scores.items()}
    allowed = [name for name, n in rest.items() if n["broken"] <= rest[SHIPPED]["broken"]]
    return max(allowed, key=lambda name: rest[name]["saved"])


def _cells(figures: Counter[str]) -> list[object]:
    return [figures["broken"], share(figures["saved"], figures["calls"])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    sources = read_sources(parser.parse_args().folder)
    scores = score_settings(sources)
    print_table(
        ["Weights", "Broken", "Saved"], [[name, *_cells(total(by.values()))] for name, by in scores.items()]
    )
    choices = {source: chosen_without(source, scores) for source in sources}
    rows = [[source, name, *_cells(scores[name][source])] for source, name in choices.items()]
    overall = total(scores[name][source] for source, name in choices.items())
    print()
    print_table(["Left out", "Chosen on the rest", "Broken", "Saved"], [*rows, ["all", "", *_cells(overall)]])


if __name__ == "__main__":
    main()
