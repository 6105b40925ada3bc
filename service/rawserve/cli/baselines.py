"""What `rawserve inspect` says of a baseline, and of how a new file's scores lie against an old one's."""

from collections.abc import Iterator
from typing import TypedDict

from rawserve.artifact.compatibility import breaking_changes
from rawserve.artifact.drift import OUTPUT_PREFIX, baseline_of, bin_shares, bin_titles, stability_index
from rawserve.artifact.manifest import Baseline, Distribution, Manifest
from rawserve.signature.errors import show


class ScoreShift(TypedDict):
    """How one output has moved. `old` and `new` are its 10th, 50th and 90th percentiles."""

    output: str
    psi: float
    old: list[float]
    new: list[float]


def baseline_cells(baseline: Baseline) -> Iterator[list[str]]:
    """A table's rows: each distribution's name, then its bins and their shares."""
    for name, distribution in baseline.distributions.items():
        bins = [*zip(bin_titles(distribution.edges), distribution.shares, strict=True)]
        listed = ", ".join(f"{title}: {share:.0%}" for title, share in bins if share)
        yield [name, listed + f"; missing in {distribution.missing:.1%} of the rows" * bool(distribution.missing)]


def score_shifts(old: Manifest, new: Manifest) -> list[ScoreShift]:
    """Outputs are paired by name, but a reply does not name a model's only output.

    One that is gone, or has another meaning, is not compared.
    """
    changed = {change.name for change in breaking_changes(old, new)}
    before = {name: each for name, each in _scores(old).items() if OUTPUT_PREFIX + name not in changed}
    after = _scores(new)
    if len(old.outputs) == len(new.outputs) == 1:
        before = dict(zip(after, before.values(), strict=False))
    return [
        ScoreShift(
            output=name,
            psi=stability_index(*(bin_shares(each.percentiles, was.edges) for each in (now, was))),
            old=_landmarks(was),
            new=_landmarks(now),
        )
        for name, now in after.items()
        if (was := before.get(name))
    ]


def describe_shift(shift: ScoreShift) -> str:
    old, new = (" / ".join(f"{value:.3g}" for value in each) for each in (shift["old"], shift["new"]))
    name = show(OUTPUT_PREFIX + shift["output"])
    return f"{name} has PSI {shift['psi']:.2f}; its 10th, 50th and 90th percentiles go from {old} to {new}"


def _scores(manifest: Manifest) -> dict[str, Distribution]:
    found = baseline_of(manifest).distributions
    return {name.removeprefix(OUTPUT_PREFIX): each for name, each in found.items() if each.percentiles}


def _landmarks(distribution: Distribution) -> list[float]:
    return [distribution.percentiles[len(distribution.percentiles) * tenth // 10] for tenth in (1, 5, 9)]
