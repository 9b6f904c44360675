"""Draws how many times as fast as eager each model is, from what potentials/run.py and serving/measure.py wrote.

python chart.py OUT [OUT ...] chart.svg
"""

import argparse
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1]))

import matplotlib as mpl
from harness.reporting import Results, read_records
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from applications.report import FUSING, merge

# The label and the colour of each bar, and the backends of which it shows the fastest.
BARS = [
    ("NNC", "#999999", ("nnc",)),
    ("Inductor, in its fastest mode", "#e69f00", ("inductor", "inductor_static", "reduce-overhead")),
    ("tsfuser", "#0072b2", FUSING),
]
FORCES = " forces 1000"


def draw_models(axes: Axes, title: str, results: Results) -> None:
    width = 0.84 / len(BARS)
    for k, (label, colour, backends) in enumerate(BARS):
        speeds = {}
        for place, figures in enumerate(results.values()):
            if times := [figures[name]["time"] for name in backends if "time" in figures.get(name, {})]:
                speeds[place + (k - 1) * width] = figures["eager"]["time"] / min(times)
        bars = axes.barh(list(speeds), list(speeds.values()), width, color=colour, label=label)
        axes.bar_label(bars, fmt="%.1f", padding=2, fontsize=8)
    axes.set_yticks(range(len(results)), list(results))
    axes.invert_yaxis()
    axes.set_title(title, loc="left", fontsize=11)
    axes.set_xticks([])
    axes.tick_params(left=False)
    axes.margins(x=0.1, y=0.01)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path, nargs="+", metavar="OUT", help="a folder that holds results.jsonl")
    parser.add_argument("chart", type=Path, help="its ending gives the format")
    args = parser.parse_args()
    if missing := [folder for folder in args.out if not (folder / "results.jsonl").exists()]:
        parser.error(f"{missing[0]} holds no results.jsonl")
    merged = merge([record for folder in args.out for record in read_records(folder / "results.jsonl")])
    timed = {name: figures for name, figures in merged.items() if "time" in figures.get("eager", {})}
    panels = {
        "Energy and forces of 1,000 atoms": {n.removesuffix(FORCES): f for n, f in timed.items() if n.endswith(FORCES)},
        "One request to a served model": {n: f for n, f in timed.items() if not f["eager"]["task"]},
    }
    panels = {title: results for title, results in panels.items() if results}
    if not panels:
        parser.error("there are no times of eager to compare with")

    figure = Figure(figsize=(5 * len(panels), 5), layout="constrained")
    row = figure.subplots(1, len(panels), squeeze=False)[0]
    for axes, (title, results) in zip(row, panels.items(), strict=True):
        draw_models(axes, title, results)
    figure.suptitle("Times as fast as eager PyTorch", fontsize=12)
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside lower center", ncols=len(BARS), frameon=False)
    with mpl.rc_context({"svg.hashsalt": "tsfuser"}):  # the same figures give the same file
        figure.savefig(args.chart, metadata={"Date": None} if args.chart.suffix == ".svg" else None)
    print(f"wrote {args.chart}")


if __name__ == "__main__":
    main()
