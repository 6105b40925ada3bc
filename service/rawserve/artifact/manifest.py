"""The JSON that a model file carries in its metadata."""

from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from rawserve.artifact.errors import ModelError
from rawserve.artifact.protobuf import metadata, open_model
from rawserve.signature.batch import AnyFeature, Signature
from rawserve.signature.elements import ElementName
from rawserve.signature.features import Category, Id, check_shape
from rawserve.signature.spreads import ContextSpread, Spread

METADATA_KEY = "rawserve"
CATALOGUE_KEY = "rawserve.catalogue"
FORMAT, COMPILED_FORMAT = 2, 3
"""What `export` and `wrap` write, and what `compile` does, which is the latest. Every earlier one is read too."""
FUNCTION_DOMAIN = "rawserve"
PRIVATE_PREFIX = "__"
UNKNOWN_COUNTS = "__unknown"
MOST_BINS = 12
_MAX_OUTPUT_VALUES = 2**40
_Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
_FunctionName = Annotated[str, msgspec.Meta(pattern=r"^\w+$", max_length=32)]


class Output(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One output of a model.

    `name` is what clients see and `tensor` what the graph calls it. `shape` is one row's; -1 is a free size.

    `classes` is for an output that clients get as a map of class to number. `per_label` is for a graph that gives a
    matrix [B, classes] for each label, in a list or along a first axis.

    `role` and `labels`, a classifier's classes in their order, are read from the graph at load, unless it is compiled.
    """

    name: str
    tensor: str
    dtype: ElementName
    shape: tuple[int, ...] = ()
    classes: tuple[str | int, ...] = ()
    per_label: bool = False
    role: Literal["label", "class_scores"] | msgspec.UnsetType = msgspec.UNSET
    labels: tuple[str | int | float, ...] | msgspec.UnsetType = msgspec.UNSET

    @property
    def class_names(self) -> list[str]:
        """The classes as the keys of a JSON object."""
        return list(map(str, self.classes))


class Label(msgspec.Struct, frozen=True, kw_only=True):
    """What `rawmodel train` predicted. A binary task's classes are the negative one, then the positive one."""

    column: str
    task: Literal["binary", "multiclass", "regression"]
    classes: tuple[str, ...] = ()


class Probe(msgspec.Struct, frozen=True, kw_only=True):
    """Made-up raw rows, and the file's answers to them on the CPU, a column for each output that is compared."""

    rows: list[dict[str, Any]]
    outputs: dict[str, list[Any]]
    rtol: float = 1e-3
    atol: float = 1e-4


class DataFile(msgspec.Struct, frozen=True, kw_only=True):
    """The ONNX external data file in the model's folder, and its size in bytes."""

    name: str
    size: int
    sha256: str

    def __post_init__(self) -> None:
        if Path(self.name).name != self.name or not self.name.endswith(".data") or "\0" in self.name:
            raise ValueError("its data file's name must end in .data, and have no folder")


class Catalogue(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The items that a file holds: the feature that names one, their number, and the features that moved in.

    The metadata entry `CATALOGUE_KEY` lists their keys, in JSON. Where the graph stores the items' lists as they are,
    one key may bring `most_values` values into a batch.
    """

    key: str
    items: Annotated[int, msgspec.Meta(ge=1)]
    features: tuple[str, ...]
    most_values: Annotated[int, msgspec.Meta(ge=0)] = 0


class Distribution(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How one number is spread. A bin runs from its edge up to the next, and the first and the last are open.

    `shares` are of the values, and `missing` is of the rows. An output's `percentiles` are the middles of 100 equal
    parts of its values, by which two files with other edges are compared.
    """

    edges: Annotated[tuple[float, ...], msgspec.Meta(min_length=1, max_length=MOST_BINS - 1)]
    shares: tuple[_Share, ...]
    missing: _Share = 0
    percentiles: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if len(self.shares) != len(self.edges) + 1 or any(low >= high for low, high in pairwise(self.edges)):
            raise ValueError("a distribution needs rising edges, and one share more than it has edges")


class Baseline(msgspec.Struct, frozen=True):
    """The distributions that drift is measured against, by a feature's name or `outputs.NAME`, from so many rows."""

    rows: Annotated[int, msgspec.Meta(ge=1)]
    distributions: dict[str, Distribution]


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """A model's features and outputs, and what else its graph cannot say.

    `counted` names the features of the graph's `__unknown` output, an int64 vector, in its order.

    Each count is of the batch's values that the vocabulary lacks. That includes the stand-in for a missing scalar,
    which the service subtracts.

    Format 2 adds `kernels`, the functions that a CPU kernel may replace, and the optional inputs: the `spreads`, and
    `repeats`, which says how many rows each value of the counted lists stands for. It also adds `ignored`, the columns
    that training left out, which clients may still send.

    `checked_rows` is for a wrapped file: how many rows got their owner's scores, and so 0 if it is unverified.

    Any format may have a `baseline`, which a server that does not know it skips.

    Format 3 adds the `context` and the `catalogue`. Its features hold their bounds, and its outputs their roles.
    """

    format: int = 1
    features: tuple[AnyFeature, ...]
    outputs: tuple[Output, ...]
    counted: tuple[str, ...] = ()
    label: Label | None = None
    validation_unknown_rates: dict[str, float] = {}
    training_missing_rates: dict[str, _Share] = {}
    probe: Probe | None = None
    data: DataFile | None = None
    kernels: tuple[_FunctionName, ...] = ()
    spreads: tuple[Spread, ...] = ()
    repeats: str | None = None
    ignored: tuple[str, ...] = ()
    checked_rows: int | msgspec.UnsetType = msgspec.UNSET
    context: ContextSpread | msgspec.UnsetType = msgspec.UNSET
    catalogue: Catalogue | msgspec.UnsetType = msgspec.UNSET
    baseline: Baseline | msgspec.UnsetType = msgspec.UNSET

    def __post_init__(self) -> None:
        names = {feature.name for feature in self.features}
        if not names or len(names) < len(self.features):
            raise ValueError("it needs at least one feature, and no two with the same name")
        if not self.outputs or len({output.name for output in self.outputs}) < len(self.outputs):
            raise ValueError("it needs at least one output, and no two with the same name")
        if not names.issuperset(self.counted):
            raise ValueError("it counts unknown values of a feature that it does not list")
        for feature in self.features:
            try:
                feature.check_fields()
                feature.check_restrictions()
            except ValueError as error:
                raise ValueError(f"feature {feature.name!r}: {error}") from None
        keys = {feature.name for feature in self.features if isinstance(feature, Id | Category)}
        if self.catalogue and self.catalogue.key not in keys:
            raise ValueError("its catalogue's key is not an id or a category of this model")
        self.signature()  # Checks what one feature says of another.
        for output in self.outputs:
            check_shape(output.shape, _MAX_OUTPUT_VALUES)

    @property
    def all_spreads(self) -> tuple[Spread, ...]:
        return (*self.spreads, self.context) if self.context else self.spreads

    @property
    def spread_lists(self) -> set[str]:
        """The features that the graph takes once if they are in a request's context."""
        return {name for spread in self.all_spreads for name in spread.features}

    def per_item_features(self) -> list[str]:
        """Those that are neither the catalogue's key nor in the context. A model that has any cannot retrieve."""
        taken = {self.catalogue and self.catalogue.key, *(self.context.features if self.context else ())}
        return [feature.name for feature in self.features if feature.name not in taken]

    def signature(self, takes_nan: bool = False) -> Signature:
        repeats = None if self.repeats is None else (self.repeats, self.counted)
        return Signature(
            self.features,
            takes_nan=takes_nan,
            spreads=self.spreads,
            repeats=repeats,
            ignored=self.ignored,
            context=self.context or None,
        )


class _Header(msgspec.Struct):
    format: int


def encode_manifest(manifest: Manifest) -> str:
    return msgspec.json.encode(manifest).decode()


def decode_manifest(text: str | bytes) -> Manifest:
    upgrade = "if a newer rawmodel made the file, upgrade rawserve"
    try:
        version = msgspec.json.decode(text, type=_Header).format
        if not 1 <= version <= COMPILED_FORMAT:
            known = f"this rawserve reads 1 to {COMPILED_FORMAT}"
            raise ModelError(f"its manifest has format {version}, and {known}; {upgrade}")
        return msgspec.json.decode(text, type=Manifest)
    except msgspec.ValidationError as error:
        raise ModelError(f"its manifest is not understood ({error}); {upgrade}") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise ModelError(f"its manifest is damaged ({error}); export the model again") from None


def stored_manifest(path: Path) -> Manifest | None:
    """Reads the manifest alone. A file that is not a sound model has none, and fails when it is opened."""
    with suppress(OSError, ValueError, ModelError), open_model(path) as model:
        if (text := metadata(model, METADATA_KEY)) is not None:
            return decode_manifest(text)
    return None
