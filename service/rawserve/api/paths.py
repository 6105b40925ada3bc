"""What a request's path and headers say: its protocol and model, and whether it needs an API key."""

from collections.abc import Callable, Iterable
from functools import lru_cache

from starlette.routing import compile_path
from starlette.types import Scope

from rawserve.protocols.native import NativeDecoder
from rawserve.protocols.open_inference import HEADER_LENGTH, OpenInferenceDecoder
from rawserve.protocols.sagemaker import CONTENT_TYPE, InvocationsDecoder
from rawserve.protocols.tfserving import TfServingDecoder
from rawserve.serving.admission.compression import CONTENT_ENCODING
from rawserve.serving.jobs import AUTHORIZATION, REQUEST_ID, ROUTING_KEY, Decoder, Route
from rawserve.serving.versions import ModelVersion

LIVENESS_PATHS = ("/", "/healthz", "/v2/health/live")
HEALTH_PATHS = (*LIVENESS_PATHS, "/readyz", "/ping", "/v2/health/ready")
DOCS_PATH, SCHEMA_PATH, DOCS_FILES_PATH = "/docs", "/openapi.json", "/static-offline-docs"
DOCS_FILES = {
    role: f"{DOCS_FILES_PATH}/{name}"
    for role, name in {"js": "swagger-ui-bundle.js", "css": "swagger-ui.css", "favicon": "favicon.png"}.items()
}
V1_MODEL_PATHS = ("/v1/models/{name}", "/v1/models/{name}/versions/{version}")
V2_MODEL_PATHS = ("/v2/models/{name}", "/v2/models/{name}/versions/{version}")
PREDICTION_PATHS: dict[str, Callable[[ModelVersion], Decoder]] = {
    "/predict": NativeDecoder,
    "/models/{name}/predict": NativeDecoder,
    "/models/{name}/versions/{version}/predict": NativeDecoder,
    "/invocations": InvocationsDecoder,
    **{f"{path}:predict": TfServingDecoder for path in V1_MODEL_PATHS},
    **{f"{path}/infer": OpenInferenceDecoder for path in V2_MODEL_PATHS},
}
CONTENT_LENGTH, TRANSFER_ENCODING = b"content-length", b"transfer-encoding"

_PATTERNS = [(compile_path(path)[0], protocol) for path, protocol in PREDICTION_PATHS.items()]
_PUBLIC_PATHS = frozenset({*HEALTH_PATHS, DOCS_PATH, SCHEMA_PATH, *DOCS_FILES.values()})
_READ_HEADERS = frozenset(
    {
        AUTHORIZATION, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HEADER_LENGTH, REQUEST_ID, ROUTING_KEY,
        b"expect", b"host", b"upgrade", TRANSFER_ENCODING,
    }
)  # fmt: skip


@lru_cache(maxsize=64)
def prediction_route(path: str) -> Route | None:
    for pattern, protocol in _PATTERNS:
        if match := pattern.match(path):
            return Route(protocol, match.groupdict().get("name"), match.groupdict().get("version"))
    return None


def path_in_app(scope: Scope) -> str:
    """Without the prefix under which the app is mounted, as the router matches it."""
    path: str = scope["path"]
    root = scope.get("root_path", "")
    return path[len(root) :] if root and f"{path}/".startswith(f"{root}/") else path


def is_public(method: str, path: str) -> bool:
    """Whether a request needs no API key. With another method, these paths may lead to a user's route."""
    return method in ("GET", "HEAD") and path in _PUBLIC_PATHS


def read_headers(pairs: Iterable[tuple[bytes, bytes]]) -> dict[bytes, bytes]:
    """Those that the service reads, of pairs whose names are in lower case. The values of a repeated one are joined."""
    headers: dict[bytes, bytes] = {}
    for name, value in pairs:
        if name in _READ_HEADERS:
            headers[name] = b"%b, %b" % (headers[name], value.rstrip()) if name in headers else value.rstrip()
    return headers
