// The stand-in driver's side of CUPTI: it calls a subscriber as the real one does.
#include <string.h>

#include "driver.h"

enum { DRIVER_DOMAIN = 1, RESOURCE_DOMAIN = 3, CONTEXT_ENDS = 2, ENTER = 0, EXIT = 1 };
enum { FIRST_PRIMARY = 0x100 };

// CUpti_CallbackData.
struct data {
    uint32_t site;
    const char *name;
    const void *parameters;
    uint32_t *result;
    const char *symbol;
    word context;
    uint32_t context_id;
    word *carried;
};

// The stand-in for CUPTI looks these up. A function's callback id is its place among the names.
void (*standin_subscriber)(void *user, uint32_t domain, uint32_t id, const void *data);
const char *standin_names[] = {
    "",
    "cuMemAlloc_v2",
    "cuMemFree_v2",
    "cuMemHostAlloc",
    "cuDeviceGetMemPool",
    "cuMemAllocAsync",
    "cuMemFreeAsync",
    "cuCtxSynchronize",
    "cuDevicePrimaryCtxRetain",
    "cuMemAddressReserve",
    "cuMemAddressFree",
    "cuMemCreate",
    "cuMemRelease",
    "cuMemMap",
    "cuMemUnmap",
    "cuMemSetAccess",
    "cuMemFreeHost",
    "cuMemAllocPitch_v2",
    "cuDevicePrimaryCtxReset_v2",
    "cuCtxCreate_v2",
    "cuCtxDestroy_v2",
    "cuArray3DCreate_v2",
    "cuArrayDestroy",
    "cuMipmappedArrayCreate",
    "cuMemPoolCreate",
    "cuMemAllocFromPoolAsync",
    "cuGraphAddMemAllocNode",
    "cuGraphAddNode_v2",
    "cuGraphInstantiateWithFlags",
    "cuGraphLaunch",
    "cuStreamBeginCapture_v2",
    "cuStreamEndCapture",
    "cuMemcpy2D_v2",
    "cuMemcpy3D_v2",
    "cuMemcpyPeer",
    "cuMemcpyBatchAsync_v2",
    "cuIpcOpenMemHandle_v2",
    "cuLaunchKernel",
    "cuGraphAddNode_v3",
    "cuGraphAddMemFreeNode",
    "cuGraphDestroy",
    "cuGraphExecDestroy",
    "cuDeviceGraphMemTrim",
    "cuMemcpyWithAttributesAsync",
    "cuMemcpy3DWithAttributesAsync",
    "cuMemcpyHtoD_v2",
    "cuMemsetD8_v2",
    "cuIpcGetMemHandle",
    NULL,
};
char standin_enabled[sizeof standin_names / sizeof *standin_names];
char standin_hears_resources;

__thread word current_context = FIRST_PRIMARY;

word primary_context(int device) { return FIRST_PRIMARY + device; }

static uint32_t id_of(const char *name) {
    uint32_t id = 0;
    while (strcmp(standin_names[id], name) != 0) id++;
    return id;
}

// For tests. The name must be one of those above.
int standin_is_enabled(const char *name) { return standin_enabled[id_of(name)]; }

static void notify(struct call *call, uint32_t site) {
    uint32_t id = id_of(call->name);
    if (!standin_subscriber || !standin_enabled[id]) return;
    struct data data = {
        site, call->name, call->parameters, &call->result, call->kernel,
        current_context, 1, &call->carried,
    };
    standin_subscriber(NULL, DRIVER_DOMAIN, id, &data);
}

struct call enter(const char *name, const void *parameters) {
    struct call call = {name, parameters, OK, 0, NULL};
    notify(&call, ENTER);
    return call;
}

int leave(struct call *call, int result) {
    call->result = result;
    notify(call, EXIT);
    return result;
}

void announce_end_of(word context) {
    if (!standin_subscriber || !standin_hears_resources) return;
    standin_subscriber(NULL, RESOURCE_DOMAIN, CONTEXT_ENDS, &context);
}
