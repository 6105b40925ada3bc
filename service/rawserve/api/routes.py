"""The prediction routes, and the protocol that each one speaks."""

from rawserve.api import native, open_inference, tfserving
from rawserve.api.protocol import Protocol

# `name` and `version` go to `Exchange.admit`.
PREDICT_ROUTES: dict[str, Protocol] = {
    "/predict": native.read_call,
    "/models/{name}/predict": native.read_call,
    "/models/{name}/versions/{version}/predict": native.read_call,
    **{f"{path}:predict": tfserving.read_call for path in tfserving.MODEL_PATHS},
    **{f"{path}/infer": open_inference.read_call for path in open_inference.MODEL_PATHS},
}
