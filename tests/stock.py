"""A file's answers with our kernels, without them, and from its tensors in a process that has none of our code."""

import json
import os
import subprocess
import sys

import numpy as np

import rawserve
from rawserve.signature.reader import Reader

PYTHON = os.environ.get("RAWSERVE_STOCK_PYTHON", sys.executable)
SCRIPT = """
import json, sys
import numpy as np, onnxruntime as ort
feed = {name: np.array(values, dtype).reshape(shape) for name, (dtype, shape, values) in json.load(sys.stdin).items()}
options = ort.SessionOptions()
options.intra_op_num_threads, options.log_severity_level = 4, 3
session = ort.InferenceSession(sys.argv[1], options, ["CPUExecutionProvider"])
assert {each.name for each in session.get_inputs()} == feed.keys()
outputs = json.loads(session.get_modelmeta().custom_metadata_map["rawserve"])["outputs"]
assert not {"torch", "rawserve", "rawmodel", "onnx"} & set(sys.modules)
print(json.dumps([array.tolist() for array in session.run([each["tensor"] for each in outputs], feed)]))
"""


def assert_portable(path, rows=None, tolerance=1e-4):
    """With no `rows`, on the file's own probe rows."""
    fast, plain = (rawserve.load(path, device="cpu", kernels=kernels) for kernels in (True, False))
    assert (sorted(fast.kernels), plain.kernels) == (sorted(fast.manifest.kernels), [])
    assert not fast.rows_run_alone
    columns = Reader(fast.signature, ignore_unknown=True).read_rows(list(rows or fast.manifest.probe.rows))
    batch = fast.signature.collate(columns)
    feed = {name: (array.dtype.name, array.shape, array.tolist()) for name, array in batch.tensors.items()}
    stock = json.loads(subprocess.check_output([PYTHON, "-I", "-c", SCRIPT, path], input=json.dumps(feed), text=True))
    with_kernels, without = fast.run(batch), plain.run(batch)
    assert with_kernels.unknown == without.unknown
    for found, *others in zip(with_kernels.arrays, without.arrays, stock, strict=True):
        for other in others:
            if found.dtype.kind == "f":
                np.testing.assert_allclose(found, other, rtol=tolerance, atol=tolerance)
            else:
                np.testing.assert_array_equal(found, other)
