"""One trace of the user's whole model, from the graph's inputs to its outputs."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import onnx_ir as ir
import torch
from torch import Tensor

from rawmodel.errors import ExportError
from rawmodel.features.batch import Batch, Ragged
from rawmodel.features.collation import by_feature, string_tensors
from rawmodel.features.kinds.lists import BAG_POOLINGS, Bag, Series
from rawmodel.features.spec import Features
from rawmodel.features.vocabulary import Vocabulary
from rawmodel.graph.failures import FIXED_SIZE_MESSAGE, FixedSizeError, as_export_error, is_about_a_size
from rawmodel.graph.modules import LARGEST_SIZE, LEAST_FREE_SIZE, input_shapes, is_free, quiet, simplify
from rawmodel.graph.samples import complete, row_maker
from rawmodel.graph.sequences import as_padded, compute_lengths
from rawmodel.graph.user_code import causes
from rawmodel.nn.sequences import Paddings, recording_paddings
from rawmodel.nn.tracing import DecodedTable, Pairs, Trace, recording
from rawserve.artifact.manifest import PRIVATE_PREFIX
from rawserve.artifact.rewriting.builder import OPSET
from rawserve.signature.features import Feature
from rawserve.signature.lists import ListFeature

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

    @property
    def columns(self) -> dict[str, Any]:
        raise ExportError(
            "the model reads batch.columns, which a request does not have; "
            "add the column to the spec, or read it outside `forward`"
        )

    def to(self, device: Any, non_blocking: bool = False) -> Batch:
        return self  # Export runs on the CPU, whichever device the model would move its batch to.


def run_model(model: torch.nn.Module, values: Mapping[str, Tensor | Ragged]) -> dict[str, Tensor]:
    result = model(FeaturesOnly(values))
    outputs = {"output": result} if isinstance(result, Tensor) else result
    if not isinstance(outputs, Mapping) or not outputs:
        raise ExportError(f"`forward` returned a {type(result).__name__}; return a tensor, or a dict of named tensors")
    for name, output in outputs.items():
        if not isinstance(name, str) or not name or name.startswith(PRIVATE_PREFIX):
            raise ExportError(f"{name!r} cannot name an output; use text that does not start with {PRIVATE_PREFIX}")
        if not isinstance(output, Tensor):
            raise ExportError(f"output {name!r} is a {type(output).__name__}, not a tensor")
    return dict(outputs)


class _Root(torch.nn.Module):
    """Takes the graph's inputs in the signature's order. Strings are traced as int64, and retyped afterwards."""

    def __init__(self, model: torch.nn.Module, features: Features, trace: Trace) -> None:
        super().__init__()
        self.model, self.features, self.trace = model, features, trace

    def forward(self, inputs: list[Tensor], spreads: list[Tensor], stand_ins: list[Tensor]) -> list[Tensor]:
        signature = self.features.signature
        tensors = dict(zip(_input_names(self.features), inputs, strict=True))
        for name, tensor in string_tensors(signature).items():
            pairs = self.features.vocabularies[name].pairs
            tensors[tensor] = self.trace.remap(tensors[tensor], pairs, counted_as=name)
        self.trace.inputs = values = by_feature(signature, tensors)
        self.trace.spreads = dict(zip(_learnt_lists(self.features), spreads, strict=True))
        with recording_paddings(Paddings()) as paddings:
            paddings.stand_ins = stand_ins
            return [*run_model(self.model, values).values(), *paddings.longest]


def _input_names(features: Features) -> list[str]:
    return [name for feature in features.signature.features for name in feature.tensor_shapes]


def _learnt_lists(features: Features) -> list[str]:
    kinds = features.spec.resolved.items()
    return [
        name for name, kind in kinds if isinstance(kind, Bag | Series) and kind.pooling not in (*BAG_POOLINGS, "none")
    ]


def trace_model(model: torch.nn.Module, features: Features) -> Traced:
    """`model` is on the CPU and in evaluation mode."""
    batch = features.collate(row_maker(features).rows(_EXAMPLE_ROWS, complete(_EXAMPLE_LENGTH)))
    values = {name: batch[name] for name in batch}
    with recording_paddings(Paddings()) as paddings:
        outputs = run_model(model, values)
    for name, output in outputs.items():
        if output.shape[:1] != (_EXAMPLE_ROWS,):
            raise ExportError(
                f"output {name!r} has shape {list(output.shape)} for {_EXAMPLE_ROWS} rows; its first axis must be the "
                "rows, or requests would get each other's answers"
            )
    inputs = [part for value in values.values() for part in _parts(value)]
    stand_ins = [torch.arange(max(int(longest), 2)) for longest in paddings.longest]
    learnt = _learnt_lists(features)
    arguments = inputs, [torch.arange(_EXAMPLE_ROWS) for _ in learnt], stand_ins
    served = as_padded(features.signature.features, paddings)
    trace = Trace()
    try:
        with quiet():
            with recording(trace):
                sizes = tuple([{0: torch.export.Dim.DYNAMIC} for _ in part] for part in arguments)
                root = _Root(model, features, trace).eval()
                program = torch.export.export(root, arguments, dynamic_shapes=sizes, strict=False)
            _refuse_bounds(program, [*_input_names(features), *learnt], paddings.names, served)
            exported = torch.onnx.export(program, dynamo=True, opset_version=OPSET, optimize=False, verbose=False)
            assert exported is not None
            simplify(exported)
    except ExportError:
        raise
    except Exception as error:  # The exporter's exceptions share no base class.
        raise _as_export_error(error, paddings.names) from error
    compute_lengths(exported.model.graph, len(stand_ins))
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
