"""Two workers behind nginx, through floods, stalled clients, lost workers, a full disk, reloads and rollouts."""

import shutil
import sys
from collections import Counter

import typer

from loadtest.processes import unwind_on_sigterm
from loadtest.soak.run import LEVEL_MB, soak


def main(seconds: float = 1800, seed: int = 0, max_wait_ms: float = 0) -> None:
    if not shutil.which("nginx"):
        sys.exit("this needs nginx: apt-get install nginx-light")
    unwind_on_sigterm()
    result = soak(seconds, seed, max_wait_ms)
    answered = sorted(probe.ended - probe.started for probe in result.probes if probe.status)
    versions = set().union(*(ledger.versions for ledger in result.ledgers))
    lines = {
        "Wrong answers": len(result.wrong),
        "Requests": _listing(result.total(lambda ledger: ledger.sent)),
        "Refused with 503": _listing(result.total(lambda ledger: ledger.refused)),
        "Lost with a killed worker": len(result.lost) - len(result.failed),
        "Failed otherwise": len(result.failed),
        "Rows checked": f"{sum(ledger.rows_checked for ledger in result.ledgers):,}, from {len(versions)} versions",
        "Lines of the prediction log checked": f"{result.logged_lines:,}",
        "Probes and scrapes": f"{len(result.probes):,}, of which {len(result.probes) - len(answered)} were cut off",
        "Their time: median, longest": f"{answered[len(answered) // 2]:.3f} s, {answered[-1]:.3f} s",
        "Changes and mishaps": _listing(result.changes),
        "Loads that the server counted": _listing(Counter(result.loads)),
        "The lasting worker's memory by quarter, median MB": " / ".join(f"{mb:.1f}" for mb in result.quarters_mb),
    }
    print(f"| Soak of {seconds:g} s, seed {seed} | |\n|---|---|")
    for name, value in lines.items():
        print(f"| {name} | {value} |")
    faults = [*result.wrong[:10], *map(repr, [*result.failed[:10], *result.failed_probes[:10]]), *result.stuck]
    if result.quarters_mb[3] - result.quarters_mb[1] > LEVEL_MB:
        faults.append(f"memory rose by more than {LEVEL_MB} MB from the second quarter to the last")
    if faults:
        sys.exit("\n".join([*faults, "The server's log ends:", result.log[-3000:]]))


def _listing(counts: Counter[str]) -> str:
    return f"{counts.total():,}: " + ", ".join(f"{name} {count:,}" for name, count in counts.most_common())


if __name__ == "__main__":
    typer.run(main)
