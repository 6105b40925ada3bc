"""Checks the flags, spec and data of `rawmodel train` before training starts, and makes a plan of them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from rawmodel.errors import SpecError, nearest
from rawmodel.features.kinds import Bag, Series
from rawmodel.features.profiling.dataset import DatasetProfile, TrainingData
from rawmodel.features.profiling.labels import Target, TaskName
from rawmodel.features.spec import Spec
from rawmodel.features.spec_file import read_spec_file
from rawmodel.readers.chunks import is_log_field
from rawmodel.readers.parts import find_parts
from rawmodel.training.checkpoint import Checkpoint, read_checkpoint
from rawmodel.training.run_log import RunLog
from rawmodel.training.settings import Settings, read_settings
from rawmodel.training.statistics.selection import has_statistics
from rawserve.signature.errors import InputError, show


@dataclass(frozen=True)
class Plan:
    """What to train. `validation_file` is a file to validate on, and `start` a checkpoint to go on from.

    With `force`, what would stop a run that goes on from it is only a warning.
    """

    dataset: DatasetProfile
    spec: Spec
    target: Target
    settings: Settings
    validation_file: DatasetProfile | None
    start: Checkpoint | None
    seed: int
    force: bool

    @property
    def ignored(self) -> list[str]:
        """The other columns, of this file and of those that the checkpoint learnt from. Clients may send them."""
        used = {*self.spec.kinds, self.target.label.column}
        names = dict.fromkeys([*(self.start.ignored if self.start else ()), *self.dataset.columns])
        return [name for name in names if name not in used and not is_log_field(name)]


class TrainFlags(NamedTuple):
    """The flags of `rawmodel train` that are not about the training data itself."""

    spec: Path | None
    init: Path | None
    validation: Sequence[Path]
    task: TaskName | None
    positive: str | None
    seed: int
    force: bool = False


def make_plan(data: TrainingData, flags: TrainFlags, log: RunLog) -> Plan:
    _check_flags(data, flags.validation)
    start = read_checkpoint(flags.init) if flags.init else None
    spec, settings = _read_spec(flags.spec, data, start.settings if start else Settings())
    if start:
        _check_start(start, spec, settings, data, flags)
        spec = start.features.spec
    dataset = DatasetProfile(replace(data, exclude=(), features=list(spec.kinds)) if spec else data)
    if start:
        target = start.target(dataset.label, data.name)
        log.warn(*dataset.label.check_against(target, data.name), *_column_warnings(start, dataset))
        log.progress(f"going on from {flags.init}")
    else:
        target = dataset.label.target(data.name, flags.task, flags.positive)
    if spec is None:
        inferred, notes = dataset.infer()
        log.note(*notes)
        spec = Spec.from_dict(inferred)
    elif not start and (unused := _other_columns(dataset, data, spec.kinds)):
        log.note(f"{flags.spec} does not list {unused}, so the model leaves those columns out")
    _check_pairs(settings, spec, flags.spec)
    log.warn(*dataset.warnings())
    if skipped := dataset.rows - sum(target.counts):
        log.report(f"skipped {skipped:,} row(s) with no label")
    validation_file = None
    if flags.validation:
        validation_file = DatasetProfile(
            replace(data, path=flags.validation, exclude=(), features=list(spec.kinds)), [data.weight]
        )
        log.warn(*validation_file.warnings(), *validation_file.label.check_against(target, validation_file.data.name))
        if data.weight and data.weight not in validation_file.columns:
            log.note(f"{validation_file.data.name} has no {show(data.weight)}, so each of its rows counts once")
    return Plan(dataset, spec, target, settings, validation_file, start, flags.seed, flags.force)


def _check_flags(data: TrainingData, validation: Sequence[Path]) -> None:
    for flag, column in (("--weight", data.weight), ("--split-by", data.split_by)):
        if column is not None and (not column or column == data.label):
            raise InputError(f"{show(column)} is {'the label' if column else 'no name'}; name another column", flag)
    if validation and data.split_by:
        raise InputError("--validation and --split-by both choose the validation rows; give one of them")
    if validation:
        trained_on = {part.resolve() for part in find_parts(data.path)}
        for part in find_parts(validation):
            if part.resolve() in trained_on:
                raise InputError("is in the training data too, so its score would be too good; move it", str(part))


def _read_spec(path: Path | None, data: TrainingData, base: Settings) -> tuple[Spec | None, Settings]:
    """A file with only `training` leaves the features to be inferred."""
    if path is None:
        return None, base
    try:
        document = read_spec_file(path)
        if isinstance(document, dict) and (stray := [key for key in document if key in Settings.__struct_fields__]):
            raise SpecError(f"{stray[0]} is a training setting; put it under the key training")
        if isinstance(document, dict) and document.keys() == {"training"}:
            return None, read_settings(document["training"], base)
        kinds = {
            name: kind for name, kind in Spec.from_dict(document, path.parent).kinds.items() if name not in data.exclude
        }
        for role, name in (("label", data.label), ("weight", data.weight)):
            if name in kinds:
                raise SpecError(f"the {role} {name!r} is listed as a feature; remove it")
        weights = {kind.weighted_by for kind in kinds.values()}
        for name, kind in kinds.items():
            if isinstance(kind, Bag | Series) and kind.pooling == "none" and name not in weights:
                raise SpecError(f"feature {name!r}: pooling none is for your own network, and train would ignore it")
        return Spec(kinds), read_settings(document.get("training"), base)
    except SpecError as error:
        raise SpecError(f"{path}: {error}") from None


def _check_pairs(settings: Settings, spec: Spec, path: Path | None) -> None:
    place, seen = f"{path}: training: pairs", set[frozenset[str]]()
    if settings.pairs and not settings.target_statistics:
        raise SpecError(f"{place} need target_statistics; turn those on, or give pairs: []")
    for pair in settings.pairs or ():
        for name in pair:
            if name not in spec.kinds:
                raise SpecError(f"{place}: {name!r} is not a feature; {nearest(name, spec.kinds)}")
            if not has_statistics(spec.kinds[name]):
                cause = f"{name!r} has the kind {spec.kinds[name].kind}"
                raise SpecError(f"{place}: {cause}; a pair takes ids, categories and numbers with codes")
        if len(set(pair)) < len(pair) or frozenset(pair) in seen:
            raise SpecError(f"{place}: {list(pair)} repeats a feature or a pair; remove it")
        seen.add(frozenset(pair))


def _check_start(
    start: Checkpoint, spec: Spec | None, settings: Settings, data: TrainingData, flags: TrainFlags
) -> None:
    """A daily job may repeat the flags of its first day, but the network cannot change."""
    target, kinds = start.network.task.target, start.features.spec.kinds
    label = target.label
    given = (
        spec.kinds if spec else {name: kind for name, kind in kinds.items() if name not in (*data.exclude, data.weight)}
    )
    if data.label != label.column:
        difference = f"predicts {show(label.column)}, not {show(data.label)}"
    elif flags.task not in (None, label.task):
        difference = f"has the task {label.task}"
    elif flags.positive is not None and (label.task != "binary" or target.read_values([flags.positive]) != [1]):
        difference = f"does not score the class {show(flags.positive)}"
    elif changed := [name for name in (*given, *kinds) if kinds.get(name) != given.get(name)]:
        difference = f"differs in the feature {show(changed[0])}"
    elif settings.hidden != start.settings.hidden:
        difference = f"has hidden: {list(start.settings.hidden)}"
    elif not settings.target_statistics and start.network.statistics:
        difference = "has target statistics"
    elif settings.pairs is not None and set(map(frozenset, settings.pairs)) != set(map(frozenset, start.pairs)):
        difference = f"was trained with pairs: {list(map(list, start.pairs))}"
    else:
        return
    raise InputError(f"{difference}; to change that, train without --init", str(flags.init))


def _column_warnings(checkpoint: Checkpoint, dataset: DatasetProfile) -> Iterator[str]:
    """Compares the columns with the checkpoint's. Sampled rows without their weights would teach wrong rates."""
    data, weight = dataset.data, checkpoint.weight
    if weight and not data.weight:
        if weight in dataset.columns:
            raise InputError(f"the checkpoint weighed its rows by {show(weight)}; give --weight again", data.name)
        yield f"the checkpoint weighed its rows by {show(weight)}, and these rows count once each"
    if new := _other_columns(dataset, data, checkpoint.ignored):
        yield f"the checkpoint lacks {new}; to learn from a new column, train without --init"


def _other_columns(dataset: DatasetProfile, data: TrainingData, known: Iterable[str]) -> str:
    """Lists the columns that could be features, and that neither `data` nor `known` names."""
    named = {*known, *data.named}
    return ", ".join(show(name) for name in dataset.columns if name not in named and data.may_be_feature(name))
