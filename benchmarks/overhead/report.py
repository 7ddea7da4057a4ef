"""Turn the results into a Markdown table and a plot: `report RESULTS.json PLOT.png`."""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

PLOTTED = ["small", "long", "history", "huge"]
PANELS = {
    "Spans, no content": ["span floor", "Loopsight spans", "official spans"],
    "Spans and metrics": ["Loopsight spans and metrics", "official spans and metrics"],
    "With content": [
        "Loopsight store",
        "Loopsight spans with content",
        "official spans with content",
        *("LangSmith", "Langfuse", "OpenInference", "Traceloop", "MLflow"),
    ],
}


def table(rows):
    workloads = list(dict.fromkeys(workload for _, workload in rows))
    yield f"| | {' | '.join(workloads)} |\n{'|---' * (len(workloads) + 1)}|"
    for name in dict.fromkeys(name for name, _ in rows):
        yield f"| {name} | {' | '.join(cell(rows.get((name, w))) for w in workloads)} |"


def cell(row):
    if row is None:
        return ""
    if row["contestant"] == "bare":
        return f"{row['ms']:.1f} ms"
    low, high = row["quartiles"]
    return f"{row['ratio']:.2f} ±{(high - low) / 2:.2f}"


def plot(rows, path):
    figure = Figure(figsize=(11, 5.2), layout="constrained")
    heights = [len(names) for names in PANELS.values()]
    grid = figure.subplots(len(PANELS), len(PLOTTED), sharey="row", height_ratios=heights)
    for axes_row, (title, names) in zip(grid, PANELS.items(), strict=True):
        for axes, workload in zip(axes_row, PLOTTED, strict=True):
            found = [rows[name, workload] for name in names]
            added = [row["ratio"] - 1 for row in found]
            spread = [[abs(r["quartiles"][side] - r["ratio"]) for r in found] for side in (0, 1)]
            colours = ["#2457d6" if name.startswith("Loopsight") else "#a8afba" for name in names]
            bars = axes.barh(names, added, left=1, xerr=spread, color=colours, ecolor="#444")
            axes.bar_label(bars, [f"×{row['ratio']:.2f}" for row in found], padding=3, fontsize=9)
            axes.set(xlim=(1, 1 + max(added) * 1.5), xticks=[], ylim=(len(names) - 0.4, -0.6))
            axes.spines[["top", "right", "bottom"]].set_visible(False)
            axes.set_title(f"{title}: {workload}", loc="left", fontsize=10)
    figure.suptitle("CPU against the bare agent. Shorter is better; each panel has its own scale.")
    figure.savefig(path, dpi=110)


def main(results, picture):
    found = json.loads(Path(results).read_text(encoding="utf-8"))
    rows = {(row["contestant"], row["workload"]): row for row in found}
    print("\n".join(table(rows)))
    plot(rows, picture)


if __name__ == "__main__":
    main(*sys.argv[1:])
