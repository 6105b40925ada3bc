"""The original file, fed through Python dicts, as the judge of the wrapped one."""

from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rawmodel.errors import ExportError
from rawmodel.wrapping.ports import BagPort, PaddedPort, Port, Rows
from rawserve.artifact.class_maps import as_matrix
from rawserve.artifact.devices import choose_device
from rawserve.artifact.errors import ModelError
from rawserve.artifact.interface import infer_manifest
from rawserve.artifact.manifest import Manifest, Probe
from rawserve.artifact.model import Model
from rawserve.artifact.session import open_session, runtime_message
from rawserve.signature.batch import Signature
from rawserve.signature.features import Feature
from rawserve.signature.reader import Reader

_ROWS, _PROBE_ROWS, _SPREAD_KEYS = 11, 4, 20


class _Described:
    """Keeps a wrapped input's place among the features."""

    def __init__(self, name: str) -> None:
        self.name, self.type = name, "tensor(int64)"
        self.shape: list[Any] = [None]


class Original:
    """`manifest` describes the wrapped file: the ports' features, and the other inputs as the service infers them."""

    def __init__(self, path: Path, ports: Sequence[Port]) -> None:
        self._ports, by_name = ports, {port.name: port.feature for port in ports}
        offsets = {port.offsets_name for port in ports if isinstance(port, BagPort)}
        self._session = open_session(path, choose_device("cpu"), 1)[0]
        inputs = [each for each in self._session.get_inputs() if each.name not in offsets]
        described = [_Described(each.name) if each.name in by_name else each for each in inputs]
        plain = infer_manifest(described, self._session.get_outputs(), path)
        features = tuple(by_name.get(feature.name, feature) for feature in plain.features)
        self.manifest = Manifest(features=features, outputs=plain.outputs, counted=tuple(by_name))
        self._others = Signature(feature for feature in features if feature.name not in by_name)
        self._rows = self._make_rows()

    def settle_offsets(self) -> None:
        """Only a run shows whether offsets end with the total. Raises if the graph runs neither way."""
        try:
            self._run(self._rows)
        except ExportError as first:
            for port in self._ports:
                if isinstance(port, BagPort):
                    port.closed = True
            try:
                self._run(self._rows)
            except ExportError:
                raise first from None

    def check(self, model: Model) -> Probe:
        rows = self._rows
        together = _answers(model, rows)
        for output, found, expected in zip(self.manifest.outputs, together, self._run(rows), strict=True):
            if not _same(found, expected):
                raise ExportError(f"output {output.name!r} differs from the original's; is the model in eval mode?")
        for at, row in enumerate(rows):
            for output, alone, among in zip(self.manifest.outputs, _answers(model, [row]), together, strict=True):
                if not _same(alone, among[at : at + 1]):
                    raise ExportError(
                        f"output {output.name!r} changes with the other rows of a batch; {self._advice()}"
                    )
        rows = rows[:_PROBE_ROWS]
        # Other outputs may rest on ties, which a GPU breaks in another way.
        compared = {
            output.name: array.tolist()
            for output, array in zip(self.manifest.outputs, _answers(model, rows), strict=True)
            if array.dtype in (np.float32, np.float64) and np.isfinite(array).all()
        }
        return Probe(rows=rows, outputs=compared)

    def _advice(self) -> str:
        free = [port for port in self._ports if isinstance(port, PaddedPort) and port.length is None]
        if not free:
            return "export a model that scores each row on its own, and name any EmbeddingBag pair with --offsets"
        return (
            f"{free[0].name!r} is padded to the batch's longest list with row {free[0].remap.padding_row}, so "
            "name the row that the model ignores with --padding-row, or export it with a fixed length"
        )

    def _make_rows(self) -> list[dict[str, Any]]:
        """They reach each vocabulary's highest row and the unknown one. The last leaves every port's value out."""
        random = np.random.default_rng(0)
        rows = [{each.name: _made_up(each, random) for each in self._others.features} for _ in range(_ROWS)]
        for port in self._ports:
            keys = list(port.remap.rows)
            values = cycle([port.remap.last_key(), port.remap.absent, *keys[:: len(keys) // _SPREAD_KEYS + 1]])
            for number, row in enumerate(rows[:-1]):
                row[port.name] = port.sample(number, values)
        return rows

    def _run(self, rows: Rows) -> list[NDArray[Any]]:
        tensors = {}
        if self._others.features:
            others = [{each.name: row[each.name] for each in self._others.features} for row in rows]
            tensors = self._others.collate(Reader(self._others).read_rows(others)).tensors
        for port in self._ports:
            tensors |= port.tensors(rows)
        try:
            results = self._session.run([output.tensor for output in self.manifest.outputs], tensors)
        except Exception as error:  # Its exceptions share no base class.
            raise ExportError(
                f"the graph fails on made-up rows ({runtime_message(error)}); check that every row of the "
                "vocabularies is in its table, and that --offsets names each EmbeddingBag pair"
            ) from None
        pairs = zip(self.manifest.outputs, results, strict=True)
        arrays = [as_matrix(each, output.classes) if output.classes else each for output, each in pairs]
        for output, array in zip(self.manifest.outputs, arrays, strict=True):
            if array.shape[:1] != (len(rows),):
                raise ExportError(
                    f"output {output.name!r} has shape {list(array.shape)} for {len(rows)} rows; "
                    "export it with the rows as its first axis"
                )
        return arrays


def _made_up(feature: Feature, random: np.random.Generator) -> Any:
    blank = feature.placeholder()
    return random.uniform(0.5, 1.5, np.shape(blank)).round(2).tolist() if feature.dtype.startswith("float") else blank


def _answers(model: Model, rows: Rows) -> Sequence[NDArray[Any]]:
    try:
        return model.run(model.signature.collate_for_session(Reader(model.signature).read_rows(list(rows)))).arrays
    except ModelError as error:
        raise ExportError(f"on a batch of {len(rows)} made-up row(s), {error}") from None


def _same(found: NDArray[Any], expected: NDArray[Any]) -> bool:
    if found.shape != expected.shape or found.dtype.kind != "f":
        return np.array_equal(found, expected)
    tolerance = 1e-2 if found.dtype == np.float16 else 1e-4
    return np.allclose(found, expected, tolerance, tolerance / 10, equal_nan=True)
