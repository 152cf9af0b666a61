// A stand-in for XLA's CUDA plugin: two allocators with the symbols and the vtable of its BFC, and
// a profiler that gives the file STANDIN_XLA_PLANS as the plans of its executables.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef uint64_t word;
enum { OK = 0 };
#define MIB ((word)1 << 20)

int cuMemAlloc_v2(word *address, word size);
int cuMemHostAlloc(word *address, word size, unsigned flags);

enum { MOST_BUFFERS = 1024, ROUNDING = 256 };

// Each takes all of its limit from the driver at its first request.
struct allocator {
    void *const *vtable;
    const char *name;
    word limit, committed, used, peak;
    word region;
    // In the order of their addresses.
    struct buffer { word address, size; } buffers[MOST_BUFFERS];
    int count;
};
#define HIDDEN(symbol) __asm__(symbol) __attribute__((visibility("hidden")))

#ifdef WITH_LIBCXX
// The short form. The first byte is twice the length.
struct string { char doubled_length, room[23]; };
#define NAME_SYMBOL "_ZN3tsl12BFCAllocator4NameEv"
void destroy_string(void) HIDDEN("_ZNSt3__112basic_stringIcNS_11char_traitsIcEENS_9allocatorIcEEED2Ev");
void destroy_string(void) {}
#define STRING(text) {2 * strlen(text)}
#else
struct string { const char *data; word length; char room[16]; };
#define NAME_SYMBOL "_ZN3tsl12BFCAllocator4NameB5cxx11Ev"
#define STRING(text) {text, strlen(text)}
#endif

word allocate_raw(struct allocator *self, word alignment, word size, const char *retries)
    HIDDEN("_ZN3tsl12BFCAllocator11AllocateRawEmmRKNS_20AllocationAttributesE");
void deallocate_raw(struct allocator *self, word address)
    HIDDEN("_ZN3tsl12BFCAllocator13DeallocateRawEPv");
word allocated_size(struct allocator *self, word address)
    HIDDEN("_ZNK3tsl12BFCAllocator13AllocatedSizeEPKv");
struct string name_of(struct allocator *self) HIDDEN(NAME_SYMBOL);
extern void *const vtable[] HIDDEN("_ZTVN3tsl12BFCAllocatorE");

enum { ALLOCATE_SLOT = 3, DEALLOCATE_SLOT = 4 };
void *const vtable[] = {NULL, NULL, name_of, allocate_raw, deallocate_raw, allocated_size};
enum { DEVICE, HOST };
static struct allocator allocators[] = {
    [DEVICE] = {vtable, "GPU_0_bfc", 8192 * MIB},
    [HOST] = {vtable, "xla_gpu_host_bfc", 256 * MIB},
};

static int has_region(struct allocator *self) {
    if (self->committed) return 1;
    int result = self == &allocators[HOST] ? cuMemHostAlloc(&self->region, self->limit, 0)
                                           : cuMemAlloc_v2(&self->region, self->limit);
    if (result == OK) self->committed = self->limit;
    return result == OK;
}

// First fit.
word allocate_raw(struct allocator *self, word alignment, word size, const char *retries) {
    if (!has_region(self) || self->count == MOST_BUFFERS) return 0;
    size = (size + ROUNDING - 1) / ROUNDING * ROUNDING;
    word address = self->region;
    struct buffer *next = self->buffers, *end = self->buffers + self->count;
    for (; next < end && next->address - address < size; next++) address = next->address + next->size;
    if (address + size > self->region + self->limit) return 0;
    memmove(next + 1, next, (end - next) * sizeof *next);
    *next = (struct buffer){address, size};
    self->count++;
    self->used += size;
    if (self->used > self->peak) self->peak = self->used;
    return address;
}

static struct buffer *buffer_at(struct allocator *self, word address) {
    struct buffer *buffer = self->buffers;
    while (buffer->address != address) buffer++;
    return buffer;
}

void deallocate_raw(struct allocator *self, word address) {
    struct buffer *buffer = buffer_at(self, address);
    self->used -= buffer->size;
    self->count--;
    memmove(buffer, buffer + 1, (self->buffers + self->count - buffer) * sizeof *buffer);
}

word allocated_size(struct allocator *self, word address) { return buffer_at(self, address)->size; }

struct string name_of(struct allocator *self) {
    struct string name = STRING(self->name);
    strncpy(name.room, self->name, sizeof name.room);
    return name;
}

// For the stand-in for JAX. As in XLA, calls go through the vtable.

word standin_allocate(int is_on_host, word size) {
    struct allocator *allocator = &allocators[is_on_host];
    __typeof__(&allocate_raw) function = allocator->vtable[ALLOCATE_SLOT];
    char retries = 1;
    return function(allocator, ROUNDING, size, &retries);
}

void standin_free(int is_on_host, word address) {
    struct allocator *allocator = &allocators[is_on_host];
    __typeof__(&deallocate_raw) function = allocator->vtable[DEALLOCATE_SLOT];
    function(allocator, address);
}

// The limit, and what is committed, used, and was used at the peak.
word *standin_figures(void) { return &allocators[DEVICE].limit; }

// The profiler

struct collection { word size, profiler; char *data; word length; };

static word succeed(void *arguments) { return 0; }

static word collect(struct collection *collection) {
    static char plans[1 << 20];
    const char *path = getenv("STANDIN_XLA_PLANS");
    FILE *file = path ? fopen(path, "rb") : NULL;
    collection->data = plans;
    collection->length = file ? fread(plans, 1, sizeof plans, file) : 0;
    if (file) fclose(file);
    return 0;
}

enum { PROFILER_EXTENSION = 1, PROFILER_FUNCTIONS = 7 };
static struct {
    word size, private;
    void *functions[PROFILER_FUNCTIONS], *collect;
} profiler = {sizeof profiler, 0, {[0 ... PROFILER_FUNCTIONS - 1] = succeed}, collect};
static struct { word size, type; void *next, *table; } extension = {
    sizeof extension, PROFILER_EXTENSION, NULL, &profiler,
};
static struct { word size; void *first_extension; } api = {sizeof api, &extension};

void *GetPjrtApi(void) { return &api; }
