"""Build stand-in NVIDIA libraries, so that onnxruntime-gpu's real CUDA provider runs with no GPU.

They show where each node is placed, and what a run asks of a GPU. Nothing is computed, and every result is
zeros. So a model whose answers are all 0 serves, but no shape may depend on a value that the GPU works out.
Needs gcc and binutils.

- $FAKE_CUDA may be `old`, `full` or `unsupported`, for such a GPU, and $FAKE_CUDA_BYTES is its memory.
- $FAKE_CUDA_WRONG is a part of a kernel's name. A run that launches that kernel gives something other than zeros.
- $FAKE_CUDA_LOG names a file that gets a line, with a size, for each `malloc`, `copy_in`, `copy_out`, `sync` and
  `work`. That last is a launch, a call of cuBLAS or cuDNN, a fill, or a copy within the GPU.
"""

import importlib.util
import re
import subprocess
from collections import defaultdict
from pathlib import Path

SOURCE = Path(__file__).with_suffix(".c")
DRIVER = ("cuInit", "cuDeviceGetCount", "cuDriverGetVersion")
# For the symbols that the source lacks: the first pattern that matches gives the body.
BODIES = {
    r"cuda(Device|Event)Synchronize": '(){return note("sync",0);}',
    r"cudaMemset.*|cudaMemcpy[23]D.*|cudaLaunchKernelEx.*": '(){return note("work",0);}',
    r"cublas(.ge(mm|am|mv).*|.copy.*|Gemm.*|LtMatmul)": '(){return note("work",0);}',
    r"cudnn(ReduceTensor|\w+Forward)": '(){return note("work",0);}',
    r"cuda(Stream|Event)Create.*|(cublas|cublasLt|cudnn)Create(_v2)?": "(void**p){*p=malloc(8);return 0;}",
    r"cuda(Runtime|Driver)GetVersion": "(int*p){*p=13000;return 0;}",
    r"cuDeviceGetCount|cudaGetDeviceCount": "(int*p){*p=1;return 0;}",
    r"cudaGetDevice": "(int*p){*p=0;return 0;}",
    r".*": "(){return 0;}",
}


def imported_symbols(provider: Path) -> dict[str, set[str]]:
    """The NVIDIA symbols that the provider needs, by library."""

    def run(*command: str) -> str:
        return subprocess.check_output([*command, provider], text=True)

    libraries: dict[str, set[str]] = defaultdict(set)
    for name in re.findall(r"NEEDED.*\[(lib(?:cu|nv).*)\]", run("readelf", "-d")):
        libraries[name] = set()
    for line in run("nm", "-D", "--undefined-only").splitlines():
        symbol, _, library = line.split()[-1].partition("@")
        if library.startswith(("libcu", "libnv")):
            libraries[library].add(symbol)
        elif symbol.startswith("cu"):
            libraries["libcuda.so.1"].add(symbol)
    # cuDNN is opened on demand, so its names appear only as strings.
    libraries["libcudnn.so.9"] |= set(re.findall(r"^cudnn[A-Z]\w+$", run("strings"), re.M))
    libraries["libcuda.so.1"].update(DRIVER)
    return libraries


def build(folder: Path) -> None:
    package = Path(importlib.util.find_spec("onnxruntime").origin).parent
    written = SOURCE.read_text()
    for library, symbols in imported_symbols(package / "capi/libonnxruntime_providers_cuda.so").items():
        source = written
        for name in sorted(symbols.difference(re.findall(r"(\w+)\(", written))):
            source += f"long {name}{next(body for form, body in BODIES.items() if re.fullmatch(form, name))}\n"
        names = ";".join(symbols or ["none"])
        (exports := folder / "exports").write_text(f"{library} {{ global: {names}; local: *; }};")
        link = [f"-Wl,-soname,{library}", f"-Wl,--version-script,{exports}", "-o", str(folder / library)]
        subprocess.run(["gcc", "-w", "-shared", "-fPIC", "-xc", "-", *link], input=source, text=True, check=True)
