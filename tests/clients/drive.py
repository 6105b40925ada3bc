"""Runs in the clients' own environment: python drive.py URL < cases.json > answers.json.

A case is a model's name, its `rows`, and the same as `tensors` of name, datatype and values. Every way to send it
gives the outputs as columns by name, or an error's text.
"""

import asyncio
import json
import sys

import httpx
import kserve
import numpy as np
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, triton_to_np_dtype


def arrays(case):
    for name, datatype, values in case["tensors"]:
        yield name, datatype, np.array(values, triton_to_np_dtype(datatype))


def plain(array):
    return [value.decode() if isinstance(value, bytes) else value for value in array.tolist()]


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


async def ask_kserve(client, url, case, binary):
    inputs = [kserve.InferInput(name, list(array.shape), datatype) for name, datatype, array in arrays(case)]
    for tensor, (_, _, array) in zip(inputs, arrays(case), strict=True):
        tensor.set_data_from_numpy(array, binary_data=binary)
    request = kserve.InferRequest(case["model"], inputs, parameters={"binary_data_output": binary})
    try:
        response = await client.infer(url, request, case["model"])
    except httpx.HTTPStatusError as error:
        return str(error)
    return {output.name: plain(output.as_numpy()) for output in response.outputs}


async def main(url, cases):
    client = triton.InferenceServerClient(url.removeprefix("http://"))
    v1, v2 = (kserve.InferenceRESTClient(kserve.RESTConfig(protocol=protocol)) for protocol in ("v1", "v2"))
    answers = {}
    for title, case in cases.items():
        ways = answers[title] = {}
        for form, binary in {"binary": True, "json": False}.items():
            for compression in (None, "gzip", "deflate"):
                ways[f"triton {form} {compression or 'plain'}"] = ask_triton(client, case, binary, compression)
            ways[f"kserve {form}"] = await ask_kserve(v2, url, case, binary)
        if "rows" in case:
            ways["kserve v1"] = await v1.infer(url, {"instances": case["rows"]}, case["model"])
    model = next(iter(cases.values()))["model"]
    answers["health"] = {
        "triton": [client.is_server_live(), client.is_server_ready(), client.is_model_ready(model)],
        "kserve v1": [await v1.is_server_live(url), await v1.is_model_ready(url, model)],
        "kserve v2": [await v2.is_server_live(url), await v2.is_server_ready(url), await v2.is_model_ready(url, model)],
    }
    answers["absent model"] = [client.is_model_ready("absent"), await v2.is_model_ready(url, "absent")]
    client.close()
    return answers


if __name__ == "__main__":
    json.dump(asyncio.run(main(sys.argv[1], json.load(sys.stdin))), sys.stdout)
