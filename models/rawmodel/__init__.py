"""Fit vocabularies, train with PyTorch, and export one ONNX file that takes raw values."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rawmodel.errors import ExportError, SpecError
from rawmodel.features.kinds import (
    Category,
    CategoryList,
    Datetime,
    Id,
    IdList,
    Number,
    NumberList,
    Text,
    Vector,
    VectorList,
)
from rawmodel.features.spec import Features, Spec
from rawmodel.pickles import register_old_modules

if TYPE_CHECKING:
    from rawmodel.compiling.api import compile
    from rawmodel.features.batch import Batch, Ragged
    from rawmodel.graph.export import export
    from rawmodel.nn.encoder import Encoded, Encoder
    from rawmodel.nn.growth import carry_weights
    from rawmodel.nn.lookup import Lookup
    from rawmodel.nn.recurrence import recur
    from rawmodel.nn.sampler import BucketSampler
    from rawmodel.nn.sequences import Sequence
    from rawmodel.nn.sharding import ShardedEmbedding
    from rawmodel.wrapping.api import wrap

__all__ = [
    "Batch",
    "BucketSampler",
    "Category",
    "CategoryList",
    "Datetime",
    "Encoded",
    "Encoder",
    "ExportError",
    "Features",
    "Id",
    "IdList",
    "Lookup",
    "Number",
    "NumberList",
    "Ragged",
    "Sequence",
    "ShardedEmbedding",
    "Spec",
    "SpecError",
    "Text",
    "Vector",
    "VectorList",
    "carry_weights",
    "compile",
    "export",
    "recur",
    "wrap",
]

register_old_modules()

# Importing torch or onnx takes seconds, which commands that only read a spec or score a file should not pay.
_SLOW_TO_IMPORT = {
    "Batch": "features.batch",
    "BucketSampler": "nn.sampler",
    "Encoded": "nn.encoder",
    "Encoder": "nn.encoder",
    "Lookup": "nn.lookup",
    "Ragged": "features.batch",
    "Sequence": "nn.sequences",
    "ShardedEmbedding": "nn.sharding",
    "carry_weights": "nn.growth",
    "compile": "compiling.api",
    "export": "graph.export",
    "recur": "nn.recurrence",
    "wrap": "wrapping.api",
}


def __getattr__(name: str) -> Any:
    if name not in _SLOW_TO_IMPORT:
        raise AttributeError(f"module 'rawmodel' has no attribute {name!r}")
    return getattr(import_module(f"rawmodel.{_SLOW_TO_IMPORT[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
