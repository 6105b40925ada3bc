"""TensorFlow Serving's REST protocol, which is also KServe's v1."""

from typing import Any

from rawserve.protocols.native import NativeDecoder
from rawserve.serving.versions import ModelVersion
from rawserve.signature.features import Feature
from rawserve.signature.lists import ListFeature, Text

_DTYPE_SPELLINGS = {"float16": "half", "float32": "float", "float64": "double"}


class TfServingDecoder(NativeDecoder):
    """Also takes `{"b64": ...}` strings, and a lone feature's values without a name."""

    def __init__(self, served: ModelVersion) -> None:
        super().__init__(served, tensorflow=True)


def _shape(feature: Feature) -> tuple[int, ...]:
    """Of a feature's column as a client sends it, which for a list is not as the graph takes it."""
    if isinstance(feature, ListFeature):
        return (-1,) if isinstance(feature, Text) else (-1, -1, *feature.item_shape)
    return feature.tensor_shapes[feature.tensor][1]


def _tensor_info(name: str, dtype: str, shape: tuple[int, ...]) -> dict[str, Any]:
    return {
        "dtype": "DT_" + _DTYPE_SPELLINGS.get(dtype, dtype).upper(),
        "name": name,
        "tensor_shape": {"dim": [{"size": str(size), "name": ""} for size in shape], "unknown_rank": False},
    }


def metadata(served: ModelVersion) -> dict[str, Any]:
    manifest = served.model.manifest
    signature = {
        "inputs": {one.name: _tensor_info(one.name, one.dtype, _shape(one)) for one in manifest.features},
        "outputs": {one.name: _tensor_info(one.name, one.dtype, (-1, *one.shape)) for one in manifest.outputs},
        "method_name": "tensorflow/serving/predict",
    }
    return {
        "model_spec": {"name": served.name, "signature_name": "", "version": served.number},
        "metadata": {"signature_def": {"signature_def": {"serving_default": signature}}},
    }
