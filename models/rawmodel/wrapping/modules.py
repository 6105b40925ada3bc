"""A PyTorch module as a plain ONNX file, with the inputs that a spec describes."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch
from torch import Tensor

from rawmodel.errors import ExportError, SpecError, nearest
from rawmodel.graph import failures, modules
from rawmodel.wrapping.kinds import ListKind, Numeric
from rawmodel.wrapping.layout import Layout, fit_layout, lists_with_offsets, parts_of
from rawmodel.wrapping.original import Original, are_same
from rawmodel.wrapping.samples import made_up_rows
from rawmodel.wrapping.source import GraphInput
from rawmodel.wrapping.spec import Part, WrapSpec
from rawmodel.wrapping.tensors import Rows, make_tensors
from rawmodel.wrapping.trials import check_outer_rows
from rawmodel.wrapping.validation import validate_layout
from rawserve.artifact.errors import ModelError
from rawserve.artifact.rewriting.builder import OPSET
from rawserve.signature.elements import ElementName


class _ByName(torch.nn.Module):
    """Takes the tensors in order, and gives them to the model under their names."""

    def __init__(self, model: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, tensors: list[Tensor]) -> dict[str, Tensor]:
        result = self.model(**dict(zip(self.names, tensors, strict=True)))
        if isinstance(result, tuple | list):
            result = {f"output_{at}": each for at, each in enumerate(result)}
        outputs = result if isinstance(result, Mapping) else {"output": result}
        if not outputs or not all(isinstance(each, Tensor) for each in outputs.values()):
            raise ExportError("`forward` must return a tensor, or a tuple or a dict of tensors")
        return dict(outputs)


def export_module(model: torch.nn.Module, spec: WrapSpec, path: Path) -> None:
    """The spec's inputs are the arguments of `forward`. The file is compared with the module."""
    model = modules.unwrapped(model)
    layout = fit_layout(spec, {name: _input(spec, name) for name in _arguments(model, spec)})
    validate_layout(layout)
    if any(isinstance(each, torch.nn.EmbeddingBag) and each.include_last_offset for each in model.modules()):
        layout = replace(layout, closed=frozenset(spec.inputs))
    root, rows = _ByName(model, [feed.input.name for feed in layout.feeds]), made_up_rows(layout)
    with modules.evaluating_on_cpu(model), failures.explaining_failures(model), torch.no_grad():
        try:
            names = list(_run(root, layout, rows))
        except ExportError:
            check_outer_rows(partial(_problem, root), layout)
            raise
        squeezes = _export(root.eval(), layout, rows, names, path)
        try:
            exported = Original(path, None)
        except ModelError as error:
            raise ExportError(f"the exported graph does not run: {error}") from None
        for batch in (rows, rows[:1], rows[2:5]):
            # A bare squeeze() drops the axis of one row, so the module gets that row twice.
            given = [*batch, *batch] if squeezes and len(batch) == 1 else batch
            pairs = zip(exported.run(layout, batch), _run(root, layout, given).items(), strict=True)
            for found, (name, expected) in pairs:
                if not are_same(found, expected[: len(batch)].numpy()):
                    raise ExportError(
                        f"PyTorch's export of output {name!r} differs from the module on {len(batch)} made-up row(s); "
                        "look for randomness outside training mode, or Python that depends on a batch's size or values"
                    )


def _arguments(model: torch.nn.Module, spec: WrapSpec) -> list[str]:
    parameters = inspect.signature(model.forward).parameters.values()
    named = {each.name: each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)}
    for name in spec.inputs:
        if name not in named:
            raise SpecError(f"`forward` has no argument {name!r}; {nearest(name, named)}")
    return [name for name, each in named.items() if each.default is each.empty or parts_of(spec, name)]


def _input(spec: WrapSpec, name: str) -> GraphInput:
    """Rows, lengths and offsets are int64, a mask is bool, and anything that may have a fraction is float32."""
    parts = parts_of(spec, name) or ()
    kinds = [spec.kinds[part.feature] for part in parts if part.role == "values"]
    has_fractions = any(isinstance(kind, Numeric) and not kind.gives_integers for kind in kinds)
    dtype: ElementName = "float32" if has_fractions else "int64"
    if name in spec.packed or not parts:
        return GraphInput(name, dtype, (None,))
    return GraphInput(name, "bool" if parts[0].role == "mask" else dtype, _row_shape(spec, parts[0]))


def _row_shape(spec: WrapSpec, part: Part) -> tuple[int | str, ...]:
    kind = spec.kinds[part.feature]
    item = kind.item_shape if part.role == "values" else ()
    is_flat = part.role == "values" and part.feature in lists_with_offsets(spec)
    is_padded = isinstance(kind, ListKind) and part.role in ("values", "mask") and not is_flat
    return (kind.max_length or "length", *item) if isinstance(kind, ListKind) and is_padded else item


def _tensors(layout: Layout, rows: Rows) -> list[Tensor]:
    return [torch.from_numpy(array.copy()) for array in make_tensors(layout, rows).values()]


def _run(root: _ByName, layout: Layout, rows: Rows) -> dict[str, Tensor]:
    try:
        return dict(root(_tensors(layout, rows)))
    except (RuntimeError, IndexError, TypeError) as error:
        fed = zip(root.names, _tensors(layout, rows), strict=True)
        given = ", ".join(f"{name} {str(each.dtype).removeprefix('torch.')} {list(each.shape)}" for name, each in fed)
        raise ExportError(f"the module fails on made-up rows ({error}); it was given {given}") from error


def _problem(root: _ByName, layout: Layout, rows: Rows) -> str | None:
    try:
        _run(root, layout, rows)
    except ExportError as error:
        return f"the module then fails ({error.__cause__ or error})"
    return None


def _export(root: _ByName, layout: Layout, rows: Rows, outputs: list[str], path: Path) -> bool:
    """Returns whether the module has a bare squeeze()."""
    axes = [[0, 1] if feed.input.row_shape[:1] == ("length",) else [0] for feed in layout.feeds]
    sizes: Any = ([dict.fromkeys(free, torch.export.Dim.DYNAMIC) for free in axes],)
    try:
        with modules.quiet():
            program = torch.export.export(root, (_tensors(layout, rows),), dynamic_shapes=sizes, strict=False)
            exported = torch.onnx.export(
                program, input_names=root.names, output_names=outputs, dynamo=True, opset_version=OPSET, verbose=False
            )
    except Exception as error:  # The exporter's exceptions share no base class.
        raise failures.as_export_error(error) from error
    for name, shape, free in zip(root.names, modules.input_shapes(program), axes, strict=True):
        if not all(modules.is_free(program, shape[at], modules.LEAST_FREE_SIZE, modules.LARGEST_SIZE) for at in free):
            raise failures.FixedSizeError(
                failures.FIXED_SIZE_MESSAGE.format(what=f"input {name!r}") + "; a padded list may need a max_length"
            )
    assert exported is not None
    squeezes = [node for node in exported.model.graph if node.op_type == "Squeeze" and len(node.inputs) == 1]
    named = [_name_squeezed_axes(node, exported.model.graph) for node in squeezes]
    exported.save(path)
    return any(named)


def _name_squeezed_axes(node: ir.Node, graph: ir.Graph) -> bool:
    """Makes it drop the axes that are 1 in every batch, and never that of the rows. Returns whether it might have."""
    (data,) = node.inputs
    if data is None or data.shape is None or data.shape.is_static():
        return False
    if axes := [at for at, size in enumerate(data.shape) if size == 1]:
        graph.insert_before(node, constant := ir.node("Constant", [], {"value_ints": axes}))
        node.resize_inputs(2)
        node.replace_input_with(1, constant.outputs[0])
    else:
        node.op_type = "Identity"
    return True
