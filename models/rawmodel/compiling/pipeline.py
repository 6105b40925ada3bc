"""Running the passes in turn, each from one file to the next. The last is kept only if every one agreed."""

import gc
import math
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import msgspec

from rawmodel.compiling.catalogue import CataloguePass
from rawmodel.compiling.check import AGREEMENT, TIMED_ROWS, Check
from rawmodel.compiling.context import ContextPass
from rawmodel.compiling.draft import Draft
from rawmodel.compiling.items import Items, check_weights
from rawmodel.compiling.network import NetworkPass
from rawmodel.compiling.proof import DEFAULT_TOLERANCE, LabelledRows, Proof
from rawmodel.compiling.standalone.writing import write_standalone
from rawmodel.compiling.tables import TABLE_TYPES, TablesPass
from rawmodel.drafts import writing_temporary
from rawmodel.errors import ExportError, SpecError, nearest
from rawmodel.graph.baseline import RowSample, with_baseline
from rawmodel.graph.saving import replace_manifest, replacing_model, save
from rawmodel.readers.cleaning import chunks_with, clean_chunk
from rawmodel.readers.dialect import USUAL_DIALECT, Dialect
from rawmodel.scoring.scorecard import Scorecard
from rawserve._core import Columns
from rawserve.artifact.devices import choose_device
from rawserve.artifact.errors import ModelError
from rawserve.artifact.independence import find_dependence
from rawserve.artifact.manifest import COMPILED_FORMAT, FORMAT, Manifest
from rawserve.artifact.model import Model


class Pass(Protocol):
    """One change to a graph. To add one, write it, and list it in `_exact_passes` or `_lossy_passes`."""

    name: str

    def apply(self, draft: Draft, samples: Sequence[Columns]) -> list[str]:
        """Edits the draft, and returns what the user should know. `samples` are rows that the graph takes."""


@dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments of `rawmodel.compile`, and how its text files are written."""

    context: Sequence[str] = ()
    catalogue: Any = None
    key: str | None = None
    tables: str | None = None
    network: str | None = None
    standalone: bool = False
    check: Any = None
    tolerance: float | None = None
    dialect: Dialect = USUAL_DIALECT

    @property
    def ask_for_passes(self) -> bool:
        given = (self.catalogue, self.key, self.tables, self.network, self.tolerance)
        return bool(self.context) or any(each is not None for each in given)


def compile_file(path: Path, out: Path, options: Options, say: Callable[[str], None]) -> None:
    if options.standalone:
        others = replace(options, standalone=False)
        earlier = partial(compile_file, options=others, say=say) if options.ask_for_passes else None
        write_standalone(path, out, earlier, options.check, options.dialect, say)
        return
    source = _open(path)
    _check_options(source, options)
    with ExitStack() as stack:
        items = None
        if options.key is not None:
            with writing_temporary("the catalogue's rows", ExportError):
                spool = stack.enter_context(tempfile.TemporaryFile())
            items = Items(options.catalogue, options.key, source.manifest.features, options.dialect, spool)
            _check_overlap(items, options.context)
        check, rough = (Check(source, options.context, items, most) for most in (AGREEMENT, math.inf))
        exact, lossy = list(_exact_passes(options, items)), list(_lossy_passes(options))
        final = stack.enter_context(replacing_model(out))
        # Beside the result, since the system's temporary folder may be too small for a model.
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=final.parent)))
        targets = {each: scratch / each.name for each in (*exact, *lossy)} | {(lossy or exact)[-1]: final}
        files = _Files(source, targets, out, say)

        for each in exact:
            files.apply(each, check.samples(files.model), check, lambda _, most: f"they differ by {most:.1e} at most")
        sample = RowSample(files.model.signature)
        chunks = _check_rows(files.model, options, sample) if options.check is not None else ()
        if lossy:
            chunks = list(chunks)
        if exact and options.check is not None:
            rows, difference = check.on_rows(files.model, (chunk.columns for chunk in chunks))
            say(f"check: {rows:,} rows differ by {difference:.1e} at most")
        leeway = _lose_precision(files, lossy, list(chunks), rough, options) if lossy else 0
        stock = _open(final, kernels=False)
        (rough if lossy else check).on_made_up_rows(stock)
        probed = msgspec.structs.replace(files.manifest, probe=check.probe(stock, leeway))
        replace_manifest(final, files.manifest, with_baseline(probed, stock, sample))


class _Files:
    """Takes a model through passes, each of which writes the file that `targets` names. `model` is the latest."""

    def __init__(self, source: Model, targets: Mapping[Pass, Path], out: Path, say: Callable[[str], None]) -> None:
        self.model, self.manifest, self.say = source, source.manifest, say
        self._targets, self._out = targets, out

    def apply(self, each: Pass, samples: list[Columns], check: Check, effect: Callable[[Model, float], str]) -> None:
        """`effect` puts in words what it did to the answers, given the largest difference on made-up rows."""
        target, size, before = self._targets[each], _megabytes(self.model), check.seconds(self.model)
        try:
            self.manifest, lines = _apply(each, self.model, samples, target, self._out)
            self.model = _open(target)
            words, after = effect(self.model, check.on_made_up_rows(self.model)), check.seconds(self.model)
        except ModelError as error:
            raise ExportError(f"--{each.name} gives a graph that does not run: {_cause(error, target)}") from None
        self.say(
            f"{each.name}: {size:,.2f} -> {_megabytes(self.model):,.2f} MB; {TIMED_ROWS} rows take "
            f"{before * 1e3:.2f} -> {after * 1e3:.2f} ms; {words}"
        )
        for line in lines:
            self.say(f"  {line}")


def _exact_passes(options: Options, items: Items | None) -> Iterator[Pass]:
    """The catalogue comes last, so that only one large file is written."""
    if options.context:
        yield ContextPass(options.context)
    if items is not None:
        yield CataloguePass(items)


def _lossy_passes(options: Options) -> Iterator[Pass]:
    """The network comes last, so that it is calibrated on what it will get."""
    if options.tables:
        yield TablesPass(options.tables)
    if options.network:
        yield NetworkPass()


def _lose_precision(
    files: _Files, passes: list[Pass], rows: list[LabelledRows], rough: Check, options: Options
) -> float:
    """Returns how far another processor's answers may be. In an int8 network, its rounding can move a whole step."""
    proof = Proof(files.model, rows, calibrates=bool(options.network))
    for each in passes:
        files.apply(each, proof.calibration, rough, partial(_error_words, proof, each.name))
    for line in proof.report():
        files.say(line)
    proof.require(DEFAULT_TOLERANCE if options.tolerance is None else options.tolerance)
    return proof.largest_difference() if options.network else 0


def _error_words(proof: Proof, name: str, model: Model, difference: float) -> str:
    return f"its error is {proof.measure(name, model):.3g}"


def _check_rows(model: Model, options: Options, sample: RowSample) -> Iterable[LabelledRows]:
    scorecard = model.manifest.label and Scorecard(model.manifest.label)
    label = [scorecard.label.column] if scorecard else []
    for chunk in chunks_with(options.check, list(model.signature.positions), options.dialect, label):
        labels = scorecard.labels_of(chunk) if scorecard and label[0] in chunk.names else [None] * len(chunk)
        sample.add(columns := clean_chunk(chunk, model.signature))
        yield LabelledRows(columns, labels)


def _apply(each: Pass, model: Model, samples: list[Columns], target: Path, out: Path) -> tuple[Manifest, list[str]]:
    """The model's own manifest has what was read from its graph at load, which may not show in the new one."""
    draft = Draft(model.path.resolve(), model.manifest)
    lines = each.apply(draft, samples)
    return save(draft.model, draft.finish(), target, out), lines


def _open(path: Path, kernels: bool = True) -> Model:
    gc.collect()  # A graph's nodes and values hold each other, and with them the last pass's tables.
    return Model(path, choose_device("cpu"), 1, kernels, map_data=True)


def _cause(error: ModelError, path: Path) -> str:
    return str(error).removeprefix(f"{path}: ")


def _megabytes(model: Model) -> float:
    return (model.path.stat().st_size + (model.manifest.data.size if model.manifest.data else 0)) / 1e6


def _check_options(source: Model, options: Options) -> None:
    manifest, context = source.manifest, options.context
    if not source.has_manifest:
        raise SpecError(f"{source.path} is a plain ONNX file; give it features with `rawmodel wrap` first")
    if manifest.format == COMPILED_FORMAT:
        raise SpecError(f"{source.path} is compiled already; compile the file that it came from, with all the options")
    if manifest.format < FORMAT:
        raise SpecError(f"{source.path} has format {manifest.format}; export or wrap the model again")
    if (options.catalogue is None) != (options.key is None):
        raise SpecError("a catalogue and a key go together: a file of items, and its column that requests will send")
    if not options.ask_for_passes:
        raise SpecError("there is nothing to do; give a context, a catalogue, or a type for the tables or the network")
    _check_precision(source, options)
    for name in context:
        if name not in source.signature.positions:
            raise SpecError(
                f"the context names {name!r}, which is no feature; {nearest(name, source.signature.positions)}"
            )
    if len(set(context)) < len(context):
        raise SpecError(f"the context names {next(name for name in context if context.count(name) > 1)!r} twice")
    check_weights(manifest.features, set(context), "the context")


def _check_precision(source: Model, options: Options) -> None:
    for name, given, choices in (("tables", options.tables, TABLE_TYPES), ("network", options.network, ("int8",))):
        if given is not None and given not in choices:
            raise SpecError(f"{name} is {given!r}; it must be {' or '.join(choices)}")
        if given is not None and options.check is None:
            raise SpecError(f"--{name} loses precision, so give --check with rows of your own to measure that on")
    if options.tolerance is not None and not (options.tables or options.network):
        raise SpecError("a tolerance is for --tables and --network; the other options must agree to 1e-5")
    if options.tolerance is not None and not options.tolerance > 0:
        raise SpecError(f"the tolerance is {options.tolerance:g}; it must be more than 0")
    if options.network and (cause := find_dependence(source)):
        raise SpecError(f"--network needs a model whose rows are independent, but {cause}")


def _check_overlap(items: Items, context: Sequence[str]) -> None:
    for name in context:
        if name in items.signature.positions or name == items.key.name:
            raise SpecError(f"{name!r} is in both the context and the catalogue; leave it out of one")
