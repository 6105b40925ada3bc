"""A PyTorch model to one ONNX file, which is checked before it replaces anything."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import msgspec
import onnx
import onnx_ir as ir
import torch

from rawmodel.drafts import writing
from rawmodel.errors import ExportError
from rawmodel.features.spec import Features
from rawmodel.graph.baseline import BaselineRows, RowSample, with_baseline, with_scores
from rawmodel.graph.failures import explaining_failures
from rawmodel.graph.lowering import lower
from rawmodel.graph.modules import collecting_rarely, evaluating_on_cpu, unwrapped
from rawmodel.graph.parity import Parity
from rawmodel.graph.samples import known_values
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
    """Save a PyTorch model as one ONNX file that takes raw values, ready for `rawserve`.

    The file replaces `path` only if it gives PyTorch's answers, with and without the CPU kernels, on made-up rows and
    on `examples`. The model stays on its device and in its mode. Past 2 GiB, the tables go to a data file beside
    `path`.

    The service runs several requests in one batch, so a row's answer must not depend on other rows or on padding. In
    `forward`, use `batch.rows` in place of `len(tensor)` and `torch.where` in place of `if`, and do not read
    `batch.columns`.

    Args:
        model: A module that holds an `Encoder`. Its `forward` takes a `Batch` of B rows, and returns a tensor
            `[B, ...]`, which is named `output`, or a dict of such tensors by name.
        path: The file to write.
        examples: Raw rows of your own, on which to compare the file with PyTorch as well. With 100 or more, they
            also give the file its baseline for drift, so they should be a fair sample of your traffic.

    Raises:
        ExportError: If the model cannot be exported, or the file's answers differ from PyTorch's. Where one line
            of your code is the cause, the message ends with it.

    Examples:
        >>> import torch
        >>> import rawmodel as rm
        >>> import rawserve
        >>> class Total(torch.nn.Module):
        ...     def __init__(self, features):
        ...         super().__init__()
        ...         self.encoder = rm.Encoder(features)
        ...
        ...     def forward(self, batch):
        ...         return self.encoder(batch).concat().sum(1)
        >>> rows = [{"sizes": [1, 2]}, {"sizes": [3, 4]}]
        >>> rm.export(Total(rm.Spec({"sizes": rm.Vector(size=2)}).fit(rows)), "total.onnx")
        >>> rawserve.load("total.onnx", device="cpu").predict(rows)
        [3.0, 7.0]
    """
    export_model(model, path, examples=examples)


@collecting_rarely()
def export_model(
    model: torch.nn.Module,
    path: str | os.PathLike[str],
    *,
    examples: Iterable[Mapping[str, Any]] | None = None,
    label: Label | None = None,
    validation_unknown_rates: Mapping[str, float] | None = None,
    training_missing_rates: Mapping[str, float] | None = None,
    class_outputs: Mapping[str, Sequence[str]] | None = None,
    ignored: Sequence[str] = (),
    baseline_rows: BaselineRows | None = None,
    not_in_baseline: Collection[str] = (),
) -> None:
    """`class_outputs` names int64 outputs that index these classes, and are the classes' names in the file.

    The baseline comes from `baseline_rows`, or else from the examples.
    """
    model, target = unwrapped(model), Path(path)
    features = _find_features(model)
    rows = features.spec.reader().read_rows([] if examples is None else list(examples), place="examples")
    with replacing_model(target) as draft, evaluating_on_cpu(model), explaining_failures(model), torch.no_grad():
        known = known_values(features)
        traced = trace_model(model, features, known)
        lowered = lower(traced, features.signature, class_outputs or {})
        manifest = Manifest(
            format=FORMAT,
            features=tuple(_marked(each, features.thousands_points) for each in traced.features),
            outputs=tuple(_describe(name, value) for name, value in lowered.outputs.items()),
            counted=lowered.counted,
            kernels=lowered.kernels,
            spreads=lowered.spreads,
            repeats=lowered.repeats,
            ignored=tuple(ignored),
            label=label,
            validation_unknown_rates=dict(validation_unknown_rates or {}),
            training_missing_rates=dict(training_missing_rates or {}),
        )
        manifest = save(traced.model, manifest, draft, target)
        parity = Parity(model, features, known, class_outputs or {}, traced.decoded)
        del traced, lowered

        def checked(kernels: bool) -> Model:
            saved = Model(draft, choose_device("cpu"), 1, kernels, map_data=True)
            parity.check(saved, rows)
            return saved

        try:
            onnx.checker.check_model(draft, full_check=True)
            checked(kernels=True)
            saved = checked(kernels=False)
            final = msgspec.structs.replace(manifest, probe=parity.probe(saved))  # The standard nodes' answers.
            sample = RowSample(saved.signature)
            sample.add(rows if baseline_rows is None else baseline_rows.rows)
            final = with_baseline(final, saved, sample, not_in_baseline)
            final = with_scores(final, baseline_rows.outputs) if baseline_rows else final
            del saved
        except (ModelError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            cause = str(error).removeprefix(f"{draft}: ")
            raise ExportError(f"the exported graph does not run: {cause}") from None
        with writing(target, ExportError):
            replace_manifest(draft, manifest, final)


def _marked(feature: Any, thousands_points: Collection[str]) -> Any:
    return msgspec.structs.replace(feature, thousands_point=True) if feature.name in thousands_points else feature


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
