"""A model file, opened and ready to score."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from rawserve._core import Columns
from rawserve.artifact.checksum import verify_checksum
from rawserve.artifact.classifier_outputs import conversions, with_roles
from rawserve.artifact.copies import has_large_network
from rawserve.artifact.counted_indices import expose_indices
from rawserve.artifact.devices import Device
from rawserve.artifact.errors import SQUEEZE_HINT, ModelError, RowAxisError, about_file
from rawserve.artifact.explanations import Explanation, explain_rows
from rawserve.artifact.external_data import Weights, open_data, private_copy
from rawserve.artifact.graph_view import open_view
from rawserve.artifact.interface import check_interface, infer_manifest, takes_one_row
from rawserve.artifact.manifest import (
    CATALOGUE_KEY,
    COMPILED_FORMAT,
    METADATA_KEY,
    UNKNOWN_COUNTS,
    decode_manifest,
    stored_manifest,
)
from rawserve.artifact.parameters import read_parameters
from rawserve.artifact.pipeline import FORM_WORDS, Form, Pipeline
from rawserve.artifact.predictions import Arrays, by_row, find_non_finite, in_order, no_rows
from rawserve.artifact.protobuf import metadata, open_model
from rawserve.artifact.python_rows import Request, Row, Rows, read_python
from rawserve.artifact.restrictions import restrict
from rawserve.artifact.retrieval import Keys, Query, Retrieval
from rawserve.artifact.session import RUN_OPTIONS, run_error, runtime_message, start_session
from rawserve.artifact.shared_memory import SharedMemory
from rawserve.artifact.workload import has_int8_network, size_decides_time
from rawserve.signature.batch import Batch
from rawserve.signature.cutting import BatchLimits, cut
from rawserve.signature.features import Scalar
from rawserve.signature.reader import Reader


class Result(msgspec.Struct):
    """What one batch gave.

    `unknown` has a count for each of the manifest's `counted` features, without the missing values. `explained`
    has an entry for each row, if that was asked for.
    """

    arrays: Arrays
    unknown: list[int]
    explained: Sequence[Explanation] = ()


class Model:
    """A model as `rawserve.load` returns it. Only `predict`, `answer` and `retrieve` are public."""

    def __init__(
        self,
        path: Path,
        device: Device,
        threads: int = 0,
        kernels: bool = True,
        form: Form = "file",
        map_data: bool = False,
        shared: SharedMemory | None = None,
    ) -> None:
        self.path = path
        self.device = device
        self.form, self.form_reason = form, ""
        self.warm = self.rows_run_alone = self.takes_one_row = False
        self.warm_row_values = 0  # In all the outputs of one row of the warm-up.
        self.largest_batch: BatchLimits | None = None  # If the GPU has no room for those that were asked for.
        self.version: str | None = None
        try:
            if not path.is_file():
                raise ModelError("it is a folder, not a model file" if path.is_dir() else "no such file")
            # Behind a link, the data is beside the real file.
            stored = stored_manifest(real_path := path.resolve())
            verify_checksum(real_path)
            data = None if stored is None else stored.data
            # The session reads them in place.
            self._weights = data and open_data(real_path.parent, data, map_data, shared)
            wanted = stored.kernels if stored and kernels else ()
            if form == "file":
                counts = stored is not None and stored.format > 1 and bool(stored.counted)
                with_indices = counts and not has_large_network(real_path)
                self._open_file(real_path if data else path, threads, wanted, map_data, shared, with_indices)
            else:
                self._open_pipeline(real_path, threads, kernels, shared if form == "host_tables" else None)
            if self.manifest.data != data or (wanted and self.manifest.kernels != wanted):
                raise ModelError("it changed while it was loading")
            self._read_graph(real_path)
            self.keys = self._read_keys(real_path)
        except OSError as error:
            raise ModelError(f"{path}: {error.strerror}: {error.filename or 'while it was read'}") from None
        except (ModelError, UnicodeDecodeError) as error:
            raise about_file(path, error) from None
        self.signature = self.manifest.signature(takes_nan=not self.has_manifest)
        self._fetched = [output.tensor for output in self.manifest.outputs]
        self._fetched += [UNKNOWN_COUNTS] * bool(self.manifest.counted)
        self._conversions = conversions(self.manifest.outputs)
        positions = [self.signature.positions[name] for name in self.manifest.counted]
        # A missing list is empty, so only a scalar puts a stand-in among the counted values.
        self._stand_ins = [
            (slot, position)
            for slot, position in enumerate(positions)
            if isinstance(feature := self.signature.features[position], Scalar) and not feature.missing_is_key
        ]

    def _open_file(
        self,
        path: Path,
        threads: int,
        kernels: Sequence[str],
        map_data: bool,
        shared: SharedMemory | None,
        with_indices: bool,
    ) -> None:
        if self._weights:
            graph, self._indices = expose_indices(path) if with_indices else (path, [])
            runtime, self.nodes, _ = start_session(graph, self.device, threads, kernels, self._weights)
        else:
            with private_copy(path, self.device, map_data, shared, with_indices) as (graph, weights, indices):
                runtime, self.nodes, self._weights = start_session(graph, self.device, threads, kernels, weights)
            self._indices = list(indices)
        self.kernels = [node.operator for node in self.nodes if node.operator in kernels]
        inputs, outputs = runtime.get_inputs(), runtime.get_outputs()
        text = runtime.get_modelmeta().custom_metadata_map.get(METADATA_KEY)
        self.has_manifest = text is not None
        self.manifest = decode_manifest(text) if self.has_manifest else infer_manifest(inputs, outputs, self.path)
        check_interface(self.manifest, inputs, outputs)
        self.rows_run_alone = self.takes_one_row = not self.has_manifest and takes_one_row(inputs)
        # The checks in Python around this call take a tenth of a one-row request's time, and it makes them itself.
        self._run_session = runtime._sess.run

    def _open_pipeline(self, path: Path, threads: int, kernels: bool, shared: SharedMemory | None) -> None:
        try:
            from rawserve.artifact.rewriting.plans import make_plan

            plan = make_plan(path, self.form, kernels, shared)
        except ImportError as error:
            raise ModelError(f"rewriting its graph needs {error.name}, which the `cuda` extra installs") from None
        except Exception as error:  # Those of protobuf, onnx and onnx-ir share no base class.
            raise ModelError(f"its graph cannot be rewritten: {runtime_message(error)}") from None
        if shared and not self._weights:
            self._weights = Weights(plan.contents, in_place=True)
        pipeline = Pipeline(plan, self._weights or Weights(plan.contents), self.device, threads)
        self.manifest, self.has_manifest = plan.manifest, True
        self.nodes, self.kernels, self._run_session = pipeline.nodes, pipeline.kernels, pipeline.run
        self._indices = pipeline.indices

    def _read_graph(self, path: Path) -> None:
        """Completes the manifest with what only the graph says: the values that it can take, and its outputs' roles."""
        self.stored_signature = self.manifest.signature()  # For the probe, whose rows were made up for it.
        try:
            with open_view(path) as view:
                restricted = restrict(self.manifest.features, view, is_plain=not self.has_manifest)
                features, self.known_keys, self._failed_lookups = restricted
                outputs = with_roles(self.manifest.outputs, view)
                self.has_int8_network = has_int8_network(view)
                self.size_decides_time = size_decides_time(view, (next(iter(each.tensor_shapes)) for each in features))
        except (ValueError, IndexError) as error:  # ONNX Runtime has just taken it, so it is no longer that file.
            raise ModelError(f"its graph cannot be read ({error}); it may have changed while it was loading") from None
        # `compile` has stored what it read from the graph before its passes.
        if self.manifest.format < COMPILED_FORMAT:
            self.manifest = msgspec.structs.replace(self.manifest, features=features, outputs=outputs)

    def _read_keys(self, path: Path) -> Keys | None:
        if not (catalogue := self.manifest.catalogue):
            return None
        (feature,) = (each for each in self.manifest.features if each.name == catalogue.key)
        try:
            with open_model(path) as model:
                spelt = msgspec.json.decode(metadata(model, CATALOGUE_KEY) or "", type=list[int | str])
            if len(spelt) != catalogue.items:
                raise ValueError(f"they are {len(spelt):,} in place of {catalogue.items:,}")
            return Keys(feature, spelt)
        except ValueError as error:
            raise ModelError(f"its catalogue's keys are damaged ({error}); compile it again") from None

    def read(self, reader: Reader, rows: Rows, context: Row | None, parameters: dict[str, Any]) -> Request:
        """Checks Python rows or a table, within the reader's limits. Raises `InputError`."""
        asked = read_parameters(parameters, self.manifest.outputs)
        columns, kept = read_python(reader, rows, context, asked.keep or [])
        asked.check_size(columns, reader.limits)
        return Request(columns, asked, None if asked.keep is None else kept)

    def predict(self, rows: Rows, *, context: Row | None = None, ignore_unknown: bool = False) -> list[Any]:
        """Score rows of raw values, and return the `predictions` that `POST /predict` would.

        Args:
            rows: Any number of rows, each a dict of feature names and raw values, or one such dict; a dict of
                columns; or a pandas, polars or Arrow table. A feature that is left out or `None` is missing.
            context: Features that all the rows share, such as the user whose candidates they are.
            ignore_unknown: Whether to skip names that are not features of the model, instead of refusing them.

        Returns:
            One prediction for each row, in order: the output's value or, if the model has several outputs, a dict
                of their values by name.

        Raises:
            InputError: If a row or the context holds something that the model cannot take.
            ModelError: If the model fails on these rows, or gives NaN or infinity.

        Examples:
            >>> import rawserve
            >>> model = rawserve.load("models/demo/demo.onnx", device="cpu")
            >>> scores = model.predict([{"price": 5}, {"price": 90}], context={"country": "DE"})
            >>> [round(score, 3) for score in scores]
            [0.792, 0.207]
            >>> model.predict({"price": [5, 90]}, context={"country": "DE"}) == scores
            True
        """
        columns = self.read(Reader(self.signature, ignore_unknown=ignore_unknown), rows, context, {}).columns
        predictions: list[Any] = [None] * len(columns)
        for positions, result in self._score(columns, BatchLimits()):
            for position, prediction in zip(
                positions.tolist(), by_row(self.manifest.outputs, result.arrays), strict=True
            ):
                predictions[position] = prediction
        return predictions

    def answer(self, rows: Rows, context: Row | None = None, **parameters: Any) -> dict[str, Any]:
        """Score, rank or explain rows, and return the whole reply that `POST /predict` would.

        Args:
            rows: As for `predict`. They may also hold the fields that `keep` names.
            context: Features that all the rows share.
            **parameters: Any of the request's four parameters.

                - `top_k`: return only this many rows, the highest first.
                - `rank_by`: the output that `top_k` ranks by. It is needed if several are one number a row. A
                  classifier with two classes is ranked by the last one's probability.
                - `keep`: a list of the names of fields to send back, such as an item's id.
                - `explain`: whether to name each row's unknown and missing features, for up to 100 rows.

        Returns:
            A dict of `predictions`, `model` and `version`. `top_k` adds `indices`, the chosen rows' positions in
                `rows`; `keep` adds `kept`, a list for each field; and `explain` adds `explained`.

        Raises:
            InputError: If a row, the context or a parameter holds something that the model cannot take.
            ModelError: If the model fails on these rows, or gives NaN or infinity.

        Examples:
            >>> import rawserve
            >>> model = rawserve.load("models/demo/demo.onnx", device="cpu")
            >>> offers = [{"offer": "a", "price": 30}, {"offer": "b", "price": 5}, {"offer": "c", "price": 90}]
            >>> reply = model.answer(offers, {"country": "DE"}, top_k=2, keep=["offer"])
            >>> reply["indices"], reply["kept"]
            ([1, 0], {'offer': ['b', 'a']})
            >>> [round(score, 3) for score in reply["predictions"]]
            [0.792, 0.43]
        """
        outputs, request = self.manifest.outputs, self.read(Reader(self.signature), rows, context, parameters)
        explains = request.parameters.explain
        pieces = list(self._score(request.columns, BatchLimits(), explains))
        answers, positions = [result.arrays for _, result in pieces], [positions for positions, _ in pieces]
        pairs = (pair for at, result in pieces for pair in zip(at.tolist(), result.explained, strict=True))
        explained = dict(pairs) if explains else None
        reply = request.reply(outputs, in_order(answers, positions) if pieces else no_rows(outputs), explained)
        return {**reply, "model": self.path.stem, "version": self.version}

    def retrieve(
        self, context: Row | None = None, *, top_k: int, exclude: Sequence[Any] = (), rank_by: str | None = None
    ) -> dict[str, Any]:
        """Score every item of the model's catalogue for one context, and return the reply that `POST /retrieve` would.

        Args:
            context: The features of the user, or of whatever else the items are scored for.
            top_k: How many items to return.
            exclude: The keys of items to leave out. Those that the catalogue lacks are passed over.
            rank_by: The output to rank by, as for `answer`.

        Returns:
            A dict of `items`, which are keys, highest first; their `predictions`; `model`; and `version`.

        Raises:
            InputError: If an argument holds something that the model cannot take, or if the model has a feature that
                `rawmodel compile` put in neither its catalogue nor its context.
            ModelError: If the model fails, or gives NaN or infinity.
        """
        search = self.start_retrieval(Reader(self.signature), Query(context, top_k, exclude, rank_by), BatchLimits())
        while search.has_more:
            batch, keys = search.next_batch()
            search.add(arrays := self.run(batch).arrays)
            if error := find_non_finite(self.manifest.outputs, arrays, keys, "item"):
                raise error
        return {**search.reply(*search.result()), "model": self.path.stem, "version": self.version}

    def start_retrieval(self, reader: Reader, query: Query, limits: BatchLimits) -> Retrieval:
        may_grow = self.device.card is None and not self.rows_run_alone
        return Retrieval(self.manifest, self.keys, reader, query, self.batch_limits(limits), may_grow)

    @property
    def placement(self) -> str:
        """What runs where on a GPU, and why, in words."""
        return f"{FORM_WORDS[self.form]} ({self.form_reason})"

    def batch_limits(self, wanted: BatchLimits, explains: bool = False) -> BatchLimits:
        """Without the counted indices, as in format 1 or beside a large network, rows are explained one at a time."""
        if (largest := self.largest_batch) is not None:
            wanted = BatchLimits(min(wanted.max_rows, largest.max_rows), min(wanted.max_values, largest.max_values))
        if (catalogue := self.manifest.catalogue) and catalogue.most_values:
            wanted = replace(wanted, max_rows=max(min(wanted.max_rows, wanted.max_values // catalogue.most_values), 1))
        is_alone = self.rows_run_alone or (explains and len(self._indices) != len(self.manifest.counted))
        return replace(wanted, max_rows=1) if is_alone else wanted

    def _score(
        self, columns: Columns, limits: BatchLimits, explains: bool = False
    ) -> Iterator[tuple[NDArray[np.int64], Result]]:
        for piece, positions in cut(columns, self.batch_limits(limits, explains)):
            batch = self.signature.collate_for_session(piece)
            result = self.explain(batch, piece) if explains else self.run(batch)
            if error := find_non_finite(self.manifest.outputs, result.arrays, positions):
                raise error
            yield positions, result

    def run(self, batch: Batch) -> Result:
        """Run one batch. Safe on any thread, and releases the GIL while the graph runs."""
        return self._result(batch, self._fetch(self._fetched, batch))

    def explain(self, batch: Batch, columns: Columns) -> Result:
        """As `run`, with explanations. The batch is of these columns alone, within the limits for one that explains."""
        arrays, first = self._fetch(self._fetched + self._indices, batch), len(self._fetched)
        result = self._result(batch, arrays[:first])
        result.explained = explain_rows(self.manifest, columns, batch, result.unknown, arrays[first:])
        return result

    def _fetch(self, names: list[str], batch: Batch) -> list[Any]:
        try:
            return self._run_session(names, batch.tensors, RUN_OPTIONS.get())  # type: ignore[no-any-return]
        except Exception as error:  # Its exceptions share no base class.
            raise self._failed_lookups.explain(error) or run_error(error) from None

    def _result(self, batch: Batch, arrays: list[Any]) -> Result:
        unknown = arrays.pop().tolist() if self.manifest.counted else []
        for position, convert in self._conversions:
            arrays[position] = convert(arrays[position])
        for slot, position in self._stand_ins if any(batch.missing) else ():
            unknown[slot] -= batch.missing[position]
        for output, array in zip(self.manifest.outputs, arrays, strict=True):
            if not array.ndim or len(array) != batch.rows:
                raise RowAxisError(
                    f"output {output.name!r} has shape {list(array.shape)} for {batch.rows} row(s); "
                    "its first axis must be the rows, or requests would get each other's answers"
                    + SQUEEZE_HINT
                    * (batch.rows == 1)
                )
        return Result(arrays, unknown)
