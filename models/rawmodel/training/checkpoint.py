"""What a later run needs to go on from this one, as one zip file with no pickle.

It has the members of saved features (`features/archive.py`), and `checkpoint.json`. That holds the format, the label,
the training settings, the ignored and weight columns, each feature's share of missing values, the latest time that
it has learnt, and the name of each parameter's .npy member. Format 2 adds `statistics`: the crosses and outcomes
of the target statistics, and the members with their keys, sums and sketch of the rows. A network that has none is
written in format 1.
"""

import zipfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import torch

from rawmodel.drafts import atomic_write, writing
from rawmodel.errors import SpecError
from rawmodel.features import archive as stored
from rawmodel.features.profiling.labels import LabelProfile, Target
from rawmodel.features.spec import Features
from rawmodel.training.network import Network
from rawmodel.training.settings import Settings
from rawmodel.training.splitting.labelled import Moment
from rawmodel.training.statistics.counts import Counts, Cross, Outcomes
from rawmodel.training.statistics.selection import has_statistics
from rawmodel.training.statistics.sketch import RowSketch
from rawmodel.training.tasks import task_for
from rawserve.artifact.manifest import Label
from rawserve.signature.errors import InputError, show

FORMAT = 2
_HEADER = "checkpoint.json"


class _Statistics(msgspec.Struct):
    """`Counts`, with the names of members in place of its arrays."""

    crosses: tuple[Cross, ...]
    outcomes: Outcomes
    keys: str
    sums: str
    sketch: tuple[str, str]


class _Header(msgspec.Struct):
    """The content of `checkpoint.json`.

    `mean`, `deviation` and `skewed` say how a regression's output is scaled.
    """

    format: int
    label: Label
    mean: float
    deviation: float
    skewed: bool
    training: Settings
    parameters: dict[str, str]
    ignored: list[str] = []
    weight: str | None = None
    missing_rates: dict[str, float] = {}
    latest: Moment | None = None
    statistics: _Statistics | None = None


class Checkpoint(NamedTuple):
    """A trained network, and how it was trained.

    `ignored` are the columns that were no features, and `weight` is the one that `--weight` named. `missing_rates`
    are the shares of the training rows that lacked each feature; older checkpoints have none. `latest` is the time
    of the last row that a run with `--split-by` has taught it.
    """

    network: Network
    settings: Settings
    ignored: list[str]
    weight: str | None
    missing_rates: dict[str, float]
    latest: Moment | None

    @property
    def features(self) -> Features:
        return self.network.encoder.features

    @property
    def counts(self) -> Counts | None:
        return self.network.statistics.counts if self.network.statistics else None

    @property
    def pairs(self) -> list[Cross]:
        return [cross for cross in self.counts.crosses if len(cross) > 1] if self.counts else []

    def target(self, labels: LabelProfile, origin: str) -> Target:
        """The target of new rows, whose classes keep their numbers, and whose values keep their scale."""
        known = self.network.task.target
        label = known.label
        found = labels.target(origin, "regression" if label.task == "regression" else "multiclass", None)
        if label.task == "regression":
            return replace(known, counts=found.counts)
        counts = [0] * len(label.classes)
        for name, number, rows in zip(
            found.label.classes, known.read_values(found.label.classes), found.counts, strict=True
        ):
            if number is None:
                cause = f"has the class {show(name)}, which the checkpoint lacks; correct it, or train without --init"
                raise InputError(cause, f"{origin}, column {label.column}")
            counts[int(number)] = rows
        return replace(known, counts=tuple(counts))


def write_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    features, target = checkpoint.features, checkpoint.network.task.target
    with atomic_write(path, SpecError) as draft, writing(path, SpecError), zipfile.ZipFile(draft, "w") as archive:
        stored.write_members(features.contents(), archive)
        named = checkpoint.network.named_parameters()
        members = {name: stored.write_array(each.detach().numpy(), archive) for name, each in named}
        columns = checkpoint.ignored, checkpoint.weight, checkpoint.missing_rates, checkpoint.latest
        header = _Header(
            1, target.label, target.mean, target.deviation, target.skewed, checkpoint.settings, members, *columns
        )
        if counts := checkpoint.counts:
            keys, sums, hashes, rows = (
                stored.write_array(each, archive) for each in (counts.keys, counts.sums, *counts.sketch)
            )
            header.format, header.statistics = (
                FORMAT,
                _Statistics(counts.crosses, counts.outcomes, keys, sums, (hashes, rows)),
            )
        archive.writestr(zipfile.ZipInfo(_HEADER), msgspec.json.encode(header))


def read_checkpoint(path: Path) -> Checkpoint:
    if path.suffix == ".onnx" and not zipfile.is_zipfile(path):
        raise InputError("is a model; --init takes the file that --checkpoint wrote", str(path))
    return stored.read_stored(path, _read, "`rawmodel train --checkpoint`")


def _read_counts(entry: _Statistics, features: Features, archive: zipfile.ZipFile) -> Counts:
    keys, sums, hashes, rows = (stored.read_array(name, archive) for name in (entry.keys, entry.sums, *entry.sketch))
    if keys.dtype != np.int64 or sums.shape != (len(keys), 1 + len(entry.outcomes.means)):
        raise ValueError(f"the target statistics have {list(keys.shape)} keys, and {list(sums.shape)} sums")
    if not all(has_statistics(features.spec.kinds[name]) for cross in entry.crosses for name in cross):
        raise ValueError("the target statistics name a feature that can have none")
    return Counts(entry.crosses, entry.outcomes, keys, sums, RowSketch(hashes, rows))


def _read(archive: zipfile.ZipFile) -> Checkpoint:
    header = stored.read_header(archive, _HEADER, _Header, FORMAT)
    features = Features.from_contents(stored.read_members(archive))
    classes = max(len(header.label.classes), 1)
    target = Target(header.label, (0,) * classes, header.mean, header.deviation, header.skewed)
    task = task_for(target, torch.full([classes], 1 / classes))  # Its prior only fills a bias, which is then loaded.
    counts = _read_counts(header.statistics, features, archive) if header.statistics else None
    network = Network(features, task, header.training.hidden, counts)
    for name, parameter in network.named_parameters():
        saved = torch.from_numpy(stored.read_array(header.parameters[name], archive))
        if (saved.shape, saved.dtype) != (parameter.shape, parameter.dtype):
            raise ValueError(f"{name} is {list(saved.shape)}, not {list(parameter.shape)}")
        parameter.data = saved
    return Checkpoint(
        network.eval(), header.training, header.ignored, header.weight, header.missing_rates, header.latest
    )
