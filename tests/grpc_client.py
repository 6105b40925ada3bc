"""A plain grpcio client of the Open Inference service."""

from contextlib import contextmanager

import grpc
import numpy as np

from loadtest.grpc_requests import INFER, OPTIONS, Request, Response
from rawserve.grpc.messages import SERVICE, message_class

_TYPES = {"FP32": "<f4", "INT64": "<i8"}


@contextmanager
def connected(server, certificate=None):
    if certificate is None:
        channel = grpc.insecure_channel(server.grpc_address, OPTIONS)
    else:
        channel = grpc.secure_channel(server.grpc_address, grpc.ssl_channel_credentials(certificate), OPTIONS)
    with channel:
        yield channel


def raw_request(model="", version="", **columns):
    """A column of floats is FP32, and one of integers INT64."""
    request = Request(model_name=model, model_version=version)
    for name, values in columns.items():
        datatype = "FP32" if np.asarray(values).dtype.kind == "f" else "INT64"
        request.inputs.add(name=name, datatype=datatype, shape=[len(values)])
        request.raw_input_contents.append(np.asarray(values, _TYPES[datatype]).tobytes())
    return request


def infer(channel):
    return channel.unary_unary(INFER, Request.SerializeToString, Response.FromString)


def ask(channel, method, metadata=(), **fields):
    request = message_class(f"{method}Request")(**fields).SerializeToString()
    reply = channel.unary_unary(f"/{SERVICE}/{method}")(request, timeout=30, metadata=metadata)
    return message_class(f"{method}Response").FromString(reply)


def first_output(reply):
    return np.frombuffer(reply.raw_output_contents[0], _TYPES[reply.outputs[0].datatype]).tolist()


def refusal(call, *arguments, **options):
    """The name of its status, and its message."""
    try:
        call(*arguments, **options)
    except grpc.RpcError as error:
        return error.code().name, error.details()
    return "OK", ""
