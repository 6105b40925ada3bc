"""Serve categorical models from raw JSON, through one ONNX file."""

import importlib
import os
from typing import TYPE_CHECKING, Any

# ONNX Runtime reads this once, on import, and its Linux wheels report usage unless it is set.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

from rawserve.artifact.errors import ModelError
from rawserve.artifact.loading import load
from rawserve.signature.errors import InputError

if TYPE_CHECKING:
    from rawserve.api.app import create_app
    from rawserve.serving.errors import ServiceError
    from rawserve.serving.service import Service

__all__ = ["InputError", "ModelError", "Service", "ServiceError", "create_app", "load"]
__version__ = "0.2.0"

# Imported on first use, since scoring and training need no web framework.
_SERVING = {"create_app": "api.app", "Service": "serving.service", "ServiceError": "serving.errors"}


def __getattr__(name: str) -> Any:
    if name not in _SERVING:
        raise AttributeError(f"module 'rawserve' has no attribute {name!r}")
    return getattr(importlib.import_module(f"rawserve.{_SERVING[name]}"), name)
