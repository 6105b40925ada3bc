"""From what `rawmodel train` was given to a plan, with every mistake refused before training starts."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rawmodel.errors import SpecError
from rawmodel.features.kinds import Bag, Series
from rawmodel.features.profiling.labels import TaskName
from rawmodel.features.profiling.survey import Survey, TrainingData
from rawmodel.features.spec import Spec
from rawmodel.features.spec_file import read_spec_file
from rawmodel.readers.parts import find_parts
from rawmodel.training.checkpoint import Checkpoint, read_checkpoint
from rawmodel.training.journal import Journal
from rawmodel.training.settings import Settings, read_settings
from rawmodel.training.trainer import Plan
from rawserve.signature.errors import InputError, show


class Choices(NamedTuple):
    """The flags that are not about the training data itself."""

    spec: Path | None
    init: Path | None
    validation: Sequence[Path]
    task: TaskName | None
    positive: str | None
    seed: int


def make_plan(data: TrainingData, choices: Choices, journal: Journal) -> Plan:
    _check_flags(data, choices.validation)
    start = read_checkpoint(choices.init) if choices.init else None
    spec, settings = _read_spec(choices.spec, data, start.settings if start else Settings())
    if start:
        _check_start(start, spec, settings, data, choices)
        spec = start.features.spec
    survey = Survey(replace(data, exclude=(), features=list(spec.kinds)) if spec else data)
    if start:
        target = start.target(survey.label, data.name)
    else:
        target = survey.label.target(data.name, choices.task, choices.positive)
    if spec is None:
        inferred, notes = survey.infer()
        journal.note(*notes)
        spec = Spec.from_dict(inferred)
    journal.warn(*survey.warnings())
    apart = None
    if choices.validation:
        apart = Survey(replace(data, path=choices.validation, exclude=(), features=list(spec.kinds)), [data.weight])
        journal.warn(*apart.warnings())
        if data.weight and data.weight not in apart.columns:
            journal.note(f"{apart.data.name} has no {show(data.weight)}, so each of its rows counts once")
    return Plan(survey, spec, target, settings, apart, start, choices.seed)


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


def _check_start(
    start: Checkpoint, spec: Spec | None, settings: Settings, data: TrainingData, choices: Choices
) -> None:
    """A daily job may repeat the flags of its first day, but the network cannot change."""
    target, kinds = start.network.task.target, start.features.spec.kinds
    label = target.label
    given = (
        spec.kinds if spec else {name: kind for name, kind in kinds.items() if name not in (*data.exclude, data.weight)}
    )
    if data.label != label.column:
        difference = f"predicts {show(label.column)}, not {show(data.label)}"
    elif choices.task not in (None, label.task):
        difference = f"has the task {label.task}"
    elif choices.positive is not None and (label.task != "binary" or target.read_values([choices.positive]) != [1]):
        difference = f"does not score the class {show(choices.positive)}"
    elif changed := [name for name in (*kinds, *given) if kinds.get(name) != given.get(name)]:
        difference = f"differs in the feature {show(changed[0])}"
    elif settings.hidden != start.settings.hidden:
        difference = f"has hidden: {list(start.settings.hidden)}"
    else:
        return
    raise InputError(f"{difference}; to change that, train without --init", str(choices.init))
