"""A PyTorch model to one ONNX file, which is checked before it replaces anything."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import msgspec
import onnx
import onnx_ir as ir
import torch

from rawmodel.errors import ExportError
from rawmodel.features.spec import Features
from rawmodel.graph.lowering import lower
from rawmodel.graph.modules import evaluating_on_cpu, naming_unfit_layers, unwrapped
from rawmodel.graph.parity import Parity
from rawmodel.graph.saving import replace_manifest, replacing_model, save
from rawmodel.graph.tracer import trace_model
from rawserve.artifact.devices import choose_device
from rawserve.artifact.errors import ModelError
from rawserve.artifact.manifest import FORMAT, Label, Manifest, Output
from rawserve.artifact.model import Model
from rawserve.signature.elements import ELEMENTS, ElementName


def export(
    model: torch.nn.Module, path: str | os.PathLike[str], *, examples: Iterable[Mapping[str, Any]] | None = None
) -> None:
    """Save a model whose `forward` takes a `Batch` and returns a tensor, or a dict of named tensors.

    The file is compared with PyTorch, with and without the CPU kernels, on made-up rows and on `examples`, before it
    replaces `path`. Raises `ExportError` if they differ. The model stays on its device and in its mode. Past 2 GiB,
    its tables go to a data file beside `path`.
    """
    export_model(model, path, examples=examples)


def export_model(
    model: torch.nn.Module,
    path: str | os.PathLike[str],
    *,
    examples: Iterable[Mapping[str, Any]] | None = None,
    label: Label | None = None,
    validation_unknown_rates: Mapping[str, float] | None = None,
    class_outputs: Mapping[str, Sequence[str]] | None = None,
    ignored: Sequence[str] = (),
    fuse: bool = True,
) -> None:
    """`class_outputs` names int64 outputs that index these classes, and are the classes' names in the file.

    Without `fuse`, each feature keeps its own chain of nodes, to compare with.
    """
    model, target = unwrapped(model), Path(path)
    features = _find_features(model)
    rows = features.spec.reader().read_rows([] if examples is None else list(examples), place="examples")
    with replacing_model(target) as draft, evaluating_on_cpu(model), naming_unfit_layers(model), torch.no_grad():
        traced = trace_model(model, features)
        lowered = lower(traced, features.signature, class_outputs or {}, fuse)
        manifest = Manifest(
            format=FORMAT,
            features=cast(Any, traced.features),
            outputs=tuple(_describe(name, value) for name, value in lowered.outputs.items()),
            counted=lowered.counted,
            kernels=lowered.kernels,
            spreads=lowered.spreads,
            repeats=lowered.repeats,
            ignored=tuple(ignored),
            label=label,
            validation_unknown_rates=dict(validation_unknown_rates or {}),
        )
        manifest = save(traced.model, manifest, draft, target)
        decoded = traced.decoded
        del traced, lowered

        def checked(kernels: bool) -> Parity:
            saved = Model(draft, choose_device("cpu"), 1, kernels)
            parity = Parity(model, features, saved, class_outputs or {}, decoded)
            parity.check(rows)
            return parity

        try:
            onnx.checker.check_model(draft, full_check=True)
            checked(kernels=True)
            probe = checked(kernels=False).probe()  # It holds the answers of the standard nodes.
        except (ModelError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            cause = str(error).removeprefix(f"{draft}: ")
            raise ExportError(f"the exported graph does not run: {cause}") from None
        replace_manifest(draft, manifest, msgspec.structs.replace(manifest, probe=probe))


def _find_features(model: torch.nn.Module) -> Features:
    found = [value for module in model.modules() for value in vars(module).values() if isinstance(value, Features)]
    if not found:
        raise ExportError("the model holds no rawmodel.Encoder, so its inputs are unknown; make one an attribute")
    if any(each.spec != found[0].spec or each.vocabularies != found[0].vocabularies for each in found[1:]):
        raise ExportError("the model's encoders have different features; fit one spec, and give it to all of them")
    return found[0]


def _describe(name: str, value: ir.Value) -> Output:
    assert value.name is not None
    assert value.dtype is not None
    assert value.shape is not None
    dtype = "string" if value.dtype == ir.DataType.STRING else value.dtype.numpy().name
    if dtype not in ELEMENTS:
        raise ExportError(f"output {name!r} is {dtype}, which JSON cannot carry; return `.float()`")
    shape = tuple(size if isinstance(size, int) else -1 for size in value.shape[1:])
    return Output(name=name, tensor=value.name, dtype=cast(ElementName, dtype), shape=shape)
