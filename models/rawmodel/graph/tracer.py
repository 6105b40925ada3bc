"""One trace of the user's whole model, from the graph's inputs to its outputs."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, cast

import onnx_ir as ir
import torch
from torch import Tensor

from rawmodel.errors import ExportError
from rawmodel.features.batch import Batch, Ragged
from rawmodel.features.collation import string_tensors
from rawmodel.features.kinds.lists import BAG_POOLINGS, Bag, Series
from rawmodel.features.spec import Features
from rawmodel.features.vocabulary import Vocabulary
from rawmodel.graph.failures import FIXED_SIZE_MESSAGE, FixedSizeError, as_export_error, is_about_a_size
from rawmodel.graph.modules import LARGEST_SIZE, LEAST_FREE_SIZE, input_shapes, is_free, quiet, simplify
from rawmodel.graph.samples import complete, row_maker
from rawmodel.graph.sequences import as_padded, compute_lengths
from rawmodel.graph.user_code import causes
from rawmodel.graph.wide import deferring, expand, plain_layers, unread_layers
from rawmodel.nn.sequences import Paddings, recording_paddings
from rawmodel.nn.tracing import DecodedTable, Pairs, Trace, recording
from rawserve.artifact.manifest import PRIVATE_PREFIX
from rawserve.artifact.rewriting.builder import OPSET
from rawserve.signature.features import Feature
from rawserve.signature.lists import ListFeature
from rawserve.signature.samples import KnownValues

# The tracer takes sizes of 0 and 1 for constants, so the example has neither.
_EXAMPLE_ROWS, _EXAMPLE_LENGTH = 5, 7
_LEAST_FREE_LENGTH = 2
_FIXED_LENGTH_MESSAGE = (
    "the model depends on the padded length of {names}, which follows the longest row in a batch, so a row's answer "
    "would change with its neighbours; do not branch on that length, run a GRU or an LSTM through `rawmodel.recur`, "
    "give a table of positions a `max_length` that fits it, or pad to a fixed `length`, as a Python loop over the "
    "positions needs"
)


class Traced(NamedTuple):
    """A traced graph, with what `lower` needs to replace its placeholders.

    `features` is the signature for the manifest. `lower` fills `decoded`: the outputs that are strings.

    The graph's last inputs stand in for the spreads of the `learnt` lists.
    """

    model: ir.Model
    output_names: list[str]
    remaps: list[Pairs]
    decodes: list[DecodedTable]
    features: tuple[Feature, ...]
    learnt: list[str]
    decoded: dict[str, Vocabulary]


class FeaturesOnly(Batch):
    """A batch as the file will get it."""

    def __init__(self, values: Mapping[str, Tensor | Ragged]) -> None:
        super().__init__({})
        self._values = values  # A copy would read every input.

    @property
    def columns(self) -> dict[str, Any]:
        raise ExportError(
            "the model reads batch.columns, which a request does not have; "
            "add the column to the spec, or read it outside `forward`"
        )

    def to(self, device: Any, non_blocking: bool = False) -> Batch:
        return self  # Export runs on the CPU, whichever device the model would move its batch to.


def run_model(model: torch.nn.Module, batch: FeaturesOnly) -> dict[str, Tensor]:
    result = model(batch)
    outputs = {"output": result} if isinstance(result, Tensor) else result
    if not isinstance(outputs, Mapping) or not outputs:
        raise ExportError(f"`forward` returned a {type(result).__name__}; return a tensor, or a dict of named tensors")
    for name, output in outputs.items():
        if not isinstance(name, str) or not name or name.startswith(PRIVATE_PREFIX):
            raise ExportError(f"{name!r} cannot name an output; use text that does not start with {PRIVATE_PREFIX}")
        if not isinstance(output, Tensor):
            raise ExportError(f"output {name!r} is a {type(output).__name__}, not a tensor")
    return dict(outputs)


class _Inputs(Mapping[str, Tensor | Ragged]):
    """The features' values in a trace. One that the exporter was not `given` is a placeholder, made when it is read.

    Strings are traced as int64, and retyped afterwards.
    """

    def __init__(self, features: Features, trace: Trace, example: Batch, given: Mapping[str, Tensor | Ragged]) -> None:
        self._features, self._trace, self._example = features, trace, example
        self._given, self._strings = given, string_tensors(features.signature)
        self._read = {name: self._remapped(name, value) for name, value in given.items()}

    def __getitem__(self, name: str) -> Tensor | Ragged:
        if name not in self._read:
            rows = next(value for value in self._given.values() if isinstance(value, Tensor))
            self._read[name] = self._remapped(name, self._trace.input(name, self._example[name].dtype, rows))
        return self._read[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._example)

    def __len__(self) -> int:
        return len(self._features.signature.features)

    def changed_in_place(self) -> set[str]:
        """A deferred layer reads the graph's input, and would miss such a change."""
        return {name for name, value in self._read.items() if isinstance(value, Tensor) and value._version}

    def _remapped(self, name: str, value: Tensor | Ragged) -> Tensor | Ragged:
        if name not in self._strings:
            return value
        indices = self._trace.remap(_parts(value)[0], self._features.vocabularies[name].pairs, counted_as=name)
        return Ragged(indices, value.offsets) if isinstance(value, Ragged) else indices


class _Root(torch.nn.Module):
    """Takes the inputs of the `given` features, in the signature's order."""

    def __init__(self, model: torch.nn.Module, features: Features, example: Batch, given: Sequence[str]) -> None:
        super().__init__()
        self.model, self.features, self.example, self.given, self.trace = model, features, example, given, Trace()

    def forward(self, inputs: list[Tensor], spreads: list[Tensor], stand_ins: list[Tensor]) -> list[Tensor]:
        tensors = iter(inputs)
        given = {
            name: Ragged(next(tensors), next(tensors)) if isinstance(self.example[name], Ragged) else next(tensors)
            for name in self.given
        }
        self.trace.inputs = _Inputs(self.features, self.trace, self.example, given)
        self.trace.batch = batch = FeaturesOnly(self.trace.inputs)
        self.trace.spreads = dict(zip(_learnt_lists(self.features), spreads, strict=True))
        with recording_paddings(Paddings()) as paddings:
            paddings.stand_ins = stand_ins
            return [*run_model(self.model, batch).values(), *paddings.longest]


def _given_features(example: Batch, is_wide: bool) -> list[str]:
    """Those whose inputs the exporter gets. Of a wide model's scalars, only the first is needed, for its size."""
    scalars = [name for name in example if isinstance(example[name], Tensor) and example[name].ndim == 1]
    left_out = set(scalars[1:] if is_wide else ())
    return [name for name in example if name not in left_out]


def _complete_inputs(graph: ir.Graph, example: Batch, given: Sequence[str]) -> dict[str, ir.Value]:
    """Gives the graph every feature's inputs, in the signature's order. Returns each feature's first."""
    traced, own = iter(list(graph.inputs)), set(given)
    inputs = {
        name: [
            next(traced) if name in own else ir.val(f"feature_{at}", ir.DataType.from_numpy(part.numpy().dtype), [None])
            for part in _parts(example[name])
        ]
        for at, name in enumerate(example)
    }
    graph.inputs.clear()
    graph.inputs.extend([*(value for values in inputs.values() for value in values), *traced])
    return {name: values[0] for name, values in inputs.items()}


def _learnt_lists(features: Features) -> list[str]:
    kinds = features.spec.resolved.items()
    return [
        name for name, kind in kinds if isinstance(kind, Bag | Series) and kind.pooling not in (*BAG_POOLINGS, "none")
    ]


def trace_model(model: torch.nn.Module, features: Features, known: KnownValues) -> Traced:
    """`model` is on the CPU and in evaluation mode."""
    batch = features.collate(row_maker(features, known).rows(_EXAMPLE_ROWS, complete(_EXAMPLE_LENGTH)))
    with recording_paddings(Paddings()) as paddings:
        outputs = run_model(model, FeaturesOnly({name: batch[name] for name in batch}))
    for name, output in outputs.items():
        if output.shape[:1] != (_EXAMPLE_ROWS,):
            raise ExportError(
                f"output {name!r} has shape {list(output.shape)} for {_EXAMPLE_ROWS} rows; its first axis must be the "
                "rows, or requests would get each other's answers"
            )
    deferred = plain_layers(model)
    given = _given_features(batch, is_wide=bool(deferred))
    inputs = [part for name in given for part in _parts(batch[name])]
    by_name = {feature.name: feature for feature in features.signature.features}
    input_names = [tensor for name in given for tensor in by_name[name].tensor_shapes]
    stand_ins = [torch.arange(max(int(longest), 2)) for longest in paddings.longest]
    learnt = _learnt_lists(features)
    arguments = inputs, [torch.arange(_EXAMPLE_ROWS) for _ in learnt], stand_ins
    served = as_padded(features.signature.features, paddings)
    sizes = tuple([{0: torch.export.Dim.DYNAMIC} for _ in part] for part in arguments)
    try:
        with quiet():
            while True:  # A layer that the model also reads for itself must be traced with it, or it is stored twice.
                root = _Root(model, features, batch, given).eval()
                try:
                    with recording(trace := root.trace), deferring(model, deferred):
                        program = torch.export.export(root, arguments, dynamic_shapes=sizes, strict=False)
                except Exception:
                    if not deferred:
                        raise
                    deferred = []  # The model may look for the encoder's parameters, which deferring hides.
                    continue
                changed = cast(_Inputs, trace.inputs).changed_in_place()
                if (unread := [x for x in unread_layers(deferred, program) if x.name not in changed]) == deferred:
                    break
                deferred = unread
            _refuse_bounds(program, [*input_names, *learnt], paddings.names, served)
            exported = torch.onnx.export(program, dynamo=True, opset_version=OPSET, optimize=False, verbose=False)
            assert exported is not None
            simplify(exported)
    except ExportError:
        raise
    except Exception as error:  # The exporter's exceptions share no base class.
        raise _as_export_error(error, paddings.names) from error
    graph = exported.model.graph
    compute_lengths(graph, len(stand_ins))
    expand(graph, trace, _complete_inputs(graph, batch, given), deferred)
    return Traced(exported.model, list(outputs), trace.remaps, trace.decodes, served, learnt, {})


def _parts(value: Tensor | Ragged) -> tuple[Tensor, ...]:
    return (value.values, value.offsets) if isinstance(value, Ragged) else (value,)


def _refuse_bounds(
    program: torch.export.ExportedProgram, names: list[str], padded: list[str], served: tuple[Feature, ...]
) -> None:
    sizes = [shape[0] for shape in input_shapes(program)]
    max_lengths = {feature.name: feature.max_length for feature in served if isinstance(feature, ListFeature)}
    for name, size in zip(padded, sizes[len(names) :], strict=True):
        if not is_free(program, size, _LEAST_FREE_LENGTH, max_lengths.get(name) or LARGEST_SIZE):
            raise FixedSizeError(_FIXED_LENGTH_MESSAGE.format(names=repr(name)))
    for name, size in zip(names, sizes, strict=False):
        if not is_free(program, size, LEAST_FREE_SIZE, LARGEST_SIZE):
            raise FixedSizeError(FIXED_SIZE_MESSAGE.format(what=f"the batch (input {name!r})"))


def _as_export_error(error: BaseException, padded: list[str]) -> ExportError:
    cause = causes(error)[-1]
    names = [repr(name) for slot, name in enumerate(padded) if f"['stand_ins'][{slot}]" in str(cause)]
    if names and is_about_a_size(cause):
        return FixedSizeError(_FIXED_LENGTH_MESSAGE.format(names=" and ".join(names)))
    return as_export_error(cause)
