"""Results as text. `python -m benchmarks.report SAVED CHART` gives the docs' table and chart."""

import json
import sys
from pathlib import Path

from benchmarks.harness import OURS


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

    ratios = sorted((best[2], result["name"]) for result in results if (best := best_peer(result)))
    values, names = zip(*ratios, strict=True)
    with pyplot.rc_context({"svg.fonttype": "none", "font.size": 8}):
        figure, axes = pyplot.subplots(figsize=(7.5, 0.8 + 0.16 * len(names)), layout="constrained")
        colours = ["#2b6cb0" if value >= 1 else "#c05621" for value in values]
        bars = axes.barh(names, [value - 1 for value in values], left=1, color=colours)
        axes.bar_label(bars, [f"{value:.1f}x" for value in values], padding=2)
        axes.set(xscale="log", xlabel="times better than the best peer", ylim=(-1, len(names)))
        axes.set_xlim(min(*values, 1) / 1.5, max(values) * 1.6)
        axes.xaxis.set_major_formatter("{x:g}x")
        axes.axvline(1, color="black", linewidth=0.8)
        axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    saved = map(json.loads, Path(sys.argv[1]).read_text().splitlines())
    latest = list({result["name"]: result for result in saved}.values())
    print(*table(latest), sep="\n")
    chart(latest, sys.argv[2])
