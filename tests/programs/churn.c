// Allocates and frees, for as many events as its argument says, with a spike a third of the way in.
// It pauses now and then, so that the tracer keeps up on a machine with few cores.

#include <stddef.h>
#include <stdlib.h>
#include <unistd.h>

int cuInit(unsigned flags);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuCtxSetCurrent(void *context);
int cuMemAlloc_v2(unsigned long long *address, size_t size);
int cuMemFree_v2(unsigned long long address);

enum { BLOCKS = 100, MIB = 1 << 20, SPIKE_MIB = 900, PAUSE_MICROS = 400 };

int main(int count, char **words) {
    long rounds = count > 1 ? atol(words[1]) / (2 * BLOCKS) : 1;
    unsigned long long blocks[BLOCKS];
    void *context;
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context)) return 1;
    for (long round = 0; round < rounds; round++) {
        for (int block = 0; block < BLOCKS; block++) {
            size_t mib = round == rounds / 3 && block == 0 ? SPIKE_MIB : 2;
            if (cuMemAlloc_v2(&blocks[block], mib * MIB)) return 1;
        }
        for (int block = 0; block < BLOCKS; block++) cuMemFree_v2(blocks[block]);
        usleep(PAUSE_MICROS);
    }
    return 0;
}
