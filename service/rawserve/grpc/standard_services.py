"""gRPC's standard services, health and reflection. Each call goes through our own bounds."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from google.protobuf import text_format
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from grpc_health.v1 import health, health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from rawserve.grpc.context import Context
from rawserve.grpc.messages import POOL, SERVICE, parse
from rawserve.grpc.small_calls import Handler, SmallCalls
from rawserve.serving.errors import UnknownModelError
from rawserve.serving.repository.registry import Registry
from rawserve.signature.errors import show

_STATES = {True: "SERVING", False: "NOT_SERVING", None: "SERVICE_UNKNOWN"}
_REFLECTION_NAMES = (reflection.SERVICE_NAME.replace("v1alpha", "v1"), reflection.SERVICE_NAME)


def _reflection_v1() -> Any:
    """The library has only v1alpha, which differs from v1 in nothing but its package's name."""
    text = str(FileDescriptorProto.FromString(reflection_pb2.DESCRIPTOR.serialized_pb))
    return text_format.Parse(text.replace("v1alpha", "v1"), FileDescriptorProto())


POOL.AddSerializedFile(health_pb2.DESCRIPTOR.serialized_pb)
POOL.AddSerializedFile(reflection_pb2.DESCRIPTOR.serialized_pb)
POOL.Add(_reflection_v1())


class StandardServices:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._states: dict[str, bool] = {}
        self._changed = asyncio.Event()
        self._reflection = reflection.aio.ReflectionServicer([SERVICE, health.SERVICE_NAME, *_REFLECTION_NAMES], POOL)

    def handlers(self, calls: SmallCalls) -> dict[str, Handler]:
        """By path."""
        check, watch = (f"/{health.SERVICE_NAME}/{method}" for method in ("Check", "Watch"))
        describing = (f"/{name}/ServerReflectionInfo" for name in _REFLECTION_NAMES)
        return {
            check: calls.request(check, False, self._check),
            watch: calls.request(watch, False, self._watch),
            **{path: calls.conversation(path, self._describe) for path in describing},
        }

    def update_health(self) -> None:
        is_ready, is_live = self._registry.readiness_problem() is None, self._registry.liveness_problem() is None
        states = {"": is_ready, SERVICE: is_ready, "liveness": is_live}
        if states != self._states:
            self._states = states
            self._changed.set()
            self._changed = asyncio.Event()

    async def _check(self, body: bytes, context: Context) -> None:
        service = parse(health_pb2.HealthCheckRequest, body).service
        if service not in self._states:
            raise UnknownModelError(
                f"no service is named {show(service)}; ask for {', '.join(map(show, self._states))}"
            )
        await context.write(health_pb2.HealthCheckResponse(status=_STATES[self._states[service]]))

    async def _watch(self, body: bytes, context: Context) -> None:
        """The library's own would make `update_health` wait for a client that does not read."""
        service, told = parse(health_pb2.HealthCheckRequest, body).service, None
        while True:
            changed, status = self._changed, _STATES[self._states.get(service)]
            if status != told:
                await context.write(health_pb2.HealthCheckResponse(status=(told := status)))
            await changed.wait()

    def _describe(self, bodies: AsyncIterator[bytes]) -> AsyncIterator[Any]:
        requests = (parse(reflection_pb2.ServerReflectionRequest, body) async for body in bodies)
        replies: AsyncIterator[Any] = self._reflection.ServerReflectionInfo(requests, None)
        return replies
