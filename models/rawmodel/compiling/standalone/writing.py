"""From a model file to a standalone one, which is written with its examples only once it has passed its checks."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx.version_converter
import onnx_ir as ir
from onnx_ir.passes import common as passes

from rawmodel.compiling.draft import Draft
from rawmodel.compiling.standalone import examples
from rawmodel.compiling.standalone.check import StockCheck
from rawmodel.compiling.standalone.inputs import Keys, check_features, fed_features
from rawmodel.compiling.standalone.nodes import FeatureNodes
from rawmodel.compiling.standalone.operators import JOINING_OPSET, Operators
from rawmodel.compiling.standalone.rows import awkward_rows, ordinary_batches
from rawmodel.compiling.standalone.spellings import is_keras_text, keys_of, what_is_left
from rawmodel.drafts import atomic_write, writing
from rawmodel.errors import ExportError, SpecError
from rawmodel.graph.saving import remove_manifest, save
from rawmodel.readers.cleaning import chunks_with
from rawmodel.readers.dialect import Dialect
from rawserve.artifact.devices import choose_device
from rawserve.artifact.manifest import FORMAT, FUNCTION_DOMAIN, PRIVATE_PREFIX
from rawserve.artifact.model import Model
from rawserve.artifact.repairs.apply import repaired
from rawserve.signature.errors import show
from rawserve.signature.features import Category, Feature, Id
from rawserve.signature.samples import Row

_EXAMPLE_BATCHES, _AWKWARD_EXAMPLES = 3, 8


def write_standalone(
    path: Path,
    out: Path,
    earlier: Callable[[Path, Path], None] | None,
    rows: Any,
    dialect: Dialect,
    say: Callable[[str], None],
) -> None:
    """`earlier` runs the other passes, from one file to another. `rows` are the user's own, if there are any."""
    with atomic_write(out, ExportError) as final, tempfile.TemporaryDirectory(dir=final.parent) as scratch:
        if earlier:
            earlier(path, path := Path(scratch, out.name))
        source = _open(path)
        fed, keys = _write(source, final, out)
        check, batches = StockCheck(source, fed, final), ordinary_batches(source)
        say(f"standalone: {len(fed):,} feature(s); made-up rows differ by {check.on_made_up_rows(batches):.1e} at most")
        agreeing, differing = _try_awkward_rows(source, check, keys, batches[0][0])
        for line in (*_missing_values(fed), *_differences(source.signature.features, keys, differing)):
            say(f"  {line}")
        if context := source.manifest.context:
            say(f"  the input {context.tensor} is optional; with it, feed {', '.join(context.features)} once a request")
        if rows is not None:
            count, difference = check.on_rows(chunks_with(rows, list(source.signature.positions), dialect))
            say(f"check: in stock ONNX Runtime, {count:,} rows differ by {difference:.1e} at most")
        shown = [*batches[:_EXAMPLE_BATCHES], *([agreeing] if agreeing else [])]
        with writing(beside := out.with_suffix(examples.SUFFIX), ExportError):
            final.with_name(beside.name).write_bytes(examples.examples_json(source.manifest, fed, check, shown))
    say(f"wrote {beside}")


def _open(path: Path) -> Model:
    source = Model(path, choose_device("cpu"), 1, kernels=False, map_data=True)
    if not source.has_manifest:
        raise SpecError(f"{path} is a plain ONNX file already")
    if source.manifest.format < FORMAT:
        raise SpecError(f"{path} has format {source.manifest.format}; export or wrap the model again")
    check_features(source.signature.features)
    return source


def _write(source: Model, final: Path, out: Path) -> tuple[list[Feature], Keys]:
    """It has no manifest, since the core would do each step a second time."""
    model, features = _without_service_parts(source), source.signature.features
    if joining := next(filter(is_keras_text, features), None):
        model = _with_joining_opset(model, joining)
    graph, op, by_name = model.graph, Operators(model.graph), {each.name: each for each in model.graph.inputs}
    olds = [[by_name[name] for name in each.tensor_shapes] for each in features]
    keys = {
        each.name: list(dict.fromkeys([*keys_of(inputs[0]), *map(str, each.choices or ())]))
        for each, inputs in zip(features, olds, strict=True)
        if each.tensor_dtype == "string"
    }
    fed = fed_features(features, keys, taken=(str(each.name) for each in graph.outputs))
    optional = [each for each in graph.inputs if each.is_initializer()]
    graph.inputs.clear()
    for feature, own, old_inputs in zip(features, fed, olds, strict=True):
        inputs, results = FeatureNodes(op, feature, own, keys.get(feature.name, ())).add()
        graph.inputs.extend(inputs)
        ir.convenience.replace_all_uses_with(old_inputs, results)
    graph.inputs.extend(optional)
    graph.sort()
    passes.RemoveUnusedNodesPass()(model)
    passes.NameFixPass()(model)
    _name_subgraphs_apart(graph)
    remove_manifest(final, save(model, source.manifest, final, out))
    return fed, keys


def _without_service_parts(source: Model) -> ir.Model:
    """It counts no unknown values and has no functions. Only a declared context keeps its optional input."""
    draft = Draft(_as_it_is_run(source.path.resolve()), source.manifest)
    draft.counted.clear()
    draft.drop_spreads(source.signature.positions)
    draft.finish()
    passes.InlinePass()(draft.model)
    draft.model.opset_imports.pop(FUNCTION_DOMAIN, None)
    return draft.model


def _as_it_is_run(path: Path) -> ir.Model:
    """With the repairs that the service makes at load, since nothing else will."""
    if isinstance(graph := repaired(path), Path):
        return ir.load(graph)
    model = ir.from_proto(onnx.load_from_string(graph))
    ir.external_data.set_base_dir(model.graph, path.parent)
    return model


def _name_subgraphs_apart(graph: ir.Graph) -> None:
    """`NameFixPass` lets one reuse the name of a later value, which ONNX Runtime may sort before it and then refuse."""
    for at, inner in enumerate(graph.subgraphs()):
        for value in {*inner.inputs, *inner.initializers.values(), *(each for node in inner for each in node.outputs)}:
            value.name = value.name and f"{PRIVATE_PREFIX}{at}_{value.name}"


def _with_joining_opset(model: ir.Model, feature: Feature) -> ir.Model:
    if model.opset_imports[""] >= JOINING_OPSET:
        return model
    try:
        return ir.from_proto(onnx.version_converter.convert_version(ir.to_proto(model), JOINING_OPSET))
    except Exception as error:  # Those of protobuf and onnx share no base class.
        raise ExportError(
            f"feature {feature.name!r}: the tokeniser keras needs opset {JOINING_OPSET}, and the graph cannot be "
            f"converted ({error}); export the model with that opset"
        ) from None


def _try_awkward_rows(source: Model, check: StockCheck, keys: Keys, base: Row) -> tuple[list[Row], dict[str, Any]]:
    """A few rows that agree here and may not elsewhere, and for each feature a value that differs."""
    features, agreeing, differing = source.signature.features, list[Row](), dict[str, Any]()
    for feature in features:
        same, others = check.on_awkward_rows(feature, awkward_rows(features, feature, keys.get(feature.name, ()), base))
        agreeing += examples.telling_rows(feature.name, same)
        differing |= {feature.name: others[0][feature.name]} if others else {}
    return agreeing[:_AWKWARD_EXAMPLES], differing


def _missing_values(fed: Sequence[Feature]) -> Iterator[str]:
    names = defaultdict(list)
    for feature in fed:
        if isinstance(feature, Id | Category) and not feature.required:
            names[feature.missing].append(feature.name)
    yield from (f"for a missing value, feed {show(key)} to {', '.join(each)}" for key, each in names.items())


def _differences(features: Sequence[Feature], keys: Keys, differing: Mapping[str, Any]) -> Iterator[str]:
    names = defaultdict(list)
    for feature in features:
        for words in what_is_left(feature, keys.get(feature.name, ())):
            names[words].append(feature.name)
    yield from (f"{', '.join(each)} may differ on {words}" for words, each in names.items())
    yield from (f"{name} does differ on {value!a}" for name, value in differing.items())
