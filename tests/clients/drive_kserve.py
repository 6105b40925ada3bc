"""python drive_kserve.py URL GRPC_ADDRESS < cases.json > answers.json"""

import asyncio
import json
import sys

import grpc
import httpx
import kserve
from cases import arrays, plain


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


async def ask_kserve_grpc(client, case, binary):
    inputs = [kserve.InferInput(name, [len(values)], datatype, values) for name, datatype, values in case["tensors"]]
    for tensor, (_, _, array) in zip(inputs, arrays(case), strict=True) if binary else ():
        tensor.set_data_from_numpy(array, binary_data=True)
    try:
        response = await client.infer(kserve.InferRequest(case["model"], inputs))
    except grpc.RpcError as error:
        return f"[{error.code()}] {error.details()}"
    return {output.name: plain(output.as_numpy()) for output in response.outputs}


async def main(url, address, cases):
    v1, v2 = (kserve.InferenceRESTClient(kserve.RESTConfig(protocol=protocol)) for protocol in ("v1", "v2"))
    over_grpc, answers = kserve.InferenceGRPCClient(address), {}
    for title, case in cases.items():
        ways = answers[title] = {}
        for binary in (True, False):
            ways[f"kserve {'binary' if binary else 'json'}"] = await ask_kserve(v2, url, case, binary)
            ways[f"kserve grpc {'raw' if binary else 'typed'}"] = await ask_kserve_grpc(over_grpc, case, binary)
        if "rows" in case:
            ways["kserve v1"] = await v1.infer(url, {"instances": case["rows"]}, case["model"])
    model = next(iter(cases.values()))["model"]
    answers["health"] = {
        "kserve v1": [await v1.is_server_live(url), await v1.is_model_ready(url, model)],
        "kserve v2": [await v2.is_server_live(url), await v2.is_server_ready(url), await v2.is_model_ready(url, model)],
        "kserve grpc": [
            await over_grpc.is_server_live(),
            await over_grpc.is_server_ready(),
            await over_grpc.is_model_ready(model),
        ],
    }
    answers["absent model"] = {"kserve": await v2.is_model_ready(url, "absent")}
    return answers


if __name__ == "__main__":
    json.dump(asyncio.run(main(*sys.argv[1:], json.load(sys.stdin))), sys.stdout)
