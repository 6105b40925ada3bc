"""The prediction routes, and the protocol that each one speaks."""

from functools import lru_cache
from urllib.parse import unquote

from starlette.routing import compile_path

from rawserve.http import open_inference_routes, tfserving_routes
from rawserve.protocols.native import NativeDecoder
from rawserve.protocols.open_inference import OpenInferenceDecoder
from rawserve.protocols.sagemaker import InvocationsDecoder
from rawserve.protocols.tfserving import TfServingDecoder
from rawserve.serving.served import DecoderFactory, Route

HEALTH_PATHS = ("/", "/healthz", "/readyz", "/ping", "/v2/health/live", "/v2/health/ready")
_PROTOCOLS: dict[str, DecoderFactory] = {
    "/predict": NativeDecoder,
    "/invocations": InvocationsDecoder,
    "/models/{name}/predict": NativeDecoder,
    "/models/{name}/versions/{version}/predict": NativeDecoder,
    **{f"{path}:predict": TfServingDecoder for path in tfserving_routes.MODEL_PATHS},
    **{f"{path}/infer": OpenInferenceDecoder for path in open_inference_routes.MODEL_PATHS},
}
_PATTERNS = [(compile_path(path)[0], protocol) for path, protocol in _PROTOCOLS.items()]


@lru_cache(maxsize=64)
def find_predict_route(url: bytes) -> Route | None:
    path = unquote(url.partition(b"?")[0])
    for pattern, protocol in _PATTERNS:
        if match := pattern.match(path):
            return Route(protocol, match.groupdict().get("name"), match.groupdict().get("version"))
    return None
