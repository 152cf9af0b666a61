// A stand-in for libcudart, over the stand-in driver: enough for PyTorch's allocator to work.
// Kernels do nothing. STANDIN_SLOW_FREE makes cudaFree take so many seconds.
#include <dlfcn.h>
#include <driver_types.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "driver.h"

int cuInit(int flags);
int cuDevicePrimaryCtxRetain(word *context, int device);
int cuMemAlloc_v2(word *address, word size);
int cuMemFree_v2(word address);
int cuMemAllocAsync(word *address, word size, word stream);
int cuMemFreeAsync(word address, word stream);
int cuMemHostAlloc(word *address, word size, unsigned flags);
int cuMemFreeHost(word address);
int cuMemGetInfo_v2(word *available, word *all);

static __thread int last_error;
static word captured_stream, captures;

static int noting(int result) {
    if (result != OK) last_error = result;
    return result;
}

static int new_handle(word *handle) {
    static word last = 0x1000;
    *handle = last += 0x10;
    return OK;
}

static void need_context(void) {
    static word context;
    if (!context) cuDevicePrimaryCtxRetain(&context, 0);
}

// Errors and versions

int cudaGetLastError(void) {
    int error = last_error;
    last_error = OK;
    return error;
}

const char *cudaGetErrorString(int error) {
    return error == OUT_OF_MEMORY ? "out of memory" : "an error of the stand-in";
}

const char *cudaGetErrorName(int error) { return cudaGetErrorString(error); }

int cudaDriverGetVersion(int *version) {
    *version = 13020;
    return OK;
}

int cudaRuntimeGetVersion(int *version) { return cudaDriverGetVersion(version); }

// The device

int cudaGetDeviceCount(int *count) {
    *count = 1;
    return cuInit(0);
}

int cudaGetDevice(int *device) {
    *device = 0;
    return OK;
}

int cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
    word available, all;
    cuMemGetInfo_v2(&available, &all);
    *properties = (struct cudaDeviceProp){
        .name = "Stand-in GPU",
        .totalGlobalMem = all,
        .major = 9,
        .multiProcessorCount = 132,
        .warpSize = 32,
        .maxThreadsPerBlock = 1024,
        .maxThreadsPerMultiProcessor = 2048,
        .maxThreadsDim = {1024, 1024, 64},
        .maxGridSize = {0x7fffffff, 0xffff, 0xffff},
    };
    return OK;
}

int cudaGetDeviceProperties_v2(struct cudaDeviceProp *properties, int device) {
    return cudaGetDeviceProperties(properties, device);
}

// Memory

int cudaMalloc(word *address, word size) {
    need_context();
    return noting(cuMemAlloc_v2(address, size));
}

int cudaFree(word address) {
    const char *seconds = getenv("STANDIN_SLOW_FREE");
    if (seconds && address) sleep(atoi(seconds));
    return noting(cuMemFree_v2(address));
}

int cudaMallocAsync(word *address, word size, word stream) {
    need_context();
    return noting(cuMemAllocAsync(address, size, stream));
}

int cudaFreeAsync(word address, word stream) { return noting(cuMemFreeAsync(address, stream)); }

int cudaHostAlloc(word *address, word size, unsigned flags) {
    return noting(cuMemHostAlloc(address, size, flags));
}

int cudaFreeHost(word address) { return noting(cuMemFreeHost(address)); }
int cudaMemGetInfo(word *available, word *all) { return cuMemGetInfo_v2(available, all); }

// Streams, events and capture

int cudaStreamCreateWithPriority(word *stream) { return new_handle(stream); }
int cudaEventCreateWithFlags(word *event) { return new_handle(event); }
int cudaGraphInstantiate(word *executable) { return new_handle(executable); }
int cudaGraphInstantiateWithFlags(word *executable) { return new_handle(executable); }

int cudaDeviceGetStreamPriorityRange(int *lowest, int *highest) {
    *lowest = 0;
    *highest = -5;
    return OK;
}

int cudaStreamBeginCapture(word stream) {
    captured_stream = stream;
    captures++;
    return OK;
}

int cudaStreamEndCapture(word stream, word *graph) {
    captured_stream = 0;
    return new_handle(graph);
}

int cudaStreamIsCapturing(word stream, int *status) {
    *status = stream != 0 && stream == captured_stream;
    return OK;
}

int cudaStreamGetCaptureInfo(word stream, int *status, word *id) {
    if (id) *id = captures;
    return cudaStreamIsCapturing(stream, status);
}

int cudaStreamGetCaptureInfo_v2(word stream, int *status, word *id) {
    return cudaStreamGetCaptureInfo(stream, status, id);
}

int cudaGraphGetNodes(word graph, word *nodes, word *count) {
    *count = 1;
    return OK;
}

// The driver's functions by name

static int do_nothing(void) { return OK; }

int cudaGetDriverEntryPoint(const char *name, void **function, word flags, int *status) {
    void *found = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
    *function = found ? found : do_nothing;
    if (status) *status = cudaDriverEntryPointSuccess;
    return OK;
}

int cudaGetDriverEntryPointByVersion(
    const char *name, void **function, unsigned version, word flags, int *status
) {
    return cudaGetDriverEntryPoint(name, function, flags, status);
}
