"""What the Open Inference Protocol says of the server and its models, over REST and gRPC alike."""

from typing import Any

from rawserve import __version__
from rawserve.protocols.open_inference import tensor_info
from rawserve.protocols.tensor_columns import slots
from rawserve.protocols.tensors import DATATYPES
from rawserve.serving.repository.registry import Registry
from rawserve.serving.versions import ModelVersion

SERVER = {"name": "rawserve", "version": __version__, "extensions": ["binary_tensor_data"]}


def of_model(registry: Registry, served: ModelVersion) -> dict[str, Any]:
    manifest = served.model.manifest
    return {
        "name": served.name,
        "versions": list(registry.versions[served.name]),
        "platform": "onnx_onnxv1",
        "inputs": [tensor_info(name, one.dtype, (-1, *one.item)) for name, one in slots(manifest.features).items()],
        "outputs": [tensor_info(one.name, one.dtype, (-1, *one.shape)) for one in manifest.outputs],
    }


def config(served: ModelVersion) -> dict[str, Any]:
    """Triton's `ModelConfig`. A `max_batch_size` of 0 tells its clients that `dims` has the first axis too."""
    manifest = served.model.manifest
    return {
        "name": served.name,
        "platform": "onnxruntime_onnx",
        "backend": "onnxruntime",
        "max_batch_size": 0,
        "input": [
            {**_config_entry(name, one.dtype, one.item), "optional": not one.feature.required}
            for name, one in slots(manifest.features).items()
        ],
        "output": [_config_entry(one.name, one.dtype, one.shape) for one in manifest.outputs],
    }


def index(registry: Registry) -> list[dict[str, str]]:
    """Triton's `RepositoryIndex`."""
    return [
        {"name": name, "version": version, "state": "READY" if registry.is_ready(served) else "UNAVAILABLE"}
        for name, versions in registry.versions.items()
        for version, served in versions.items()
    ]


def _config_entry(name: str, dtype: str, item: tuple[int, ...]) -> dict[str, Any]:
    return {"name": name, "data_type": "TYPE_" + DATATYPES[dtype].replace("BYTES", "STRING"), "dims": [-1, *item]}
