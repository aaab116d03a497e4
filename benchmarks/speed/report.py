"""The rows as text, as JSON and as a plot."""

import json
from dataclasses import asdict
from pathlib import Path

from benchmarks.speed.cost import CPU, P50
from benchmarks.speed.peers import DIRECT, LITELLM, MEMORY, NGINX, REDIS, RELAY
from benchmarks.speed.results import Row

_COLOURS = {NGINX: "#b9bec6", RELAY: "#5f6670", MEMORY: "#0b6bcb", REDIS: "#6fb1f0", LITELLM: "#d9a066"}
_PANELS = {CPU: "CPU per call, µs", P50: "Added latency, median, ms (for a stream, per token)"}


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}" if abs(value) >= 1 else f"{value:.3f}"


def as_text(name: str, row: Row) -> str:
    columns = list(dict.fromkeys(column for figures in row.figures.values() for column in figures))
    lines = [
        f"{row.title} ({name})",
        " " * 18 + "".join(f"{column:>{max(len(column), 7) + 2}}" for column in columns),
    ]
    for contender, figures in row.figures.items():
        cells = (f"{_number(figures.get(column)):>{max(len(column), 7) + 2}}" for column in columns)
        lines.append(f"  {contender:16}{''.join(cells)}")
    for target in row.targets:
        bound = f"at {'least' if target.at_least else 'most'} {target.limit:g} {target.unit}".rstrip()
        value = f"{_number(target.value)} {target.unit}".rstrip()
        lines.append(f"  {target.verdict.upper():8} {target.what}: {value} (target: {bound})")
    return "\n".join(lines) + "\n"


def write_json(path: Path, setting: dict[str, object], rows: dict[str, Row]) -> None:
    described = {
        name: asdict(row) | {"targets": [asdict(each) | {"verdict": each.verdict} for each in row.targets]}
        for name, row in rows.items()
    }
    path.write_text(json.dumps({"format": 1, **setting, "rows": described}, indent=2) + "\n")


def draw(path: Path, rows: dict[str, Row]) -> bool:
    """False if none of the rows compares the cost of calls."""
    from matplotlib.figure import Figure

    compared = [row for row in rows.values() if P50 in row.figures.get(DIRECT, {})]
    if not compared:
        return False
    figure = Figure(figsize=(11, 1.2 + 1.05 * len(compared)), layout="constrained")
    legend = {}
    for axes, (column, title) in zip(figure.subplots(1, 2, sharey=True), _PANELS.items(), strict=True):
        for place, row in enumerate(compared):
            names = [name for name in _COLOURS if name in row.figures]
            for rank, name in enumerate(names):
                value, height = row.figures[name][column], place + (rank - (len(names) - 1) / 2) * 0.2
                shown = max(value, 0.001)  # Noise can make a tiny added latency negative.
                legend[name] = axes.barh(height, shown, 0.18, color=_COLOURS[name], log=True)
                axes.bar_label(legend[name], [_number(value)], padding=3, fontsize=8)
        axes.set_yticks(range(len(compared)), [row.title for row in compared])
        axes.set_ylim(len(compared) - 0.5, -0.5)
        axes.margins(x=0.12)
        axes.set_title(title, loc="left", fontsize=10)
        axes.set_xlabel("Logarithmic; less is better", fontsize=8)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(legend.values(), legend.keys(), loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(path, dpi=120)
    return True
