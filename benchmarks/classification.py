"""Hide `is_error` in recorded runs and print how often the classifier agrees with it, per source.

python benchmarks/classification.py FOLDER [--disagreements]
"""

import argparse
import gzip
import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from headway_detectors.calls import Call, Classification, Outcome, Result
from headway_detectors.classify import NO_RULES, classify, read_payload

COLUMNS = ("steps", "agree", "flagged, read empty", "flagged, read fine", "unflagged, read failed")


def flagged_steps(path: Path) -> Iterator[dict[str, Any]]:
    opener = gzip.open if path.suffix == ".gz" else open
    with opener(path, "rt", encoding="utf-8") as lines:
        for line in filter(str.strip, lines):
            yield from (step for step in json.loads(line)["steps"] if step.get("is_error") is not None)


def classify_without_flag(step: dict[str, Any]) -> Classification:
    headers = {name.lower(): value for name, value in (step.get("headers") or {}).items()}
    result = Result(step["result"], step.get("status"), headers)
    return classify(Call(step["tool"], step.get("args")), result, read_payload(result), NO_RULES, now=0.0)


def compare(is_error: bool, found: Classification) -> str:
    if is_error == found.failed:
        return "agree"
    if found.failed:
        return "unflagged, read failed"
    return "flagged, read empty" if found.outcome is Outcome.EMPTY else "flagged, read fine"


def print_row(source: str, tally: Counter[str]) -> None:
    counts = " | ".join(str(tally[column]) for column in COLUMNS)
    print(f"| {source} | {counts} | {tally['agree'] / tally['steps']:.1%} |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="holds .jsonl or .jsonl.gz files in the replay format")
    parser.add_argument("--disagreements", action="store_true", help="also list them, commonest first")
    options = parser.parse_args()

    tallies: dict[str, Counter[str]] = {}
    disagreements: Counter[tuple[str, str, str]] = Counter()
    for path in sorted([*options.folder.glob("*.jsonl"), *options.folder.glob("*.jsonl.gz")]):
        source = path.name.partition(".jsonl")[0]
        for step in flagged_steps(path):
            verdict = compare(step["is_error"], classify_without_flag(step))
            tallies.setdefault(source, Counter()).update(("steps", verdict))
            if verdict != "agree":
                disagreements[source, verdict, step["result"][:120]] += 1
    if not tallies:
        parser.error(f"no step in {options.folder} has an is_error flag")

    print(f"| source | {' | '.join(COLUMNS)} | agreement |")
    print("| --- " * (len(COLUMNS) + 2) + "|")
    for source, tally in tallies.items():
        print_row(source, tally)
    print_row("all", sum(tallies.values(), Counter()))
    if options.disagreements:
        for (source, verdict, opening), count in disagreements.most_common():
            print(f"{count:5} {source}: {verdict}: {opening!r}")


if __name__ == "__main__":
    main()
