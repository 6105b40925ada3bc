"""Running the passes in turn, each from one file to the next. The last is kept only if every one agreed."""

import gc
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import msgspec

from rawmodel.compiling.catalogue import CataloguePass
from rawmodel.compiling.check import TIMED_ROWS, Check
from rawmodel.compiling.context import ContextPass
from rawmodel.compiling.draft import Draft
from rawmodel.compiling.items import Items, check_weights
from rawmodel.compiling.standalone.writing import write_standalone
from rawmodel.drafts import writing_temporary
from rawmodel.errors import ExportError, SpecError, nearest
from rawmodel.graph.saving import replace_manifest, replacing_model, save
from rawmodel.readers.cleaning import chunks_with, clean_chunk
from rawmodel.readers.dialect import USUAL_DIALECT, Dialect
from rawserve._core import Columns
from rawserve.artifact.devices import choose_device
from rawserve.artifact.errors import ModelError
from rawserve.artifact.manifest import COMPILED_FORMAT, FORMAT, Manifest
from rawserve.artifact.model import Model


class Pass(Protocol):
    """One change to a graph that leaves its answers as they are. To add one, write it and list it in `_passes`."""

    name: str

    def apply(self, draft: Draft, samples: Sequence[Columns]) -> list[str]:
        """Edits the draft, and returns what the user should know. `samples` are rows that the graph takes."""


@dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments of `rawmodel.compile`, and how its text files are written."""

    context: Sequence[str] = ()
    catalogue: Any = None
    key: str | None = None
    standalone: bool = False
    check: Any = None
    dialect: Dialect = USUAL_DIALECT


def compile_file(path: Path, out: Path, options: Options, say: Callable[[str], None]) -> None:
    if options.standalone:
        others = replace(options, standalone=False)
        has_passes = others.catalogue is not None or others.key is not None or any(_passes(others, None))
        earlier = partial(compile_file, options=others, say=say) if has_passes else None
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
        check, passes = Check(source, options.context, items), list(_passes(options, items))
        final = stack.enter_context(replacing_model(out))
        # Beside the result, since the system's temporary folder may be too small for a model.
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=final.parent)))
        model, seconds = source, check.seconds(source)
        for each in passes:
            target, size, before = final if each is passes[-1] else scratch / each.name, _megabytes(model), seconds
            try:
                manifest, lines = _apply(each, model, check.samples(model), target, out)
                model = _open(target)
                difference, seconds = check.on_made_up_rows(model), check.seconds(model)
            except ModelError as error:
                raise ExportError(f"--{each.name} gives a graph that does not run: {_cause(error, target)}") from None
            say(
                f"{each.name}: {size:,.2f} -> {_megabytes(model):,.2f} MB; {TIMED_ROWS} rows take "
                f"{before * 1e3:.2f} -> {seconds * 1e3:.2f} ms; they differ by {difference:.1e} at most"
            )
            for line in lines:
                say(f"  {line}")
        if options.check is not None:
            chunks = chunks_with(options.check, list(model.signature.positions), options.dialect)
            rows, difference = check.on_rows(model, (clean_chunk(chunk, model.signature) for chunk in chunks))
            say(f"check: {rows:,} rows differ by {difference:.1e} at most")
        del model
        check.on_made_up_rows(stock := _open(final, kernels=False))
        replace_manifest(final, manifest, msgspec.structs.replace(manifest, probe=check.probe(stock)))


def _passes(options: Options, items: Items | None) -> Iterator[Pass]:
    """The catalogue comes last, so that only one large file is written."""
    if options.context:
        yield ContextPass(options.context)
    if items is not None:
        yield CataloguePass(items)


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
    if not context and options.key is None:
        raise SpecError("there is nothing to do; give a context, a catalogue, or both")
    for name in context:
        if name not in source.signature.positions:
            raise SpecError(
                f"the context names {name!r}, which is no feature; {nearest(name, source.signature.positions)}"
            )
    if len(set(context)) < len(context):
        raise SpecError(f"the context names {next(name for name in context if context.count(name) > 1)!r} twice")
    check_weights(manifest.features, set(context), "the context")


def _check_overlap(items: Items, context: Sequence[str]) -> None:
    for name in context:
        if name in items.signature.positions or name == items.key.name:
            raise SpecError(f"{name!r} is in both the context and the catalogue; leave it out of one")
