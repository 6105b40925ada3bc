"""The classes of `inference.proto`.

They come from its compiled descriptor, in a pool of our own. Generated code would tie us to one release of protobuf,
and would clash with a client library's classes of the same names.
"""

from importlib.resources import files
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from rawserve.signature.errors import InputError

SERVICE = "inference.GRPCInferenceService"
POOL = descriptor_pool.DescriptorPool()
POOL.Add(*descriptor_pb2.FileDescriptorSet.FromString((files("rawserve.grpc") / "inference.binpb").read_bytes()).file)


def message_class(name: str) -> Any:
    return message_factory.GetMessageClass(POOL.FindMessageTypeByName(f"inference.{name}"))


def parse(kind: Any, body: bytes) -> Any:
    try:
        return kind.FromString(body)
    except DecodeError:
        raise InputError("the message is not valid protobuf of the method's type, with its strings in UTF-8") from None
