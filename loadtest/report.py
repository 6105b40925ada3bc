"""The comparison's figures, and their tables."""

from collections import defaultdict
from dataclasses import dataclass, field
from statistics import median

from loadtest.peers.lineup import SHAPES, Entry
from loadtest.processes import Load

# Times the best peer's rate. In a crowd, p99 must also be no worse than that peer's.
TARGETS = {"crowd": 1.5, "alone": 1.3, "ranking": 1.3}


@dataclass
class Results:
    entries: list[Entry]
    model_mb: float
    rounds: int
    seconds: int
    # By entry's name, rows a request and connections.
    loads: dict[tuple[str, int, int], list[Load]] = field(default_factory=lambda: defaultdict(list))
    bare: list[float] = field(default_factory=list)
    memory_mb: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    def of(self, entry: Entry, shape: str) -> list[Load]:
        return self.loads.get((entry.name, *SHAPES[shape]), [])


def rate(loads: list[Load]) -> float:
    return median(load.rate for load in loads)


def p99(loads: list[Load]) -> float:
    return median(load.p99_ms for load in loads)


def markdown(results: Results) -> str:
    lines = [
        f"Model: {results.model_mb:.0f} MB. Requests a second in {results.rounds} interleaved rounds of "
        f"{results.seconds} s: median (range); p99. `rawserve-plain` serves the graph with no manifest.\n",
        f"| Server | {' | '.join(SHAPES)} | Memory |\n|{'---|' * (len(SHAPES) + 2)}",
    ]
    for entry in results.entries:
        if entry.name in results.failures:
            lines.append(f"| {entry.name} | Did not run: {results.failures[entry.name]} | | | |")
        else:
            cells = " | ".join(_cell(results.of(entry, shape)) for shape in SHAPES)
            lines.append(f"| {entry.name} | {cells} | {results.memory_mb[entry.name]:.0f} MB |")
    lines.append(f"| The bare session | | | {_spread(results.bare)} | |\n")
    ours = [entry for entry in results.entries if not entry.is_peer and entry.name not in results.failures]
    if ratios := [line for entry in ours for shape in SHAPES if (line := _ratio(results, entry, shape))]:
        lines += ["| Server | Shape | Best peer | Rate | p99 | Target | Met |", f"|{'---|' * 7}", *ratios, ""]
    for entry in ours:
        share = rate(results.of(entry, "ranking")) / median(results.bare)
        lines.append(f"- {entry.name} ranks at {share:.0%} of the bare session's rate.")
    return "\n".join(lines) + "\n"


def _spread(rates: list[float]) -> str:
    return f"{median(rates):,.0f} ({min(rates):,.0f}-{max(rates):,.0f})"


def _cell(loads: list[Load]) -> str:
    if not loads:
        return ""
    text = f"{_spread([load.rate for load in loads])}; {p99(loads):.1f} ms"
    failed = sum(load.refused + load.lost for load in loads)
    return f"{text}; {failed} failed" if failed else text


def _ratio(results: Results, entry: Entry, shape: str) -> str:
    peers = [peer for peer in results.entries if peer.is_peer and results.of(peer, shape)]
    if not peers:
        return ""
    best = max(peers, key=lambda peer: rate(results.of(peer, shape)))
    ours, theirs = results.of(entry, shape), results.of(best, shape)
    times, tail = rate(ours) / rate(theirs), p99(ours) / p99(theirs)
    met = "yes" if times >= TARGETS[shape] and (shape != "crowd" or tail <= 1) else "no"
    return f"| {entry.name} | {shape} | {best.name} | {times:.2f}x | {tail:.2f}x | {TARGETS[shape]}x | {met} |"
