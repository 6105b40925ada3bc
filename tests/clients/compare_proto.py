"""Runs in the clients' own environment: prints what a compiled .proto file has that Triton's own has otherwise."""

import json
import sys
from pathlib import Path

from google.protobuf import descriptor_pb2, descriptor_pool
from tritonclient.grpc import service_pb2


def facts(pool, name):
    """Of a message, and of all that its fields hold."""
    for field in pool.FindMessageTypeByName(name).fields:
        yield field.full_name, field.number, field.type, field.is_repeated
        if field.enum_type:
            yield from ((value.name, value.number) for value in field.enum_type.values)
        if field.message_type:
            yield from facts(pool, field.message_type.full_name)


ours = descriptor_pool.DescriptorPool()
ours.Add(*descriptor_pb2.FileDescriptorSet.FromString(Path(sys.argv[1]).read_bytes()).file)
methods = ours.FindServiceByName("inference.GRPCInferenceService").methods
names = [kind.full_name for method in methods for kind in (method.input_type, method.output_type)]
own, theirs = ({fact for name in names for fact in facts(pool, name)} for pool in (ours, service_pb2.DESCRIPTOR.pool))
json.dump(list(own - theirs), sys.stdout)
