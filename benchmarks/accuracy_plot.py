"""Draw successful runs broken against calls saved."""

from collections import Counter
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

# Other guards were measured on the runs that docs/accuracy.md credits, and are drawn only beside those.
MEASURED_ON = {"successful": 811, "calls": 14851}
# Runs broken, percent of calls saved, and the label's offset in points. A star marks a re-implementation.
GUARDS = {
    "OpenHands SDK": (7, 9.1, (8, -10)),
    "loopguard-runtime": (77, 23.9, (-8, -3)),
    "agentguard47": (4, 8.4, (8, -3)),
    "hermes-agent": (5, 4.1, (8, -3)),
    "Gemini CLI*": (3, 7.2, (4, -14)),
    "Cline*": (4, 8.4, (-7, -3)),
    "Watchdog*": (7, 9.2, (8, 3)),
    "deer-flow*": (55, 17.9, (8, -3)),
    "crush*": (0, 2.8, (8, 0)),
    "OpenClaw*": (0, 1.9, (8, -6)),
}
OURS, THEIRS = "#0b6bcb", "#5f6670"


def draw(totals: dict[str, Counter[str]], path: Path) -> None:
    figure = Figure(figsize=(8, 4.8), layout="constrained")
    axes = figure.subplots()

    def label(text: str, point: tuple[float, float], offset: tuple[int, int], colour: str) -> None:
        side = "right" if offset[0] < 0 else "left"
        axes.annotate(text, point, offset, textcoords="offset points", ha=side, color=colour, fontsize=9)

    points = {name: (n["broken"], 100 * n["saved"] / max(n["calls"], 1)) for name, n in totals.items()}
    axes.plot(*zip(*points.values(), strict=True), "o-", color=OURS, label="Headway")
    for name, point in points.items():
        label(name, point, (-6, 7), OURS)
    sample = next(iter(totals.values()))
    if all(sample[name] == count for name, count in MEASURED_ON.items()):
        broken, saved, _ = zip(*GUARDS.values(), strict=True)
        axes.plot(broken, saved, "s", color=THEIRS, markersize=5, label="Other guards (* re-implemented)")
        for name, (x, y, offset) in GUARDS.items():
            label(name, (x, y), offset, THEIRS)
    axes.set_xscale("symlog", linthresh=8, linscale=1.5)
    ticks = [0, 2, 4, 6, 8, 20, 50, 100]
    axes.set_xticks(ticks, map(str, ticks))
    axes.set_xlim(-1.2, max(150, *(1.5 * x for x, _ in points.values())))
    axes.minorticks_off()
    axes.set_ylim(bottom=0)
    axes.set_xlabel(f"Successful runs broken, of {sample['successful']} (logarithmic above 8)")
    axes.set_ylabel("Failed runs' calls saved, %")
    axes.set_title("Up and to the left is better", loc="left", fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
    axes.legend(loc="lower right", frameon=False)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "headway"}):
        figure.savefig(path, dpi=120, metadata={"Date": None} if path.suffix == ".svg" else None)
