"""Draws the charts of docs/benchmarks.md and the README from the last `make bench`, and prints the
table for the first."""

import json
from pathlib import Path

import matplotlib.pyplot as plt

ROOT = Path(__file__).parent.parent

HEADLINES = {  # rows, and what the README calls them
    "overwrite a random chunk, em": "overwrite one chunk of a shard",
    "read a 256^2 tile of a large chunk, camera": "read a tile of a large chunk",
    "read all, em": "read a whole volume",
    "write all, em": "write a whole volume",
    "stream camera frames, compressed": "stream camera frames",
    "blocks of 128^3 with a halo of 8, em": "run a blockwise job",
    "slow link: read a random chunk, em": "read a remote chunk",
    "open and read 300 arrays of 1,000 values": "open and read tiny arrays",
}


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def print_table(rows):
    print("| Work | pyshard, ms | Fastest peer, ms | Ratio | All turns | Target |")
    print("|---" * 6 + "|")
    for name, row in rows.items():
        ours = next(ms for library, ms in row["ms"].items() if library.startswith("pyshard"))
        target = f"{row['target']:g}x" if row["target"] else ""
        target += ", **missed**" if row["ratio"] < (row["target"] or 0) else ""
        theirs = f"{number(row['ms'][row['peer']])} {row['peer']}"
        ratios = f"{number(row['ratio'])}x | {' to '.join(map(number, row['range'] or ()))}"
        print(f"| {name} | {number(ours)} | {theirs} | {ratios} | {target} |")


def draw(ratios, file):
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "pyshard", "font.size": 9})
    figure, axes = plt.subplots(figsize=(9, 0.24 * len(ratios) + 0.8), layout="constrained")
    colours = ["#2a6fb0" if ratio >= 1 else "#c0392b" for ratio in ratios.values()]
    bars = axes.barh(list(ratios), [ratio - 1 for ratio in ratios.values()], left=1, color=colours)
    axes.bar_label(bars, [f"{number(ratio)}x" for ratio in ratios.values()], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="times as fast as the fastest peer", ylim=(len(ratios), -1))
    axes.set_xlim(min(*ratios.values(), 1) / 2.5, max(ratios.values()) * 3)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(ROOT / "docs" / file, metadata={"Date": None})


def main():
    results = json.loads((ROOT / "build/bench.json").read_text())
    rows = {name: row for name, row in results.items() if "ratio" in row}
    print_table(rows)
    without_a_peer = ("scaling", "floor", "first read")
    draw(
        {n: r["ratio"] for n, r in rows.items() if not n.startswith(without_a_peer)},
        "benchmarks.svg",
    )
    draw({title: rows[name]["ratio"] for name, title in HEADLINES.items()}, "headlines.svg")


if __name__ == "__main__":
    main()
