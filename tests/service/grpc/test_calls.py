"""What a gRPC call may hold, and what it is told when it is wrong."""

import threading

import grpc
import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from loadtest.grpc_requests import INFER, Request
from rawserve.grpc.messages import message_class
from tests.grpc_client import ask, connected, first_output, infer, raw_request, refusal
from tests.server import serve, wait_for


@pytest.fixture(scope="module")
def server(plain_folder):
    limits = "--max-request-rows=100000", "--max-request-values=100000", "--max-body-bytes=1000000"
    with serve(plain_folder, "--grpc-port", 0, "--default-model", "root", "--access-log", *limits) as server:
        yield server


@pytest.fixture(scope="module")
def channel(server):
    with connected(server) as channel:
        yield channel


def typed(model="root", name="x", datatype="FP32", shape=(1,), **contents):
    return Request(
        model_name=model, inputs=[{"name": name, "datatype": datatype, "shape": shape, "contents": contents}]
    )


def changed(request, **fields):
    request.MergeFrom(Request(**fields))
    return request


def test_reply_names_its_model_version_and_id_and_is_counted_and_logged(server, channel):
    before = server.metric("version_requests_total", model="root", status="200")
    reply, call = infer(channel).with_call(
        changed(raw_request(x=[4.0, 9.0]), id="é"), metadata=[("x-request-id", "r1")]
    )
    version = server.client.get("/v2/models/root").json()["versions"][0]
    assert (reply.model_name, reply.model_version, reply.id, first_output(reply)) == ("root", version, "é", [2, 3])
    assert ("x-request-id", "r1") in call.trailing_metadata()
    assert server.metric("version_requests_total", model="root", status="200") == before + 1
    assert "/inference.GRPCInferenceService/ModelInfer" in server.log


@pytest.mark.parametrize(
    ("datatype", "field"),
    [("INT8", "int"), ("INT32", "int"), ("INT64", "int64"), ("UINT16", "uint"), ("UINT64", "uint64"), ("FP64", "fp64")],
)
def test_typed_contents_are_read(channel, datatype, field):
    assert first_output(infer(channel)(typed(datatype=datatype, shape=[2], **{f"{field}_contents": [4, 9]}))) == [2, 3]


def test_large_and_compressed_request_is_answered_in_order(channel):
    values = [float(number % 50) for number in range(90_000)]
    reply = infer(channel)(raw_request(x=[value**2 for value in values]), compression=grpc.Compression.Gzip)
    assert first_output(reply) == values


def test_only_the_outputs_that_are_asked_for_come_back(channel):
    request = changed(typed("echo", "word", "BYTES", bytes_contents=[b"w"]), outputs=[{"name": "same_id"}])
    request.MergeFrom(typed("echo", "id", "INT64", int64_contents=[5]))
    reply = infer(channel)(request)
    assert ([output.name for output in reply.outputs], first_output(reply)) == (["same_id"], [5])


BAD = "INVALID_ARGUMENT"
CLASSES = {"name": "root", "parameters": {"classification": {"int64_param": 2}}}
REFUSALS = [
    (raw_request("absent", x=[1.0]), "NOT_FOUND", 'no model is named "absent"', 404),
    (raw_request("root", "7", x=[1.0]), "NOT_FOUND", 'not "7"', 404),
    (raw_request(z=[1.0]), BAD, 'unknown feature "z"', 400),
    (changed(raw_request(x=[1.0]), raw_input_contents=[b""]), BAD, "raw_input_contents: has 2 item(s)", 400),
    (changed(typed(fp32_contents=[1]), raw_input_contents=[b"1234"]), BAD, "send one or the other", 400),
    (changed(typed(), raw_input_contents=[b"123"]), BAD, "inputs.x: has 3 bytes", 400),
    (
        typed(int_contents=[1]),
        BAD,
        "inputs.x: has 0 in fp32_contents, but shape [1] takes 1; int_contents is not read",
        400,
    ),
    (typed(datatype="FP16"), BAD, "send FP16 in raw_input_contents", 400),
    (typed(shape=[-1], fp32_contents=[1]), BAD, "each 0 or more", 400),
    (typed(shape=[1] * 40, fp32_contents=[1]), BAD, "at most 32 sizes", 400),
    (typed("echo", "word", "BYTES", bytes_contents=[b"\xff"]), BAD, "inputs.word[0]", 400),
    (typed(name="é" * 50_000, fp32_contents=[1]), BAD, "unknown feature", 400),
    (changed(raw_request(x=[1.0]), outputs=[{"name": "z"}]), BAD, 'unknown output "z"', 400),
    (changed(raw_request(x=[1.0]), outputs=[CLASSES]), BAD, "classification", 400),
    (Request(inputs=[{}] * 3000), BAD, "over 2032 fields", 400),
    (typed(shape=[1] * 200_000), BAD, "fields, or is not", 400),
    (raw_request(x=[1.0] * 100_001), "RESOURCE_EXHAUSTED", "--max-request-rows", 413),
    (typed(datatype="BYTES", bytes_contents=[b""] * 200_000), "RESOURCE_EXHAUSTED", "have 200000 values", 413),
    (raw_request(x=[-1.0]), "INTERNAL", "not finite for row 0", 500),
]


@pytest.mark.parametrize(("message", "code", "cause", "status"), REFUSALS, ids=[each[2] for each in REFUSALS])
def test_bad_call_gets_a_fitting_status_and_counts_under_its_http_one(server, channel, message, code, cause, status):
    before = server.metric("requests_total", status=str(status))
    found = refusal(infer(channel), message)
    assert found[0] == code
    assert cause in found[1]
    assert server.metric("requests_total", status=str(status)) == before + 1
    assert first_output(infer(channel)(raw_request(x=[4.0]))) == [2]


@pytest.mark.parametrize("method", [INFER, "/inference.GRPCInferenceService/ModelMetadata"])
def test_bytes_that_are_no_message_are_refused(channel, method):
    assert refusal(channel.unary_unary(method), b"\x0a\x7f")[0] == BAD


@pytest.mark.parametrize("compression", [grpc.Compression.NoCompression, grpc.Compression.Gzip])
def test_message_over_the_limit_is_refused_and_counted(server, channel, compression):
    before = server.metric("requests_total")
    code, message = refusal(infer(channel), raw_request(x=[1.0] * 300_000), compression=compression)
    assert code == "RESOURCE_EXHAUSTED"
    assert "larger than max" in message
    wait_for(lambda: server.metric("requests_total") == before + 1)


def test_questions_have_the_answers_of_the_rest_routes(server, channel):
    assert ask(channel, "ServerLive").live
    assert ask(channel, "ServerReady").ready
    assert ask(channel, "ModelReady", name="echo").ready
    assert not ask(channel, "ModelReady", name="absent").ready
    assert not ask(channel, "ModelReady", name="echo", version="99").ready
    assert ask(channel, "ServerMetadata").version == server.client.get("/v2").json()["version"]
    inputs = ask(channel, "ModelMetadata", name="echo").inputs
    listed = [{"name": each.name, "datatype": each.datatype, "shape": list(each.shape)} for each in inputs]
    assert listed == server.client.get("/v2/models/echo").json()["inputs"]
    assert [each.name for each in ask(channel, "RepositoryIndex", ready=True).models] == [
        "echo",
        "root",
        "slow",
        "table",
    ]


@pytest.mark.parametrize("service", ["", "inference.GRPCInferenceService", "liveness"])
def test_standard_health_service_answers(channel, service):
    reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=service))
    assert reply.status == reply.SERVING


@pytest.mark.parametrize(
    ("service", "code"), [("other", "NOT_FOUND"), ("x" * 5000, "RESOURCE_EXHAUSTED")], ids=["unknown", "large"]
)
def test_health_of_anything_else_is_refused(channel, service, code):
    stub, request = health_pb2_grpc.HealthStub(channel), health_pb2.HealthCheckRequest(service=service)
    assert refusal(stub.Check, request)[0] == code
    assert refusal(next, stub.Watch(request))[0] == code.replace("NOT_FOUND", "OK")


def test_streams_that_stay_open_are_bounded_and_leave_room_for_probes_and_predictions(channel):
    over, stub = threading.Event(), reflection_pb2_grpc.ServerReflectionStub(channel)

    def one_then_wait():
        yield reflection_pb2.ServerReflectionRequest(list_services="")
        over.wait()

    streams = []
    while refusal(next, stream := stub.ServerReflectionInfo(one_then_wait()))[0] == "OK":
        streams.append(stream)
        assert len(streams) <= 8
    assert stream.code().name == "UNAVAILABLE"
    assert ask(channel, "ServerReady").ready
    assert first_output(infer(channel)(raw_request(x=[4.0]))) == [2]
    over.set()
    assert [list(stream) for stream in streams] == [[]] * 8


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
def test_reflection_describes_every_service_that_it_lists(channel, version):
    own = f"grpc.reflection.{version}.ServerReflection"

    def reflect(**request):
        sent = reflection_pb2.ServerReflectionRequest(**request).SerializeToString()
        reply = next(channel.stream_stream(f"/{own}/ServerReflectionInfo")(iter([sent])))
        return reflection_pb2.ServerReflectionResponse.FromString(reply)

    names = [service.name for service in reflect(list_services="").list_services_response.service]
    assert {"inference.GRPCInferenceService", "grpc.health.v1.Health", own} < set(names)
    for name in names:
        file = FileDescriptorProto.FromString(
            reflect(file_containing_symbol=name).file_descriptor_response.file_descriptor_proto[0]
        )
        assert f"{file.package}.{file.service[0].name}" == name


def test_parameters_of_other_servers_pass_unless_they_would_change_the_answer(channel):
    def call(owner_of, key, **value):
        request = raw_request(x=[16.0])
        request.outputs.add(name="root")
        owner_of(request).parameters[key].MergeFrom(message_class("InferParameter")(**value))
        return refusal(infer(channel), request)

    request, tensor, output = (lambda each: each), (lambda each: each.inputs[0]), (lambda each: each.outputs[0])
    assert call(request, "priority", uint64_param=2) == call(request, "sequence_id", string_param="a") == ("OK", "")
    assert call(tensor, "content_type", string_param="np") == call(output, "binary_data", bool_param=True) == ("OK", "")
    for (code, message), start in [
        (call(request, "top_k", int64_param=1), 'parameters: unknown key "top_k"'),
        (call(request, "x", double_param=1), 'parameters: unknown key "x"'),
        (call(tensor, "content_type", string_param="base64"), 'inputs.x.parameters: content_type "base64"'),
        (call(tensor, "shared_memory_region", string_param="a"), "inputs.x.parameters: unknown key"),
        (call(output, "content_type", string_param="base64"), 'outputs[0].parameters: content_type "base64"'),
    ]:
        assert (code, message[: len(start)]) == ("INVALID_ARGUMENT", start)


def test_contents_in_a_second_field_are_refused(channel):
    request = Request(inputs=[{"name": "x", "datatype": "FP32", "shape": [1]}])
    request.inputs[0].contents.fp32_contents.append(4)
    request.inputs[0].contents.fp64_contents.append(9)
    assert refusal(infer(channel), request) == ("INVALID_ARGUMENT", "inputs.x: fp64_contents is not read")
