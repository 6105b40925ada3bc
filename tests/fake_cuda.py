"""Build do-nothing NVIDIA libraries, so that onnxruntime-gpu's real CUDA provider loads with no GPU.

A session made this way shows which provider each node is placed on, and nothing else: computed values are
garbage, and a graph whose shapes depend on them must not be run. Needs gcc and binutils.

$FAKE_CUDA may be `old`, `full` or `unsupported`, for such a GPU. $FAKE_CUDA_LOG names a file that gets the size of
each allocation on the GPU.
"""

import importlib.util
import re
import subprocess
from collections import defaultdict
from pathlib import Path

ALLOCATE = "(void**p,size_t n){*p=aligned_alloc(256,(n+256)/256*256);return !*p;}"
FREE = "(void*p){free(p);return 0;}"
COPY = "(void*d,void*s,size_t n){memmove(d,s,n);return 0;}"
HANDLE = "(void**p){*p=malloc(8);return 0;}"
VERSION = "(int*p){*p=13000;return 0;}"
PRELUDE = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
int placeholder, last_error;
static int is(char*state){char*set=getenv("FAKE_CUDA");return set&&!strcmp(set,state);}
static void note(size_t n){
char*log=getenv("FAKE_CUDA_LOG");if(log){FILE*f=fopen(log,"a");fprintf(f,"%zu\\n",n);fclose(f);}}
"""
DRIVER = ("cuInit", "cuDeviceGetCount", "cuDriverGetVersion")
BODIES = {  # Every other symbol just returns success.
    **dict.fromkeys(["cudaMallocHost", "cudaHostAlloc"], ALLOCATE),
    "cudaMalloc": ALLOCATE.replace("{", '{if(is("full"))return 2;note(n);'),
    "cuDeviceGetCount": "(int*p){*p=1;return 0;}",
    "cuDriverGetVersion": '(int*p){*p=is("old")?12080:13000;return 0;}',
    "cudaSetDevice": '(){return is("old")?35:0;}',
    **dict.fromkeys(["cudaLaunchKernel", "__cudaLaunchKernel"], '(){return last_error=is("unsupported")?209:0;}'),
    "cudaGetLastError": "(){int error=last_error;last_error=0;return error;}",
    **dict.fromkeys(
        ["cudaGetErrorString", "cudaGetErrorName"],
        '(int e){return (long)(e==2?"out of memory":e==209?"no kernel image is available":"driver is insufficient");}',
    ),
    **dict.fromkeys(["cudaFree", "cudaFreeHost"], FREE),
    **dict.fromkeys(["cudaMemcpy", "cudaMemcpyAsync"], COPY),
    **dict.fromkeys(["cudaRuntimeGetVersion", "cudaDriverGetVersion"], VERSION),
    **dict.fromkeys(["cudaStreamCreate", "cudaStreamCreateWithFlags", "cudaStreamCreateWithPriority"], HANDLE),
    **dict.fromkeys(["cudaEventCreate", "cudaEventCreateWithFlags"], HANDLE),
    **dict.fromkeys(["cublasCreate_v2", "cublasLtCreate", "cudnnCreate"], HANDLE),
    "cudaGetDeviceCount": "(int*p){*p=1;return 0;}",
    "cudaGetDevice": "(int*p){*p=0;return 0;}",
    "cudaMemGetInfo": "(size_t*f,size_t*t){*f=*t=1UL<<36;return 0;}",
    "cudaStreamIsCapturing": "(void*s,int*p){*p=0;return 0;}",
    # CUDA 13's cudaDeviceProp as ints: warp size, block limits, grid limits, compute capability 9, 132 SMs.
    "cudaGetDeviceProperties": "(int*p){memset(p,0,400);p[77]=32;p[80]=p[81]=p[82]=1024;p[83]=64;"
    "p[84]=2147483647;p[85]=p[86]=65535;p[90]=9;p[96]=132;return 0;}",
    "cudnnGetVersion": "(){return 91400;}",
    "cudnnDropoutGetStatesSize": "(void*h,size_t*n){*n=256;return 0;}",
    "cudnnGetRNNWeightParams": "(void*h,void*d,int l,size_t n,void*w,int i,void*md,void**m,void*bd,void**b)"
    "{if(m)*m=w;if(b)*b=w;return 0;}",
    "cudnnGetTensorNdDescriptor": "(void*d,int r,int*t,int*n,int*a,int*s)"
    "{*t=0;*n=3;for(int i=0;i<3&&i<r;i++)a[i]=s[i]=1;return 0;}",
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


def main(folder: Path) -> None:
    package = Path(importlib.util.find_spec("onnxruntime").origin).parent
    folder.mkdir(parents=True, exist_ok=True)
    for library, symbols in imported_symbols(package / "capi/libonnxruntime_providers_cuda.so").items():
        source = PRELUDE
        source += "".join(f"long {name}{BODIES.get(name, '(){return 0;}')}\n" for name in sorted(symbols))
        link = [f"-Wl,-soname,{library}", "-Wl,--default-symver", "-o", str(folder / library)]
        subprocess.run(["gcc", "-w", "-shared", "-fPIC", "-xc", "-", *link], input=source, text=True, check=True)
