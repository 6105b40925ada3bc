"""The order of the passes and of their checks. The last file is kept only if every check held."""

import math
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from rawmodel.compiling.catalogue import CataloguePass
from rawmodel.compiling.check import Check
from rawmodel.compiling.context import ContextPass
from rawmodel.compiling.coverage import doubts_about
from rawmodel.compiling.items import Items
from rawmodel.compiling.network import NetworkPass
from rawmodel.compiling.options import Options, check_options, check_overlap
from rawmodel.compiling.proof import DEFAULT_TOLERANCE, LabelledRows, Proof
from rawmodel.compiling.runner import Pass, PassRunner, open_on_cpu
from rawmodel.compiling.standalone.writing import write_standalone
from rawmodel.compiling.tables import TablesPass
from rawmodel.drafts import writing_temporary
from rawmodel.errors import ExportError
from rawmodel.graph.baseline import RowSample, with_baseline
from rawmodel.graph.saving import replace_manifest, replacing_model
from rawmodel.readers.cleaning import chunks_with, clean_chunk
from rawmodel.readers.sources import is_stored
from rawmodel.scoring.scorecard import Scorecard
from rawserve.artifact.model import Model


def compile_file(path: Path, out: Path, options: Options, say: Callable[[str], None]) -> None:
    if not options.standalone:
        _run_passes(path, out, options, say)
    elif options.ask_for_passes:
        options = replace(options, check=_for_two_readers(options.check))
        write_standalone(path, out, partial(_run_passes, options=options, say=say), options.check, options.dialect, say)
    else:
        write_standalone(path, out, None, options.check, options.dialect, say)


def _for_two_readers(rows: Any) -> Any:
    """A generator, or a stream of Arrow batches, gives its rows only once."""
    if not isinstance(rows, Iterator):
        return rows
    if not is_stored(rows):
        return list(rows)
    from rawmodel.readers.tables import rereadable

    return rereadable(rows)


def _run_passes(path: Path, out: Path, options: Options, say: Callable[[str], None]) -> None:
    source = open_on_cpu(path)
    check_options(source, options)
    with ExitStack() as stack:
        items = _read_catalogue(source, options, stack)
        for doubt in doubts_about(items, source) if items else ():
            say(f"warning: in the catalogue, {doubt}")
        exact, lossy = list(_exact_passes(options, items)), list(_lossy_passes(options, items))
        final = stack.enter_context(replacing_model(out))
        # Beside the result, since the system's temporary folder may be too small for a model.
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=final.parent)))
        targets = {each: scratch / each.name for each in (*exact, *lossy)} | {(lossy or exact)[-1]: final}
        runner, check = PassRunner(source, targets, out, say), Check(source, options.context, items)

        for each in exact:
            runner.run(each, check.samples(runner.model), check)
        sample = RowSample(runner.model.signature)
        chunks = _read_check(runner.model, options, sample)
        held = list(chunks) if lossy else []
        if exact and options.check is not None:
            rows, difference = check.on_rows(runner.model, (chunk.columns for chunk in held or chunks))
            say(f"check: {rows:,} rows differ by {difference:.1e} at most")

        leeway = 0.0
        if lossy:
            check = Check(source, options.context, items, most=math.inf)  # Made-up rows now only have to run.
            leeway = _lose_precision(runner, lossy, held, check, options, say)

        manifest = runner.manifest
        del runner, chunks  # Both hold the last file's tables, which are about to be loaded again.
        stock = open_on_cpu(final, kernels=False)
        check.on_made_up_rows(stock)
        probed = msgspec.structs.replace(manifest, probe=check.probe(stock, leeway))
        replace_manifest(final, manifest, with_baseline(probed, stock, sample))


def _read_catalogue(source: Model, options: Options, stack: ExitStack) -> Items | None:
    """Its rows are kept in a temporary file, which `stack` closes."""
    if options.key is None:
        return None
    with writing_temporary("the catalogue's rows", ExportError):
        spool = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    items = Items(options.catalogue, options.key, source.manifest.features, options.dialect, spool)
    check_overlap(items, options.context)
    return items


def _read_check(model: Model, options: Options, sample: RowSample) -> Iterator[LabelledRows]:
    """The rows also go to `sample`, as they are read."""
    if options.check is None:
        return
    scorecard = model.manifest.label and Scorecard(model.manifest.label)
    label = [scorecard.label.column] if scorecard else []
    for chunk in chunks_with(options.check, list(model.signature.positions), options.dialect, label):
        labels = scorecard.labels_of(chunk) if scorecard and label[0] in chunk.names else [None] * len(chunk)
        sample.add(columns := clean_chunk(chunk, model.signature))
        yield LabelledRows(columns, labels)


def _exact_passes(options: Options, items: Items | None) -> Iterator[Pass]:
    """The catalogue comes last, so that only one large file is written."""
    if options.context:
        yield ContextPass(options.context)
    if items is not None:
        yield CataloguePass(items)


def _lossy_passes(options: Options, items: Items | None) -> Iterator[Pass]:
    """The network comes last, so that it is calibrated on what it will get."""
    if options.tables:
        yield TablesPass(options.tables)
    if options.network:
        yield NetworkPass(items)


def _lose_precision(
    runner: PassRunner,
    passes: list[Pass],
    rows: list[LabelledRows],
    check: Check,
    options: Options,
    say: Callable[[str], None],
) -> float:
    """Returns how far another processor's answers may be. In an int8 network, its rounding can move a whole step."""
    proof = Proof(runner.model, rows, calibrates=bool(options.network))
    for each in passes:
        runner.run(each, proof.calibration, check, proof)
    for line in proof.report():
        say(line)
    proof.require(DEFAULT_TOLERANCE if options.tolerance is None else options.tolerance, options.tables)
    return proof.largest_difference() if options.network else 0
