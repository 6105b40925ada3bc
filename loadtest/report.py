"""The comparison's figures, and their tables."""

from collections import defaultdict
from dataclasses import dataclass, field
from statistics import median

from loadtest.peers.lineup import SHAPES, Entry, Files
from loadtest.processes import Load


@dataclass
class Results:
    entries: list[Entry]
    files: Files
    rounds: int
    seconds: int
    device: str
    # By entry's name, rows a request and connections.
    loads: dict[tuple[str, int, int], list[Load]] = field(default_factory=lambda: defaultdict(list))
    bare: list[float] = field(default_factory=list)
    memory_mb: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    def of(self, entry: Entry, shape: str) -> list[Load]:
        return self.loads.get((entry.name, *SHAPES[shape]), [])

    def is_hollow(self, entry: Entry) -> bool:
        return entry.file == self.files.hollow


def rate(loads: list[Load]) -> float:
    return median(load.rate for load in loads)


def p99(loads: list[Load]) -> float:
    return median(load.p99_ms for load in loads)


def markdown(results: Results) -> str:
    lines = [
        f"Model: {results.files.plain.stat().st_size / 1e6:.0f} MB. "
        f"Requests a second in {results.rounds} interleaved rounds of "
        f"{results.seconds} s: median (range); p99. `rawserve-plain` and the peers serve the graph with no manifest. "
        "The hollow file has the same inputs and one `Sigmoid`.\n",
        f"| Server | {' | '.join(SHAPES)} | Memory |\n|{'---|' * (len(SHAPES) + 2)}",
    ]
    for entry in results.entries:
        if entry.name in results.failures:
            lines.append(f"| {entry.name} | Did not run: {results.failures[entry.name]} |{' |' * len(SHAPES)}")
        else:
            cells = " | ".join(_cell(results.of(entry, shape)) for shape in SHAPES)
            lines.append(f"| {entry.name} | {cells} | {results.memory_mb[entry.name]:.0f} MB |")
    lines.append(f"| The bare stock session | | | {_spread(results.bare)} | | |\n")
    ours = [entry for entry in results.entries if not entry.is_peer and entry.name not in results.failures]
    if ratios := [line for entry in ours for shape in entry.shapes if (line := _ratio(results, entry, shape))]:
        heading = "| Server | Shape | Best peer | Times its rate (by round) | p99: ours, the peer's |"
        lines += [heading, f"|{'---|' * 5}", *ratios, ""]
    for entry in (entry for entry in ours if not results.is_hollow(entry)):
        ranked = rate(results.of(entry, "ranking"))
        rows, share = ranked * SHAPES["ranking"][0], ranked / median(results.bare)
        lines.append(f"- {entry.name} ranks {rows:,.0f} rows a second, {share:.0%} of the bare stock session's rate.")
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
    hollow = results.is_hollow(entry)
    peers = [peer for peer in results.entries if peer.is_peer and results.is_hollow(peer) == hollow]
    best = max(peers, key=lambda peer: rate(results.of(peer, shape)) if results.of(peer, shape) else 0, default=None)
    if best is None or not results.of(best, shape):
        return ""
    ours, theirs = results.of(entry, shape), results.of(best, shape)
    times = rate(ours) / rate(theirs)
    by_round = [our.rate / their.rate for our, their in zip(ours, theirs, strict=True) if their.rate]
    return (
        f"| {entry.name} | {shape} | {best.name} | {times:.2f}x ({min(by_round):.2f}-{max(by_round):.2f}) "
        f"| {p99(ours):.1f} ms, {p99(theirs):.1f} ms |"
    )
