"""Errors that a model file or a device causes."""


class ModelError(RuntimeError):
    """A file that cannot be served, or a model that failed on its input."""


class DeviceError(ModelError):
    """The device that was asked for cannot be used."""


class RowAxisError(ModelError):
    """An output whose first axis is not the rows. No input can make such a graph safe to batch."""
