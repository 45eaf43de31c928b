"""Draws docs/benchmarks.svg from the last `make bench`, and prints the table for the same page."""

import json
from pathlib import Path

import matplotlib.pyplot as plt

ROOT = Path(__file__).parent.parent


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def main():
    results = json.loads((ROOT / "build/bench.json").read_text())
    rows = {name: row for name, row in results.items() if "ratio" in row}
    print(
        "| Work | pyshard, ms | Fastest peer, ms | Ratio | All turns | Target |\n"
        + "|---" * 6
        + "|"
    )
    for name, row in rows.items():
        ours = next(ms for library, ms in row["ms"].items() if library.startswith("pyshard"))
        target = f"{row['target']:g}x" if row["target"] else ""
        target += ", **missed**" if row["ratio"] < (row["target"] or 0) else ""
        theirs = f"{number(row['ms'][row['peer']])} {row['peer']}"
        ratios = f"{number(row['ratio'])}x | {' to '.join(map(number, row['range'] or ()))}"
        print(f"| {name} | {number(ours)} | {theirs} | {ratios} | {target} |")

    shown = {name: row["ratio"] for name, row in rows.items() if not name.startswith("scaling")}
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "pyshard", "font.size": 9})
    figure, axes = plt.subplots(figsize=(9, 0.24 * len(shown) + 0.8), layout="constrained")
    colours = ["#2a6fb0" if ratio >= 1 else "#c0392b" for ratio in shown.values()]
    bars = axes.barh(list(shown), [ratio - 1 for ratio in shown.values()], left=1, color=colours)
    axes.bar_label(bars, [f"{number(ratio)}x" for ratio in shown.values()], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="times as fast as the fastest peer", ylim=(len(shown), -1))
    axes.set_xlim(min(*shown.values(), 1) / 2.5, max(shown.values()) * 3)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(ROOT / "docs/benchmarks.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
