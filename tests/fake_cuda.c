/* The functions of the stand-in NVIDIA libraries that do more than return success. fake_cuda.py explains them. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NO_MEMORY = 2, BAD_LAUNCH = 9, OLD_DRIVER = 35, NO_KERNEL = 209 };
enum { TO_DEVICE = 1, TO_HOST = 2 };
typedef struct { unsigned x, y, z; } Extent;
typedef struct { Extent grid, block; size_t shared; void *stream; } Launch;

static __thread int last_error, has_computed, is_spoilt;
static __thread Launch pending;
static const void *spoilers[4096];
static size_t spoiler_count, held_bytes;

static int is(const char *state) {
    const char *set = getenv("FAKE_CUDA");
    return set && !strcmp(set, state);
}

static int note(const char *event, size_t bytes) {
    static int log;
    if (!log) log = getenv("FAKE_CUDA_LOG") ? open(getenv("FAKE_CUDA_LOG"), O_WRONLY | O_APPEND | O_CREAT, 0600) : -1;
    if (log > 0) dprintf(log, "%s %zu\n", event, bytes);
    return 0;
}

int cudaMallocHost(void **memory, size_t bytes) { return posix_memalign(memory, 256, bytes + 1); }
int cudaHostAlloc(void **memory, size_t bytes) { return cudaMallocHost(memory, bytes); }
int cudaFreeHost(void *memory) { free(memory); return 0; }

int cudaMalloc(void **memory, size_t bytes) {
    const char *most = getenv("FAKE_CUDA_BYTES");
    if (is("full") || (most && held_bytes + bytes > strtoull(most, 0, 10)) || cudaMallocHost(memory, bytes))
        return NO_MEMORY;
    held_bytes += malloc_usable_size(*memory);
    return note("malloc", bytes);
}

int cudaFree(void *memory) {
    held_bytes -= malloc_usable_size(memory);
    return cudaFreeHost(memory);
}

int cudaMemcpy(void *to, const void *from, size_t bytes, int kind) {
    has_computed &= kind != TO_DEVICE;
    if (kind == TO_HOST && has_computed) memset(to, is_spoilt ? 0x3f : 0, bytes);
    else memmove(to, from, bytes);
    return note(kind == TO_DEVICE ? "copy_in" : kind == TO_HOST ? "copy_out" : "work", bytes);
}

int cudaMemcpyAsync(void *to, const void *from, size_t bytes, int kind) { return cudaMemcpy(to, from, bytes, kind); }
int cudaStreamSynchronize(void) { is_spoilt = 0; return note("sync", 0); }

void __cudaRegisterFunction(void *module, const void *kernel, char *symbol, const char *name) {
    const char *wrong = getenv("FAKE_CUDA_WRONG");
    if (wrong && strstr(name, wrong)) spoilers[spoiler_count++] = kernel;
}

int __cudaGetKernel(const void **handle, const void *kernel) { *handle = kernel; return 0; }

int __cudaPushCallConfiguration(Extent grid, Extent block, size_t shared, void *stream) {
    pending = (Launch){grid, block, shared, stream};
    return 0;
}

int __cudaPopCallConfiguration(Extent *grid, Extent *block, size_t *shared, void **stream) {
    *grid = pending.grid, *block = pending.block, *shared = pending.shared, *stream = pending.stream;
    return 0;
}

int cudaLaunchKernel(const void *kernel, Extent grid, Extent block) {
    size_t threads = (size_t)block.x * block.y * block.z;
    int fits = grid.x && grid.y - 1 < 65535 && grid.z - 1 < 65535 && threads - 1 < 1024;
    for (size_t at = 0; at < spoiler_count; at++) is_spoilt |= spoilers[at] == kernel;
    has_computed = 1;
    note("work", 0);
    return last_error = is("unsupported") ? NO_KERNEL : fits ? 0 : BAD_LAUNCH;
}

int __cudaLaunchKernel(const void *kernel, Extent grid, Extent block) { return cudaLaunchKernel(kernel, grid, block); }
int cudaGetLastError(void) { int error = last_error; last_error = 0; return error; }

const char *cudaGetErrorString(int error) {
    if (error == NO_MEMORY) return "out of memory";
    if (error == BAD_LAUNCH) return "invalid configuration argument";
    return error == NO_KERNEL ? "no kernel image is available" : "driver is insufficient";
}

const char *cudaGetErrorName(int error) { return cudaGetErrorString(error); }
int cudaSetDevice(void) { return is("old") ? OLD_DRIVER : 0; }
int cuInit(void) { return 0; }
int cuDriverGetVersion(int *version) { *version = is("old") ? 12080 : 13000; return 0; }
int cudaMemGetInfo(size_t *available, size_t *total) { *available = *total = 1UL << 36; return 0; }
int cudaStreamIsCapturing(void *stream, int *status) { *status = 0; return 0; }

/* CUDA 13's cudaDeviceProp as ints: warp size, block limits, grid limits, compute capability 9, 132 SMs. */
int cudaGetDeviceProperties(int *p) {
    memset(p, 0, 400);
    p[77] = 32, p[80] = p[81] = p[82] = 1024, p[83] = 64;
    p[84] = 2147483647, p[85] = p[86] = 65535, p[90] = 9, p[96] = 132;
    return 0;
}

size_t cudnnGetVersion(void) { return 91400; }
int cudnnDropoutGetStatesSize(void *handle, size_t *bytes) { *bytes = 256; return 0; }
int cudnnGetReductionIndicesSize(void *handle, void *how, void *in, void *out, size_t *bytes) { *bytes = 0; return 0; }

int cudnnGetReductionWorkspaceSize(void *handle, void *how, void *in, void *out, size_t *bytes) {
    *bytes = 256;
    return 0;
}

int cudnnGetRNNWeightParams(void *handle, void *rnn, int layer, size_t bytes, void *weights, int part,
                            void *matrix_layout, void **matrix, void *bias_layout, void **bias) {
    if (matrix) *matrix = weights;
    if (bias) *bias = weights;
    return 0;
}

int cudnnGetTensorNdDescriptor(void *layout, int most, int *type, int *rank, int *sizes, int *strides) {
    *type = 0, *rank = 3;
    for (int axis = 0; axis < 3 && axis < most; axis++) sizes[axis] = strides[axis] = 1;
    return 0;
}
