"""python drive_triton.py URL GRPC_ADDRESS < cases.json > answers.json

KServe's client has a process of its own, because the two define protobuf messages of the same names.
"""

import json
import sys

import tritonclient.grpc as triton_grpc
import tritonclient.http as triton
from cases import arrays, plain
from tritonclient.utils import InferenceServerException


def ask_triton(client, case, binary, compression):
    inputs = [
        triton.InferInput(name, list(array.shape), datatype).set_data_from_numpy(array, binary_data=binary)
        for name, datatype, array in arrays(case)
    ]
    names = [output["name"] for output in client.get_model_metadata(case["model"])["outputs"]]
    outputs = None if binary else [triton.InferRequestedOutput(name, binary_data=False) for name in names]
    try:
        result = client.infer(
            case["model"],
            inputs,
            outputs=outputs,
            request_compression_algorithm=compression,
            response_compression_algorithm=compression,
        )
    except InferenceServerException as error:
        return str(error)
    return {name: plain(result.as_numpy(name)) for name in names}


def ask_triton_grpc(client, case, compression):
    inputs = [
        triton_grpc.InferInput(name, list(array.shape), datatype).set_data_from_numpy(array)
        for name, datatype, array in arrays(case)
    ]
    try:
        result = client.infer(case["model"], inputs, compression_algorithm=compression)
    except InferenceServerException as error:
        return str(error)
    return {each.name: plain(result.as_numpy(each.name)) for each in client.get_model_metadata(case["model"]).outputs}


def main(url, address, cases):
    client, over_grpc = (
        triton.InferenceServerClient(url.removeprefix("http://")),
        triton_grpc.InferenceServerClient(address),
    )
    answers = {}
    for title, case in cases.items():
        ways = answers[title] = {}
        for form, binary in {"binary": True, "json": False}.items():
            for compression in (None, "gzip", "deflate"):
                ways[f"triton {form} {compression or 'plain'}"] = ask_triton(client, case, binary, compression)
        for compression in (None, "gzip"):
            ways[f"triton grpc {compression or 'plain'}"] = ask_triton_grpc(over_grpc, case, compression)
    model = next(iter(cases.values()))["model"]
    answers["health"] = {
        name: [each.is_server_live(), each.is_server_ready(), each.is_model_ready(model)]
        for name, each in {"triton": client, "triton grpc": over_grpc}.items()
    }
    answers["absent model"] = {"triton": client.is_model_ready("absent")}
    config = over_grpc.get_model_config(model, as_json=True)["config"]
    answers["config"] = {"http": client.get_model_config(model), "grpc": config}
    index = over_grpc.get_model_repository_index(as_json=True)["models"]
    answers["index"] = {"http": client.get_model_repository_index(), "grpc": index}
    client.close()
    return answers


if __name__ == "__main__":
    json.dump(main(*sys.argv[1:], json.load(sys.stdin)), sys.stdout)
