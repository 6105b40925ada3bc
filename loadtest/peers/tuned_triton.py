"""Start the `tritonserver` of nvidia-pytriton, on its Python backend: the wheel has no ONNX backend.

Arguments: the model, which is `rows` or `tensors`, then flags for the server.
"""

import os
import shutil
import sys
import sysconfig
from pathlib import Path

import onnxruntime as ort

PACKAGES = Path(sysconfig.get_path("purelib"))
TRITON = PACKAGES / "pytriton/tritonserver"
FLAGS = [
    "--http-address=127.0.0.1",
    "--allow-grpc=false",
    "--allow-metrics=false",
    "--disable-auto-complete-config",
    "--log-info=false",
]
COMMON = """
backend: "python"
instance_group { count: 1 kind: KIND_CPU }
output { name: "score" data_type: TYPE_FP32 dims: -1 }
"""
# Rows have ragged lists, so each request's JSON travels as one tensor of bytes, and requests of any length batch.
ROWS = """
max_batch_size: 64
dynamic_batching {}
input { name: "body" data_type: TYPE_UINT8 dims: -1 allow_ragged_batch: true }
"""
TYPES = {"tensor(int64)": "TYPE_INT64", "tensor(float)": "TYPE_FP32", "tensor(string)": "TYPE_STRING"}


def _graph_inputs(model: Path) -> str:
    inputs = ort.InferenceSession(model, providers=["CPUExecutionProvider"]).get_inputs()
    return "".join(f'input {{ name: "{each.name}" data_type: {TYPES[each.type]} dims: -1 }}\n' for each in inputs)


def main(name: str, *flags: str) -> None:
    model = Path(os.environ["MODEL_FILE"])
    repository = model.parent / f"triton-{name}"
    folder = repository / name
    (folder / "1").mkdir(parents=True, exist_ok=True)
    (folder / "config.pbtxt").write_text(COMMON + (ROWS if name == "rows" else _graph_inputs(model)))
    shutil.copy(Path(__file__).with_name("triton_model.py"), folder / "1/model.py")
    backends = shutil.copytree(TRITON / "backends", model.parent / f"triton-{name}-backends", dirs_exist_ok=True)
    stubs = TRITON / "python_backend_stubs" / sysconfig.get_python_version()
    Path(shutil.copy(stubs / "triton_python_backend_stub", backends / "python")).chmod(0o755)
    # The stub embeds Python, and must find this interpreter's library and packages.
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PYTHONPATH": f"{Path.cwd()}:{PACKAGES}",
        "LD_LIBRARY_PATH": f"{sysconfig.get_config_var('LIBDIR')}:{PACKAGES / 'nvidia_pytriton.libs'}",
    }
    server = str(TRITON / "bin/tritonserver")
    os.execve(
        server,
        [server, *FLAGS, f"--backend-directory={backends}", f"--model-repository={repository}", *flags],
        environment,
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
