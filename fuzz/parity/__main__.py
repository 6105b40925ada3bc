"""Compare with release 1: python -m fuzz.parity PATH_OF_ITS_CHECKOUT [--cases 100000] [--record FILE]."""

import argparse
import json
import os
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from fuzz.parity import current
from fuzz.parity.cases import Case, make_case
from fuzz.parity.differences import intended
from fuzz.parity.outcomes import Outcome, outcome_of

_UNEXPLAINED = "unexplained"
_VALUES = re.compile(r'"(\\.|[^"\\])*"|\d+|;.*|^.*?(?= is not | does not )')
_LONGEST_RECORD = 700


def release_1_outcomes(checkout: Path, seeds: range) -> Iterator[Outcome]:
    command = [sys.executable, "-m", "fuzz.parity.release_1", str(seeds.start), str(seeds.stop)]
    path = os.pathsep.join([str(checkout.resolve() / "service"), str(Path(__file__).parents[2])])
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | {"PYTHONPATH": path}) as process:
        yield from map(json.loads, process.stdout or ())


def _kind(case: Case, outcome: Outcome) -> tuple[object, ...]:
    """A record keeps one case of each kind."""
    if "cause" in outcome:
        return case["protocol"], _VALUES.sub("", outcome["cause"])[:24]
    feature = case["features"][0]
    options = [option for option in ("tidy", "lower", "separator", "max_length", "weights") if option in feature]
    return case["protocol"], feature["kind"], *options[-1:]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m fuzz.parity", description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--cases", type=int, default=100_000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--record", type=Path, help="gets a sample of the cases that agree, a line each")
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.cases)
    counts: Counter[str] = Counter()
    records: dict[tuple[object, ...], str] = {}
    for seed, old in zip(seeds, release_1_outcomes(arguments.checkout, seeds), strict=True):
        case = make_case(seed)
        new = outcome_of(case, current.read)
        agrees = old == new and new["status"] != 500
        verdict = f"the same {old['status']}" if agrees else intended(case, old, new) or _UNEXPLAINED
        counts[verdict] += 1
        if verdict == _UNEXPLAINED:
            print(json.dumps({"seed": seed, **case, "release_1": old, "now": new}), flush=True)
        elif (
            agrees
            and (old.get("cause") or old["values"] > sum(old["missing"]))
            and len(line := json.dumps({**case, "release_1": old})) <= _LONGEST_RECORD
        ):
            records.setdefault(_kind(case, old), line)
    if arguments.record:
        arguments.record.write_text("".join(line + "\n" for line in sorted(records.values())))
    for verdict, count in counts.most_common():
        print(f"{count:8} {verdict}")
    return int(_UNEXPLAINED in counts)


if __name__ == "__main__":
    sys.exit(main())
