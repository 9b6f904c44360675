"""Draws the figures that `compare.py --json` wrote.

python chart.py results.json chart.svg
"""

import argparse
import json
import statistics
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# The label and the colour of each backend, in the order drawn.
BACKENDS = {
    "eager": ("eager", "#bbbbbb"),
    "nnc": ("NNC", "#777777"),
    "inductor": ("Inductor", "#e69f00"),
    "tsfuser": ("tsfuser", "#56b4e9"),
    "optimize": ("tsfuser.optimize", "#0072b2"),
}
# The title of each group, the figure shown, its scale and its unit.
GROUPS = {
    "bandwidth": ("Share of copy bandwidth\n(higher is better)", "of_copy", 100, "%"),
    "latency": ("Time of a small call\n(lower is better)", "time", 1e6, " µs"),
    "training": ("Time of a training step\n(lower is better)", "time", 1e6, " µs"),
    "models": ("Time of a whole network\n(lower is better)", "time", 1e6, " µs"),
}


def draw_group(axes: Axes, group: str, runs: dict[str, Any]) -> None:
    title, figure, scale, unit = GROUPS[group]
    for backend, (label, colour) in BACKENDS.items():
        results = runs[backend]["results"].values() if backend in runs else []
        if values := [r[figure] for r in results if r["group"] == group]:
            mean = statistics.geometric_mean(values) * scale
            axes.bar_label(axes.barh(label, mean, color=colour), [f"{mean:,.0f}{unit}"], padding=3)
    axes.set_title(title, loc="left", fontsize=11)
    axes.set_xticks([])
    axes.tick_params(left=False)
    axes.margins(x=0.35)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("results")
    parser.add_argument("chart", help="its ending gives the format")
    args = parser.parse_args()
    with open(args.results) as file:
        runs = json.load(file)
    groups = [g for g in GROUPS if any(r["group"] == g for run in runs.values() for r in run["results"].values())]
    if not groups:
        parser.error(f"{args.results} holds no results")

    figure = Figure(figsize=(3.1 * len(groups) + 1.2, 2.9), layout="constrained")
    row = figure.subplots(1, len(groups), sharey=True, squeeze=False)[0]
    for axes, group in zip(row, groups, strict=True):
        draw_group(axes, group, runs)
    row[0].invert_yaxis()
    figure.supxlabel(f"Geometric means on one {next(iter(runs.values()))['device']}", fontsize=9, color="#555555")
    with mpl.rc_context({"svg.hashsalt": "tsfuser"}):  # the same figures give the same file
        figure.savefig(args.chart, metadata={"Date": None} if args.chart.endswith(".svg") else None)
    print(f"wrote {args.chart}")


if __name__ == "__main__":
    main()
