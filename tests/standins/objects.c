// The stand-in driver's contexts, arrays, graphs, copies and kernels. Most only report the call.
#include <stdlib.h>

#include "driver.h"

// For a function whose arguments each take a word.
#define TRACED(result, ...)                             \
    word parameters[] = {__VA_ARGS__};                  \
    struct call call = enter(__func__, parameters);     \
    return leave(&call, result)

enum { PITCH_STEP = 512, ALLOCATION_NODE = 10 };
// In words: in the parameters of an allocation node, and where those lie among any node's.
enum { NODE_SIZE = 13, NODE_ADDRESS = 14, ANY_NODE = 2 };
static const word WINDOW = 160 * 1024 * MIB;

int is_capturing;

static int new_handle(word *handle) {
    static word last = 0x10000;
    *handle = last += 0x100;
    return OK;
}

int place_node(word *address, word size) {
    static word next;
    if (!next && reserve(&next, WINDOW) != OK) return OUT_OF_MEMORY;
    // Each node starts at a chunk of 32 MiB.
    *address = next = (next + 32 * MIB - 1) / (32 * MIB) * (32 * MIB);
    next += size;
    return OK;
}

static int make_context(word *context, int device) {
    new_handle(context);
    current_context = *context += device;
    return OK;
}

static int destroy_context(word context) {
    announce_end_of(context);
    return OK;
}

// Without the callback for a context's end, so that the call alone is tested.
static int reset(void) {
    release_all();
    return OK;
}

static int allocate_rows(word *address, word *pitch, word width, word rows) {
    *pitch = (width + PITCH_STEP - 1) / PITCH_STEP * PITCH_STEP;
    return allocate(address, *pitch * rows);
}

static int add_node(word *node) {
    word *own = node + ANY_NODE;
    return (int)node[0] == ALLOCATION_NODE ? place_node(own + NODE_ADDRESS, own[NODE_SIZE]) : OK;
}

static int set_capturing(int now, word *graph) {
    is_capturing = now;
    return graph ? new_handle(graph) : OK;
}

// A pool's handle is the start of its window, where its one block lands.
static int from_pool(word *address, word pool) {
    *address = pool;
    return OK;
}

int cuGraphCreate(word *graph, unsigned flags) { return new_handle(graph); }
int cuStreamCreate(word *stream, unsigned flags) { return new_handle(stream); }

int cuMemFreeHost(word address) { TRACED(OK, address); }
int cuDevicePrimaryCtxReset_v2(int device) { TRACED(reset(), device); }
int cuCtxDestroy_v2(word context) { TRACED(destroy_context(context), context); }
int cuArrayDestroy(word array) { TRACED(OK, array); }
int cuGraphLaunch(word executable, word stream) { TRACED(OK, executable, stream); }
int cuIpcGetMemHandle(word handle, word address) { TRACED(OK, handle, address); }
int cuMemcpyHtoD_v2(word target, word source, word size) { TRACED(OK, target, source, size); }
int cuMemsetD8_v2(word target, word value, word size) { TRACED(OK, target, value, size); }
int cuGraphDestroy(word graph) { TRACED(OK, graph); }
int cuGraphExecDestroy(word executable) { TRACED(OK, executable); }
int cuDeviceGraphMemTrim(int device) { TRACED(OK, device); }
int cuMemcpy2D_v2(word copy) { TRACED(OK, copy); }
int cuMemcpy3D_v2(word copy) { TRACED(OK, copy); }

int cuCtxCreate_v2(word *context, unsigned flags, int device) {
    TRACED(make_context(context, device), (word)context, flags | (word)device << 32);
}

int cuMemAllocPitch_v2(word *address, word *pitch, word width, word rows, unsigned element) {
    TRACED(allocate_rows(address, pitch, width, rows), (word)address, (word)pitch, width, rows);
}

int cuArray3DCreate_v2(word *array, word descriptor) {
    TRACED(new_handle(array), (word)array, descriptor);
}

int cuMipmappedArrayCreate(word *array, word descriptor, unsigned levels) {
    TRACED(new_handle(array), (word)array, descriptor, levels);
}

int cuMemPoolCreate(word *pool, word properties) {
    TRACED(reserve(pool, WINDOW), (word)pool, properties);
}

int cuMemAllocFromPoolAsync(word *address, word size, word pool, word stream) {
    TRACED(from_pool(address, pool), (word)address, size, pool, stream);
}

int cuGraphAddMemAllocNode(word made, word graph, word earlier, word count, word *node) {
    TRACED(place_node(node + NODE_ADDRESS, node[NODE_SIZE]), made, graph, earlier, count, (word)node);
}

int cuGraphAddMemFreeNode(word made, word graph, word earlier, word count, word address) {
    TRACED(OK, made, graph, earlier, count, address);
}

int cuGraphAddNode_v2(word made, word graph, word earlier, word edges, word count, word *node) {
    TRACED(add_node(node), made, graph, earlier, edges, count, (word)node);
}

int cuGraphAddNode_v3(word made, word graph, word earlier, word edges, word count, word *node) {
    TRACED(add_node(node), made, graph, earlier, edges, count, (word)node);
}

int cuGraphInstantiateWithFlags(word *executable, word graph, word flags) {
    TRACED(new_handle(executable), (word)executable, graph, flags);
}

int cuStreamBeginCapture_v2(word stream, int mode) { TRACED(set_capturing(1, NULL), stream, mode); }

int cuStreamEndCapture(word stream, word *graph) {
    TRACED(set_capturing(0, graph), stream, (word)graph);
}

int cuMemcpyPeer(word target, word its_context, word source, word its_own, word size) {
    TRACED(OK, target, its_context, source, its_own, size);
}

int cuMemcpyBatchAsync_v2(word targets, word sources, word sizes, word count) {
    TRACED(OK, targets, sources, sizes, count);
}

int cuMemcpyWithAttributesAsync(word target, word source, word size) {
    TRACED(OK, target, source, size);
}

int cuMemcpy3DWithAttributesAsync(word operation) { TRACED(OK, operation); }

int cuIpcOpenMemHandle_v2(word *address) { TRACED(reserve(address, 64 * MIB), (word)address); }

// A test makes this itself, and passes its address as a CUfunction. It has one parameter, whose
// size is 0 if the driver is too old to tell.
struct kernel { const char *name; word parameter_size, local_size; };

int cuFuncGetParamInfo(const struct kernel *kernel, word index, word *offset, word *size) {
    enum { NOT_SUPPORTED = 801 };
    *offset = 0;
    *size = kernel->parameter_size;
    return *size == 0 ? NOT_SUPPORTED : index == 0 ? OK : INVALID_VALUE;
}

int cuFuncGetAttribute(int *value, int attribute, const struct kernel *kernel) {
    *value = kernel->local_size;
    return OK;
}

// This is cuLaunchKernel without the grid, which the sandbox must not find under that name.
int standin_launch(const struct kernel *kernel, word arguments, int result) {
    word parameters[8] = {(word)kernel, [6] = arguments};
    struct call call = enter("cuLaunchKernel", parameters);
    call.kernel = kernel->name;
    return leave(&call, result);
}
