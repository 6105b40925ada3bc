"""From a `.cbm` file to a plain graph and a wrap spec, which are then wrapped and checked as any others are."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx_ir as ir

from rawmodel.drafts import writing_temporary
from rawmodel.errors import ExportError, MismatchError, SpecError, nearest
from rawmodel.wrapping.assembly import wrap_file
from rawmodel.wrapping.catboost.cbm import DAMAGE_ERRORS, read_cbm
from rawmodel.wrapping.catboost.checked_rows import boolean_kinds, with_named_rows
from rawmodel.wrapping.catboost.messages import describe, mismatch_hints, spelling_warnings
from rawmodel.wrapping.catboost.model import CatBoostModel
from rawmodel.wrapping.catboost.outputs import add_outputs, loss_of
from rawmodel.wrapping.catboost.spellings import HASHING, Spelling, find_spellings
from rawmodel.wrapping.catboost.splits import split_bits
from rawmodel.wrapping.catboost.trees import raw_scores
from rawmodel.wrapping.check import Check
from rawmodel.wrapping.kinds import AnyKind, Category, Number, OneKey, OneNumber
from rawmodel.wrapping.spec import Part, WrapSpec
from rawserve.artifact.rewriting.builder import OPSET, Builder

_IR_VERSION = 9


def wrap_catboost(
    path: Path,
    given: WrapSpec | None,
    out: Path,
    check: Check | None,
    warn: Callable[[str], None],
    title: str = "",
    estimator: str = "",
) -> list[str]:
    """As `wrap_file`. A `given` spec adds options to the features that it names, and may choose the outputs.

    `estimator` is the kind of Python object that saved the file, which the file does not record.
    """
    title, given = title or str(path), given or WrapSpec({})
    with _naming(title):
        model = read_cbm(path)
    check = check and with_named_rows(check, model)
    booleans = boolean_kinds(check, model) if check else {}
    with _naming(title):
        spellings = find_spellings(model)
        spec = _spec(model, spellings, replace(given, kinds=booleans | given.kinds))
        graph = _graph(model, spellings, spec, estimator)
    for warning in spelling_warnings(model, spellings, given):
        warn(warning)
    if not estimator and "UserDefined" in loss_of(model.metadata):
        warn(
            f"{title} was trained with a loss of your own, so the file gives its raw scores; "
            "for a label and probabilities, load it as a CatBoostClassifier and give that to rawmodel.wrap"
        )
    with tempfile.TemporaryDirectory() as folder:
        with writing_temporary("the model", ExportError):
            ir.save(graph, plain := Path(folder, "model.onnx"))
        try:
            lines = wrap_file(plain, lambda _: spec, out, check, warn, title)
        except MismatchError as error:
            raise MismatchError("\n".join([str(error), *mismatch_hints(model, spellings, spec)])) from None
    # A hashed feature's line tells of buckets and rows, which mean nothing to CatBoost's users.
    own = {each.name: describe(each.name, spec) for each in model.categories.values()}
    return [own.get(line.rpartition(": category, ")[0], line) for line in lines]


@contextmanager
def _naming(title: str) -> Iterator[None]:
    try:
        yield
    except (ExportError, SpecError) as error:
        raise type(error)(f"{title}: {error}") from None
    except DAMAGE_ERRORS as error:
        raise ExportError(f"{title}: it is damaged, or only part of a CatBoost model; save it again") from error


def _spec(model: CatBoostModel, spellings: Mapping[int, Spelling], given: WrapSpec) -> WrapSpec:
    names = model.names
    if len(set(names)) < len(names):
        raise ExportError(f"two of its features are called {next(each for each in names if names.count(each) > 1)!r}")
    if given.inputs:
        raise SpecError("a CatBoost model knows its own inputs; leave them out of the spec")
    sources = {kind.source: given.kinds[kind.source] for kind in given.kinds.values() if kind.source}
    for name in given.kinds:
        if name not in names and name not in sources:
            raise SpecError(f"it has no feature {name!r}; {nearest(name, names)}")
    kinds = {each.name: _number(each.name, given) for each in model.numbers.values()}
    kinds |= {each.name: _category(each.name, spellings[at], given) for at, each in model.categories.items()}
    inputs = {f"feature_{at}": (Part(name),) for at, name in enumerate(names)}
    return WrapSpec(sources | {name: kinds[name] for name in names}, dict(inputs), outputs=given.outputs)


def _number(name: str, given: WrapSpec) -> AnyKind:
    kind = given.kinds.get(name, Number())
    if not (isinstance(kind, OneNumber) or (isinstance(kind, OneKey) and kind.has_rows)):
        raise SpecError(
            f"feature {name!r}: the model has it as a number, so it must be a number, a datetime, "
            "or a category or id with a vocabulary or buckets"
        )
    return kind


def _category(name: str, spelling: Spelling, given: WrapSpec) -> AnyKind:
    kind = given.kinds.get(name)
    if kind is not None and (not isinstance(kind, Category) or kind.has_rows):
        raise SpecError(f"feature {name!r}: the model hashes it, so it must be a category with no vocabulary or hash")
    if len(given.sharing(name) if kind else ()) > 1:
        raise SpecError(f"feature {name!r}: the model hashes it, so it can neither have a source nor be one")
    options: dict[str, Any] = {"default": spelling.gap} | ({} if kind is None else kind.given())
    return Category(**options, hash=HASHING.function, buckets=HASHING.buckets)


def _graph(model: CatBoostModel, spellings: Mapping[int, Spelling], spec: WrapSpec, estimator: str) -> ir.Model:
    if not model.trees or not (model.thresholds or model.matches or model.statistics):
        raise ExportError("it has no splits, so every row would get the same answer")
    hashed = {each.name for each in model.categories.values()}
    inputs = {
        part.feature: ir.val(name, ir.DataType.INT64 if part.feature in hashed else ir.DataType.FLOAT, [None])
        for name, (part,) in spec.inputs.items()
    }
    op = Builder(ir.Graph(list(inputs.values()), [], nodes=[], opset_imports={"": OPSET}, name="catboost"))
    raw = raw_scores(op, model, split_bits(op, model, inputs, spellings))
    add_outputs(op, raw, len(model.bias), model.metadata, estimator)
    return ir.Model(op.graph, ir_version=_IR_VERSION)
