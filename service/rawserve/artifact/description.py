"""What `rawserve inspect` and `GET /models` say about a model."""

from collections import Counter
from typing import Any

import msgspec

from rawserve.artifact.devices import CPU
from rawserve.artifact.manifest import Manifest
from rawserve.artifact.model import Model
from rawserve.artifact.warm_up import example_rows
from rawserve.signature.features import Feature

_EXACT_IN_JAVASCRIPT = 2**53


def describe(model: Model) -> dict[str, Any]:
    """A model's device, features and outputs, as plain data.

    `cpu_nodes` are the nodes that stay on the CPU under the CUDA provider. Under the CPU provider all do.
    """
    manifest = model.manifest
    on_cpu = [node for node in model.nodes if node.provider == CPU and model.device.provider != CPU]
    return {
        "provider": model.device.provider,
        "provider_reason": model.device.reason,
        "graph": model.form,
        "embeddings": "cpu" if model.device.card is None or model.form == "host_tables" else "gpu",
        "graph_reason": model.form_reason or None,
        "nodes": dict(Counter(node.provider for node in model.nodes)),
        "cpu_nodes": [{"name": node.name, "operator": node.operator} for node in on_cpu],
        "kernels": model.kernels,
        "rows_run_alone": model.rows_run_alone,
        "format": manifest.format if model.has_manifest else None,
        "features": [_feature(each) for each in manifest.features],
        "checked_rows": None if manifest.checked_rows is msgspec.UNSET else manifest.checked_rows,
        "ignored": list(manifest.ignored),
        "pooled_once": [each.name for each in manifest.features if _is_pooled_once(manifest, each.name)],
        "context": list(manifest.context.features) if manifest.context else [],
        "catalogue": msgspec.to_builtins(manifest.catalogue or None),
        "outputs": msgspec.to_builtins(manifest.outputs),
        "label": msgspec.to_builtins(manifest.label),
        "validation_unknown_rates": manifest.validation_unknown_rates,
        "example": example_request(model),
    }


def _is_pooled_once(manifest: Manifest, name: str) -> bool:
    return any(name in spread.features for spread in manifest.spreads)


def _feature(feature: Feature) -> Any:
    """Its choices are left empty, since they are a vocabulary: long, and as private as the training data."""
    bounds = feature.bounds and tuple(msgspec.structs.replace(each, choices=()) for each in feature.bounds)
    choices = () if feature.choices else msgspec.UNSET
    return msgspec.to_builtins(msgspec.structs.replace(feature, choices=choices, bounds=bounds))


def example_request(model: Model) -> dict[str, Any]:
    row = max(example_rows(model)[:2], key=lambda row: sum(value not in (None, [], "") for value in row.values()))
    return {"instances": [{name: _quote_long_ids(value) for name, value in row.items()}]}


def _quote_long_ids(value: Any) -> Any:
    """A browser or jq would round them on the way to the service."""
    if isinstance(value, list):
        return [_quote_long_ids(item) for item in value]
    return str(value) if isinstance(value, int) and abs(value) >= _EXACT_IN_JAVASCRIPT else value
