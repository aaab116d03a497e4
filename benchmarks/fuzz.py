"""Fuzz the parsers with atheris, one target at a time. It exits with 1 if anything was found.

pip install atheris
python -m benchmarks.fuzz [--seconds 60] [--folder DIR] [TARGET]...
"""

import argparse
import json
import multiprocessing
import os
import random
import re
import sys
import tempfile
import time
import traceback
from pathlib import Path
from typing import Any

import atheris

with atheris.instrument_imports(include=["headway_proxy", "headway_detectors"]):
    from benchmarks.fuzz_targets import TARGETS

_ODD_VALUES = (
    *(None, True, 0, -1, 1.5, 1e308, 10**30, 10**400, float("nan"), float("inf")),
    *("", "\ud800", "\0", "9" * 400, "²", "1e999", "9999-99-99T99:99:99Z", "error", "text"),
    *([], [None], [[]], {}, {"": {}}, {"type": []}, {"\ud800": 1}),
)
_JSON_LINE = re.compile(rb"\{.*\}")
_LONGEST_INPUT = 8192


def _changed(value: Any, chance: random.Random) -> Any:
    """With one node replaced, dropped or repeated. Byte mutations alone seldom leave JSON whole."""
    if not (isinstance(value, dict | list) and value) or chance.random() < 0.1:
        return chance.choice(_ODD_VALUES)
    place: Any = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    roll = chance.random()
    if roll < 0.1:
        del value[place]
    elif roll < 0.2 and isinstance(value, list):
        value.append(value[place])
    else:
        value[place] = _changed(value[place], chance)
    return value


def _fuzz(name: str, seconds: int, folder: Path) -> None:
    """In a child, since libFuzzer ends the process. It is forked, since instrumenting takes seconds."""
    os.dup2(os.open(folder / f"{name}.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), sys.stderr.fileno())
    target, corpus = TARGETS[name], folder / name
    corpus.mkdir(exist_ok=True)
    for number, sample in enumerate(target.samples):
        (corpus / f"sample-{number}").write_bytes(sample)
    places: set[str] = set()

    def mutate(data: bytes, most: int, seed: int) -> bytes:
        chance = random.Random(seed)
        if chance.random() < 0.5 and (lines := list(_JSON_LINE.finditer(data, 1))):
            line = chance.choice(lines)
            try:
                text = json.dumps(_changed(json.loads(line[0]), chance)).encode()
                return (data[: line.start()] + text + data[line.end() :])[:most]
            except (ValueError, RecursionError):
                pass
        return bytes(atheris.Mutate(data, most))

    def attempt(data: bytes) -> None:
        try:
            target.parse(data[0] if data else 0, data[1:])
        except Exception as error:  # Kept, so that one finding does not hide the next.
            frame = [one for one in traceback.extract_tb(error.__traceback__) if "/lib/" not in one.filename][
                -1
            ]
            place = f"{name}-{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}"
            if place not in places:
                places.add(place)
                (folder / f"finding-{place}").write_bytes(data)
                print(f"{place}: {str(error)[:100]!a}", flush=True)

    flags = [f"-max_total_time={seconds}", f"-max_len={_LONGEST_INPUT}", "-timeout=20"]
    flags.append(f"-artifact_prefix={folder}/finding-{name}-")
    atheris.Setup([sys.argv[0], str(corpus), *flags], attempt, custom_mutator=mutate)
    atheris.Fuzz()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("targets", nargs="*", metavar="TARGET")
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    parser.add_argument("--folder", type=Path, help="keeps the corpus and the findings' inputs")
    options = parser.parse_args()
    folder = options.folder or Path(tempfile.mkdtemp(prefix="headway-fuzz-"))
    folder.mkdir(parents=True, exist_ok=True)
    if unknown := set(options.targets) - set(TARGETS):
        parser.error(f"no target {', '.join(sorted(unknown))}; choose from {', '.join(TARGETS)}")
    is_clean = True
    for name in options.targets or TARGETS:
        began = time.time()
        child = multiprocessing.get_context("fork").Process(
            target=_fuzz, args=(name, options.seconds, folder)
        )
        child.start()
        child.join()
        log = (folder / f"{name}.log").read_text(errors="replace")
        done = re.search(r"Done (\d+) runs", log)
        print(f"{name}: {done[1]} inputs" if done else log[-2000:], flush=True)
        has_found = any(one.stat().st_mtime >= began for one in folder.glob(f"finding-{name}-*"))
        is_clean = is_clean and done is not None and not has_found
    print("Nothing found." if is_clean else f"The inputs are in {folder}.")
    return 0 if is_clean else 1


if __name__ == "__main__":
    sys.exit(main())
