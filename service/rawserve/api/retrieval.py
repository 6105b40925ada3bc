"""`POST /retrieve`: the best items of a model's catalogue."""

import asyncio
from time import monotonic
from typing import Any

from fastapi import APIRouter, Request, Response

from rawserve._core import LARGE_BYTES, parse_json
from rawserve.api.paths import read_headers
from rawserve.api.predictions import watch_client
from rawserve.api.replies import error_reply, json_response
from rawserve.artifact.parameters import check_names
from rawserve.artifact.retrieval import Query
from rawserve.protocols.native import check_query
from rawserve.serving.admission.compression import CONTENT_ENCODING, decompress
from rawserve.serving.errors import log_if_unexpected
from rawserve.serving.jobs import AwaitedJob, Route
from rawserve.serving.python_calls import RetrievalDecoder
from rawserve.serving.service import Service
from rawserve.settings import Settings
from rawserve.signature.errors import InputError

RETRIEVAL_PATHS = ("/retrieve", "/models/{name}/retrieve", "/models/{name}/versions/{version}/retrieve")
_MOST_VALUES = 2**18
"""The body becomes Python objects, with the GIL held."""


def add_retrieval_routes(router: APIRouter, service: Service) -> None:
    async def retrieve(request: Request) -> Response:
        route = Route(RetrievalDecoder, request.path_params.get("name"), request.path_params.get("version"))
        job, body = AwaitedJob(route, read_headers(request.scope["headers"]), monotonic()), await request.body()
        watcher = asyncio.create_task(watch_client(request.receive, job))
        try:
            with service.counting_failure(job):
                check_query(request.scope["query_string"], Query._fields)
                if (encoding := job.headers.get(CONTENT_ENCODING, b"")) or len(body) >= LARGE_BYTES:
                    query = await asyncio.to_thread(_read_query, body, encoding, service.settings)
                else:
                    query = _read_query(body, encoding, service.settings)
                response: Response = await service.search(job, query, json_response)
            return response
        except Exception as error:
            log_if_unexpected(error)
            return error_reply(error).as_response()
        finally:
            watcher.cancel()

    for path in RETRIEVAL_PATHS:
        router.add_api_route(path, retrieve, methods=["POST"], include_in_schema=False)  # `openapi.py` has them.


def _read_query(body: bytes, encoding: bytes, settings: Settings) -> Query:
    plain = decompress(body, encoding, settings.max_body_bytes)
    sent: Any = parse_json(plain, settings.max_nesting, min(settings.max_request_values, _MOST_VALUES))
    if not isinstance(sent, dict):
        raise InputError(f"the body is not an object; it may hold {', '.join(Query._fields)}")
    check_names(sent, Query._fields, "key")
    return Query(*map(sent.get, Query._fields))
