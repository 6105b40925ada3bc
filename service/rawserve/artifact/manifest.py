"""The JSON that a model file carries in its metadata."""

from pathlib import Path
from typing import Any, Literal

import msgspec

from rawserve.artifact.errors import ModelError
from rawserve.signature.batch import AnyFeature, Signature
from rawserve.signature.elements import ElementName
from rawserve.signature.features import check_shape

METADATA_KEY = "rawserve"
FORMAT = 1
PRIVATE_PREFIX = "__"
UNKNOWN_COUNTS = "__unknown"
_MOST_OUTPUT_VALUES = 2**40


class Output(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """`name` is what clients see and `tensor` what the graph calls it. `shape` is one row's; -1 is a free size.

    `classes` is for a graph whose output is a map of class to number, a row each.
    """

    name: str
    tensor: str
    dtype: ElementName
    shape: tuple[int, ...] = ()
    classes: tuple[str | int, ...] = ()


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


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """`counted` names the features of the graph's `__unknown` output, an int64 vector, in its order.

    Each count is of the batch's values that the vocabulary lacks. That includes the stand-in for a missing scalar,
    which the service subtracts.
    """

    format: int = FORMAT
    features: tuple[AnyFeature, ...]
    outputs: tuple[Output, ...]
    counted: tuple[str, ...] = ()
    label: Label | None = None
    validation_unknown_rates: dict[str, float] = {}
    probe: Probe | None = None
    data: DataFile | None = None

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
            except ValueError as error:
                raise ValueError(f"feature {feature.name!r}: {error}") from None
        Signature(self.features)  # Checks what one feature says of another.
        for output in self.outputs:
            check_shape(output.shape, _MOST_OUTPUT_VALUES)


class _Header(msgspec.Struct):
    format: int


def encode_manifest(manifest: Manifest) -> str:
    return msgspec.json.encode(manifest).decode()


def decode_manifest(text: str | bytes) -> Manifest:
    upgrade = "if a newer rawmodel made the file, upgrade rawserve"
    try:
        version = msgspec.json.decode(text, type=_Header).format
        if version != FORMAT:
            raise ModelError(f"its manifest has format {version}, and this rawserve reads format {FORMAT}; {upgrade}")
        return msgspec.json.decode(text, type=Manifest)
    except msgspec.ValidationError as error:
        raise ModelError(f"its manifest is not understood ({error}); {upgrade}") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise ModelError(f"its manifest is damaged ({error}); export the model again") from None
