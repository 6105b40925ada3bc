"""`rawmodel.wrap`."""

import os
import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from rawmodel.errors import ExportError, SpecError
from rawmodel.wrapping import TOLERANCE
from rawmodel.wrapping.assembly import wrap_file
from rawmodel.wrapping.check import UNVERIFIED, Check
from rawmodel.wrapping.spec import WrapSpec, load_wrap_spec, read_wrap_spec


def wrap(
    model: Any,
    spec: Mapping[str, Any] | str | os.PathLike[str],
    path: str | os.PathLike[str],
    *,
    check: Any = None,
    against: Any = None,
    tolerance: float = TOLERANCE,
) -> None:
    """Put a model's preprocessing in front of it, and save one file that takes raw values.

    `model` is a `torch.nn.Module`, an `onnx.ModelProto` or an ONNX file's path. `spec` is a dict with `features` and
    `inputs`, or the path of that in YAML. `check` is raw rows: dicts, a data frame or a file's path. `against` is
    your own scores for them: an array, a column's name, or a dict of either by output.

        rm.wrap(model, {"features": {"user": {"kind": "id", "vocabulary": users}}}, "raw.onnx", check=rows, against=y)

    Raises `SpecError` if the spec does not fit the model, and `ExportError` with a report if a row's answer is more
    than `tolerance` from its score, or that share of a score over 1. Neither writes a file. What only looks like a
    mistake is a `UserWarning`.
    """
    if (check is None) != (against is None):
        raise SpecError("check and against go together: raw rows, and your own scores for them")
    read = load_wrap_spec(Path(spec)) if isinstance(spec, str | os.PathLike) else read_wrap_spec(spec)
    proof = None if check is None else Check(check, _by_output(against), tolerance)
    doubts: list[str] = []
    try:
        with tempfile.TemporaryDirectory() as folder:
            source, title = _as_file(model, read, Path(folder, "model.onnx"), Path(path))
            wrap_file(source, lambda _: read, Path(path), proof, doubts.append, title)
        if proof is None:
            doubts.append(f"{UNVERIFIED}; pass raw rows as check, and your own scores as against")
    finally:
        for doubt in doubts:
            warnings.warn(doubt, stacklevel=2)


def _by_output(against: Any) -> dict[str | None, Any]:
    pairs = against.items() if isinstance(against, Mapping) else [(None, against)]
    return {name: scores if isinstance(scores, str) else _as_array(scores) for name, scores in pairs}


def _as_array(scores: Any) -> Any:
    array = np.asarray(scores.tolist() if hasattr(scores, "tolist") else scores, object)
    if not array.ndim:
        raise SpecError(f"against is a {type(scores).__name__}; give a score for each row, or a column's name")
    return array


def _as_file(model: Any, spec: WrapSpec, scratch: Path, out: Path) -> tuple[Path, str]:
    """Its path, and what errors call it."""
    if isinstance(model, str | os.PathLike):
        if out.exists() and Path(model).exists() and out.samefile(model):
            raise ExportError(f"{out} is the model to wrap; give the new file another name")
        return Path(model), os.fspath(model)
    if isinstance(model, onnx.ModelProto):
        onnx.save(model, scratch)
    elif hasattr(model, "named_modules"):
        from rawmodel.wrapping.modules import export_module  # Only a module needs torch.

        export_module(model, spec, scratch)
    else:
        raise ExportError(
            f"wrap takes a torch module, an ONNX model or its path, not a {type(model).__name__}; "
            "convert it to ONNX first, as with onnxmltools or skl2onnx"
        )
    return scratch, "the model"
