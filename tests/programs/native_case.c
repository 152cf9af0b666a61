// Fills the card from C, through a function that the compiler inlines.
#include <stddef.h>

int cuInit(unsigned flags);
int cuMemAlloc_v2(unsigned long long *address, size_t size);

static inline __attribute__((always_inline)) int scratch(size_t size) {
    unsigned long long address;
    return cuMemAlloc_v2(&address, size);
}

__attribute__((noinline)) int draw_frame(void) { return scratch((size_t)30 << 30) == 0; }

int main(void) {
    cuInit(0);
    while (draw_frame()) {}
}
