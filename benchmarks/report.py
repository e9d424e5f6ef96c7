"""Results as text. `python -m benchmarks.report SAVED CHART` gives the docs' tables and chart."""

import json
import sys
from pathlib import Path

from benchmarks.harness import OURS

HEADLINE = {
    "images": "Photos from disk",
    "images-recipe": "Photos with the reference recipe",
    "swap-photos": "A torchvision script, one import changed",
    "frameworks-lightning": "A Lightning script, one import changed",
    "table-masks": "Photos with masks",
    "cache": "Photos from the cache",
    "images-30-ms": "Photos over HTTP",
    "web-photos": "A list of URLs with bad hosts",
    "parquet-photos": "Photos inside Parquet",
    "shards-photos": "Photos in tar shards",
    "video": "Video clips",
    "images-32-pixels": "32-pixel images from disk",
}
"""The jobs that users spend their time in. They come first, and make the chart."""


def best_peer(result):
    """The best peer's name and figure, and how many times better ours is. None without peers."""
    figures = result["figures"]
    peers = {name: figure for name, figure in figures.items() if name != OURS and figure}
    if not peers or not figures[OURS]:
        return None
    name = (min if result["lower_is_better"] else max)(peers, key=peers.get)
    ratio = figures[OURS] / peers[name]
    return name, peers[name], 1 / ratio if result["lower_is_better"] else ratio


def number(figure):
    if figure is None:
        return "failed"
    return f"{figure:,.0f}" if abs(figure) >= 100 else f"{figure:.3g}"


def line(result):
    figures = "; ".join(f"{name} {number(figure)}" for name, figure in result["figures"].items())
    best = best_peer(result)
    ratio = f"{best[2]:.2f}x  " if best else ""
    return f"{result['name']}: {ratio}{figures} ({result['unit']})"


def table(results):
    yield "| Row | Job | Unit | asyncloader | Best peer | Ratio |"
    yield "|---|---|---|--:|---|--:|"
    for result in results:
        best = best_peer(result)
        peer = f"{number(best[1])} ({best[0]}) | {best[2]:.1f}x" if best else " | "
        ours = number(result["figures"][OURS])
        yield f"| `{result['name']}` | {result['what']} | {result['unit']} | {ours} | {peer} |"


def chart(results, path):
    from matplotlib import pyplot

    ratios = [(best[2], HEADLINE[r["name"]]) for r in results if (best := best_peer(r))]
    values, names = zip(*sorted(ratios), strict=True)
    with pyplot.rc_context({"svg.fonttype": "none", "font.size": 10}):
        figure, axes = pyplot.subplots(figsize=(7.5, 0.8 + 0.28 * len(names)), layout="constrained")
        colours = ["#2b6cb0" if value >= 1 else "#c05621" for value in values]
        bars = axes.barh(names, [value - 1 for value in values], left=1, color=colours)
        axes.bar_label(bars, [f"{value:.1f}x" for value in values], padding=2)
        axes.set(xlabel="times as fast as the best peer", ylim=(-1, len(names)))
        axes.set_xscale("log", base=2)
        axes.set_xlim(min(*values, 1) / 1.5, max(values) * 1.6)
        axes.xaxis.set_major_formatter("{x:g}x")
        axes.axvline(1, color="black", linewidth=0.8)
        axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    saved = map(json.loads, Path(sys.argv[1]).read_text().splitlines())
    latest = {result["name"]: result for result in saved}
    headline = [latest.pop(name) for name in HEADLINE if name in latest]
    print(*table(headline), "", *table(latest.values()), sep="\n")
    chart(headline, sys.argv[2])
