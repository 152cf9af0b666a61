// A stand-in for libcuda.so.1: an 80 GiB card with plain allocations, pinned memory, pools and
// virtual memory. It loads an injected library and calls a subscriber as the real one does.
// STANDIN_* variables make it misbehave.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "driver.h"

static const word CONTEXT_SIZE = 500 * MIB;
static const word LARGEST_PINNED = 1024 * MIB;

// Memory

enum { MOST_BLOCKS = 4096 };
static struct block { word address, size; } blocks[MOST_BLOCKS];
static word blocks_made;
static word used;
static word default_pool;

static word total(void) {
    const char *mebibytes = getenv("STANDIN_MIB");
    return (mebibytes ? atol(mebibytes) : 80 * 1024) * MIB;
}

// What a new allocation can have: the rest of the GPU, within MPS's limit of "0=SIZE" in MiB.
static word available(void) {
    word pid = 0, other = 0;
    const char *path = getenv("STANDIN_OTHER");
    FILE *file = path ? fopen(path, "r") : NULL;
    if (file && fscanf(file, "%lu %lu", &pid, &other) != 2) other = 0;
    if (file) fclose(file);
    word room = total() - other;
    const char *limit = getenv("CUDA_MPS_PINNED_DEVICE_MEM_LIMIT");
    if (limit && !getenv("STANDIN_NO_MPS")) room = atol(limit + 2) * MIB;
    return room > used ? room - used : 0;
}

// The stand-in for NVML reads this file.
static void set_used(word size) {
    used = size;
    const char *path = getenv("STANDIN_STATE");
    FILE *file = path ? fopen(path, "w") : NULL;
    if (!file) return;
    fprintf(file, "%d %lu\n", getpid(), used);
    fclose(file);
}

// For tests: memory that the driver takes with no call, as for a kernel's local arrays.
void standin_take(word size) { set_used(used + size); }

// Real addresses, so that the maps show them and RLIMIT_AS refuses them.
int reserve(word *address, word size) {
    // PyTorch tells segments by their alignment.
    word page = 2 * MIB;
    size = (size + page - 1) / page * page;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void *start = mmap(NULL, size + page, PROT_NONE, flags, -1, 0);
    if (start == MAP_FAILED) return OUT_OF_MEMORY;
    *address = ((word)start + page - 1) / page * page;
    word before = *address - (word)start;
    munmap(start, before);
    munmap((void *)(*address + size), page - before);
    return OK;
}

int allocate(word *address, word size) {
    if (getenv("STANDIN_HANG")) pause();
    if (getenv("STANDIN_ERROR")) return atoi(getenv("STANDIN_ERROR"));
    if (size > available() || reserve(address, size) != OK) return OUT_OF_MEMORY;
    blocks[blocks_made % MOST_BLOCKS] = (struct block){*address, size};
    blocks_made++;
    set_used(used + size);
    return OK;
}

int release(word address) {
    if (!address) return OK;
    for (struct block *block = blocks; block < blocks + MOST_BLOCKS; block++) {
        if (block->address == address) {
            block->address = 0;
            munmap((void *)address, block->size);
            set_used(used - block->size);
            return OK;
        }
    }
    return INVALID_VALUE;
}

void release_all(void) {
    for (struct block *block = blocks; block < blocks + MOST_BLOCKS; block++) release(block->address);
}

// The first look-up reserves twice the card. The window's address serves as the pool's handle.
static int look_up_default_pool(word *pool) {
    if (!default_pool && reserve(&default_pool, 2 * total()) != OK) return OUT_OF_MEMORY;
    *pool = default_pool;
    return OK;
}

// Virtual memory

enum { ON_DEVICE = 1, MOST_MAPPINGS = 4096 };

// CUmemAllocationProp.
struct properties {
    int type;
    int handle_types;
    struct { int type, id; } location;
    void *win32_metadata;
    unsigned char flags[8];
};

// What a handle points to. It lasts until the handle is released and every mapping is gone.
struct memory { word size; int is_on_device; int references; };
static struct mapping { word address; struct memory *memory; } mappings[MOST_MAPPINGS];

static int create(word *handle, word size, const struct properties *properties) {
    int is_on_device = properties->location.type == ON_DEVICE;
    if (size == 0 || size % (2 * MIB) != 0) return INVALID_VALUE;
    if (size > (is_on_device ? available() : LARGEST_PINNED)) return OUT_OF_MEMORY;
    struct memory *memory = malloc(sizeof *memory);
    *memory = (struct memory){size, is_on_device, 1};
    if (is_on_device) set_used(used + size);
    *handle = (word)memory;
    return OK;
}

static void drop_reference(struct memory *memory) {
    memory->references--;
    if (memory->references > 0) return;
    if (memory->is_on_device) set_used(used - memory->size);
    free(memory);
}

static int map(word address, word size, word offset, struct memory *memory) {
    if (offset != 0 || size != memory->size) return INVALID_VALUE;
    for (struct mapping *mapping = mappings; mapping < mappings + MOST_MAPPINGS; mapping++) {
        if (!mapping->memory) {
            *mapping = (struct mapping){address, memory};
            memory->references++;
            return OK;
        }
    }
    return OUT_OF_MEMORY;
}

// One call can end several mappings.
static void unmap(word address, word size) {
    for (struct mapping *mapping = mappings; mapping < mappings + MOST_MAPPINGS; mapping++) {
        if (mapping->memory && address <= mapping->address && mapping->address < address + size) {
            drop_reference(mapping->memory);
            mapping->memory = NULL;
        }
    }
}

// Calls that have no callback

int cuDriverGetVersion(int *version) {
#ifdef AS_STUB
    return STUB;
#endif
    *version = 13000;
    return OK;
}

int cuGetErrorName(int code, const char **name) {
    if (code != OUT_OF_MEMORY) return INVALID_VALUE;
    *name = "CUDA_ERROR_OUT_OF_MEMORY";
    return OK;
}

int cuInit(int flags) {
    const char *path = getenv("CUDA_INJECTION64_PATH");
    void *injected = path ? dlopen(path, RTLD_NOW) : NULL;
    if (injected) {
        int (*initialize)(void) = dlsym(injected, "InitializeInjection");
        initialize();
    }
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    return visible && strcmp(visible, "") == 0 ? NO_DEVICE : OK;
}

int cuDeviceGetCount(int *devices) {
    *devices = 1;
    return OK;
}

int cuDeviceGet(int *device, int ordinal) {
    *device = ordinal;
    return OK;
}

int cuDeviceGetUuid_v2(char *uuid, int device) {
    memset(uuid, 0x11, 16);
    return OK;
}

int cuDeviceGetName(char *name, int length, int device) {
    strcpy(name, "Stand-in GPU");
    return OK;
}

int cuCtxSetCurrent(word context) {
    current_context = context;
    return OK;
}

int cuMemGetInfo_v2(word *left, word *all) {
    *left = available();
    *all = total();
    return OK;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    enum { MULTIPROCESSORS = 16, INTEGRATED = 18, THREADS_OF_EACH = 39 };
    *value = attribute == INTEGRATED && getenv("STANDIN_INTEGRATED");
    if (attribute == MULTIPROCESSORS) *value = 100;
    if (attribute == THREADS_OF_EACH) *value = 2000;
    return OK;
}

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active) {
    *flags = 0;
    *is_active = used > 0;
    return OK;
}

int cuMemPoolGetAttribute(word pool, int attribute, word *value) {
    *value = 0;
    return OK;
}

// Calls that have one

int cuDevicePrimaryCtxRetain(word *context, int device) {
    struct { word *context; int device; } parameters = {context, device};
    struct call call = enter(__func__, &parameters);
    // PyTorch retains the context again on each thread that calls cuBLAS.
    static word retained_devices;
    if (!(retained_devices >> device & 1)) set_used(used + CONTEXT_SIZE);
    retained_devices |= (word)1 << device;
    *context = primary_context(device);
    return leave(&call, OK);
}

int cuMemAlloc_v2(word *address, word size) {
    struct { word *address; word size; } parameters = {address, size};
    struct call call = enter(__func__, &parameters);
    return leave(&call, allocate(address, size));
}

int cuMemFree_v2(word address) {
    struct { word address; } parameters = {address};
    struct call call = enter(__func__, &parameters);
    return leave(&call, release(address));
}

int cuMemHostAlloc(word *address, word size, unsigned flags) {
    struct { word *address; word size; unsigned flags; } parameters = {address, size, flags};
    struct call call = enter(__func__, &parameters);
    return leave(&call, size > LARGEST_PINNED ? OUT_OF_MEMORY : reserve(address, size));
}

int cuDeviceGetMemPool(word *pool, int device) {
    struct { word *pool; int device; } parameters = {pool, device};
    struct call call = enter(__func__, &parameters);
    return leave(&call, look_up_default_pool(pool));
}

// Each block lies after the last, until all have been freed.
static word pooled_blocks, pooled_end;

static int place_in_pool(word *address, word size) {
    if (look_up_default_pool(address) != OK) return OUT_OF_MEMORY;
    if (pooled_blocks++ == 0) pooled_end = 0;
    *address += pooled_end;
    pooled_end += (size + 511) / 512 * 512;
    return OK;
}

int cuMemAllocAsync(word *address, word size, word stream) {
    struct { word *address; word size, stream; } parameters = {address, size, stream};
    struct call call = enter(__func__, &parameters);
    return leave(&call, is_capturing ? place_node(address, size) : place_in_pool(address, size));
}

int cuMemFreeAsync(word address, word stream) {
    struct { word address, stream; } parameters = {address, stream};
    struct call call = enter(__func__, &parameters);
    if (!is_capturing) pooled_blocks--;
    return leave(&call, OK);
}

int cuCtxSynchronize(void) {
    struct call call = enter(__func__, NULL);
    return leave(&call, OK);
}

int cuMemAddressReserve(word *address, word size, word alignment, word wanted, word flags) {
    struct { word *address; word size, alignment, wanted, flags; } parameters = {
        address, size, alignment, wanted, flags,
    };
    struct call call = enter(__func__, &parameters);
    return leave(&call, reserve(address, size));
}

int cuMemAddressFree(word address, word size) {
    struct { word address, size; } parameters = {address, size};
    struct call call = enter(__func__, &parameters);
    return leave(&call, munmap((void *)address, size) == 0 ? OK : INVALID_VALUE);
}

int cuMemCreate(word *handle, word size, const struct properties *properties, word flags) {
    struct { word *handle; word size; const struct properties *properties; word flags; }
        parameters = {handle, size, properties, flags};
    struct call call = enter(__func__, &parameters);
    return leave(&call, create(handle, size, properties));
}

int cuMemRelease(word handle) {
    struct { word handle; } parameters = {handle};
    struct call call = enter(__func__, &parameters);
    drop_reference((struct memory *)handle);
    return leave(&call, OK);
}

int cuMemMap(word address, word size, word offset, word handle, word flags) {
    struct { word address, size, offset, handle, flags; } parameters = {
        address, size, offset, handle, flags,
    };
    struct call call = enter(__func__, &parameters);
    return leave(&call, map(address, size, offset, (struct memory *)handle));
}

int cuMemUnmap(word address, word size) {
    struct { word address, size; } parameters = {address, size};
    struct call call = enter(__func__, &parameters);
    unmap(address, size);
    return leave(&call, OK);
}

int cuMemSetAccess(word address, word size, const void *access, word count) {
    struct { word address, size; const void *access; word count; } parameters = {
        address, size, access, count,
    };
    struct call call = enter(__func__, &parameters);
    return leave(&call, OK);
}
