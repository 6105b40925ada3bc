"""Interleaved rounds, and the Markdown tables that they fill."""

import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from statistics import median
from typing import Any

Rate = Callable[[float], float]
"""Works for about so many seconds, and returns the calls a second."""


@dataclass(frozen=True)
class Rounds:
    count: int
    seconds: float

    def compare(self, rates: Mapping[str, Rate]) -> dict[str, str]:
        """The first one's rate, and each other's as a multiple of it in the same round, since a host's speed drifts."""
        rounds = [[rate(self.seconds) for rate in rates.values()] for _ in range(self.count)]
        ratios = [f"{median(each[at] / each[0] for each in rounds):.2f}" for at in range(1, len(rates))]
        return dict(zip(rates, [figure(median(each[0] for each in rounds)), *ratios], strict=True))


def calling(function: Callable[[Any], object], arguments: Sequence[Any]) -> Rate:
    turns = cycle(arguments)

    def rate(seconds: float) -> float:
        began, count = time.perf_counter(), 0
        while (spent := time.perf_counter() - began) < seconds:
            function(next(turns))
            count += 1
        return count / spent

    return rate


def seconds_of(function: Callable[..., object], *arguments: Any, **keywords: Any) -> float:
    began = time.perf_counter()
    function(*arguments, **keywords)
    return time.perf_counter() - began


def figure(value: float) -> str:
    """To three significant digits."""
    return f"{float(f'{value:.3g}'):,g}"


@dataclass
class Table:
    """Each line is also printed as it comes, to standard error."""

    caption: str
    lines: list[Mapping[str, str]] = field(default_factory=list)

    def add(self, line: Mapping[str, str]) -> None:
        print("; ".join(f"{name}: {cell}" for name, cell in line.items()), file=sys.stderr, flush=True)
        self.lines.append(line)

    def __str__(self) -> str:
        names = list(dict.fromkeys(name for line in self.lines for name in line))
        cells: list[Iterable[str]] = [names, ["---"] * len(names)]
        cells += ([line.get(name, "") for name in names] for line in self.lines)
        return f"{self.caption}\n\n" + "".join(f"| {' | '.join(each)} |\n" for each in cells)
