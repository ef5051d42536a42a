"""The load benchmark's picture."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure


def plot(results: Sequence[dict[str, Any]], path: Path) -> None:
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    latency, quality = figure.subplots(1, 2, sharex=True)
    for number, case in enumerate(dict.fromkeys(result["case"] for result in results)):
        for adaptive in (True, False):
            runs = [r for r in results if (r["case"], r["budget_ms"], r["adaptive"]) == (case, 400, adaptive)]
            loads, colour = [run["multiple"] for run in runs], f"C{number}"
            p95_ms = [run["latency"]["p95_ms"] for run in runs]
            latency.plot(loads, p95_ms, "o-" if adaptive else "x:", color=colour, markersize=4)
            if adaptive:
                quality.plot(loads, [run["ndcg_at_10"] for run in runs], "o-", color=colour, markersize=4, label=case)
    latency.plot([], [], "o-", color="grey", markersize=4, label="rerankd")
    latency.plot([], [], "x:", color="grey", label="adaptation off")
    latency.axhline(400, color="black", linewidth=0.8, label="budget")
    latency.set(title="p95 at the client (ms)", xscale="log", yscale="log")
    quality.set(title="nDCG@10 as served")
    for axes, ticks in ((latency.yaxis, (200, 400, 1000, 2000, 5000)), (latency.xaxis, (0.2, 0.5, 1, 2, 5, 10))):
        axes.set_ticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.set_ticks([], minor=True)
    for panel in (latency, quality):
        panel.set_xlabel("load, in multiples of full-depth capacity")
        panel.spines[["top", "right"]].set_visible(False)
        panel.legend(frameon=False)
    figure.savefig(path, dpi=110)
