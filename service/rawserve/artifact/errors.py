"""Errors that a model file or a device causes."""

from pathlib import Path

from rawserve.signature.errors import InputError

SQUEEZE_HINT = "; a bare squeeze() drops the axis of one row, so name the axis, as in squeeze(-1)"


class ModelError(RuntimeError):
    """A model file that cannot be served, a device that cannot be used, or a model that failed on valid input.

    `load` raises it for the first two, and `predict` and `answer` for the third, where the service replies with status
    500, or with 503 if memory ran out. It is a `RuntimeError`.

    Examples:
        >>> import rawserve
        >>> try:
        ...     rawserve.load("absent.onnx", device="cpu")
        ... except rawserve.ModelError as error:
        ...     print(error)
        absent.onnx: no such file
    """


class DeviceError(ModelError):
    """The device that was asked for cannot be used."""


class RowAxisError(ModelError):
    """An output whose first axis is not the rows. No input can make such a graph safe to batch."""


class RefusedValueError(InputError, ModelError):
    """A run that failed on a value which the graph cannot take. It fails its batch, and the client is at fault."""


class OutOfMemoryError(ModelError):
    """The host or the GPU had no memory for a load or a run. The same input may pass later."""

    def __init__(self, message: str = "out of memory; retry later, or send fewer rows") -> None:
        super().__init__(message)


def about_file(path: Path, error: Exception) -> ModelError:
    """The same error with the file's name in front. A lack of memory stays one, since less of the model may fit."""
    return (OutOfMemoryError if isinstance(error, OutOfMemoryError) else ModelError)(f"{path}: {error}")
