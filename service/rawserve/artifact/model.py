"""A model file, opened and ready to score."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from rawserve.artifact.class_maps import as_matrix
from rawserve.artifact.devices import Device
from rawserve.artifact.errors import DeviceError, ModelError, RowAxisError
from rawserve.artifact.external_data import check_data, declared_data
from rawserve.artifact.interface import check_interface, infer_manifest
from rawserve.artifact.manifest import METADATA_KEY, UNKNOWN_COUNTS, decode_manifest
from rawserve.artifact.predictions import Arrays, by_row, find_non_finite
from rawserve.artifact.session import open_session, runtime_message
from rawserve.artifact.timing import size_decides_time
from rawserve.signature.batch import Batch, Signature
from rawserve.signature.cutting import BatchLimits, cut
from rawserve.signature.errors import InputError
from rawserve.signature.lists import ListFeature
from rawserve.signature.reader import Reader


class Result(NamedTuple):
    """`unknown` has a count for each of the manifest's `counted` features, without the missing values."""

    arrays: Arrays
    unknown: list[int]


class Model:
    """A session with its manifest. Only `predict` is public; the other members are for the service and `rawmodel`."""

    def __init__(self, path: Path, device: Device, threads: int = 0) -> None:
        self.path = path
        self.warm = False
        try:
            if not path.is_file():
                raise ModelError("it is a folder, not a model file" if path.is_dir() else "no such file")
            # Behind a link, the data is beside the real file.
            if data := declared_data(real_path := path.resolve()):
                check_data(real_path.parent, data)
            self._runtime, self.device, self.nodes = open_session(real_path if data else path, device, threads)
            inputs, outputs = self._runtime.get_inputs(), self._runtime.get_outputs()
            text = self._runtime.get_modelmeta().custom_metadata_map.get(METADATA_KEY)
            self.has_manifest = text is not None
            self.manifest = decode_manifest(text) if self.has_manifest else infer_manifest(inputs, outputs, path)
            if self.manifest.data != data:
                raise ModelError("it changed while it was loading")
            check_interface(self.manifest, inputs, outputs)
        except DeviceError:
            raise
        except (ModelError, UnicodeDecodeError) as error:
            raise ModelError(f"{path}: {error}") from None
        self.signature = Signature(self.manifest.features, takes_nan=not self.has_manifest)
        value_inputs = (next(iter(feature.tensor_shapes)) for feature in self.signature.features)
        self.size_decides_time = size_decides_time(real_path, value_inputs)
        self._fetched = [output.tensor for output in self.manifest.outputs]
        self._fetched += [UNKNOWN_COUNTS] * bool(self.manifest.counted)
        self._maps = [(position, one.classes) for position, one in enumerate(self.manifest.outputs) if one.classes]
        positions = [self.signature.positions[name] for name in self.manifest.counted]
        # A missing list is empty, so only a scalar puts a stand-in among the counted values.
        self._stand_ins = [
            (slot, position)
            for slot, position in enumerate(positions)
            if not isinstance(self.signature.features[position], ListFeature)
        ]

    def predict(
        self,
        rows: Iterable[Mapping[str, Any]] | Mapping[str, Any],
        *,
        context: Mapping[str, Any] | None = None,
        ignore_unknown: bool = False,
    ) -> list[Any]:
        """The predictions that `POST /predict` gives. Raises `InputError` for its 400, `ModelError` for its 500."""
        if isinstance(rows, str | bytes) or not isinstance(rows, Iterable):
            raise InputError("rows must be a dict of feature names and values, or a list of such dicts")
        raws = [rows] if isinstance(rows, Mapping) else list(rows)
        columns = Reader(self.signature, ignore_unknown=ignore_unknown).read_rows(raws, context)
        predictions: list[Any] = [None] * len(columns)
        for piece, positions in cut(columns, BatchLimits()):
            arrays = self.run(self.signature.collate_for_session(piece)).arrays
            if error := find_non_finite(self.manifest.outputs, arrays, positions):
                raise error
            for position, prediction in zip(positions.tolist(), by_row(self.manifest.outputs, arrays), strict=True):
                predictions[position] = prediction
        return predictions

    def run(self, batch: Batch) -> Result:
        """Run one batch. Safe on any thread, and releases the GIL while the graph runs."""
        try:
            arrays = self._runtime.run(self._fetched, batch.tensors)
        except Exception as error:  # Its exceptions share no base class.
            raise ModelError(f"the model failed: {runtime_message(error)}") from None
        unknown = arrays.pop().tolist() if self.manifest.counted else []
        for position, classes in self._maps:
            arrays[position] = as_matrix(arrays[position], classes)
        for slot, position in self._stand_ins:
            unknown[slot] -= batch.missing[position]
        for output, array in zip(self.manifest.outputs, arrays, strict=True):
            if not array.ndim or len(array) != batch.rows:
                raise RowAxisError(
                    f"output {output.name!r} has shape {list(array.shape)} for {batch.rows} row(s); "
                    "its first axis must be the rows, or requests would get each other's answers"
                )
        return Result(arrays, unknown)
