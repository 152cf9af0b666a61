// What the files of the stand-in for libcuda.so.1 share.
#include <stdint.h>

typedef uint64_t word;
enum { OK = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, STUB = 34, NO_DEVICE = 100 };
#define MIB ((word)1 << 20)

// callbacks.c

struct call {
    const char *name;
    const void *parameters;
    uint32_t result;
    word carried;
    const char *kernel;
};
// `parameters` is a structure of the function's arguments, in their order and with their types.
struct call enter(const char *name, const void *parameters);
int leave(struct call *call, int result);
void announce_end_of(word context);

// A context's handle holds its device in its low byte.
extern __thread word current_context;
word primary_context(int device);

// cuda.c

int reserve(word *address, word size);
int allocate(word *address, word size);
int release(word address);
void release_all(void);

// objects.c

extern int is_capturing;
int place_node(word *address, word size);
