"""Dynamic padding in an exported file: the nodes that compute each length, and the manifest's note of it."""

from collections.abc import Sequence

import msgspec
import onnx_ir as ir

from rawmodel.nn.sequences import Paddings
from rawserve.artifact.rewriting.builder import Builder
from rawserve.signature.features import Feature
from rawserve.signature.lists import ListFeature


def compute_lengths(graph: ir.Graph, count: int) -> None:
    """The last `count` inputs are stand-ins, read only for their sizes. The last `count` outputs are those sizes."""
    op = Builder(graph)
    for _ in range(count):
        stand_in, longest = graph.inputs.pop(), graph.outputs.pop()
        if stand_in.uses():
            slots = op("Range", 0, longest, 1)
            slots.type, slots.shape = stand_in.type, stand_in.shape
            ir.convenience.replace_all_uses_with(stand_in, slots)
    if count:
        graph.sort()


def as_padded(features: Sequence[Feature], paddings: Paddings) -> tuple[Feature, ...]:
    """Marks the lists that are padded to a batch's longest row, and refuses rows that a fixed length would cut."""

    def changed(feature: ListFeature) -> Feature:
        max_length = paddings.limits.get(feature.name, feature.max_length)
        return msgspec.structs.replace(feature, padded=feature.name in paddings.names, max_length=max_length)

    return tuple(changed(feature) if isinstance(feature, ListFeature) else feature for feature in features)
