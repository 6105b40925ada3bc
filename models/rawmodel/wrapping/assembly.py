"""From the user's file and a spec to the wrapped file, which is written only once it has passed its checks."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import onnx_ir as ir
from onnx_ir.passes import common as passes

from rawmodel.errors import ExportError, SpecError
from rawmodel.graph.baseline import RowSample, with_baseline
from rawmodel.graph.saving import replace_manifest, replacing_model, save
from rawmodel.wrapping import trials
from rawmodel.wrapping.category_splits import tabulate_category_splits
from rawmodel.wrapping.check import Check
from rawmodel.wrapping.diagnostics import spec_warnings
from rawmodel.wrapping.kinds import Datetime, Keyed, ListKind, Numeric, OneNumber, Text
from rawmodel.wrapping.layout import Layout, fit_layout, with_uses
from rawmodel.wrapping.manifest_features import served_features
from rawmodel.wrapping.nodes import PreprocessingNodes
from rawmodel.wrapping.original import Original
from rawmodel.wrapping.row_loop import loop_over_rows, takes_one_row
from rawmodel.wrapping.source import GraphInput, graph_inputs, read_graph, with_pooling_opset
from rawmodel.wrapping.spec import WrapSpec
from rawmodel.wrapping.table_reads import TableReads, find_table_reads
from rawmodel.wrapping.validation import check_fields, required_numbers, validate_layout
from rawserve.artifact.devices import choose_device
from rawserve.artifact.errors import ModelError
from rawserve.artifact.manifest import FORMAT, Manifest
from rawserve.artifact.model import Model
from rawserve.artifact.warm_up import warm_up

SpecMaker = Callable[[Mapping[str, GraphInput]], WrapSpec]


def wrap_file(
    path: Path, make_spec: SpecMaker, out: Path, check: Check | None, warn: Callable[[str], None], title: str = ""
) -> list[str]:
    """Returns a line about each feature, and about the check. Errors call the model by its `title`, or its path."""
    model, title = read_graph(path), title or str(path)
    with _naming(title, path):
        inputs = graph_inputs(model.graph)
        validate_layout(layout := fit_layout(make_spec(inputs), inputs))
        original = Original(path, layout.spec.outputs, is_looped := takes_one_row(layout))
        layout = trials.find_working_layout(original, with_uses(layout, path))
        trials.check_outer_rows(original.problem, layout)
        check_fields(layout)
        outputs = [output.tensor for output in original.outputs]
        features = served_features(layout, required_numbers(layout), taken=outputs)
    for warning in (*spec_warnings(layout, features), *trials.empty_list_warnings(original, layout)):
        warn(warning)
    if original.warning:
        warn(f"{title}: {original.warning}")
    if is_looped:
        warn(f"{title} runs a row at a time, which is slow; export it with a dynamic first axis, in place of 1")
        loop_over_rows(model)
    lines = [
        f"{name}: {each.kind}, {', '.join(_facts(layout, name, each))}"
        for each in features
        for name in layout.spec.sharing(each.name)
    ]
    with replacing_model(out) as draft:
        with _naming(f"{title} cannot be wrapped", draft):
            reads = find_table_reads(model := with_pooling_opset(model), layout)
            try:
                manifest, wrapped = _write(model, reads, layout, features, original, draft, out)
            except (ExportError, ModelError) as error:
                if not (reads.embeddings or reads.bags):
                    raise
                for data in draft.parent.glob("*.data"):
                    data.unlink()
                manifest, wrapped = _write(read_graph(path), TableReads(), layout, features, original, draft, out)
                cause = str(error).removeprefix(f"{draft}: ").partition(";")[0]
                warn(f"its tables keep their own nodes, which are slower, since with our functions {cause}")
        sample = RowSample(wrapped.signature)
        rows, shown = (0, []) if check is None else check.run(wrapped, original, layout, out, warn, sample)
        lines += shown
        checked = msgspec.structs.replace(wrapped.manifest, checked_rows=rows)
        replace_manifest(draft, manifest, with_baseline(checked, wrapped, sample))
        del wrapped
    return lines


@contextmanager
def _naming(title: str, path: Path) -> Iterator[None]:
    try:
        yield
    except (ModelError, ExportError, SpecError) as error:
        kind = SpecError if isinstance(error, SpecError) else ExportError
        raise kind(f"{title}: {str(error).removeprefix(f'{path}: ')}") from None


def _write(
    model: ir.Model,
    reads: TableReads,
    layout: Layout,
    features: tuple[Any, ...],
    original: Original,
    draft: Path,
    out: Path,
) -> tuple[Manifest, Model]:
    """Returns the manifest as it was saved, and the checked model, whose own manifest has the probe too."""
    manifest = save(model, _attach(model, reads, layout, features, original), draft, out)
    trials.check_wrapped(original, layout, Model(draft, choose_device("cpu"), 1, kernels=False))
    wrapped = Model(draft, choose_device("cpu"), 1)
    # The service warms up with the probe's rows, and not with made-up values that the graph may refuse.
    wrapped.manifest = msgspec.structs.replace(manifest, probe=trials.check_wrapped(original, layout, wrapped))
    warm_up(wrapped)
    return manifest, wrapped


def _attach(
    model: ir.Model, reads: TableReads, layout: Layout, features: tuple[Any, ...], original: Original
) -> Manifest:
    graph, kept = model.graph, {output.tensor for output in original.outputs}
    for value in [each for each in graph.outputs if each.name not in kept]:
        graph.outputs.remove(value)
    tabulate_category_splits(graph)
    nodes = PreprocessingNodes(model, layout, features, reads)
    graph.sort()
    passes.RemoveUnusedNodesPass()(model)
    passes.NameFixPass()(model)
    passes.ClearMetadataAndDocStringPass()(model)  # It holds stack traces, with the user's paths and source lines.
    try:
        return Manifest(
            format=FORMAT, features=features, outputs=original.outputs, counted=nodes.counted, kernels=nodes.kernels
        )
    except ValueError as error:
        raise SpecError(str(error)) from None


def _facts(layout: Layout, name: str, feature: Any) -> Iterator[str]:
    kind = layout.kinds[name]
    if kind.source:
        yield f"from {kind.source}"
    if isinstance(kind, Text):
        yield f"tokeniser {kind.tokeniser}"
    if name not in layout.readers_of(name):
        yield f"read by {' and '.join(layout.readers_of(name))}"
    elif isinstance(kind, Keyed) and kind.known:
        keys = f"{len(kind.known.rows) - len(kind.known.aliases):,} {'string' if kind.strings else 'id'}(s)"
        yield f"{keys} in rows {kind.first + min(kind.known.rows.values())}..{kind.last}"
        yield "unknown values refused" if kind.refuses_unknown else f"unknown values to row {kind.unknown}"
    elif isinstance(kind, Keyed) and kind.buckets:
        yield f"{'unsigned ' * kind.unsigned}{kind.hash or 'id'} % {kind.buckets:,} in rows {kind.first}..{kind.last}"
    elif isinstance(kind, Numeric) and not kind.is_passed:
        yield from _arithmetic(kind)
    else:
        yield "passed through"
    if feature.required:
        yield "required"
    elif isinstance(kind, OneNumber) and kind.unknown_row is not None:
        yield f"row {kind.unknown_row} when missing"
    elif isinstance(kind, OneNumber) and layout.feeds_of(name):
        yield f"{'NaN' if kind.default is None else f'{kind.default:g}'} when missing"
    if isinstance(kind, ListKind) and (padding := layout.paddings.get(name)):
        length = "the longest list" if padding.free else padding.least
        yield f"padded on the {kind.side} to {length} with {kind.padding}"


def _arithmetic(kind: Numeric) -> Iterator[str]:
    if isinstance(kind, Datetime):
        yield f"{kind.part} in UTC{f'{kind.utc_offset:+g}' if kind.utc_offset else ''}"
    if kind.clip:
        yield "clipped to {:g}..{:g}".format(*kind.limits)
    if kind.log1p:
        yield "log1p"
    if kind.is_scaled:
        yield f"(x - {kind.shift:g}) / {kind.scale:g}"
    if isinstance(kind, OneNumber) and kind.edges:
        yield f"bins in rows {kind.first}..{kind.last}, closed on the {kind.closed}"
