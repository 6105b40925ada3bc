"""Errors that a model file or a device causes."""


class ModelError(RuntimeError):
    """A file that cannot be served, or a model that failed on its input."""


class DeviceError(ModelError):
    """The device that was asked for cannot be used."""


class RowAxisError(ModelError):
    """An output whose first axis is not the rows. No input can make such a graph safe to batch."""


class OutOfMemoryError(ModelError):
    """The host or the GPU had no memory for a run. The same input may pass later."""

    def __init__(self) -> None:
        super().__init__("out of memory; retry later, or send fewer rows")
