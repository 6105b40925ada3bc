"""What another team writes from a standalone file and the JSON beside it, with only ONNX Runtime and NumPy.

As a script, it replays the file's examples, and prints its first output for the rows on its standard input.
"""

import itertools
import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime


class Program:
    def __init__(self, path):
        self.described = json.loads(path.with_suffix(".examples.json").read_bytes())
        self._types = {each["name"]: each["type"].replace("string", "object") for each in self.described["inputs"]}
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        self.session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])

    def __call__(self, rows):
        return self.session.run(None, self.feed(rows))[0]

    def feed(self, rows):
        feed = {}
        for each in self.described["inputs"]:
            name, values = each["name"], [row.get(each["feature"]) for row in rows]
            if name.endswith("__offsets"):
                values = [0, *itertools.accumulate(len(own or ()) for own in values)]
            elif name.endswith("__values"):
                values = [item for own in values for item in own or ()]
            else:
                values = [each.get("missing") if own is None else own for own in values]
            feed[name] = np.array(values, self._types[name])
        return feed

    def replay(self):
        assert self.described["examples"]
        for example in self.described["examples"]:
            inputs, outputs = example["inputs"], example["outputs"]
            feed = {name: np.array(x["values"], self._types[name]).reshape(x["shape"]) for name, x in inputs.items()}
            for found, wanted in zip(self.session.run(list(outputs), feed), outputs.values(), strict=True):
                np.testing.assert_allclose(found, np.reshape(wanted["values"], wanted["shape"]), atol=1e-5)


if __name__ == "__main__":
    (program := Program(Path(sys.argv[1]))).replay()
    print(json.dumps(program(json.load(sys.stdin)).tolist()))
    assert not {"rawserve", "rawmodel", "onnx", "torch"} & set(sys.modules)
