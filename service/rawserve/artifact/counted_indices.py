"""Makes outputs of the indices that a graph's `Count` reads, since ONNX Runtime hands out no other tensor."""

import io
from contextlib import suppress
from pathlib import Path

from rawserve.artifact.graph_view import ModelView
from rawserve.artifact.manifest import FUNCTION_DOMAIN, UNKNOWN_COUNTS
from rawserve.artifact.onnx_fields import GraphField, ModelField, ValueField
from rawserve.artifact.protobuf import read_model_fields, sized_field


def expose_indices(source: Path | bytes) -> tuple[Path | bytes, list[str]]:
    """A copy of the model with those outputs, and their names in the order of the counts.

    A model with no `Count` comes back as it is, and so does what is no model, for ONNX Runtime to refuse.
    """
    with (
        source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file,
        suppress(ValueError, IndexError),
    ):
        view = ModelView(read_model_fields(file))
        if (count := view.producers.get(UNKNOWN_COUNTS)) and count.domain == FUNCTION_DOMAIN:
            names = count.inputs[:-1]
            new = (name.encode() for name in dict.fromkeys(names) if name not in view.graph.outputs)
            outputs = b"".join(sized_field(GraphField.OUTPUTS, sized_field(ValueField.NAME, name)) for name in new)
            # Protobuf merges two graphs. This one comes first, since a `ModelView` reads the last.
            return sized_field(ModelField.GRAPH, outputs) + view.stored.span.read(), names
    return source, []
