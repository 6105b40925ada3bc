"""Latency against throughput for one-row requests, as connections are added."""

from collections import defaultdict
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from loadtest.report import Results, p99, rate

_LEFT_OUT = ("rawserve-plain", "rawserve-hollow", "Mosec-hollow")


def draw(results: Results, path: Path) -> None:
    servers = {entry.name: entry.server for entry in results.entries if entry.server not in _LEFT_OUT}
    curves: dict[str, dict[int, tuple[float, float]]] = defaultdict(dict)
    for (name, rows, connections), loads in results.loads.items():
        if rows == 1 and name in servers:
            # Each point is the server's fastest entry at that number of connections.
            curve = curves[servers[name]]
            curve[connections] = max(curve.get(connections, (0.0, 0.0)), (rate(loads), p99(loads)))
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for server, curve in curves.items():
        axes.plot(*zip(*(curve[connections] for connections in sorted(curve)), strict=True), marker="o", label=server)
        for connections, point in curve.items():
            axes.annotate(str(connections), point, xytext=(4, 4), textcoords="offset points", fontsize=7)
    axes.set(xlabel="Requests a second", ylabel="p99, ms", yscale="log", title="One row a request, by connections")
    axes.set_xlim(left=0)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.grid(alpha=0.3)
    axes.legend()
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
