"""Serve categorical models from raw JSON, through one ONNX file."""

import os

# ONNX Runtime reads this once, on import, and its Linux wheels report usage unless it is set.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

from rawserve.artifact.errors import ModelError
from rawserve.artifact.loading import load
from rawserve.signature.errors import InputError

__all__ = ["InputError", "ModelError", "load"]
__version__ = "0.2.0"
