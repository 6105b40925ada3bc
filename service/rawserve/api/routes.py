"""The prediction routes, and the protocol that each one speaks."""

from rawserve.api import native
from rawserve.api.protocol import Protocol

# `name` and `version` go to `Exchange.admit`.
PREDICT_ROUTES: dict[str, Protocol] = {
    "/predict": native.read_call,
    "/models/{name}/predict": native.read_call,
}
